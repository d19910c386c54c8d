"""A file's rows as records, with the identifiers and times of each pass."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from itertools import chain, count, islice, repeat
from typing import Any, NamedTuple

from fraudstream.columns.names import FieldPath
from fraudstream.columns.values import parse_category
from fraudstream.errors import UserError
from fraudstream.kafka.protocols import ProducerRecord
from fraudstream.tables.rows import read_values
from fraudstream.tables.table import Table
from fraudstream.tables.writer import encode_json_rows
from fraudstream.tools.replay.resume import build_headers
from fraudstream.tools.replay.timeline import Timeline, format_times, shift_counts

type Columns = Mapping[FieldPath, Sequence[Any]]

_ID_PATH = ("transaction_id",)
_SORTED_BATCH_ROWS = 10_000
# Card numbers are few enough to enumerate, so a longer hash without a secret would reveal them.
_KEY_BYTES = 2


class RecordChunk(NamedTuple):
    row_count: int
    records: Iterator[ProducerRecord]
    """Lazy, so that each record is freed once it is sent, and triggers no garbage collection."""


@dataclass
class RowSource:
    table: Table
    excluded: Collection[FieldPath] = ()
    key: FieldPath | None = None
    identifier: FieldPath | None = None
    date: FieldPath | None = None
    timeline: Timeline | None = None
    """With it, rows are in time order, and each pass has a shifted `date`."""
    id_paths: list[FieldPath] = field(init=False)

    def __post_init__(self) -> None:
        if not self.table.row_count:
            raise UserError(f"{self.table.path} has no rows")
        named = self.table.name_index.match(_ID_PATH)
        self._is_numbered = not named
        self.id_paths = list(dict.fromkeys(filter(None, [*(named or [_ID_PATH]), self.identifier])))

    def iter_records(self, topic: str, start: int, loop: bool) -> Iterator[RecordChunk]:
        """From the position `start`."""
        first_pass, skipped_count = divmod(start, self.table.row_count)
        for pass_index in count(first_pass) if loop else [0]:
            for rows, batch in self.read_columns():
                if rows.stop <= skipped_count:
                    continue
                columns = self.build_pass(batch, rows, pass_index)
                headers: Iterable[Any] = repeat(None)
                if loop:
                    offset = pass_index * self.table.row_count
                    positions = range(offset + rows.start, offset + rows.stop)
                    headers = build_headers(positions, self.timeline)
                records: Iterable[ProducerRecord] = zip(
                    repeat(topic), self.build_keys(columns), encode_json_rows(columns), headers
                )
                first_row = max(skipped_count - rows.start, 0)
                yield RecordChunk(len(rows) - first_row, islice(records, first_row, None))
            skipped_count = 0

    def read_columns(self) -> Iterator[tuple[range, Columns]]:
        """The first pass, in batches with their positions."""
        if self.timeline is None or self.timeline.order is None:
            yield from self._read_file()
            return
        for start in range(0, self.table.row_count, _SORTED_BATCH_ROWS):
            order = self.timeline.order[start : start + _SORTED_BATCH_ROWS].tolist()
            columns = {path: [cells[i] for i in order] for path, cells in self._whole_file.items()}
            yield range(start, start + len(order)), columns

    def build_pass(self, columns: Columns, rows: Sequence[int], pass_index: int) -> Columns:
        """`columns` holds the positions `rows` of the first pass."""
        if not pass_index:
            return columns
        shifted = dict(columns)
        for path in self.id_paths:
            if self._is_numbered and path == _ID_PATH:
                offset = pass_index * self.table.row_count
                shifted[path] = [str(int(number) + offset) for number in columns[path]]
            else:
                shifted[path] = [v if v is None else f"{v}~{pass_index}" for v in columns[path]]
        if self.timeline and self.date:
            seconds = pass_index * self.timeline.period_seconds
            time_format, is_count = self._date_format
            shifted[self.date] = (
                shift_counts(columns[self.date], seconds, time_format)
                if is_count
                else format_times(self.timeline.dates[rows] + seconds, time_format)
            )
        return shifted

    def build_keys(self, columns: Columns) -> Iterable[bytes | None]:
        if self.key is None:
            return repeat(None)
        keys = {value: _hash_key(value) for value in set(columns[self.key])}
        return map(keys.__getitem__, columns[self.key])

    def _read_file(self) -> Iterator[tuple[range, Columns]]:
        """Without a `transaction_id`, rows are numbered from 0."""
        infos = [column for column in self.table.columns if column.path not in self.excluded]
        start = 0
        for row_count, batch in read_values(self.table, infos):
            rows = range(start, start := start + row_count)
            columns: dict[FieldPath, Sequence[Any]] = (
                {_ID_PATH: list(map(str, rows))} if self._is_numbered else {}
            )
            yield rows, columns | dict(zip((info.path for info in infos), batch, strict=True))

    @cached_property
    def _whole_file(self) -> Columns:
        return concatenate_columns([columns for _, columns in self._read_file()])

    @cached_property
    def _date_format(self) -> tuple[str, bool]:
        """The format, and whether the cells are counts of a unit."""
        column = next(column for column in self.table.columns if column.path == self.date)
        time_format = self.table.get_field(column.as_type("time")).time_format
        return time_format, column.type != "time" and "%" not in time_format


def concatenate_columns(batches: Sequence[Columns]) -> Columns:
    return {path: list(chain.from_iterable(b[path] for b in batches)) for path in batches[0]}


def _hash_key(value: object) -> bytes | None:
    text = parse_category(value)
    return blake2b(text.encode(), digest_size=_KEY_BYTES).hexdigest().encode() if text else None
