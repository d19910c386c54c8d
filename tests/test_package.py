"""The package as a whole: its examples, its docs' links, and an install with no extras."""

import doctest
import importlib
import re
import subprocess
import sys
import tomllib

import pytest

from tests.support.environment import ROOT, require_program, run_cli
from tests.support.scorer import Deployment, build_fraud

WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT / root).with_suffix("").parts)
    for root in ("stream", "trainer")
    for path in sorted((ROOT / root).rglob("*.py"))
    if ">>>" in path.read_text()
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_docstring_examples(module):
    result = doctest.testmod(importlib.import_module(module))
    assert (result.failed, result.attempted > 0) == (0, True)


def test_the_version_option_prints_the_version_of_the_package():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run_cli("--version").stdout == f"fraudstream {version}\n"


def test_links_in_the_docs_lead_somewhere():
    broken = []
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            anchors = {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_without_extras_run_works_and_the_rest_names_its_extra(kafka, tmp_path):
    uv, python = require_program("uv"), tmp_path / "env" / "bin" / "python"
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, tmp_path / "env"], check=True)
    pins = ("-c", ROOT / "constraints.txt")
    subprocess.run([uv, "pip", "install", "-q", "-p", python, *pins, ROOT], check=True)
    program = python.with_name("fraudstream")
    with Deployment(kafka.bootstrap, tmp_path) as deployment:
        deployment.program = [program]
        deployment.send([build_fraud()])
        deployment.run_until_idle()
        assert deployment.read_alerted_ids() == ["fraud"]
        for extra, arguments in {
            "train": ["train", "rows.csv", "--out", "new.onnx"],
            "all": ["demo"],
            "librdkafka": deployment.build_arguments("--client", "librdkafka"),
            "registry": deployment.build_arguments(
                "--schema-registry", f"http://{kafka.bootstrap}"
            ),
        }.items():
            result = subprocess.run(
                [program, *arguments], cwd=tmp_path, capture_output=True, text=True
            )
            assert result.returncode == 2
            assert f"pip install '.[{extra}]'" in result.stderr
