"""Holds records on disk until all their columns and types are known, then writes a table."""

import json
import math
import pickle
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from itertools import batched
from pathlib import Path
from typing import IO, Any

from msgspec import Raw

from fraudstream.columns.names import FieldPath, NameIndex, format_path
from fraudstream.errors import UserError
from fraudstream.serde.parsing import encode_json
from fraudstream.tables.source import MAX_COLUMNS, get_extension
from fraudstream.tables.writer import JSON_EXTENSIONS, OutputType, write_table

_MAX_DEPTH = 30
_MAX_CACHED_PATHS = 100_000
_CELLS_PER_BATCH = 500_000
_LONG_INTEGER = 10**12


class RecordSpool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._batch_count = file, 0
        self._kinds: dict[FieldPath, set[str]] = {}
        """The kinds of value that each column has had."""
        self._columns_by_shape: dict[tuple[FieldPath, ...], list[FieldPath]] = {}
        self._cached_path_count = 0
        self.row_count = 0

    def append(self, documents: Iterable[Mapping[str, Any]]) -> None:
        rows = []
        for document in documents:
            leaves = _flatten(document, ())
            row = {}
            for column, value in zip(
                self._get_columns(tuple(leaves)), leaves.values(), strict=True
            ):
                if value is not None:
                    kind, row[column] = _classify_value(value)
                    self._kinds[column].add(kind)
            rows.append(row)
        pickle.dump(rows, self._file)
        self._batch_count += 1
        self.row_count += len(rows)

    def write(self, path: Path) -> list[str]:
        """Returns the columns whose lists, objects or bytes became text."""
        extension = get_extension(path)
        parents = {column[:depth] for column in self._kinds for depth in range(1, len(column))}
        types: dict[FieldPath, OutputType] = {
            column: _choose_type(kinds, extension)
            for column, kinds in self._kinds.items()
            if kinds or column not in parents
        }
        if not types:
            raise UserError(f"The records have no fields, so {path} was not written")
        # A struct can't also hold a scalar, so the fields nested in such a column get dotted names.
        output_types = {
            (format_path(column),)
            if any(column[:depth] in types for depth in range(1, len(column)))
            else column: output_type
            for column, output_type in types.items()
        }
        is_json = extension in JSON_EXTENSIONS
        batches = (
            [
                _convert_values([row.get(column) for row in rows], output_type, is_json)
                for column, output_type in types.items()
            ]
            for rows in self._read_rows(_CELLS_PER_BATCH // len(types))
        )
        # Unlike an apostrophe, a tab is trimmed when the file is read back.
        write_table(path, output_types, batches, escape_formulas=True, formula_prefix="\t")
        as_text = {"bytes"} if is_json else {"bytes", "list", "object"}
        return [
            format_path(column)
            for column, output_type in types.items()
            if output_type == "string" and self._kinds[column] & as_text
        ]

    def _read_rows(self, max_row_count: int) -> Iterator[tuple[dict[FieldPath, Any], ...]]:
        self._file.seek(0)
        for _ in range(self._batch_count):
            yield from batched(pickle.load(self._file), max_row_count, strict=False)

    def _get_columns(self, shape: tuple[FieldPath, ...]) -> list[FieldPath]:
        if (columns := self._columns_by_shape.get(shape)) is None:
            if self._cached_path_count > _MAX_CACHED_PATHS:
                self._columns_by_shape, self._cached_path_count = {}, 0
            columns = self._columns_by_shape[shape] = self._assign_columns(shape)
            self._cached_path_count += len(shape)
        return columns

    def _assign_columns(self, shape: tuple[FieldPath, ...]) -> list[FieldPath]:
        """As for the scorer, spellings of a name that don't share a record are one field."""
        absent = NameIndex(sorted(self._kinds.keys() - shape))
        names = set(map(format_path, self._kinds))
        columns: dict[FieldPath, None] = {}
        for path in shape:
            column = path
            if path not in self._kinds or path in columns:
                column = tuple(map(_escape_surrogates, path))
                if aliases := [alias for alias in absent.match(column) if alias not in columns]:
                    column = aliases[0]
                else:
                    while format_path(column) in names:  # Both "a.b" and b nested in a.
                        column = (*column[:-1], f"{column[-1]}_")
                    self._kinds[column] = set()
                    names.add(format_path(column))
            columns[column] = None
            if len(self._kinds) > MAX_COLUMNS:
                raise UserError(
                    f"The records have more than {MAX_COLUMNS:,} distinct fields, which is the "
                    "limit for a table. Narrow the range with --start and --end"
                )
        return list(columns)


def _flatten(document: Mapping[str, Any], prefix: FieldPath) -> dict[FieldPath, Any]:
    leaves: dict[FieldPath, Any] = {}
    for key, value in document.items():
        path = (*prefix, key)
        if isinstance(value, dict) and len(path) < _MAX_DEPTH:
            leaves |= _flatten(value, path) or {path: None}
        else:
            leaves[path] = value
    return leaves


def _classify_value(value: object) -> tuple[str, object]:
    """The kind of `value`, and a form of it that every output format can hold."""
    match value:
        case str():
            return "text", value if value.isascii() else _escape_surrogates(value)
        case float():
            return ("text", str(value)) if math.isinf(value) else ("float", value)
        case bool():
            return "bool", value
        case int() if abs(value) < 2**63:
            return "integer" if abs(value) < _LONG_INTEGER else "long", value
        case bytes():
            return "bytes", b64encode(value).decode()
        case list() | dict():
            try:
                text = encode_json(value)
            except UnicodeEncodeError:
                text = json.dumps(value).encode()
            return "list" if isinstance(value, list) else "object", Raw(text)
        case _:  # A decimal or an integer beyond 64 bits, which only text holds exactly.
            return "text", value


def _choose_type(kinds: set[str], extension: str) -> OutputType:
    choices: list[tuple[set[str], OutputType]] = [
        ({"integer", "long"}, "int64"),
        ({"integer", "float"}, "float64"),
        ({"bool"}, "bool"),
        ({"list"}, "list" if extension == ".parquet" else "string"),
    ]
    return next((name for allowed, name in choices if kinds and kinds <= allowed), "string")


def _convert_values(values: list[Any], output_type: OutputType, is_json: bool) -> list[Any]:
    if output_type == "list":
        return [value and list(map(_format_item, json.loads(bytes(value)))) for value in values]
    if output_type != "string" or is_json:
        return values
    return [v if v is None or type(v) is str else _format_value(v) for v in values]


def _format_value(value: object) -> str:
    if isinstance(value, Raw):
        return bytes(value).decode()
    return str(value).lower() if isinstance(value, bool) else str(value)


def _format_item(item: object) -> str:
    return _escape_surrogates(item) if isinstance(item, str) else json.dumps(item)


def _escape_surrogates(text: str) -> str:
    """JSON can escape half a surrogate pair, which UTF-8 can't encode."""
    return text.encode(errors="backslashreplace").decode()
