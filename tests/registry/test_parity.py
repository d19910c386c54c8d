"""A table gives the same results from a topic in each format, from each kind of file, and from
the Python API."""

import csv
import json
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from fraudstream import Reason, Scorer
from fraudstream.kafka.protocols import ConsumerRecord, RecordBatch
from fraudstream.model.features import Feature
from fraudstream.model.model import Model
from fraudstream.monitoring.metrics import Metrics
from fraudstream.serde.registry.reader import RegistryReader
from fraudstream.serving.batch_reader import BatchReader
from fraudstream.serving.batch_scoring import score_table
from fraudstream.serving.model_loader import ModelLoader
from fraudstream.serving.model_manager import ModelManager
from fraudstream.serving.processor import ScoringProcessor
from fraudstream.serving.served_model import ServedModel
from fraudstream.serving.topics import Topics
from fraudstream.tables.table import Table
from tests.support.models import build_number_feature, write_model
from tests.support.registry_records import (
    build_avro_schema,
    register_schema,
    serialize_avro,
    serialize_protobuf,
)

FEATURES = (
    build_number_feature("amount"),
    build_number_feature("device_age_days", optional=True),
    build_number_feature("card.daily_limit"),
    Feature(name="card.is_chip", path=("card", "is_chip"), type="boolean", optional=True),
    Feature(name="mcc", path=("mcc",), type="text", vocabulary=("5411", "007", "NA", "café")),
)
NUMBERS = {
    "double": [0.5, -2.25, 3.0, 6.125, 1e30, 1e39],
    "long": [0, 1, -3, 7],
    "string": ["1.5", " -2 ", "007", "6e0", "+.5", "", "N/A", "NaN", "ten", "true", "1_0", "inf"],
}
CELLS = {
    "number": NUMBERS,
    "boolean": {
        "boolean": [True, False],
        "long": [0, 1, 1, 2],
        "string": ["Yes", "no", "TRUE", "f", "1.0", "", "null", "maybe"],
    },
    "text": {
        "long": [5411, 7],
        "double": [5411.0, 1.5],
        "string": ["5411", "5411.0", "007", " NA", "cafe\u0301", "other", ""],
    },
}
SPELLINGS = [str, str.upper, str.title, lambda name: name.title().replace("_", "")]
JSON_SCHEMA = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
PROTOBUF_TYPES = {"long": "INT64", "boolean": "BOOL", "double": "DOUBLE", "string": "STRING"}


def generate_table(rng, row_count=60):
    """Return nested storage types, and rows. Each column has one type, as Parquet requires."""
    parent = rng.choice(SPELLINGS)("card")
    types, rows = {parent: {}}, [{parent: {}} for _ in range(row_count)]
    for feature in rng.sample(FEATURES, len(FEATURES)):
        key = rng.choice(SPELLINGS)(feature.path[-1])
        storage_type, cells = rng.choice(list(CELLS[feature.type].items()))
        weights = [1, *(6 if index < 4 else 1 for index in range(len(cells)))]
        values = [storage_type, *rng.choices([None, *cells], weights, k=row_count)]
        for target, value in zip([types, *rows], values, strict=True):
            (target[parent] if feature.path[1:] else target)[key] = value
    return types, rows


def build_nested_avro_schema(types, name="Row"):
    fields = {
        key: build_nested_avro_schema(kind, "Card") if isinstance(kind, dict) else ["null", kind]
        for key, kind in types.items()
    }
    return build_avro_schema(name, **fields)


def build_protobuf_class(types):
    file = FileDescriptorProto(name="row.proto", syntax="proto2")

    def add_message(name, fields):
        message = file.message_type.add(name=name)
        for number, (key, kind) in enumerate(fields.items(), start=1):
            field = message.field.add(name=key, number=number)
            field.label = FieldDescriptorProto.LABEL_OPTIONAL
            if isinstance(kind, dict):
                field.type, field.type_name = FieldDescriptorProto.TYPE_MESSAGE, ".Nested"
                add_message("Nested", kind)
            else:
                field.type = getattr(FieldDescriptorProto, f"TYPE_{PROTOBUF_TYPES[kind]}")

    add_message("Row", types)
    descriptor = DescriptorPool().AddSerializedFile(file.SerializeToString())
    return GetMessageClass(descriptor.message_types_by_name["Row"])


def format_result(score, risk, alert, reasons, error):
    if error:
        return error
    return np.float32(score), risk, alert, "; ".join(reason.format(7) for reason in reasons)


def score_topic(model, registry, values):
    """In two batches, so that both the full parser and the typed decoder are compared."""
    metrics, topics = Metrics("in"), Topics("in", "alerts", "dead", "scores")
    loader = ModelLoader(read_framed=RegistryReader(registry, {}, "in").read_batch)
    models = ModelManager(model, None, loader, metrics)
    reader = BatchReader(models, None, metrics)
    processor = ScoringProcessor(topics, False, models, reader, metrics)
    results, reasons = {}, {}
    for offsets in (range(10), range(10, len(values))):
        records = [ConsumerRecord(0, offset, 0, None, values[offset], ()) for offset in offsets]
        positions = [(0, offset) for offset in offsets]
        payloads = [record.value for record in records]
        batch = RecordBatch("in", {}, payloads, offsets, records.__getitem__, positions.copy)
        for topic, _, value, headers in processor.process_batch(batch, None, 100_000).outputs:
            if topic == "dead":
                text = {name: data.decode() for name, data in headers}
                offset = int(text["error.source"].rpartition("-")[2])
                results[offset] = f"{text['error.reason']}: {text['error.detail']}"
                continue
            output = json.loads(value)
            offset = output["source"]["offset"]
            if topic == "alerts":
                reasons[offset] = [Reason(**reason) for reason in output["reasons"]]
            else:
                fields = (output[key] for key in ("score", "risk", "alert"))
                results[offset] = format_result(*fields, reasons.get(offset, ()), None)
    return [results[offset] for offset in range(len(values))]


def score_file(model, path):
    output_path = path.with_name("scores.jsonl")
    score_table(Table(path), ServedModel(Model.load(model)), None, output_path)
    return [
        row["error"] or (np.float32(row["score"]), row["risk"], row["alert"], row["reasons"] or "")
        for row in map(json.loads, output_path.read_text().splitlines())
    ]


@pytest.mark.parametrize("seed", range(25))
def test_every_source_gives_the_same_results(registry, tmp_path, seed):
    model = write_model(tmp_path / "model.onnx", FEATURES)
    types, rows = generate_table(random.Random(seed))
    scorer = Scorer(model)
    expected = [format_result(*result) for result in scorer.score_many(rows)]
    assert {type(result) for result in expected} == {str, tuple}

    lines = [json.dumps(row).encode() for row in rows]
    json_frame, message = (
        register_schema(registry, JSON_SCHEMA, "JSON"),
        build_protobuf_class(types),
    )
    for name, values in {
        "JSON": lines,
        "JSON Schema": [json_frame + line for line in lines],
        "Avro": serialize_avro(registry, build_nested_avro_schema(types), rows),
        "Protobuf": serialize_protobuf(registry, [message(**row) for row in rows]),
    }.items():
        assert score_topic(model, registry, values) == expected, name

    table = pa.Table.from_pylist(rows)
    pyarrow.parquet.write_table(table, tmp_path / "rows.parquet")
    (tmp_path / "rows.jsonl").write_bytes(b"\n".join(lines))
    with (tmp_path / "rows.csv").open("w") as file:
        # The row number keeps a row of nulls from being an empty line.
        flat_rows = [
            [index, *row.values()] for index, row in enumerate(table.flatten().to_pylist())
        ]
        csv.writer(file).writerows([["row", *table.flatten().column_names], *flat_rows])
    for name in ("rows.parquet", "rows.jsonl", "rows.csv"):
        assert score_file(model, tmp_path / name) == expected, name

    for frame in (pd.DataFrame(rows), pd.json_normalize(rows)):
        scored = scorer.score_frame(frame).astype(object)
        results = scored.where(scored.notna(), None).itertuples(index=False)
        assert [format_result(*result) for result in results] == expected
