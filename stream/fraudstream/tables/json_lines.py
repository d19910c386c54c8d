"""JSON files. Each row goes through the deserializer that reads a topic."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from itertools import batched, filterfalse
from pathlib import Path
from typing import Any

import ijson
import pyarrow as pa

from fraudstream.columns.batch import ColumnBatch, Field
from fraudstream.columns.names import FieldPath, NameIndex, format_path
from fraudstream.serde.deserializer import Deserializer
from fraudstream.serde.json_decoder import JsonDecoder, KeyTree, iter_nodes, merge_keys
from fraudstream.serde.parsing import TOO_DEEP, encode_json, parse_json
from fraudstream.tables.parquet import encode_lists
from fraudstream.tables.source import (
    MAX_COLUMNS,
    MAX_ROW_BYTES,
    TOO_MANY_COLUMNS,
    CellBatch,
    TableError,
    open_buffered,
)

EXTENSIONS = (".jsonl", ".ndjson", ".json")
_MAX_DEPTH = 32
_NESTED_TOO_DEEPLY = f"its objects are nested more than {_MAX_DEPTH} deep"
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class JsonSource:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.paths = self._find_paths()
        if not self.paths:
            raise TableError(path, "it doesn't hold JSON objects, one on each line")

    def read_batches(self, fields: Sequence[Field]) -> Iterator[ColumnBatch]:
        return map(Deserializer(fields).deserialize_batch, self._read_records())

    def read_cells(self, paths: Sequence[FieldPath]) -> Iterator[CellBatch]:
        fields = [Field(format_path(path), path, "raw") for path in paths]
        for batch in self.read_batches(fields):
            arrays = [_build_array(batch.columns[field].values.tolist()) for field in fields]
            yield CellBatch(batch.row_count, arrays, batch.errors)

    def _read_records(self) -> Iterator[Sequence[bytes]]:
        with open_buffered(self._path) as file:
            file.read(3 * file.peek().startswith(_BYTE_ORDER_MARK))
            first_line = file.peek().lstrip().replace(b"\r", b"\n").partition(b"\n")[0].strip()
            is_array = first_line.startswith(b"[")
            if is_array or first_line == b"{":  # Else each line is a record, valid or not.
                documents = ijson.items(file, "item" * is_array, multiple_values=not is_array)
                yield from batched(map(encode_json, documents), 2000, strict=False)
            while block := file.read(MAX_ROW_BYTES) + file.readline():
                # BytesIO finds line ends several times as fast as `splitlines`.
                yield list(filterfalse(bytes.isspace, BytesIO(block.replace(b"\r", b"\n"))))

    def _find_paths(self) -> list[FieldPath]:
        """Every path that has a value in any row. Spellings that never share a row are one."""
        keys: KeyTree = {}
        paths: dict[FieldPath, None] = {}
        for records in self._read_records():
            rows: Sequence[int] = range(len(records))
            with suppress(ValueError):  # A record that it decodes has no new key.
                rows = JsonDecoder(keys, ()).decode(records)[1]
            for document in (parse_json(records[row]) for row in rows):
                if document is TOO_DEEP:
                    raise TableError(self._path, _NESTED_TOO_DEEPLY)
                if isinstance(document, dict):
                    known, keys = keys, merge_keys(keys, document, self._check_depth)
                    if keys != known:
                        self._add_paths(paths, document)
        parents = {path for path, node in iter_nodes(keys) if isinstance(node, dict)}
        return [path for path in paths if path not in parents]

    def _add_paths(self, paths: dict[FieldPath, None], document: dict[str, Any]) -> None:
        found = [path for path, _ in iter_nodes(merge_keys({}, document, self._check_depth))]
        absent = NameIndex(paths.keys() - found)
        paths |= dict.fromkeys(path for path in found if not absent.list_aliases(path))
        if len(paths) > MAX_COLUMNS:
            raise TableError(self._path, TOO_MANY_COLUMNS)

    def _check_depth(self, parent: FieldPath) -> bool:
        if len(parent) >= _MAX_DEPTH:
            raise TableError(self._path, _NESTED_TOO_DEEPLY)
        return True


def _build_array(values: list[Any]) -> pa.Array:
    value_types = set(map(type, values)) - {type(None)}
    if value_types & {list, dict}:
        return encode_lists(values)
    if value_types == {str} or (value_types and value_types <= {int, float}):
        with suppress(OverflowError, UnicodeEncodeError, pa.ArrowInvalid):
            return pa.array(values)
    texts = [str(v).lower() if isinstance(v, bool) else v if v is None else str(v) for v in values]
    # JSON can escape half a surrogate pair, which UTF-8 can't encode.
    return pa.array([t and t.encode(errors="backslashreplace") for t in texts], pa.string())
