"""Records that are already Python objects to a `ColumnBatch`."""

from collections.abc import Callable, Iterable, Mapping
from operator import itemgetter
from types import NoneType
from typing import Any, NamedTuple

from fraudstream.columns.batch import Column, ColumnBatch, Field, parse_column
from fraudstream.columns.errors import RecordError, RejectReason, RowErrors
from fraudstream.columns.names import FieldPath, NameIndex, format_path, normalize_name

MAPPING_TYPES = (dict, Mapping)  # dict first: it is the fast check.
_MAX_CACHED_CHARACTERS = 2_000_000
_MAX_SMALL_BATCH_ROWS = 50
_ABSENT = object()

type _Shape = tuple[FieldPath, ...]
type _Getter = Callable[[Mapping[Any, Any]], Iterable[object]]


class _Plan(NamedTuple):
    """How to read the records of one shape."""

    paths: list[FieldPath | None]
    get_values: _Getter
    ambiguous_indices: list[int]


def get_value(document: object, path: FieldPath | None) -> object:
    for key in path or (_ABSENT,):
        if not isinstance(document, MAPPING_TYPES):
            return None
        document = document.get(key)
    return document


def _build_getter(paths: list[FieldPath | None]) -> _Getter:
    if any(path and path[1:] for path in paths):
        return lambda document: [get_value(document, path) for path in paths]
    keys = [path[0] if path else _ABSENT for path in paths]
    # With a single key, itemgetter does not return a tuple.
    if len(keys) > 1 and all(paths):
        return itemgetter(*keys)
    return lambda document: map(document.get, keys)


def build_shape_error(document: object) -> RecordError:
    """For a record that is not an object."""
    if isinstance(document, RecordError):
        return document
    shapes = {str: "a JSON string", list: "an array", bool: "a boolean", type(None): "null"}
    shape = shapes.get(type(document), "a single value")
    return RecordError(RejectReason.MALFORMED, f"the record is {shape}, not an object with fields")


class DocumentReader:
    """Matches names once per record shape. Threads may share one."""

    def __init__(self, fields: Iterable[Field]) -> None:
        self.fields = tuple(dict.fromkeys(fields))
        self._number_indices = [
            index for index, field in enumerate(self.fields) if field.type == "number"
        ]
        names = [normalize_name(format_path(field.path)) for field in self.fields]
        self._parent_names = {
            name[:index] for name in names for index, char in enumerate(name) if char == "."
        }
        self._levels: dict[tuple[FieldPath, tuple[Any, ...]], tuple[_Shape, _Shape]] = {}
        self._plans: dict[_Shape, _Plan] = {}
        self._cached_characters = 0

    def is_parent(self, path: FieldPath) -> bool:
        """Whether a field may be nested in the object at `path`."""
        return normalize_name(format_path(path)) in self._parent_names

    def find_parents(self, paths: Iterable[FieldPath]) -> _Shape:
        return tuple(filter(self.is_parent, paths))

    def has_any_field(self, document: Mapping[Any, Any]) -> bool:
        shape = self._get_shape(document, ())
        return any((self._plans.get(shape) or self._build_plan(shape)).paths)

    def read(self, documents: Iterable[object]) -> ColumnBatch:
        """A RecordError among `documents` becomes its row's error. No document is retained."""
        cells: list[object] = []  # Row-major.
        row, field_count = -1, len(self.fields)
        errors: RowErrors = {}
        ambiguous_cells: list[tuple[int, int]] = []
        for row, document in enumerate(documents):
            if not isinstance(document, MAPPING_TYPES):
                errors[row] = build_shape_error(document)
                cells += [None] * field_count
                continue
            shape = self._get_shape(document, ())
            _, get_values, ambiguous_indices = self._plans.get(shape) or self._build_plan(shape)
            cells += get_values(document)
            if ambiguous_indices:
                ambiguous_cells += [(row, index) for index in ambiguous_indices]
        row_count = row + 1
        numbers = self._parse_numbers(cells, row_count)
        columns = [
            numbers.get(index) or parse_column(field, cells[index::field_count])
            for index, field in enumerate(self.fields)
        ]
        for row, index in ambiguous_cells:
            detail = f"{self.fields[index].name} matches several fields, none by its exact name"
            columns[index].errors[row] = RecordError(RejectReason.MALFORMED, detail)
        return ColumnBatch(row_count, dict(zip(self.fields, columns, strict=True)), errors)

    def _parse_numbers(self, cells: list[object], row_count: int) -> dict[int, Column]:
        """Parses a small batch's number fields in one call, unless a value is not a number."""
        indices, field_count = self._number_indices, len(self.fields)
        if not indices or row_count > _MAX_SMALL_BATCH_ROWS:
            return {}
        values = [cell for index in indices for cell in cells[index::field_count]]
        if not set(map(type, values)) <= {float, int, NoneType}:
            return {}
        parsed, shape = parse_column(self.fields[indices[0]], values), (len(indices), row_count)
        arrays = zip(
            indices, parsed.values.reshape(shape), parsed.is_valid.reshape(shape), strict=True
        )
        return {index: Column(numbers, is_valid, {}) for index, numbers, is_valid in arrays}

    def _get_shape(self, document: Mapping[Any, Any], prefix: FieldPath) -> _Shape:
        level = (prefix, tuple(document))
        shape, parents = self._levels.get(level) or self._describe_level(*level)
        for parent in parents:
            if isinstance(child := document[parent[-1]], MAPPING_TYPES):
                shape += self._get_shape(child, parent)
        return shape

    def _describe_level(self, prefix: FieldPath, keys: tuple[Any, ...]) -> tuple[_Shape, _Shape]:
        paths = tuple((*prefix, key) for key in keys if isinstance(key, str))
        self._reserve_cache(paths)
        level = self._levels[prefix, keys] = paths, self.find_parents(paths)
        return level

    def _build_plan(self, shape: _Shape) -> _Plan:
        names = NameIndex(shape)
        matches = [names.match(field.path, field.is_exact) for field in self.fields]
        paths = [found[0] if len(found) == 1 else None for found in matches]
        ambiguous_indices = [index for index, found in enumerate(matches) if len(found) > 1]
        self._reserve_cache(shape + tuple(field.path for field in self.fields))
        plan = self._plans[shape] = _Plan(paths, _build_getter(paths), ambiguous_indices)
        return plan

    def _reserve_cache(self, paths: _Shape) -> None:
        """Bounds the caches by size, since a producer may put identifiers in its keys."""
        if self._cached_characters > _MAX_CACHED_CHARACTERS:
            self._levels, self._plans, self._cached_characters = {}, {}, 0
        self._cached_characters += sum(len(path[-1]) + 16 for path in paths)
