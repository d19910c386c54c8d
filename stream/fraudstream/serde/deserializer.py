"""Record values to a `ColumnBatch`. Each record is decoded alone, so none can corrupt another."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from fraudstream.columns.batch import ColumnBatch, Field, merge_batches
from fraudstream.columns.documents import DocumentReader
from fraudstream.columns.errors import RecordError, RejectReason
from fraudstream.serde.envelopes import Envelope, detect_envelope, unwrap_record
from fraudstream.serde.framing import FRAME_BYTES, FramedBatch, JsonPayloads
from fraudstream.serde.json_decoder import JsonDecoder, KeyTree, iter_nodes, merge_keys
from fraudstream.serde.parsing import MAX_RECORD_BYTES, parse_json

type FramedReader = Callable[[Sequence[bytes | None]], Iterable[object]]
"""Replaces each framed value with a mapping, JSON as bytes, or a RecordError."""

_SAMPLE_SIZE = 16
_MAX_SAMPLE_BYTES = 256 * 1024
_MAX_UNUSED_KEYS = 1000
_NO_REGISTRY = RecordError(
    RejectReason.UNKNOWN_SCHEMA,
    "the record is framed for a schema registry, and --schema-registry is not set",
)


class Deserializer:
    def __init__(
        self,
        fields: Iterable[Field],
        read_framed: FramedReader | None = None,
        envelope: Envelope | None = None,
    ) -> None:
        self._reader = DocumentReader(fields)
        self._read_framed, self._envelope = read_framed, envelope
        self._keys: KeyTree = {}
        self._decoder: JsonDecoder | None = None

    def deserialize_batch(self, values: Sequence[bytes | None]) -> ColumnBatch:
        if not (self._read_framed or self._envelope):
            return self._decode_json(values)
        contents = (self._read_framed or _reject_framed)(values)
        if isinstance(contents, FramedBatch) and not self._envelope:
            parts = list(contents.decode_columns(self._reader))
            if parts:
                if sum(batch.row_count for _, batch in parts) < len(values):
                    rows = sorted(set(range(len(values))).difference(*(rows for rows, _ in parts)))
                    remaining = [values[row] for row in rows]
                    parts.append((rows, self._read_contents(remaining, contents.read_rows(rows))))
                return merge_batches(parts, len(values))
        return self._read_contents(values, contents)

    def _read_contents(
        self, values: Sequence[bytes | None], contents: Iterable[object]
    ) -> ColumnBatch:
        if isinstance(contents, JsonPayloads) and not self._envelope:
            return self._decode_json(contents)
        json_values: list[bytes | None] = [None] * len(values)
        document_rows = []

        # A generator, so that only one decoded document is in memory at a time.
        def read_documents() -> Iterator[object]:
            for row, content in enumerate(contents):
                if self._envelope:
                    content = unwrap_record(self._envelope, content)
                if isinstance(content, bytes) or content is values[row] is None:
                    json_values[row] = content
                else:
                    document_rows.append(row)
                    yield self._check_envelope(content)

        documents = self._reader.read(read_documents())
        if len(document_rows) == len(values):
            return documents
        return self._decode_json(json_values).replace_rows(document_rows, documents)

    def _check_envelope(self, document: object) -> object:
        if isinstance(document, dict) and (error := detect_envelope(document)):
            return document if self._reader.has_any_field(document) else error
        return document

    def _decode_json(self, values: Sequence[bytes | None]) -> ColumnBatch:
        if self._decoder is None and len(values) > _SAMPLE_SIZE:
            self._parse_json(values[:_SAMPLE_SIZE], is_majority=True)  # Only to learn the keys.
        if self._decoder is None:
            return self._parse_json(values, is_majority=True)
        batch, failed_rows = self._decoder.decode(values)
        if not failed_rows:
            return batch
        is_majority = 2 * len(failed_rows) > len(values)
        parsed = self._parse_json([values[row] for row in failed_rows], is_majority)
        return batch.replace_rows(failed_rows, parsed)

    def _parse_json(self, values: Sequence[bytes | None], is_majority: bool) -> ColumnBatch:
        sample: list[dict[str, Any]] = []

        def parse(value: bytes | None) -> object:
            if value and _is_framed(value) and self._read_framed is None:
                return _NO_REGISTRY
            document = self._check_envelope(parse_json(value))
            has_capacity = len(sample) < _SAMPLE_SIZE and len(value or b"") <= _MAX_SAMPLE_BYTES
            if has_capacity and isinstance(document, dict):
                sample.append(document)
            return document

        batch = self._reader.read(map(parse, values))
        if sample:
            self._learn_keys(sample, is_majority)
        return batch

    def _learn_keys(self, sample: list[dict[str, Any]], is_majority: bool) -> None:
        """Adds the sample's keys to the decoder, or starts afresh if most records failed anyway."""
        merged = self._keys
        for document in sample:
            merged = merge_keys(merged, document, self._reader.is_parent)
        candidates = [merged]
        if is_majority:
            candidates.append(merge_keys({}, sample[0], self._reader.is_parent))
        max_key_count = _MAX_UNUSED_KEYS + len(self._reader.fields)
        for keys in candidates:
            if keys != self._keys and len(list(iter_nodes(keys))) <= max_key_count:
                with suppress(ValueError):
                    self._decoder, self._keys = JsonDecoder(keys, self._reader.fields), keys
                    return


def _reject_framed(values: Sequence[bytes | None]) -> Iterable[object]:
    return [_NO_REGISTRY if value and _is_framed(value) else value for value in values]


def _is_framed(value: bytes) -> bool:
    return value[0] == 0 and FRAME_BYTES <= len(value) <= MAX_RECORD_BYTES
