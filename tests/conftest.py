import pytest
from hypothesis import settings

import fraudstream.model  # noqa: F401  Turns telemetry off before a test imports ONNX Runtime.
from deploy.local_kafka import LocalKafka
from fraudstream.tables.table import Table
from tests.support.environment import require_program
from tests.support.kafka import CLIENTS, FAST_SWEEP
from tests.support.scorer import Deployment
from tests.support.valkey_server import ValkeyServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"new_kafka", "registry", "stack", "valkey"}.intersection(item.fixturenames):
            item.add_marker("server")


@pytest.fixture(scope="session")
def new_kafka(tmp_path_factory):
    """Makes an Apache Kafka broker that is yet to be started."""
    require_program("java")
    require_program("mvn")

    def create_broker(settings=None, **options):
        directory = tmp_path_factory.mktemp("kafka")
        return LocalKafka(directory, settings=FAST_SWEEP | (settings or {}), **options)

    return create_broker


@pytest.fixture(scope="session")
def kafka(new_kafka):
    with new_kafka() as broker:
        yield broker


@pytest.fixture
def valkey(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAUDSTREAM_HISTORY_SECRET", "a secret for the tests")
    with ValkeyServer(tmp_path) as server:
        yield server


@pytest.fixture(params=CLIENTS)
def client(request):
    return request.param


@pytest.fixture
def deployment(kafka, tmp_path, client):
    with Deployment(kafka.bootstrap, tmp_path, client) as made:
        yield made


@pytest.fixture
def open_table(tmp_path):
    """Save text or bytes as a file, and open it."""

    def save_and_open(content, name="rows.csv", **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Table(path, **options)

    return save_and_open
