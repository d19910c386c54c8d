"""Makes record values self-contained, where headers affect their schema lookup."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

from fraudstream.columns.batch import ColumnBatch
from fraudstream.columns.documents import DocumentReader
from fraudstream.kafka.protocols import RecordBatch
from fraudstream.serde.parsing import MAX_RECORD_BYTES, parse_json

FRAME_BYTES = 5
"""A zero byte and a schema id. A frame with a GUID or with message indexes is longer."""


class FramedValue(bytes):
    """A frame and its payload, as derived from a record's headers."""

    topic: str | None = None
    """A dead letter's original topic, which determines the subject."""


class JsonPayloads(Sequence[bytes]):
    """`values` without their `frames`. A payload is copied only when it is read, so that it is
    still in the CPU cache when it is decoded."""

    def __init__(self, values: Sequence[bytes], frames: Sequence[bytes]) -> None:
        self.framed_values, self._frames = values, frames

    def __len__(self) -> int:
        return len(self.framed_values)

    def __iter__(self) -> Iterator[bytes]:
        return map(bytes.removeprefix, self.framed_values, self._frames, strict=True)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return JsonPayloads(self.framed_values[index], self._frames[index])
        return self.framed_values[index].removeprefix(self._frames[index])


class FramedBatch(ABC):
    """Record values with their schemas resolved. Iterating decodes one record at a time."""

    def __iter__(self) -> Iterator[object]:
        return self.read_rows()

    @abstractmethod
    def read_rows(self, rows: Iterable[int] | None = None) -> Iterator[object]:
        """Yield a document, JSON as bytes, or a RecordError for each of `rows`, by default all."""

    @abstractmethod
    def decode_columns(self, reader: DocumentReader) -> Iterator[tuple[list[int], ColumnBatch]]:
        """Yield disjoint, ascending row indices with their columns. Others need `read_rows`."""


def drop_oversized_records(values: Sequence[bytes | None]) -> Sequence[bytes | None]:
    # A framed value is longer than its payload, and is measured without a copy.
    upper_bounds = values.framed_values if isinstance(values, JsonPayloads) else values
    if max(map(len, filter(None, upper_bounds)), default=0) <= MAX_RECORD_BYTES:
        return values
    return [value if len(value or b"") <= MAX_RECORD_BYTES else None for value in values]


def apply_schema_headers(batch: RecordBatch) -> Sequence[bytes | None]:
    """Return the values, with a FramedValue for each record that has a GUID or is a dead letter."""
    values = list(batch.values)
    # Plain JSON needs no headers. On a framed topic, finding it costs more than reading them.
    is_framed_topic = bool(values and values[0] and values[0][0] == 0)
    rows = list(range(len(values))) if is_framed_topic else _list_non_json_rows(values)
    all_headers = list(batch.get_headers(rows))
    for row, headers in compress(zip(rows, all_headers, strict=True), all_headers):
        first_headers = dict(reversed(headers or ()))
        frame, source = first_headers.get("__value_schema_id"), first_headers.get("error.source")
        if not (frame or source) or not _list_non_json_rows(values[row : row + 1]):
            continue
        value = values[row] or b""
        # As in Confluent's deserializers, the header wins: a bare payload may start with a zero.
        if frame and not (value.startswith(b"{") and isinstance(parse_json(value), dict)):
            values[row] = framed = FramedValue(frame + value)
        elif source and len(value) >= FRAME_BYTES and value[0] == 0:
            values[row] = framed = FramedValue(value)
        else:
            continue
        if source:
            framed.topic = source.decode(errors="replace").rsplit("-", 2)[0]
    return values


def _list_non_json_rows(values: Sequence[bytes | None]) -> list[int]:
    return [
        row
        for row, value in enumerate(values)
        if value is not None and not (value[:1] == b"{" and value[-1:] == b"}" and value.isascii())
    ]
