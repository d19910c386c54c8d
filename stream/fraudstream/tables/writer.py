"""Writes a table atomically, as CSV, TSV, Parquet or JSON Lines by the file's extension."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from io import TextIOWrapper
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
from msgspec import defstruct
from pyarrow.parquet import ParquetWriter

from fraudstream.columns.names import FieldPath, format_path
from fraudstream.errors import UserError
from fraudstream.files import check_writable, write_atomically
from fraudstream.serde.parsing import encode_json
from fraudstream.tables.source import get_codec, get_extension

type OutputType = Literal[
    "string", "bool", "int32", "int64", "float32", "float64", "timestamp[s]", "list"
]
"""A list holds strings, and is for Parquet only."""
type _Batches = Iterable[Sequence[list[Any]]]

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
JSON_EXTENSIONS = (".jsonl", ".ndjson")
_EXTENSIONS = (*_DELIMITERS, ".parquet", *JSON_EXTENSIONS)
_BOOLEAN_TEXT = {True: "true", False: "false"}
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)(\s*[-=+@]|[\t\r])")


def check_output_path(path: Path, *inputs: Path) -> None:
    """Call it before any work is done."""
    if get_extension(path) not in _EXTENSIONS or (
        get_extension(path) == ".parquet" and get_codec(path)
    ):
        raise UserError(
            f"Can't tell which format {path} should have. End it in {', '.join(_EXTENSIONS)}"
        )
    check_writable(path, *inputs)


def write_table(
    path: Path,
    types: Mapping[FieldPath, OutputType],
    batches: _Batches,
    escape_formulas: bool = False,
    formula_prefix: Literal["'", "\t"] = "'",
) -> None:
    """Each batch has one list per column. With `escape_formulas`, CSV text that a spreadsheet
    would evaluate starts with `formula_prefix`."""
    check_output_path(path)
    with (
        write_atomically(path) as temporary_path,
        pa.output_stream(temporary_path.absolute(), compression=get_codec(path)) as stream,
    ):
        if get_extension(path) == ".parquet":
            _write_parquet(stream, types, batches)
            return
        batches = (
            list(map(_shorten_floats, batch, types.values(), strict=True)) for batch in batches
        )
        if delimiter := _DELIMITERS.get(get_extension(path)):
            format_cells = partial(_format_cells, formula_prefix=formula_prefix * escape_formulas)
            # A spreadsheet may strip a tab outside quotes, or split the cell at it.
            quoting: Any = csv.QUOTE_NONNUMERIC if formula_prefix == "\t" else csv.QUOTE_MINIMAL
            with TextIOWrapper(stream, "utf-8", newline="") as file:
                writer = csv.writer(file, delimiter=delimiter, lineterminator="\n", quoting=quoting)
                writer.writerow(format_cells(list(map(format_path, types)), "string"))
                for batch in batches:
                    columns = map(format_cells, batch, types.values(), strict=True)
                    writer.writerows(zip(*columns, strict=True))
        else:
            for batch in batches:
                rows = encode_json_rows(dict(zip(types, batch, strict=True)))
                stream.write(b"\n".join([*rows, b""]))


def encode_json_rows(columns: Mapping[FieldPath, Iterable[Any]]) -> Iterator[bytes]:
    def build_objects(fields: dict[str, Any]) -> Iterable[object]:
        if struct := _define_struct(tuple(fields)):
            return map(struct, *fields.values(), strict=True)
        return (dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True))

    return map(encode_json, build_objects(_nest(columns, build_objects)))


@lru_cache(maxsize=64)
def _define_struct(keys: tuple[str, ...]) -> type | None:
    """A struct is built and encoded faster than a dict, but can't have a key that JSON escapes."""
    names = {f"field_{index}": key for index, key in enumerate(keys)}
    try:
        return defstruct("Row", list(names), rename=names, gc=False)
    except ValueError:
        return None


def _nest(
    columns: Mapping[FieldPath, Any], combine: Callable[[dict[str, Any]], Any]
) -> dict[str, Any]:
    """The top-level columns, with the columns under each parent combined into one."""
    children: dict[str, dict[FieldPath, Any]] = {}
    for path, column in columns.items():
        children.setdefault(path[0], {})[path[1:]] = column
    return {
        key: nested[()] if () in nested else combine(_nest(nested, combine))
        for key, nested in children.items()
    }


def _write_parquet(
    stream: pa.NativeFile, types: Mapping[FieldPath, OutputType], batches: _Batches
) -> None:
    def build_table(batch: Sequence[list[Any]]) -> pa.Table:
        arrays = {
            path: pa.array(
                _to_text(values) if name == "string" else values,
                pa.list_(pa.string()) if name == "list" else pa.type_for_alias(name),
            )
            for (path, name), values in zip(types.items(), batch, strict=True)
        }
        return pa.table(
            _nest(arrays, lambda fields: pa.StructArray.from_arrays(fields.values(), fields))
        )

    with ParquetWriter(stream, build_table([[]] * len(types)).schema, compression="zstd") as writer:
        for batch in filter(lambda batch: batch[0], batches):
            writer.write_table(build_table(batch))


def _shorten_floats(values: list[Any], name: OutputType) -> list[Any]:
    """Widened to 64 bits, the float32 0.1 would be written as 0.10000000149011612."""
    if name != "float32":
        return values
    return list(pa.array(values, pa.float32()).cast(pa.string()).cast(pa.float64()).to_pylist())


def _to_text(values: list[Any]) -> list[str | None]:
    return [v if v is None or type(v) is str else encode_json(v).decode() for v in values]


def _format_cells(values: list[Any], name: OutputType, formula_prefix: str) -> Iterable[Any]:
    if name == "bool":
        return map(_BOOLEAN_TEXT.get, values, values, strict=True)
    if name != "string":
        return values
    if not formula_prefix:
        return _to_text(values)
    return [
        formula_prefix + v if v and not v[0].isalnum() and _FORMULA.match(v) else v for v in values
    ]
