"""`ColumnBatch`, which every source produces and every consumer reads."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from operator import is_not_none
from types import NoneType
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from fraudstream.columns import values as parsers
from fraudstream.columns.errors import RecordError, RejectReason, RowErrors
from fraudstream.columns.iso_times import parse_iso_times
from fraudstream.columns.names import FieldPath
from fraudstream.columns.times import convert_to_seconds, parse_time

type ValueType = Literal["number", "boolean", "text", "time", "label", "identifier", "raw"]

_OBJECT_TYPES = ("text", "identifier", "raw")
_MIN_VECTORIZED_TIMES = 12  # For fewer, `parse_time` is faster.
_MIN_BLOCK_COPY_ROWS = 1500  # For fewer, finding the blocks costs more than it saves.
_EXPECTED = {
    "number": "a number",
    "boolean": "true or false",
    "text": "text or a number",
    "time": "a date or a count of seconds",
    "label": "0 or 1, true or false, yes or no, fraud or legit, or blank",
}


class Field(NamedTuple):
    """A request for one column."""

    name: str
    """What errors call it."""
    path: FieldPath
    type: ValueType
    is_required: bool = False
    is_exact: bool = False
    """Whether only the exact name matches, because a sibling field's name is an alias of it."""
    currency: str = ""
    time_format: str = "s"
    decimal_mark: parsers.DecimalMark = None

    def build_type_error(self) -> RecordError:
        reason = RejectReason.NOT_A_NUMBER if self.type == "number" else RejectReason.WRONG_TYPE
        return RecordError(reason, f"{self.name} is not {_EXPECTED[self.type]}")

    def build_missing_error(self) -> RecordError:
        return RecordError(RejectReason.MISSING_FEATURE, f"{self.name} is absent, null or blank")


class Column(NamedTuple):
    values: NDArray[Any]
    """Objects for text, identifiers and raw values, with None where not valid; else float64 with
    NaN. Booleans and labels are 0 or 1, and times are seconds."""
    is_valid: NDArray[np.bool_]
    """False for a missing value and for a row in `errors`. A raw value is always valid."""
    errors: RowErrors

    def take(self, indices: NDArray[np.integer]) -> Column:
        rows = np.flatnonzero(np.isin(indices, list(self.errors))).tolist() if self.errors else []
        errors = {row: self.errors[indices[row]] for row in rows}
        return Column(self.values[indices], self.is_valid[indices], errors)


@dataclass(frozen=True, slots=True)
class ColumnBatch:
    row_count: int
    columns: dict[Field, Column]
    errors: RowErrors
    """Rows that could not be read at all. Their values are missing in every column."""

    def replace_rows(self, rows: list[int], other: ColumnBatch) -> ColumnBatch:
        """In place. `rows` must have no errors in their columns."""
        indices = np.array(rows, np.intp)
        for row in self.errors.keys() & rows:
            del self.errors[row]
        self.errors.update({rows[row]: error for row, error in other.errors.items()})
        for field, column in self.columns.items():
            values, is_valid, errors = other.columns[field]
            column.values[indices], column.is_valid[indices] = values, is_valid
            column.errors.update({rows[row]: error for row, error in errors.items()})
        return self


def merge_batches(
    parts: Sequence[tuple[Sequence[int], ColumnBatch]], row_count: int
) -> ColumnBatch:
    """The row indices of `parts` must partition `range(row_count)`."""
    if len(parts) == 1:
        return parts[0][1]
    indices = np.fromiter(chain.from_iterable(rows for rows, _ in parts), np.intp, row_count)
    order = slice(None) if (np.diff(indices) > 0).all() else np.argsort(indices, kind="stable")

    def merge_errors(errors: Iterable[RowErrors]) -> RowErrors:
        pairs = zip(parts, errors, strict=True)
        return {rows[row]: error for (rows, _), part in pairs for row, error in part.items()}

    columns = {}
    for field in parts[0][1].columns:
        values, masks, errors = zip(*(batch.columns[field] for _, batch in parts), strict=True)
        arrays = np.concatenate(values)[order], np.concatenate(masks)[order]
        columns[field] = Column(*arrays, merge_errors(errors))
    return ColumnBatch(row_count, columns, merge_errors(batch.errors for _, batch in parts))


def wrap_values(values: NDArray[Any]) -> Column:
    """For values that are already parsed, and all valid."""
    is_valid = np.empty(len(values), np.bool_)
    is_valid.fill(True)  # A third of the time of `np.ones`, which counts in a batch of one.
    return Column(values, is_valid, {})


def wrap_matrix(matrix: NDArray[np.float64]) -> list[Column]:
    """As `wrap_values` for each row of `matrix`, with one allocation."""
    validity = np.ones(matrix.shape, np.bool_)
    return [Column(values, is_valid, {}) for values, is_valid in zip(matrix, validity, strict=True)]


def stack_arrays(arrays: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
    """A new row-major matrix whose columns are `arrays`."""
    row_count = len(arrays[0])
    if row_count < _MIN_BLOCK_COPY_ROWS:
        return np.array(arrays, np.float32).T.copy()

    def get_block_key(index: int) -> object:
        array = arrays[index]
        return array.ctypes.data - index * array.itemsize, array.strides, array.dtype

    # Adjacent columns of a row-major buffer are copied as one block, which reads each row once.
    matrix = np.empty((row_count, len(arrays)), np.float32)
    for _, (start, *others) in groupby(range(len(arrays)), get_block_key):
        first, width = arrays[start], 1 + len(others)
        block = as_strided(first, (row_count, width), (*first.strides, first.itemsize))
        matrix[:, start : start + width] = block
    return matrix


def parse_column(field: Field, values: Sequence[Any]) -> Column:
    if field.type == "raw":
        return wrap_values(np.fromiter(values, object, len(values)))
    value_types = set(map(type, values))
    with suppress(ValueError, OverflowError):
        if NoneType not in value_types:
            return wrap_values(_parse_all(field, values, value_types))
        is_valid = np.frombuffer(bytearray(map(is_not_none, values)), np.bool_)
        present = _parse_all(field, list(filter(is_not_none, values)), value_types - {NoneType})
        parsed = np.full(len(values), None, present.dtype)
        parsed[is_valid] = present
        return Column(parsed, is_valid, {})
    # Equal values mean the same only within one type: True == 1.
    if len(value_types - {NoneType}) == 1 and value_types <= {str, int, bool, NoneType}:
        codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
        indices = np.fromiter(map(codes.__getitem__, values), np.intp, len(values))
        return _parse_each(field, list(codes)).take(indices)
    return _parse_each(field, values)


def _parse_all(field: Field, values: Sequence[Any], value_types: set[type]) -> NDArray[Any]:
    """Runs no Python function per value. Raises ValueError if any value needs its type's parser."""
    are_numbers, are_strings = value_types <= {float, int}, value_types == {str}
    match field.type:
        case "number" if are_numbers:
            return np.fromiter(values, np.float64, len(values))
        case "time" if "%" not in field.time_format:
            if are_strings and len(values) >= _MIN_VECTORIZED_TIMES:
                return parse_iso_times(values)
            if are_numbers and field.decimal_mark != ",":
                counts = np.fromiter(values, np.float64, len(values))
                if not np.isnan(counts).any():
                    return np.asarray(convert_to_seconds(counts, field.time_format))
        case "text" | "identifier" if value_types <= {str, int}:
            texts = values if are_strings else list(map(str, values))
            is_text = field.type == "text"
            if (parsers.are_categories if is_text else parsers.are_identifiers)(texts):
                return np.fromiter(texts, object, len(texts))
    raise ValueError


def _parse_each(field: Field, values: Sequence[Any]) -> Column:
    parse, errors = _get_parser(field), {}
    parsed: list[object] = [None] * len(values)
    for row, value in enumerate(values):
        try:
            parsed[row] = parse(value)
        except ValueError:
            errors[row] = field.build_type_error()
    is_valid = np.array([value is not None for value in parsed], np.bool_)
    return Column(
        np.array(parsed, object if field.type in _OBJECT_TYPES else float), is_valid, errors
    )


def _get_parser(field: Field) -> Callable[[object], object]:
    mark = field.decimal_mark
    match field.type:
        case "number":
            return partial(parsers.parse_number, decimal_mark=mark, currency=field.currency)
        case "time":
            return partial(parse_time, time_format=field.time_format, decimal_mark=mark)
        case "boolean":
            return parsers.parse_boolean
        case "label":
            return parsers.parse_label
        case "identifier":
            return parsers.parse_identifier
        case _:
            return parsers.parse_category
