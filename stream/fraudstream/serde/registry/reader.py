"""Decodes records in the Confluent wire format: a frame with the schema id, then the payload."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from confluent_kafka.schema_registry import dual_schema_id_deserializer
from confluent_kafka.schema_registry.common.serde import SchemaId

from fraudstream.columns.batch import ColumnBatch
from fraudstream.columns.documents import DocumentReader
from fraudstream.columns.errors import RecordError, RejectReason
from fraudstream.serde.framing import FRAME_BYTES, FramedBatch, FramedValue, JsonPayloads
from fraudstream.serde.registry.client import RegistryClient, SchemaKey
from fraudstream.serde.registry.columns import (
    MAX_BINARY_BYTES,
    MIN_TABLE_ROWS,
    Codec,
    decode_columns,
)
from fraudstream.serde.registry.resolver import NOT_FOUND, SchemaResolver

_MAX_FRAME_BYTES = 128  # The library's varint parser takes quadratic time on unbounded input.
_MALFORMED = RecordError(RejectReason.MALFORMED, "the record does not match its schema")
_TOO_LARGE = RecordError(
    RejectReason.TOO_LARGE, f"the Avro or Protobuf record is over {MAX_BINARY_BYTES:,} bytes"
)

type _FrameKey = tuple[str, bytes]
"""The topic, and the first five bytes of the frame."""


@dataclass(frozen=True, eq=False)
class _Frame:
    prefix: bytes
    codec: Codec
    max_payload_bytes: int

    def read_value(self, value: bytes) -> object:
        payload = value[len(self.prefix) :]
        if len(payload) > self.max_payload_bytes:
            return _TOO_LARGE
        try:
            return self.codec.decode(payload)
        except Exception:  # The decoders raise many types, and may quote the payload.
            return _MALFORMED


class _FramedBatch(FramedBatch):
    def __init__(self, values: Sequence[Any], frames: list[_Frame | RecordError | None]) -> None:
        self._values, self._frames = values, frames

    def read_rows(self, rows: Iterable[int] | None = None) -> Iterator[object]:
        for row in range(len(self._values)) if rows is None else rows:
            frame, value = self._frames[row], self._values[row]
            yield frame.read_value(value) if isinstance(frame, _Frame) else frame or value

    def decode_columns(self, reader: DocumentReader) -> Iterator[tuple[list[int], ColumnBatch]]:
        for frame, rows in self._group_rows().items():
            if len(rows) < MIN_TABLE_ROWS or not isinstance(frame, _Frame):
                continue
            if decoder := frame.codec.table_decoder:
                start, values = len(frame.prefix), self._values
                payloads = [values[row][start:] for row in rows]
                for chunk, batch in decode_columns(decoder, reader, payloads):
                    yield rows[chunk], batch

    def _group_rows(self) -> Mapping[Any, list[int]]:
        frames = self._frames
        if frames and frames.count(frames[0]) == len(frames):
            return {frames[0]: list(range(len(frames)))}
        groups = defaultdict(list)
        for row, frame in enumerate(frames):
            groups[frame].append(row)
        return groups


class RegistryReader:
    def __init__(self, url: str, properties: Mapping[str, str], topic: str) -> None:
        client = RegistryClient(url, properties)
        client.check_connection()
        self._resolver, self._topic = SchemaResolver(client), topic
        self._last_frames: dict[_FrameKey, _Frame] = {}  # Avoids parsing each record's frame.

    def read_batch(self, values: Sequence[Any]) -> Iterable[object]:
        """Return a mapping, JSON as bytes, or a RecordError for each value, or the value itself if
        it is unframed. Raises RegistryUnavailableError or UserError."""
        if frame := self._find_common_frame(values):
            if _is_json_frame(frame):
                return JsonPayloads(values, [frame.prefix] * len(values))
            return _FramedBatch(values, [frame] * len(values))
        frames: list[Any] = list(self._find_frames(values))
        if all(map(_is_json_frame, set(frames))):
            return JsonPayloads(values, [frame.prefix for frame in frames])
        return _FramedBatch(values, frames)

    def _find_common_frame(self, values: Sequence[Any]) -> _Frame | None:
        """The cached frame that every value starts with. A FramedValue may have another topic."""
        if set(map(type, values)) != {bytes} or not values[0].startswith(b"\0"):
            return None
        frame = self._last_frames.get((self._topic, values[0][:FRAME_BYTES]))
        # A prefix of the lexicographic minimum and maximum is a prefix of every value.
        if frame and min(values).startswith(frame.prefix) and max(values).startswith(frame.prefix):
            return frame
        return None

    def _find_frames(self, values: Sequence[Any]) -> Iterator[_Frame | RecordError | None]:
        keys = [
            (getattr(value, "topic", None) or self._topic, value[:FRAME_BYTES])
            if type(value) is FramedValue or (value and value[0] == 0 and len(value) >= FRAME_BYTES)
            else None
            for value in values
        ]
        # All at once, so that the unknown ids of a batch share one retry period.
        new_keys = (
            _parse_schema_key(key[0], value)
            for key, value in zip(keys, values, strict=True)
            if key and key not in self._last_frames
        )
        self._resolver.resolve(Counter(filter(None, new_keys)))
        for key, value in zip(keys, values, strict=True):
            if key is None:
                yield None
                continue
            frame = self._last_frames.get(key)
            if frame is None or not value.startswith(frame.prefix):
                if isinstance(parsed := self._parse_frame(key[0], value), RecordError):
                    yield parsed
                    continue
                frame = self._last_frames[key] = parsed
            yield frame

    def _parse_frame(self, topic: str, value: bytes) -> _Frame | RecordError:
        if not (key := _parse_schema_key(topic, value)):
            return NOT_FOUND
        if not isinstance(key.schema_id, int):  # GUIDs can share their first bytes.
            self._resolver.resolve({key: 1})
        if isinstance(schema := self._resolver.get_schema(key), RecordError):
            return schema
        # Only the schema type tells whether message indexes follow the id.
        if not (parsed := _parse_schema_id(value, schema.schema_type)):
            return _MALFORMED
        schema_id, frame_length = parsed
        if not (codec := schema.codecs.get(tuple(schema_id.message_indexes or ()))):
            return _MALFORMED
        # The JSON parser applies its own limit.
        max_bytes = sys.maxsize if schema.schema_type == "JSON" else MAX_BINARY_BYTES
        return _Frame(value[:frame_length], codec, max_bytes)


def _is_json_frame(frame: object) -> bool:
    return isinstance(frame, _Frame) and frame.codec.decode is bytes


def _parse_schema_key(topic: str, value: bytes) -> SchemaKey | None:
    parsed = _parse_schema_id(value, "")
    return parsed and SchemaKey(f"{topic}-value", parsed[0].guid or parsed[0].id or 0)


def _parse_schema_id(value: bytes, schema_type: str) -> tuple[SchemaId, int] | None:
    """Return the schema id and the frame length, or None if the frame is invalid."""
    schema_id = SchemaId(schema_type)
    try:
        payload = dual_schema_id_deserializer(value[:_MAX_FRAME_BYTES], None, schema_id)
    except Exception:  # struct.error, EOFError, ValueError or SerializationError.
        return None
    return schema_id, payload.tell()
