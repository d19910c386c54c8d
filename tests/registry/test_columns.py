"""Decoding a batch into columns gives the values and errors of decoding each record alone."""

import json
import math
import random
import subprocess
import sys
from io import BytesIO

import fastavro
import numpy as np
import pytest
from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from fraudstream.columns.batch import Field
from fraudstream.columns.documents import DocumentReader
from fraudstream.columns.errors import RejectReason
from fraudstream.serde.deserializer import Deserializer
from fraudstream.serde.registry.columns import MAX_BINARY_BYTES, MIN_TABLE_ROWS
from fraudstream.serde.registry.reader import RegistryReader
from tests.support.registry_gateway import Gateway
from tests.support.registry_messages import build_full_payment, build_message
from tests.support.registry_mocks import MockConfluent
from tests.support.registry_records import build_avro_schema

SEEDS = range(5)
VALUE_TYPES = ["number", "boolean", "text", "time", "label", "identifier", "raw"]
HUGE_VARINT = b"\xfe" + b"\xff" * 8 + b"\x01"
DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
FLOATS = [0.0, -0.0, 1.0, 2.5, 0.1, -1e30, math.inf, math.nan]
SCALARS = {
    "null": [None],
    "boolean": [True, False],
    "int": [0, 1, -7, 2**31 - 1],
    "long": [0, 1, 2**53 + 1, -(2**63)],
    "float": FLOATS,
    "double": FLOATS,
    "string": ["", "1.5", "yes", "café", "2027-01-04T10:00:00Z", "x" * 70],
    "bytes": [b"", b"\xfb\x2e", b"12"],
    "enum": ["WEB", "SHOP"],
}
PROTO2 = r"""
name: "row.proto" syntax: "proto2"
enum_type { name: "Kind" value { name: "A" number: 1 } value { name: "B" number: 2 } }
message_type {
  name: "Row"
  field { name: "ratio" number: 1 type: TYPE_FLOAT default_value: "0.1" }
  field { name: "level" number: 2 type: TYPE_DOUBLE default_value: "nan" }
  field { name: "size" number: 3 type: TYPE_UINT64 default_value: "18446744073709551615" }
  field { name: "text" number: 4 type: TYPE_STRING default_value: "none" }
  field { name: "kind" number: 5 type_name: ".Kind" }
  field { name: "code" number: 6 type: TYPE_SINT32 oneof_index: 0 }
  field { name: "child" number: 7 type_name: ".Row" oneof_index: 0 }
  field { name: "flag" number: 8 type: TYPE_BOOL label: LABEL_REQUIRED }
  field { name: "notes" number: 9 label: LABEL_REPEATED type_name: ".Row.NotesEntry" }
  oneof_decl { name: "choice" }
  nested_type {
    name: "NotesEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type: TYPE_BYTES }
  }
}
"""


class Topic:
    """A reader, and the mock registry that it uses."""

    def __init__(self, registry, url):
        self.registry, self.url, self.reader = registry, url, RegistryReader(url, {}, "in")

    def register_avro(self, schema):
        return self.registry.register("in-value", schema).frame

    def register_protobuf(self, file):
        return self._register_file(file, "in-value").frame + b"\0"

    def _register_file(self, file, subject):
        imports = {item.name: item for item in file.dependencies if item.name.startswith("bank/")}
        for name, item in imports.items():
            self._register_file(item, name.replace("/", "."))
        references = {name: name.replace("/", ".") for name in imports}
        descriptor = FileDescriptorProto.FromString(file.serialized_pb)
        return self.registry.register(subject, descriptor, references=references)

    def count_columnar_rows(self, values, fields):
        parts = self.reader.read_batch(values).decode_columns(DocumentReader(fields))
        return sum(batch.row_count for _, batch in parts)

    def check_parity(self, values, fields):
        actual = Deserializer(fields, self.reader.read_batch).deserialize_batch(values)
        per_record = Deserializer(fields, lambda batch: iter(self.reader.read_batch(batch)))
        expected = per_record.deserialize_batch(values)
        assert (actual.row_count, actual.errors) == (len(values), expected.errors)
        for field, column in expected.columns.items():
            other = actual.columns[field]
            assert (other.errors, other.values.dtype) == (column.errors, column.values.dtype), field
            np.testing.assert_array_equal(other.is_valid, column.is_valid, field.name)
            # `repr` distinguishes 1 from 1.0 and True, and makes NaN equal to itself.
            assert list(map(format_value, other.values)) == list(map(format_value, column.values))
        return actual


@pytest.fixture
def topic():
    registry = MockConfluent()
    with Gateway(registry.handle_request) as gateway:
        yield Topic(registry, gateway.url)


def format_value(value):
    if isinstance(value, dict):
        return {key: format_value(item) for key, item in value.items()}
    return list(map(format_value, value)) if isinstance(value, list) else repr(value)


def build_fields(*names, value_types=VALUE_TYPES):
    return [Field(name, tuple(name.split(".")), kind) for name in names for kind in value_types]


def encode_avro(schema, row):
    output = BytesIO()
    fastavro.schemaless_writer(output, schema, row)
    return output.getvalue()


def generate_avro_type(rng, name, depth):
    primitives = ["boolean", "int", "long", "float", "double", "string", "bytes"]
    kind = rng.choice(
        [*primitives, "decimal", "enum", "union", *["record", "array", "map"] * depth]
    )
    match kind:
        case "union":
            return rng.sample(["null", "boolean", "long", "double", "string"], 3)
        case "record":
            members = {key: generate_avro_type(rng, name + key, depth - 1) for key in "abc"}
            schema = build_avro_schema(name, **members)
        case "array" | "map":
            item = generate_avro_type(rng, name + "Item", depth - 1)
            schema = {"type": kind, "items" if kind == "array" else "values": item}
        case "enum":
            schema = {"type": kind, "name": name, "symbols": SCALARS[kind]}
        case _:
            schema = DECIMAL if kind == "decimal" else kind
    return rng.choice([schema, ["null", schema], [schema, "null"]])


def generate_avro_value(rng, schema):
    if isinstance(schema, list):
        return generate_avro_value(rng, rng.choice(schema))
    match kind := schema if isinstance(schema, str) else schema["type"]:
        case "record":
            return {
                item["name"]: generate_avro_value(rng, item["type"]) for item in schema["fields"]
            }
        case "array":
            return [generate_avro_value(rng, schema["items"]) for _ in range(rng.randrange(3))]
        case "map":
            keys = rng.sample("aé", rng.randrange(3))
            return {key: generate_avro_value(rng, schema["values"]) for key in keys}
    return rng.choice(SCALARS[kind])


def corrupt_payload(rng, payload):
    index = rng.randrange(len(payload) + 1)
    inserted = rng.choice([b"", b"\xff", b"\0", HUGE_VARINT, rng.randbytes(1), rng.randbytes(8)])
    return rng.choice(
        [
            payload[:index],
            payload + inserted,
            payload + payload,
            payload[:index] + inserted + payload[index:],
            payload[:index] + inserted + payload[index + len(inserted) :],
            payload[:index] + rng.randbytes(1) + payload[index + 1 :],
        ]
    )


def check_corrupted_batches(topic, rng, frame, payloads, fields):
    """One corrupt record per batch, since a second could hide it by failing the whole table."""
    values = [frame + payload for payload in payloads]
    assert topic.count_columnar_rows(values, fields) == len(values)
    assert topic.check_parity(values, fields).errors == {}
    rejected_count = 0
    for _ in range(30):
        batch, row = values[:MIN_TABLE_ROWS], rng.randrange(MIN_TABLE_ROWS)
        batch[row] = frame + corrupt_payload(rng, rng.choice(payloads))
        errors = topic.check_parity(batch, fields).errors
        assert errors.keys() <= {row}
        rejected_count += len(errors)
    assert rejected_count


@pytest.mark.parametrize("seed", SEEDS)
def test_random_avro_schema_with_corrupt_records(topic, seed):
    rng = random.Random(seed)
    members = {key: generate_avro_type(rng, f"Type{key}", rng.randrange(3)) for key in "abcdefgh"}
    schema = build_avro_schema(**members, amount="double")
    frame = topic.register_avro(schema)
    payloads = [encode_avro(schema, generate_avro_value(rng, schema)) for _ in range(60)]
    values = [frame + payload for payload in payloads]
    fields = build_fields("Amount", "absent")
    for name in rng.sample([key + suffix for key in members for suffix in ("", ".a", ".b.c")], 12):
        candidates = build_fields(name, value_types=["number", rng.choice(VALUE_TYPES)])
        topic.check_parity(values, candidates)
        fields += candidates if topic.count_columnar_rows(values, candidates) else []
    check_corrupted_batches(topic, rng, frame, payloads, fields)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_protobuf_type_with_corrupt_records(topic, seed):
    rng, payloads = random.Random(seed), []
    for _ in range(60):
        message = build_full_payment()
        message.amount, message.tip = rng.choices(FLOATS, k=2)
        message.merchant.location.floor, message.channel = rng.choices([0, 1, 9], k=2)
        for name in rng.sample(list(message.DESCRIPTOR.fields_by_name), rng.randrange(13)):
            message.ClearField(name)
        payloads.append(message.SerializeToString())
    names = [*message.DESCRIPTOR.fields_by_name, "merchant.location.floor", "at.seconds", "absent"]
    names += ["price.amount", "price.units", "price.units.x", "age.value", "earlier.id", "TIP"]
    fields = rng.sample(build_fields(*names), 30) + build_fields("tip", "merchant.location.floor")
    frame = topic.register_protobuf(message.DESCRIPTOR.file)
    check_corrupted_batches(topic, rng, frame, payloads, fields)


@pytest.mark.parametrize("seed", SEEDS)
def test_proto2_defaults_and_oneofs_with_corrupt_records(topic, seed):
    rng, descriptor = random.Random(seed), text_format.Parse(PROTO2, FileDescriptorProto())
    file = DescriptorPool().AddSerializedFile(descriptor.SerializeToString())
    row_class = GetMessageClass(file.message_types_by_name["Row"])
    members = {"ratio": 0.1, "level": math.nan, "size": 2**64 - 1, "text": "none", "kind": 2}
    members |= {"code": 0, "child": {"ratio": 0}, "flag": False, "notes": {"key": b"1"}}
    rows = [dict(rng.sample(list(members.items()), rng.randrange(10))) for _ in range(60)]
    payloads = [row_class(**row).SerializePartialToString() for row in rows]
    fields = build_fields(*list(members)[:-1], "child.ratio", "child.child.text")
    check_corrupted_batches(topic, rng, topic.register_protobuf(file), payloads, fields)


@pytest.mark.parametrize("seed", range(3))
def test_mixed_schemas_and_invalid_records_keep_their_rows(topic, seed):
    rng, payment = random.Random(seed), build_message("Payment")
    schemas = [build_avro_schema(amount="double"), build_avro_schema(id="string", amount="long")]
    frames = list(map(topic.register_avro, schemas))
    protobuf_frame = topic.register_protobuf(payment.DESCRIPTOR.file)
    values = []
    for row in range(4000):
        document = {"id": "x" * 500, "amount": row}
        payment.amount = row
        choices = [frames[index] + encode_avro(schemas[index], document) for index in (0, 1)]
        choices += [protobuf_frame + payment.SerializeToString(), json.dumps(document).encode()]
        values.append(rng.choice(choices))
    invalid_values = [
        None,
        frames[0],
        frames[1] + bytes(MAX_BINARY_BYTES + 1),
        protobuf_frame + b"\t",
    ]
    invalid_rows = rng.sample(range(len(values)), len(invalid_values))
    expected = np.arange(len(values), dtype=float)
    for row, value in zip(invalid_rows, invalid_values, strict=True):
        values[row], expected[row] = value, np.nan
    fields = build_fields("amount", "id")
    batch = topic.check_parity(values, fields)
    np.testing.assert_array_equal(batch.columns[fields[0]].values, expected)
    reasons = [batch.errors[row].reason for row in invalid_rows]
    assert reasons == ["empty", "malformed", "too_large", "malformed"]
    assert topic.count_columnar_rows(values, fields) > len(values) / 2


@pytest.mark.parametrize(
    ("kind", "valid", "invalid"),
    [
        ("string", b"\0", b"\x02\xff"),
        ("string", b"\0", HUGE_VARINT),
        ("double", bytes(8), bytes(16)),
        (DECIMAL, b"\0", b"\x82\x04" + bytes(257)),
        ({"type": "array", "items": "long"}, b"\0", HUGE_VARINT + bytes(1000)),
        ({"type": "array", "items": "null"}, b"\0", HUGE_VARINT + b"\0"),
        ({"type": "array", "items": build_avro_schema("Empty")}, b"\0", HUGE_VARINT + b"\0"),
        ({"type": "array", "items": ["null", "string"]}, b"\0", b"\x02\x02\x02\xff\0"),
        ({"type": "map", "values": "long"}, b"\0", b"\x02\x02\xff\0\0"),
        ({"type": "fixed", "name": "Id", "size": 2}, b"ab", b"a"),
        (["null", "Transaction"], b"\0", b"\x02\0" * 100_000),
    ],
    ids=lambda value: None if isinstance(value, str) else type(value).__name__,
)
def test_invalid_unused_avro_field_rejects_only_its_record(topic, kind, valid, invalid):
    frame = topic.register_avro(build_avro_schema(amount="long", unused=kind))
    values = [frame + b"\x02" + (invalid if row == 7 else valid) for row in range(50)]
    errors = topic.check_parity(values, build_fields("amount")).errors
    assert {row: error.reason for row, error in errors.items()} == {7: RejectReason.MALFORMED}


@pytest.mark.parametrize(
    "members", [{"fee": {"value": bytes(257)}}, {"earlier": [{"extra": {"a": math.inf}}]}]
)
def test_invalid_unused_protobuf_field_rejects_only_its_record(topic, members):
    message = build_message("Payment", **members)
    values = [topic.register_protobuf(message.DESCRIPTOR.file)] * 50
    values[7] += message.SerializeToString()
    assert list(topic.check_parity(values, build_fields("amount")).errors) == [7]


@pytest.mark.parametrize(
    ("members", "name"),
    [
        ({"Amount": "long", "AMOUNT": "long"}, "amount"),
        (
            {"a": ["null", build_avro_schema("A", b="long")], "A": build_avro_schema("B", b="int")},
            "a.b",
        ),
        ({"a": {"type": "map", "values": "long"}}, "a.a"),
        ({"a": [build_avro_schema("A", b="long"), build_avro_schema("B", c="long")]}, "a.b"),
        ({"op": "string", "after": build_avro_schema("A", amount="long")}, "amount"),
    ],
    ids=["ambiguous", "alias of a null parent", "map", "union of records", "envelope"],
)
def test_names_that_depend_on_the_record_are_matched_per_record(topic, members, name):
    rng, schema = random.Random(0), build_avro_schema(**members)
    frame = topic.register_avro(schema)
    values = [frame + encode_avro(schema, generate_avro_value(rng, schema)) for _ in range(50)]
    topic.check_parity(values, build_fields(name))
    assert topic.count_columnar_rows(values, build_fields(name)) == 0


def test_reused_avro_type_is_decoded_into_columns_without_importing_pandas(topic):
    money = build_avro_schema("bank.Money", value=["null", "float"], code="string", exact=DECIMAL)
    schema = build_avro_schema(price=money, tip="bank.Money")
    amount = {"value": 2.5, "code": "EUR", "exact": b"\x01"}
    value = topic.register_avro(schema) + encode_avro(schema, {"price": amount, "tip": amount})
    fields = build_fields("tip.value", "tip.code", "tip.exact", value_types=["number"])
    program = f"""
import sys
from fraudstream.columns.batch import Field
from fraudstream.columns.documents import DocumentReader
from fraudstream.serde.registry.reader import RegistryReader
batch = RegistryReader({topic.url!r}, {{}}, "in").read_batch([{value!r}] * 50)
[(_, batch)] = batch.decode_columns(DocumentReader({fields!r}))
print(*(column.values[49] for column in batch.columns.values()), "pandas" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output == "2.5 nan 0.01 False\n"
