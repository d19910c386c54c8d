"""Decodes records that share a schema into columns, without building a document for each."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fraudstream.columns.batch import Column, ColumnBatch, Field, parse_column
from fraudstream.columns.documents import DocumentReader
from fraudstream.columns.names import FieldPath, NameIndex
from fraudstream.serde.envelopes import detect_envelope

MAX_BINARY_BYTES = 256 * 1024
"""Lower than the JSON limit, because one byte of Avro or Protobuf can encode a whole object."""
MIN_TABLE_ROWS = 32
"""For fewer records, the per-record decoder is faster."""
_MIN_BISECTED_ROWS = 200


class UnsupportedSchemaError(Exception):
    """The schema, or a requested field of it, needs the per-record decoder."""


class Table(Protocol):
    def read_values(self, path: FieldPath) -> Sequence[Any]:
        """Return the values that the per-record decoder returns at `path`."""

    def read_numbers(self, path: FieldPath) -> tuple[NDArray[np.float64], NDArray[np.bool_]] | None:
        """Return a writable array and its validity mask, or None if `path` is not numeric."""


class TableDecoder(Hashable, Protocol):
    def list_keys(self, path: FieldPath) -> Iterable[str]:
        """Return the keys at `path`. Raises UnsupportedSchemaError if they vary by record."""

    def can_read(self, path: FieldPath) -> bool: ...

    def decode(self, payloads: list[bytes]) -> Table:
        """Must raise if the per-record decoder rejects any of `payloads`."""


class Codec(NamedTuple):
    decode: Callable[[bytes], object]
    """Decodes one payload. It defines the values and the errors."""
    table_decoder: TableDecoder | None = None


def decode_columns(
    decoder: TableDecoder, reader: DocumentReader, payloads: list[bytes]
) -> Iterator[tuple[slice, ColumnBatch]]:
    """Yield slices of `payloads`, with the columns that `reader` would read from their documents.
    Invalid and oversized payloads are in no slice, and their neighbours may be in none."""
    if (paths := _match_fields(decoder, reader)) is None:
        return
    pending = deque(_iter_chunks(payloads))
    while pending:
        chunk = pending.popleft()
        row_count = chunk.stop - chunk.start
        try:
            batch = _read_table(decoder.decode(payloads[chunk]), paths, row_count)
        except Exception:  # The libraries raise many types, and none identifies the payload.
            if row_count >= _MIN_BISECTED_ROWS:
                middle = chunk.start + row_count // 2
                pending += [slice(chunk.start, middle), slice(middle, chunk.stop)]
        else:
            yield chunk, batch


def _iter_chunks(payloads: list[bytes]) -> Iterator[slice]:
    """At most MAX_BINARY_BYTES each, which bounds the size of a table."""
    offsets, start = [0, *accumulate(map(len, payloads))], 0
    while start < len(payloads):
        stop = bisect_right(offsets, offsets[start] + MAX_BINARY_BYTES) - 1
        if stop > start:
            yield slice(start, stop)
        start = max(stop, start + 1)


@lru_cache(maxsize=256)
def _match_fields(
    decoder: TableDecoder, reader: DocumentReader
) -> dict[Field, FieldPath | None] | None:
    """Return each field's path in the schema, or None if the per-record decoder is required."""
    try:
        names = NameIndex(_iter_paths(decoder, reader, ()))
    except UnsupportedSchemaError:
        return None
    paths: dict[Field, FieldPath | None] = {}
    for field in reader.fields:
        matches = names.match(field.path, field.is_exact)
        path = paths[field] = matches[0] if matches else None
        # Where the parent of a nested match is null, one of its aliases would match instead.
        has_fallback = path and path[1:] and names.list_aliases(path)[1:]
        if matches[1:] or has_fallback or (path and not decoder.can_read(path)):
            return None
    is_envelope = detect_envelope(dict.fromkeys(decoder.list_keys(())))
    return None if is_envelope else paths


def _iter_paths(
    decoder: TableDecoder, reader: DocumentReader, prefix: FieldPath
) -> Iterator[FieldPath]:
    for key in decoder.list_keys(prefix):
        yield (path := (*prefix, key))
        if reader.is_parent(path):
            yield from _iter_paths(decoder, reader, path)


def _read_table(table: Table, paths: dict[Field, FieldPath | None], row_count: int) -> ColumnBatch:
    columns = {}
    for field, path in paths.items():
        if path and field.type == "number" and (numbers := table.read_numbers(path)):
            columns[field] = Column(*numbers, {})
        else:
            values = table.read_values(path) if path else [None] * row_count
            columns[field] = parse_column(field, values)
    return ColumnBatch(row_count, columns, {})
