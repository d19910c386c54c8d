"""A table's rows as typed Python values, to send as JSON or to copy into another file."""

from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fraudstream.columns.batch import Column, Field
from fraudstream.columns.names import FieldPath
from fraudstream.tables.cells import cast_to_text
from fraudstream.tables.inference import ColumnInfo
from fraudstream.tables.source import get_extension
from fraudstream.tables.table import Table
from fraudstream.tables.writer import OutputType, check_output_path, write_table


def read_values(
    table: Table, columns: Sequence[ColumnInfo]
) -> Iterator[tuple[int, list[Sequence[Any]]]]:
    """Each batch's row count and columns. An invalid cell stays text, to be rejected."""
    fields = _get_parsed_fields(table, columns)
    start = 0
    for batch in table.read_cells([column.path for column in columns]):
        table.check_rows(batch, start)
        start += batch.row_count
        cells = {column.path: array for column, array in zip(columns, batch.arrays, strict=True)}
        arrays = [cells[path] for path in fields.values()]
        converted = table.convert_batch(fields, batch._replace(arrays=arrays)).columns
        parsed = {field.path: column for field, column in converted.items()}
        yield batch.row_count, [_to_values(c, cells[c.path], parsed.get(c.path)) for c in columns]


def copy_rows(table: Table, rows: NDArray[np.intp], path: Path) -> None:
    """Writes the rows with these indices, in the file's order."""
    check_output_path(path, table.path)
    is_selected = np.isin(np.arange(table.row_count), rows)

    def select_rows() -> Iterator[list[list[Any]]]:
        start = 0
        for row_count, batch in read_values(table, table.columns):
            mask = is_selected[start : (start := start + row_count)].tolist()
            yield [list(compress(values, mask)) for values in batch]

    types = {column.path: _get_output_type(column) for column in table.columns}
    if get_extension(path) == ".parquet":  # Its types are strict, so an invalid cell needs text.
        for batch in table.read_batches(list(_get_parsed_fields(table, table.columns))):
            for field, (values, _, errors) in batch.columns.items():
                if errors or np.isinf(values).any():
                    types[field.path] = "string"
    write_table(path, types, select_rows())


def _get_parsed_fields(table: Table, columns: Sequence[ColumnInfo]) -> dict[Field, FieldPath]:
    return {table.get_field(c): c.path for c in columns if c.type in ("number", "boolean")}


def _get_output_type(column: ColumnInfo) -> OutputType:
    if column.type == "number":
        return "int64" if column.is_integer else "float64"
    return "bool" if column.type == "boolean" else "string"


def _to_values(info: ColumnInfo, cells: pa.Array, parsed: Column | None) -> Sequence[Any]:
    if parsed is None:
        if cells.type == pa.binary():
            return [text and msgspec.json.decode(text) for text in cells.to_pylist()]
        return list(cast_to_text(cells).to_pylist())
    is_finite = np.isfinite(parsed.values)
    dtype = {"int64": np.int64, "bool": np.bool_}.get(_get_output_type(info), np.float64)
    if is_finite.all():
        # A view creates each Python number as it is encoded, which keeps them in the CPU cache.
        return parsed.values.astype(dtype, copy=False).data
    values: list[Any] = np.where(is_finite, parsed.values, 0).astype(dtype).tolist()
    for row in np.flatnonzero(~is_finite).tolist():
        is_invalid = row in parsed.errors or np.isinf(parsed.values[row])
        values[row] = str(cells[row].as_py()) if is_invalid else None
    return values
