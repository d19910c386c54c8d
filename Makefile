BIN := .venv/bin
INSTALLED := .venv/.installed
PYTHON_VERSION := $(shell cat .python-version)
LOCAL_UV := $(CURDIR)/.cache/uv/bin/uv
UV := $(or $(shell command -v uv),$(LOCAL_UV))
LOCAL_VALKEY := $(CURDIR)/.cache/valkey/bin/valkey-server
VALKEY := $(or $(shell command -v valkey-server),$(LOCAL_VALKEY))
export PATH := $(PATH):$(dir $(LOCAL_VALKEY))

.PHONY: demo install lint check test faults history-faults floods bench bench-history quality handbook constraints

demo: $(INSTALLED)
	$(BIN)/fraudstream demo $(if $(DATA),--data "$(DATA)")

install: $(INSTALLED)

# Runs outside the checkout, where .python-version can't point pyenv at a missing interpreter.
$(LOCAL_UV):
	@cd / && { python3 -m venv "$(CURDIR)/.cache/uv" && "$(CURDIR)/.cache/uv/bin/pip" install uv; } \
		>/dev/null 2>&1 || { echo "Install uv: https://docs.astral.sh/uv/" >&2; exit 1; }

.venv/pyvenv.cfg: .python-version | $(UV)
	@"$(UV)" venv --quiet --clear --seed --python $(PYTHON_VERSION) .venv 2>/dev/null || \
		{ echo "Install Python $(PYTHON_VERSION): uv could not find or download it." >&2; exit 1; }

$(LOCAL_VALKEY):
	@micromamba create -q -y -p "$(CURDIR)/.cache/valkey" -c conda-forge valkey-server || \
		echo "Install valkey-server or micromamba: without either, the Valkey tests skip." >&2

# CI sets PACKAGE to a built wheel, so that what is tested is what users get.
PACKAGE ?= --editable .
$(INSTALLED): pyproject.toml constraints.txt .venv/pyvenv.cfg | $(UV)
	"$(UV)" pip install --quiet --python $(BIN)/python --constraint constraints.txt $(PACKAGE)'[all,dev]'
	@touch $@

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The modules in tests/trainer/fitting import TensorFlow as they are collected.
check: lint
	$(BIN)/pytest --quiet --numprocesses auto -m "not server and not tensorflow" \
		--ignore tests/trainer/fitting

# Most tests wait on a broker rather than compute, so they gain from more workers than cores.
test: lint $(VALKEY)
	$(BIN)/pytest --numprocesses 4 --dist loadfile

faults: $(INSTALLED)
	$(BIN)/python -m tests.faults.long_run $(ARGS)

history-faults: $(INSTALLED) $(VALKEY)
	$(BIN)/python -m tests.faults.history_run $(ARGS)

floods: $(INSTALLED)
	$(BIN)/python -m tests.faults.floods $(ARGS)

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.stream $(ARGS)

bench-history: $(INSTALLED) $(VALKEY)
	$(BIN)/python -m benchmarks.history $(ARGS)

handbook: $(INSTALLED)
	$(BIN)/python -m benchmarks.handbook $(ARGS)

quality: $(INSTALLED)
	$(BIN)/python benchmarks/quality.py

constraints:
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version $(PYTHON_VERSION) \
		--upgrade --quiet --no-header --no-annotate --output-file constraints.txt
