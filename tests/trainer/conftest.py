import contextlib
import io
from types import SimpleNamespace

import pytest
import typer

from fraudstream.cli.main import build_app
from tests.trainer.datasets import generate_payments

QUICK_RECIPE = "epochs = 3\nsteps_per_epoch = 100\ntrees = 60\ntree_learning_rate = 0.15\n"


@pytest.fixture(scope="session")
def cli():
    """Runs a command in this process, so that TensorFlow starts only once."""
    command = typer.main.get_command(build_app(("train", "evaluate", "score")))

    def run(*arguments):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            command.main(list(map(str, arguments)), standalone_mode=False)
        return SimpleNamespace(stdout=out.getvalue(), stderr=err.getvalue())

    return run


@pytest.fixture(scope="session")
def quick_options(tmp_path_factory):
    """Options for a short training, of a model that scores each record alone."""
    path = tmp_path_factory.mktemp("recipe") / "quick.toml"
    path.write_text(QUICK_RECIPE)
    return "--recipe", path, "--no-history"


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "payments.csv"
    generate_payments().to_csv(path, index=False)
    return path
