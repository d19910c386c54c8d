"""CSV and TSV. Arrow reads every cell as text."""

import math
import re
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from threading import Event

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fraudstream.columns.batch import Field
from fraudstream.columns.errors import RecordError, RejectReason, RowErrors
from fraudstream.columns.names import FieldPath
from fraudstream.tables.cells import contains_any, convert_cells, find_matches
from fraudstream.tables.dialect import Dialect, detect_dialect
from fraudstream.tables.source import (
    MAX_ROW_BYTES,
    ROW_TOO_LONG,
    CellBatch,
    TableError,
    open_stream,
)

WRONG_WIDTH = RecordError(RejectReason.MALFORMED, "the row has more or fewer cells than the header")
_TOTALS = RecordError(RejectReason.MALFORMED, "the row holds totals, not a transaction")
_TOTALS_PATTERN = r"(?i)^\s*(grand |sub-?)?totals?:?\s*$"
_NUMBER_FIELDS = [Field("", (), "number", decimal_mark=mark) for mark in (".", ",")]
_CONVERT_OPTIONS = csv.ConvertOptions(
    default_column_type=pa.string(), null_values=[""], strings_can_be_null=True
)
_RELEASE_TIMEOUT_SECONDS = 1.0


class DelimitedSource:
    def __init__(self, path: Path, delimiter: str | None) -> None:
        self._path, self._dialect = path, detect_dialect(path, delimiter)
        self.delimiter = self._dialect.delimiter
        self.paths: list[FieldPath] = [(name,) for name in self._dialect.names]

    def read_cells(self, paths: Sequence[FieldPath]) -> Iterator[CellBatch]:
        indices = {path: index for index, path in enumerate(self.paths)}
        start = 0
        for block, invalid_rows in self._read_blocks():
            # `source_rows` restores the rows that Arrow skipped, as -1, and drops the blank ones.
            row_count = len(block) + len(invalid_rows)
            is_invalid = np.isin(np.arange(row_count), list(invalid_rows))
            source_rows = np.where(is_invalid, -1, np.cumsum(~is_invalid) - 1)
            is_kept = ~np.isin(source_rows, _find_blank_rows(block))
            is_kept[[row for row, text in invalid_rows.items() if self._is_blank(text)]] = False
            source_rows = source_rows[is_kept]
            multiline_rows = np.isin(source_rows, self._find_swallowed_rows(block))
            multiline_rows[source_rows < 0] = [
                "\n" in text.rstrip() for row, text in invalid_rows.items() if is_kept[row]
            ]
            for row in np.flatnonzero(multiline_rows)[:1]:
                cause = f"row {start + row + 1:,} opens a quote that swallows the rows after it"
                raise TableError(self._path, f"{cause}. Correct it")
            errors: RowErrors = dict.fromkeys(np.flatnonzero(source_rows < 0).tolist(), WRONG_WIDTH)
            is_totals = np.isin(source_rows, list(_find_totals_rows(block, not start)))
            errors |= dict.fromkeys(np.flatnonzero(is_totals).tolist(), _TOTALS)
            arrays = [block.column(indices[path]) for path in paths]
            if errors or len(source_rows) != len(block):
                selection = pa.array(source_rows, mask=(source_rows < 0) | is_totals)
                arrays = [array.take(selection) for array in arrays]
            yield CellBatch(len(source_rows), list(map(_trim, arrays)), errors)
            start += len(source_rows)

    def _read_blocks(self) -> Iterator[tuple[pa.RecordBatch, dict[int, str]]]:
        """Each block, and the text of its rows of the wrong width by their index among all."""
        start = self._dialect.skipped_lines
        pending: deque[csv.InvalidRow] = deque()
        for block in _parse_blocks(self._path, self._dialect, pending.append):
            # Only a block's first row can have begun in an earlier one.
            if block.slice(0, 1).nbytes > MAX_ROW_BYTES:
                raise TableError(self._path, ROW_TOO_LONG)
            invalid_rows: dict[int, str] = {}
            while pending and pending[0].number - 1 <= start + len(block) + len(invalid_rows):
                row = pending.popleft()
                invalid_rows[row.number - 1 - start] = row.text
            yield block, invalid_rows
            start += len(block) + len(invalid_rows)
        if pending:
            names = list(map(str, range(self._dialect.width)))
            empty = pa.record_batch([pa.nulls(0, pa.string())] * len(names), names)
            yield empty, {row.number - 1 - start: row.text for row in pending}

    def _is_blank(self, text: str) -> bool:
        return not text.replace(self.delimiter, "").strip()

    def _find_swallowed_rows(self, block: pa.RecordBatch) -> list[int]:
        """Rows with a cell that holds a line break followed by as many delimiters as a row has."""
        count = min(max(len(self.paths) - 1, 1), 50)
        pattern = rf"\n([^\n]*{re.escape(self.delimiter)}){{{count}}}"
        arrays = (array for array in block.columns if contains_any(array, b"\n"))
        return [row for array in arrays for row in find_matches(array, pattern)]


def _parse_blocks(
    path: Path, dialect: Dialect, on_invalid_row: Callable[[csv.InvalidRow], None]
) -> Iterator[pa.RecordBatch]:
    def skip_row(row: csv.InvalidRow) -> str:
        on_invalid_row(row)
        return "skip"

    # An Arrow thread may be the last to hold `skip_row`. Releasing it takes the GIL, which
    # deadlocks once the interpreter is exiting, so every read waits for the release.
    is_released = Event()
    weakref.finalize(skip_row, is_released.set)
    read_options = csv.ReadOptions(
        use_threads=False,  # Row numbers are known only without threads.
        block_size=MAX_ROW_BYTES,
        skip_rows=dialect.skipped_lines,
        column_names=list(map(str, range(dialect.width))),
    )
    parse_options = csv.ParseOptions(
        delimiter=dialect.delimiter, newlines_in_values=True, invalid_row_handler=skip_row
    )
    try:
        with open_stream(path) as stream:
            yield from csv.open_csv(stream, read_options, parse_options, _CONVERT_OPTIONS)
    except pa.ArrowInvalid as error:
        if "Could not skip" not in str(error):  # Else the header is the file's last line.
            raise
    finally:
        del skip_row, parse_options
        is_released.wait(_RELEASE_TIMEOUT_SECONDS)


def _trim(text: pa.Array) -> pa.Array:
    if not contains_any(text, b" \t\n\xa0"):
        return text
    # Arrow keeps the quotes of a cell that starts with a space.
    if contains_any(text, b'"'):
        text = pc.replace_substring_regex(text, r'^ +"([^"]*)" *$', r"\1")
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), None, text)


def _find_blank_rows(block: pa.RecordBatch) -> list[int]:
    rows = np.arange(len(block))
    for array in block.columns:
        rows = rows[pc.indices_nonzero(_trim(array.take(rows)).is_null()).to_pylist()]
        if not len(rows):
            break
    return list(rows)


def _find_totals_rows(block: pa.RecordBatch, is_first_block: bool) -> Iterator[int]:
    """A merchant may be named Total, so the row must also hold the sum of a column."""
    for row in find_matches(block.column(0), _TOTALS_PATTERN)[-2:]:
        if block.slice(row, 1).drop_null().num_rows:
            continue
        # A later block holds only part of what was summed.
        is_partial = not is_first_block and row == len(block) - 1
        for array, field in product(block.columns, _NUMBER_FIELDS):
            *terms, total = convert_cells(field, array[: row + 1]).values
            term_sum = np.nansum(terms)
            if total and (
                math.isclose(total, term_sum, rel_tol=0.01) or (is_partial and total > term_sum)
            ):
                yield row
