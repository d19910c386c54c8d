"""A file of transactions, read by column."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import ijson
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fraudstream.columns.batch import ColumnBatch, Field, parse_column
from fraudstream.columns.names import FieldPath, NameIndex, format_names, format_path
from fraudstream.columns.times import NAMED_FORMATS
from fraudstream.columns.values import DecimalMark
from fraudstream.errors import UserError
from fraudstream.tables import formats, json_lines, parquet, source
from fraudstream.tables.cells import convert_cells
from fraudstream.tables.delimited import WRONG_WIDTH, DelimitedSource
from fraudstream.tables.inference import ColumnInfo, ColumnProfile
from fraudstream.tables.source import CellBatch, Source, TableError

_UNSUPPORTED = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "it is a workbook. Save the sheet as CSV"),
    **dict.fromkeys((".zip", ".bz2", ".xz", ".7z", ".tar"), "unpack it first, or use .gz or .zst"),
}
_COMPACT_TYPES = {"identifier": np.dtypes.StringDType(na_object=None)}
_REMEDIES = {
    "number": "a finite number. Correct it, name the decimal mark with --decimal, take the column "
    "as text with --categorical, or exclude it with --drop. A column may have one currency",
    "boolean": "true or false. Correct it, or exclude the column with --drop",
    "text": "text or a number. Exclude the column with --drop",
    "time": "a date or a count of seconds. Correct it, name its format with --date-format, or "
    "name another column with --time",
    "label": "0 or 1, true or false, yes or no, fraud or legit, or blank. Correct it, or name "
    "another column with --label",
}


class Table:
    """Messages count rows from 1, without the header and empty rows."""

    def __init__(
        self,
        path: Path,
        separator: str | None = None,
        decimal: DecimalMark = None,
        date_format: str | None = None,
    ) -> None:
        if date_format and date_format not in NAMED_FORMATS and "%" not in date_format:
            choices = ", ".join(NAMED_FORMATS)
            raise UserError(f"--date-format takes {choices}, or a pattern such as %d/%m/%Y")
        self.path, self._date_format = path, date_format
        self._options = separator, decimal, date_format
        self._time_formats: dict[FieldPath, str] = {}
        with self._translate_errors():
            self._source = _open_source(path, separator)
        self.paths = self._source.paths
        self.names = list(map(format_path, self.paths))
        if len(self.paths) > source.MAX_COLUMNS:
            raise TableError(path, source.TOO_MANY_COLUMNS)
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise TableError(path, f"more than one column is named {format_names(repeated)}")
        self.name_index = NameIndex(self.paths)
        self._number_formats = None
        if isinstance(self._source, DelimitedSource):
            delimiter = self._source.delimiter
            self._number_formats = formats.NumberFormats(delimiter, decimal, self._read_column)

    @property
    def columns(self) -> tuple[ColumnInfo, ...]:
        """The first use reads the whole file, to infer the types."""
        return self._profile[1]

    @property
    def row_count(self) -> int:
        return self._profile[0]

    @cached_property
    def _profile(self) -> tuple[int, tuple[ColumnInfo, ...]]:
        profiles, row_count = [ColumnProfile() for _ in self.paths], 0
        for batch in self.read_cells(self.paths):
            row_count += batch.row_count
            is_read = np.isin(np.arange(batch.row_count), list(batch.errors), invert=True)
            for profile, cells in zip(profiles, batch.arrays, strict=True):
                profile.add(cells.filter(is_read) if batch.errors else cells)
        return row_count, tuple(map(ColumnProfile.describe, profiles, self.paths, strict=True))

    def find(self, name: str) -> ColumnInfo | None:
        path = self.name_index.find((name,))
        return None if path is None else self.columns[self.paths.index(path)]

    def get_column(self, name: str, option: str) -> ColumnInfo:
        """The column that the user named in `option`."""
        if found := self.find(name):
            return found
        names = format_names(self.names)
        raise UserError(f"{option}: {self.path} has no column '{name}', only {names}")

    def get_field(self, column: ColumnInfo) -> Field:
        """For a time, this reads the column to detect its format."""
        field = Field(column.name, column.path, column.type, currency=column.currency)
        if column.type != "time":
            return field
        return field._replace(time_format=self.detect_time_format(column.path))

    def detect_time_format(self, name: FieldPath) -> str:
        if self._date_format or not (path := self.name_index.find(name)):
            return self._date_format or "s"
        if path not in self._time_formats:
            with self._translate_errors():
                self._time_formats[path] = formats.detect_time_format(path, self._read_column(path))
        return self._time_formats[path]

    def open_similar(self, path: Path) -> Table:
        """With the options of this table. The same file is not scanned again."""
        return self if path == self.path else Table(path, *self._options)

    def read(self, columns: Sequence[ColumnInfo]) -> list[NDArray[Any]]:
        """Whole columns, as `Column.values`. A malformed row or an invalid cell is an error."""
        fields = list(map(self.get_field, columns))
        dtypes = (_COMPACT_TYPES.get(f.type) or parse_column(f, []).values.dtype for f in fields)
        arrays = [np.empty(self.row_count, dtype) for dtype in dtypes]
        texts: dict[str | None, str | None] = {}
        start = 0
        for batch in self.read_batches(fields):
            self.check_rows(batch, start)
            self.check_cells(batch, start, fields)
            for array, field in zip(arrays, fields, strict=True):
                values = batch.columns[field].values
                if field.type == "text":  # Equal values share one object across batches.
                    values = np.fromiter(map(texts.setdefault, values, values, strict=True), object)
                array[start : start + batch.row_count] = values
            start += batch.row_count
        return arrays

    def read_batches(self, fields: Sequence[Field]) -> Iterator[ColumnBatch]:
        """Unchecked. A field that matches no column is an error."""
        paths = [self.name_index.find(field.path, field.is_exact) for field in fields]
        if absent := [field.name for field, path in zip(fields, paths, strict=True) if not path]:
            raise UserError(
                f"The model needs {format_names(absent)}, which {self.path} lacks. "
                f"It has {format_names(self.names)}."
            )
        if isinstance(self._source, json_lines.JsonSource):
            with self._translate_errors():
                yield from self._source.read_batches(fields)
            return
        found = dict(zip(fields, filter(None, paths), strict=True))
        for batch in self.read_cells(list(found.values())):
            yield self.convert_batch(found, batch)

    def read_cells(self, paths: Sequence[FieldPath]) -> Iterator[CellBatch]:
        with self._translate_errors():
            yield from self._source.read_cells(paths)

    def convert_batch(self, paths: dict[Field, FieldPath], batch: CellBatch) -> ColumnBatch:
        """`paths` has the column of each field, in the order of `batch.arrays`."""
        arrays = dict(zip(paths, batch.arrays, strict=True))
        numbers = {paths[f]: cells for f, cells in arrays.items() if f.type in ("number", "time")}
        columns = {}
        for field, cells in arrays.items():
            localized = field
            if self._number_formats and field.type in ("number", "time"):
                with self._translate_errors():
                    localized = self._number_formats.localize(field, paths[field], numbers)
            columns[field] = convert_cells(localized, cells)
        return ColumnBatch(batch.row_count, columns, batch.errors)

    def check_rows(self, batch: ColumnBatch | CellBatch, start: int) -> None:
        for row, error in sorted(batch.errors.items())[:1]:
            advice = ", or check --separator" if error == WRONG_WIDTH else ""
            defect = re.sub("^the (row|record) ", "", error.detail)
            raise TableError(self.path, f"row {start + row + 1:,} {defect}. Correct it{advice}")

    def check_cells(self, batch: ColumnBatch, start: int, fields: Sequence[Field]) -> None:
        for field in fields:
            values, _, errors = batch.columns[field]
            infinite_rows = (
                np.flatnonzero(np.isinf(values)).tolist() if values.dtype == float else []
            )
            for row in sorted([*errors, *infinite_rows])[:1]:
                cell = f"column '{field.name}', row {start + row + 1:,},"
                raise TableError(self.path, f"{cell} is not {_REMEDIES[field.type]}")

    def _read_column(self, path: FieldPath) -> Iterator[pa.Array]:
        return (batch.arrays[0] for batch in self.read_cells([path]))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """The libraries' messages quote cells, so none is shown or chained."""
        try:
            yield
        except formats.AmbiguousCellError as error:
            raise TableError(self.path, str(error)) from None
        except (UnicodeDecodeError, ijson.JSONError, pa.ArrowException, OSError) as error:
            raise TableError(self.path, _describe_error(error, self.path)) from None


def _describe_error(error: Exception, path: Path) -> str:
    if isinstance(error, OSError) and error.errno:
        return str(error.strerror).lower()
    if isinstance(error, ijson.JSONError):
        return "it is not valid JSON"
    if path.is_dir() or source.get_extension(path) in parquet.EXTENSIONS:
        return "it is not a complete Parquet file"
    if isinstance(error, OSError):
        return "its compression is damaged, or it was truncated"
    if "straddl" in str(error):
        return source.ROW_TOO_LONG
    return "it is not UTF-8 text. Save it as UTF-8"


def _open_source(path: Path, separator: str | None) -> Source:
    if path.is_dir():
        return parquet.ParquetSource(path)
    if path.exists() and not path.is_file():
        raise TableError(path, "it is not a regular file")
    path.open("rb").close()
    extension = source.get_extension(path)
    if extension in _UNSUPPORTED:
        raise TableError(path, _UNSUPPORTED[extension])
    if extension in parquet.EXTENSIONS:
        return parquet.ParquetSource(path)
    if extension in json_lines.EXTENSIONS:
        return json_lines.JsonSource(path)
    return DelimitedSource(path, separator)
