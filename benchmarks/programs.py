"""The contenders, and the commands that install and start them."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchmarks.results import CACHE
from tests.support.kafka import CLIENTS

# Python version and package. Bytewax has no build for Python 3.13 or later.
_FRAMEWORKS = {
    "bytewax_flow": (">=3.11,<3.13", "bytewax[kafka]==0.21.1"),
    "quix_app": (sys.executable, "quixstreams~=3.28"),
    "quix_history": (sys.executable, "quixstreams~=3.28"),
}
_JAVA_PROJECT = "kafka_streams"
_JVM_OPTIONS = (
    *("-Xms512m", "-Xmx512m", "-XX:+UseSerialGC", "--enable-native-access=ALL-UNNAMED"),
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
)
_NO_COMMITS = "none: commits no offsets"


@dataclass(frozen=True)
class Contender:
    name: str
    module: str | None = None
    """A module or Maven project in benchmarks/contenders, or None for `fraudstream run`."""
    client: str = "kafka-python"
    baseline_python: str | None = None
    guarantee: str = "exactly-once"
    is_batched: bool = True
    """Whether one model call scores many records."""
    warm_up_cpu_seconds: float = 0.7
    """Excluded from the measurement, counted from the first alert."""

    def build_command(self):
        if self.module is None:
            return [*build_fraudstream_command(self.baseline_python), "run"]
        if self.module == _JAVA_PROJECT:
            return ["java", *_JVM_OPTIONS, "-cp", _build_java_project(), "bench.Main"]
        python = _install_framework(self.module) if self.module in _FRAMEWORKS else sys.executable
        return [python, "-m", f"benchmarks.contenders.{self.module}"]

    def describe(self):
        """Return the cells of the columns `guarantee` and `batches`."""
        return [self.guarantee, "yes" if self.is_batched else "no"]


# Contenders that are compared are adjacent, so that they run close in time.
CONTENDERS = {
    "tutorial": Contender(
        "tutorial consumer", "tutorial", guarantee="none: auto-commit", is_batched=False
    ),
    "kafka-python": Contender("fraudstream, kafka-python"),
    "bare-kafka-python": Contender(
        "bare loop, kafka-python", "bare_kafka_python", guarantee=_NO_COMMITS
    ),
    "quix": Contender("Quix Streams", "quix_app", guarantee="at-least-once"),
    "kafka-streams": Contender(
        "Kafka Streams", _JAVA_PROJECT, is_batched=False, warm_up_cpu_seconds=30
    ),
    "bytewax": Contender("Bytewax", "bytewax_flow", guarantee=_NO_COMMITS),
    "bare-librdkafka": Contender("bare loop, librdkafka", "bare_librdkafka", guarantee=_NO_COMMITS),
    "librdkafka": Contender("fraudstream, librdkafka", client="librdkafka"),
}


def build_fraudstream_command(baseline_python=None):
    """A baseline runs in isolated mode, so that PYTHONPATH can't replace its version."""
    interpreter = [baseline_python, "-I"] if baseline_python else [sys.executable, "-P"]
    return [*interpreter, "-m", "fraudstream"]


def create_baseline(client, python):
    return Contender(f"baseline, {client}", client=client, baseline_python=python)


def select_clients(options):
    return [client for client in CLIENTS if client in (options.contenders or CLIENTS)]


def _install_framework(module):
    """Return the interpreter of a virtual environment with the framework and its Kafka client."""
    directory, uv = CACHE / module, Path(sys.executable).with_name("uv")
    python, (python_version, package) = directory / "bin" / "python", _FRAMEWORKS[module]
    if not (directory / "ready").exists():
        create = [uv, "venv", "-q", "--clear", "--no-project", "-p", python_version, directory]
        subprocess.run(create, check=True)
        install = [uv, "pip", "install", "-q", "-p", python, package, "msgspec", "onnxruntime"]
        subprocess.run(install, check=True)
        (directory / "ready").touch()
    return python


@cache
def _build_java_project():
    """Build a copy of the project in the cache, and return its class path."""
    directory = CACHE / _JAVA_PROJECT
    shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(Path(__file__).with_name("contenders") / _JAVA_PROJECT, directory)
    goals = ("compiler:compile", "dependency:copy-dependencies")
    subprocess.run(["mvn", "-q", "-B", "-f", directory, *goals], check=True)
    return f"{directory}/target/classes{os.pathsep}{directory}/target/dependency/*"
