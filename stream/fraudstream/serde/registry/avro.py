"""Decodes Avro payloads with their writer schema."""

import json
from collections.abc import Mapping
from io import BytesIO
from typing import Any
from uuid import UUID

from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS

from fraudstream.serde.decimals import decode_decimal
from fraudstream.serde.registry.avro_columns import AvroTableDecoder
from fraudstream.serde.registry.columns import Codec


def _read_decimal(data: bytes, schema: Any, _: object) -> object:
    return decode_decimal(data, schema.get("scale", 0))


def _read_uuid(data: bytes, *_: object) -> str:
    return str(UUID(bytes=data))


# Custom logical type names, because LOGICAL_READERS is global to the process.
LOGICAL_READERS.update(
    {
        "bytes-plain-decimal": _read_decimal,
        "fixed-plain-decimal": _read_decimal,
        "fixed-plain-uuid": _read_uuid,
    }
)


def build_avro_codec(schema: str, references: Mapping[str, str]) -> Codec:
    """`references` must be in dependency order."""
    named: dict[str, Any] = {}
    for text in references.values():
        parse_schema(json.loads(text, object_hook=_normalize_schema), named)
    # The schema may be a union, and fastavro attaches named references only to a record.
    content = {"name": "content", "type": json.loads(schema, object_hook=_normalize_schema)}
    envelope: Any = parse_schema(
        {"type": "record", "name": "_Envelope", "fields": [content]}, named
    )

    def decode(payload: bytes) -> object:
        stream = BytesIO(payload)
        document: Any = schemaless_reader(stream, envelope)
        if stream.read(1):
            raise ValueError  # Trailing bytes: the payload was written with another schema.
        return document["content"]

    try:
        return Codec(decode, AvroTableDecoder(envelope["fields"][0]["type"], named))
    except Exception:  # Whatever ruhvro rejects, fastavro has parsed.
        return Codec(decode)


def _normalize_schema(node: dict[str, Any]) -> dict[str, Any]:
    """Drop defaults and date types, which fail valid records (a wrong type, a year over 9999)."""
    node.pop("default", None)
    if (logical_type := node.pop("logicalType", None)) in ("decimal", "uuid"):
        node["logicalType"] = f"plain-{logical_type}"
    return node
