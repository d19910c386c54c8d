"""For any bytes, the reader returns a payload or a RecordError in bounded time and memory."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fraudstream.columns.batch import Field
from fraudstream.columns.errors import RecordError, RejectReason
from fraudstream.serde.deserializer import Deserializer
from fraudstream.serde.registry.columns import MAX_BINARY_BYTES
from fraudstream.serde.registry.reader import RegistryReader
from tests.support.registry_messages import build_full_payment
from tests.support.registry_records import (
    build_avro_schema,
    register_schema,
    serialize_avro,
    serialize_protobuf,
    serialize_rows,
)

HUGE_VARINT = b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f"
DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
DETAILS = {
    "the record does not match its schema",
    "the record is text that is not valid JSON",
    "the record is not valid UTF-8",
    "the record is nested too deeply",
}


@pytest.fixture(scope="module")
def valid_values(registry):
    schema = build_avro_schema(
        id="string",
        amount=["null", DECIMAL],
        tags={"type": "array", "items": {"type": "map", "values": "double"}},
        earlier=["null", "Transaction"],
    )
    row = {"id": "t-1", "amount": Decimal("1.25"), "tags": [{"a": 1.0}], "earlier": None}
    return [
        *serialize_avro(registry, schema, [row | {"earlier": row}]),
        *serialize_protobuf(registry, [build_full_payment()]),
        *serialize_rows(registry, "json-schema", [{"id": "t-1", "amount": 1.25}]),
    ]


@settings(max_examples=600)
@given(
    format_index=st.integers(0, 2),
    position=st.integers(0, 200),
    removed=st.sampled_from([0, 1, 2, 1000]),
    inserted=st.binary(max_size=12) | st.just(HUGE_VARINT),
    repeat_count=st.sampled_from([1, 1, 1, 5000]),
)
def test_corrupted_record_never_raises(
    read, valid_values, format_index, position, removed, inserted, repeat_count
):
    value = valid_values[format_index]
    start = 5 + position % (len(value) - 4)
    result = read(value[:start] + inserted * repeat_count + value[start + removed :])
    if isinstance(result, RecordError):
        assert result.detail in DETAILS
    else:
        assert isinstance(result, dict) or format_index == 2


@pytest.mark.parametrize("format_index", range(3))
def test_a_batch_with_one_cached_frame_has_the_results_of_a_mixed_batch(
    registry, valid_values, format_index, monkeypatch
):
    reader, value = RegistryReader(registry, {}, "transactions"), valid_values[format_index]
    values = [value, value[:-1], value + bytes(MAX_BINARY_BYTES), value]
    expected = list(reader.read_batch([*values, *valid_values, None]))
    assert list(reader.read_batch([*values, *valid_values])) == expected[:-1]
    monkeypatch.delattr(RegistryReader, "_find_frames")
    assert list(reader.read_batch(values)) == expected[: len(values)]


@given(st.binary(min_size=3, max_size=12))
def test_arbitrary_frame_is_rejected(read, valid_values, without_retries, start):
    # Far above the ids that other tests register.
    assert read(b"\0" + start[:1] + b"\x7f" + start[1:]).reason == RejectReason.UNKNOWN_SCHEMA


@pytest.mark.parametrize(
    ("kind", "payload"),
    [
        ("string", HUGE_VARINT + b"abc"),
        ("bytes", b"\x01abc"),
        ({"type": "array", "items": "long"}, HUGE_VARINT + b"\0" * 1000),
        ({"type": "map", "values": "null"}, HUGE_VARINT + b"\0" * 1000),
        ({"type": "array", "items": "null"}, HUGE_VARINT + b"\0"),
        (["null", "Transaction"], b"\x02" * 200_000 + b"\0"),
        (DECIMAL, b"\x80\xb5\x18" + b"\x7f" * 200_000),
    ],
    ids=["length", "negative", "count", "map", "nulls", "depth", "digits"],
)
def test_avro_with_excessive_length_or_depth_is_malformed(registry, read, kind, payload):
    assert (
        read(register_schema(registry, build_avro_schema(a=kind)) + payload).reason
        == RejectReason.MALFORMED
    )


def test_millions_of_zero_byte_items_are_rejected(registry):
    """Use a subprocess, so that fraudstream imports fastavro first, as in `run`."""
    schema = build_avro_schema(a={"type": "array", "items": build_avro_schema("Empty")})
    two_million = register_schema(registry, schema) + b"\x80\x92\xf4\x01\0"
    program = (
        "from fraudstream.serde.registry.reader import RegistryReader\n"
        f"[error] = RegistryReader({registry!r}, {{}}, 't').read_batch([{two_million!r}])\n"
        "print(error.reason)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "malformed\n"


def test_binary_records_have_a_size_limit(registry, read):
    for name in ("avro", "protobuf"):
        rows = [{"a": "x" * (MAX_BINARY_BYTES - 10)}, {"a": "x" * MAX_BINARY_BYTES}]
        within, beyond = map(read, serialize_rows(registry, name, rows))
        assert within == rows[0]
        assert beyond.reason == RejectReason.TOO_LARGE


def test_json_payloads_of_several_schemas_keep_their_rows(registry):
    dialect = {"$schema": "http://json-schema.org/draft-07/schema#"}
    frames = [register_schema(registry, dialect | {"title": title}, "JSON") for title in "ab"]
    field = Field("amount", ("amount",), "number", is_required=True)
    deserializer = Deserializer([field], RegistryReader(registry, {}, "transactions").read_batch)
    for frame_count in (2, 1, 2):
        values = [frames[row % frame_count] + b'{"amount": %d}' % row for row in range(40)]
        values[21] = values[21][:-1]
        batch = deserializer.deserialize_batch(values)
        assert list(batch.errors) == [21]
        assert np.delete(batch.columns[field].values, 21).tolist() == [*range(21), *range(22, 40)]
    assert deserializer.deserialize_batch([]).row_count == 0
