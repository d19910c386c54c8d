"""Parquet: one file, or a directory of parts. Structs become columns such as `payment.amount`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from fraudstream.columns.names import FieldPath
from fraudstream.serde.parsing import encode_json
from fraudstream.tables.source import CellBatch, TableError

EXTENSIONS = (".parquet", ".pq")
_CELLS_PER_BATCH = 250_000


class ParquetSource:
    def __init__(self, path: Path) -> None:
        """Like Spark, ignores names that start with `_` or `.`, and reads `key=value` directories
        as columns."""
        self._parts: dict[Path, dict[FieldPath, str | None]] = {} if path.is_dir() else {path: {}}
        for part in sorted(path.rglob("*")):
            names = part.relative_to(path).parts
            if part.suffix.lower() in EXTENSIONS and part.is_file():
                pairs = [unquote(name).split("=", 1) for name in names[:-1] if "=" in name]
                if not any(name.startswith(("_", ".")) for name in names):
                    self._parts[part] = {(key,): _parse_partition(text) for key, text in pairs}
        if not self._parts:
            raise TableError(path, "it is a directory without Parquet files")
        paths: list[FieldPath] = []
        for part, partitions in self._parts.items():
            empty = ParquetFile(part.absolute()).schema_arrow.empty_table()
            paths += [*_flatten(empty.column_names, empty.columns), *partitions]
        self.paths = list(dict.fromkeys(paths))

    def read_cells(self, paths: Sequence[FieldPath]) -> Iterator[CellBatch]:
        batch_size, roots = max(1000, _CELLS_PER_BATCH // (len(paths) + 4)), {p[0] for p in paths}
        for part, partitions in self._parts.items():
            with ParquetFile(part.absolute(), pre_buffer=False) as file:
                names = [name for name in file.schema_arrow.names if name in roots]
                for batch in file.iter_batches(batch_size, columns=names, use_threads=False):
                    stored = _flatten(batch.column_names, batch.columns)
                    arrays = [
                        _convert(stored[path])
                        if path in stored
                        else pa.repeat(pa.scalar(partitions.get(path), pa.string()), len(batch))
                        for path in paths
                    ]
                    yield CellBatch(len(batch), arrays, {})


def _parse_partition(text: str) -> str | None:
    return None if text == "__HIVE_DEFAULT_PARTITION__" else text


def _flatten(
    names: list[str], arrays: list[pa.Array], prefix: FieldPath = ()
) -> dict[FieldPath, pa.Array]:
    leaves: dict[FieldPath, pa.Array] = {}
    for name, array in zip(names, arrays, strict=True):
        if pa.types.is_struct(array.type):
            leaves |= _flatten(array.type.names, array.flatten(), (*prefix, name))
        else:
            leaves[*prefix, name] = array
    return leaves


def _convert(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        return array
    if pa.types.is_nested(array.type):
        return encode_lists(array.to_pylist())
    if pa.types.is_timestamp(array.type):
        with suppress(pa.ArrowInvalid):  # Whole seconds need no regex. Both casts give UTC.
            return array.cast(pa.timestamp("s")).cast(pa.string())
        text = array.cast(pa.timestamp(array.type.unit)).cast(pa.string())
        return pc.replace_substring_regex(text, r"\.0+$", "")
    try:
        return array.cast(pa.string())
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:  # A UUID, or binary that is not text.
        cells = array.to_pylist()
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def encode_lists(values: Sequence[object]) -> pa.Array:
    return pa.array(
        [None if value is None else encode_json(value) for value in values], pa.binary()
    )
