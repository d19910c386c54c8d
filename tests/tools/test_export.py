import csv
import json
import logging
from decimal import Decimal
from io import BytesIO

import numpy as np
import pyarrow.parquet as pq
import pytest
from fastavro import schemaless_writer

from fraudstream.errors import UserError
from fraudstream.kafka.protocols import RetriableKafkaError
from fraudstream.serde.deserializer import Deserializer
from fraudstream.serde.registry.reader import RegistryReader
from fraudstream.tables.table import Table
from fraudstream.tools import record_spool
from fraudstream.tools.export import ExportOptions, export_topic
from tests.support.environment import require_program, run_cli
from tests.support.kafka import encode_value
from tests.support.memory_client import MemoryClient
from tests.support.memory_cluster import MemoryCluster, Transaction
from tests.support.registry import run_local_registry
from tests.support.registry_gateway import Gateway
from tests.support.registry_mocks import MockConfluent
from tests.support.registry_records import FORMATS, build_avro_schema, serialize_rows

EXTENSIONS = ["parquet", "csv", "tsv.gz", "jsonl"]


@pytest.fixture
def cluster():
    cluster = MemoryCluster()
    cluster.create_topic("topic")
    return cluster


@pytest.fixture
def export(cluster, tmp_path):
    def export_values(values=(), extension="parquet", **options):
        cluster.send("topic", values)
        path = tmp_path / f"out.{extension}"
        consumer = MemoryClient(cluster).create_consumer("topic", None)
        partitions = range(len(cluster.topics["topic"].logs))
        export_topic(consumer, partitions, path, ExportOptions(**options))
        return path

    return export_values


def read_rows(path):
    return pq.read_table(path).to_pylist()


def assert_same_values(path, values, types, **options):
    """Compares the file, as `train` reads it, with the records, as the scorer reads them."""
    table = Table(path)
    columns = [table.get_column(name, "").as_type(kind) for name, kind in types.items()]
    fields = list(map(table.get_field, columns))
    scored = Deserializer(fields, **options).deserialize_batch(list(map(encode_value, values)))
    for field, actual in zip(fields, table.read(columns), strict=True):
        assert scored.columns[field].is_valid.any()
        np.testing.assert_array_equal(actual, scored.columns[field].values, field.name)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_train_and_the_scorer_read_the_same_values(export, extension):
    records = [
        {"id": 2**63 - 1, "card": 4111111111111111111, "pay": {"amount": 0.1 + 0.2}, "mcc": 5411},
        {"id": 2**70, "card": None, "pay": None, "mcc": "007", "chip": True, "shop": "=1+1"},
        {"id": 3, "card": 4111111111111111112, "pay.amount": -3, "mcc": 5411.0, "chip": 0},
        {"ID": "x", "Pay": {"Amount": "1.234"}, "shop": '@a, "b"\r\né', "at": "2025-01-01T10:00Z"},
        {"id": 5, "pay": "cash", "shop": "NA", "late": 1e-300, "chip": "no"},
    ]
    types = {"id": "identifier", "card": "text", "pay.amount": "number", "mcc": "text"}
    types |= {"chip": "boolean", "shop": "text", "at": "time", "late": "number"}
    assert_same_values(export(records, extension), records, types)


def test_fields_that_appear_or_change_type_in_a_later_batch_are_kept(export):
    first = {"n": 1, "card": 2**53 + 1, "code": 1, "pay": {"chip": True}}
    last = {"n": 1.5, "card": 0.5, "code": "x", "pay": {"fee": 2}, "tags": ["a", {"b": 1}]}
    rows = read_rows(export([first] * 9000 + [last]))
    assert len(rows) == 9001
    assert rows[0] == {"n": 1, "card": str(2**53 + 1), "code": "1"} | {
        "pay": {"chip": True, "fee": None},
        "tags": None,
    }
    assert rows[-1] == {"n": 1.5, "card": "0.5", "code": "x"} | {
        "pay": {"chip": None, "fee": 2},
        "tags": ["a", '{"b": 1}'],
    }


def test_colliding_names_keep_every_value(export):
    records = [{"a": {"b": 1}, "a.b": 2, "x": 3, "X": 4}, {"a": 5, "a.b": 6, "\ud800": "\ud800"}]
    first, second = read_rows(export(records))
    assert set(first.values()) == {1, 2, 3, 4, None}
    assert set(second.values()) == {5, 6, "\\ud800", None}


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_lists_are_ignored_by_train_or_named_in_a_warning(export, extension, caplog):
    table = Table(export([{"n": 1, "tags": ["a"]}, {"n": 2, "tags": []}], extension))
    assert table.get_column("tags", "").is_list == (extension in ("parquet", "jsonl"))
    assert ("'tags'" in caplog.text) == (extension in ("csv", "tsv.gz"))


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_deep_nesting_stays_readable(export, extension):
    value = b'{"n":1,"a":' + b'{"a":' * 900 + b"1" + b"}" * 901
    path = export([value], extension)
    if extension == "jsonl":
        assert path.read_bytes().strip() == value
    else:
        assert Table(path).row_count == 1


def test_csv_formulas_are_quoted_behind_a_tab(export):
    formulas = ["=1+1", "+A1", "-A1", "@SUM(A1)"]
    records = [{"=name": text, "amount": -1.5} for text in formulas]
    path = export(records, "csv")
    assert '"\t=1+1",-1.5\n' in path.read_text()
    cells = [row[0] for row in csv.reader(path.read_text().splitlines())]
    assert cells == [f"\t{text}" for text in ["=name", *formulas]]
    assert_same_values(path, records, {"=name": "text", "amount": "number"})


def test_the_range_applies_to_unordered_timestamps(export, cluster):
    cluster.add_partitions("topic", 2)
    for timestamp in (10, 10, 20, 50, 5, 29, 30, 25, 21):
        cluster.send("topic", [{"at": timestamp}], timestamp=timestamp)
    assert sorted(row["at"] for row in read_rows(export(start=20, end=30))) == [20, 21, 25, 29]


def test_only_committed_records_are_read_and_no_offset_is_committed(export, cluster):
    for state in ("committed", "aborted", "open"):
        cluster.send("topic", [{"state": state}], transaction=(transaction := Transaction()))
        if state != "open":
            transaction.finalize(state)
    assert read_rows(export()) == [{"state": "committed"}]
    assert "commit_offsets" not in cluster.requests


def test_unreadable_records_are_counted_by_cause(export, caplog):
    values = [{"n": 1}, b"secret", b"{secret", None, [1], b"\0\0\0\0\1secret"]
    assert read_rows(export(values)) == [{"n": 1}]
    assert sorted(message.split(" ", 2)[2] for message in caplog.messages) == [
        "1 unreadable records (empty: the record has no value)",
        "1 unreadable records (malformed: the record is an array, not an object with fields)",
        "1 unreadable records (unknown_schema: the record starts with a zero byte: "
        "set --schema-registry)",
        "2 unreadable records (malformed: the record is text that is not valid JSON)",
    ]


def test_envelopes_are_unwrapped_or_reported(export, caplog):
    caplog.set_level(logging.INFO)
    events = [{"op": "c", "after": {"n": 1}}, {"op": "u", "after": {"n": 2}}]
    assert read_rows(export(events)) == events
    assert "use --envelope debezium" in caplog.text
    assert read_rows(export([None], envelope="debezium")) == [{"n": 1}]
    assert "Skipped 2 change events" in caplog.text


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_labels_keep_their_report_time(export, cluster, extension):
    labels = [
        {"transaction_id": "a", "is_fraud": True, "reportedAt": "1970-01-02T00:00:00Z"},
        {"transaction_id": "a", "is_fraud": False},
    ]
    cluster.send("topic", labels, timestamp=90_000_500)
    table = Table(export(extension=extension))
    columns = [table.find("is_fraud").as_type("label"), table.find("reported_at")]
    assert [values.tolist() for values in table.read(columns)] == [[1, 0], [86_400, 90_000.5]]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_avro_decimals_stay_exact(export, extension):
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 2}
    schema, registry = build_avro_schema(amount=decimal, token="bytes"), MockConfluent()
    payload = BytesIO()
    schemaless_writer(payload, schema, {"amount": Decimal("1" * 20 + ".05"), "token": b"\xff"})
    values = [registry.register("topic-value", schema).frame + payload.getvalue()]
    with Gateway(registry.handle_request) as gateway:
        read_framed = RegistryReader(gateway.url, {}, "topic").read_batch
        path = export(values, extension, read_framed=read_framed)
        assert_same_values(path, values, {"amount": "number"}, read_framed=read_framed)
    if extension == "parquet":
        assert read_rows(path) == [{"amount": "1" * 20 + ".05", "token": "/w=="}]


def test_a_failure_leaves_the_existing_file_and_no_other(export, cluster, monkeypatch):
    path = export([{"n": 1}])
    cluster.inject("poll", RetriableKafkaError("disconnected"))
    with pytest.raises(RetriableKafkaError):
        export([{"n": 2}])
    with pytest.raises(UserError, match="no readable record"):
        export(end=1)
    with pytest.raises(UserError, match="more than 5,000 distinct fields"):
        export([dict.fromkeys(map(str, range(5001)), 1)], start=1)
    cluster.recreate_topic("topic")
    monkeypatch.setattr(record_spool, "_convert_values", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        export([{"n": 3}])
    assert list(path.parent.iterdir()) == [path]
    assert read_rows(path) == [{"n": 1}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--force"),
        (["--end", "soon"], "--end takes"),
        (["--start", "2025-01-02", "--end", "2025-01-01"], "must be before"),
    ],
)
def test_invalid_options_fail_before_connecting(tmp_path, options, message):
    (path := tmp_path / "out.csv").touch()
    assert message in run_cli("export", "--topic=t", "--out", path, *options, status=2).stderr


def run_export(deployment, *options):
    path = deployment.directory / "out.jsonl"
    connection = ("--bootstrap-servers", deployment.bootstrap, "--client", deployment.client)
    run_cli("export", "--topic", deployment.input, "--out", path, *connection, *options)
    return sorted(map(json.loads, path.read_text().splitlines()), key=lambda row: row["n"])


def test_the_command_exports_a_committed_range(deployment):
    cluster, topic = deployment.cluster, deployment.input
    producer = cluster.create_producer(transactional_id=topic)
    producer.init_transactions()
    for day in range(1, 6):
        producer.begin_transaction()
        timestamp = int(np.datetime64(f"2025-01-0{day}", "ms").astype(int))
        producer.produce(topic, encode_value({"n": day}), timestamp=timestamp)
        producer.flush()
        (producer.abort_transaction if day == 3 else producer.commit_transaction)()
    rows = run_export(deployment, "--start=2025-01-02", "--end=2025-01-05")
    assert rows == [{"n": 2}, {"n": 4}]


@pytest.fixture(scope="module")
def registry():
    require_program("java")
    require_program("mvn")
    with run_local_registry() as url:
        yield url


def test_the_command_reads_every_registry_format(deployment, registry):
    rows = [{"n": n, "card": 2**62 + n, "amount": 0.1 * n, "shop": "é"} for n in range(3)]
    for row, format_name in zip(rows, FORMATS, strict=True):
        deployment.cluster.send(deployment.input, serialize_rows(registry, format_name, [row]))
    assert run_export(deployment, "--schema-registry", registry) == rows
