"""Decodes Avro payloads into Arrow arrays with ruhvro, and adds the validation that it omits."""

import json
import os
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyruhvro import deserialize_array

from fraudstream.columns.names import FieldPath
from fraudstream.serde.decimals import MAX_DECIMAL_BYTES, decode_decimal
from fraudstream.serde.registry.columns import UnsupportedSchemaError

# ruhvro ignores trailing bytes, so each payload gets a suffix that must decode as the last field.
# It is random, so that no trailing bytes can equal it.
_END_MARKER = os.urandom(8)
# These bound the memory per payload byte: a null appends to the array of every descendant, and an
# enum index appends its symbol.
_MAX_NODES, _MAX_ITEM_NODES, _MAX_SYMBOL_LENGTH = 1000, 64, 256
# Only the types of ruhvro's direct decoder: its generic one discards errors, which shifts rows.
# It truncates an int to 32 bits, unlike fastavro, and copies a string without validating it.
_PRIMITIVES = {"int": "long", "bytes": "string"} | {
    name: name for name in ("null", "boolean", "long", "float", "double", "string")
}
_DTYPES: dict[str, type[np.generic]] = {
    "int": np.int64,
    "long": np.int64,
    "float": np.float32,
    "double": np.float64,
}
_PLAIN_TYPES = {*_DTYPES, "null", "boolean", "string", "enum"}


class _Node(NamedTuple):
    """A type with its references inlined. A union of null and one type is that type."""

    type: str
    schema: object
    """For ruhvro, with generated names."""
    children: Mapping[str, _Node] = {}
    decimal_scale: int | None = None

    def count_nodes(self) -> int:
        return 1 + sum(child.count_nodes() for child in self.children.values())


class _SchemaTranslator:
    def __init__(self, named: Mapping[str, Any]) -> None:
        self._named, self._node_ids = named, count()

    def translate(self, schema: Any, is_branch: bool = False) -> _Node:
        if (node_id := next(self._node_ids)) > _MAX_NODES:
            raise UnsupportedSchemaError
        if isinstance(schema, list):
            return self._translate_union([self.translate(branch, True) for branch in schema])
        if isinstance(schema, str):
            schema = self._named.get(schema, {"type": schema})
        kind, header = schema["type"], {"type": schema["type"], "name": f"Type{node_id}"}
        if kind == "record" and schema["fields"]:
            children = {field["name"]: self.translate(field["type"]) for field in schema["fields"]}
            if len(children) == len(schema["fields"]):
                fields = _build_fields(child.schema for child in children.values())
                return _Node(kind, header | fields, children)
        elif kind in ("array", "map"):
            key = "items" if kind == "array" else "values"
            if (item := self.translate(schema[key])).count_nodes() <= _MAX_ITEM_NODES:
                return _Node(kind, {"type": kind, key: item.schema}, {key: item})
        elif kind == "enum" and max(map(len, schema["symbols"])) <= _MAX_SYMBOL_LENGTH:
            return _Node(kind, header | {"symbols": schema["symbols"]})
        # Outside a union, a null takes no bytes, so an array of them could have any length.
        elif kind in _PRIMITIVES and (is_branch or kind != "null"):
            return _Node(kind, _PRIMITIVES[kind], decimal_scale=_get_decimal_scale(schema))
        raise UnsupportedSchemaError

    def _translate_union(self, branches: list[_Node]) -> _Node:
        schema = [branch.schema for branch in branches]
        non_null = [branch for branch in branches if branch.type != "null"]
        if len(branches) == 2 and len(non_null) == 1:
            return non_null[0]._replace(schema=schema)
        if not non_null or len(branches) > np.iinfo(np.int8).max:  # Arrow's type ids are int8.
            raise UnsupportedSchemaError
        return _Node("union", schema, {str(index): node for index, node in enumerate(branches)})


def _get_decimal_scale(schema: Any) -> int | None:
    if (schema["type"], schema.get("logicalType")) != ("bytes", "plain-decimal"):
        return None
    scale: int = schema.get("scale", 0)
    decode_decimal(b"", scale)  # Raises for an invalid scale.
    return scale


def _build_fields(schemas: Iterable[object]) -> dict[str, object]:
    return {"fields": [{"name": f"f{index}", "type": item} for index, item in enumerate(schemas)]}


class AvroTableDecoder:
    def __init__(self, schema: Any, named: Mapping[str, Any]) -> None:
        """Takes fastavro's parsed schemas. Raises if ruhvro cannot decode `schema`."""
        self._root = _SchemaTranslator(named).translate(schema)
        if self._root.type != "record" or isinstance(schema, list):
            raise UnsupportedSchemaError
        fields = _build_fields([self._root.schema, "double"])
        self._schema = json.dumps({"type": "record", "name": "Marked"} | fields)
        self.decode([])

    def list_keys(self, path: FieldPath) -> Iterable[str]:
        node = self._find_node(path)
        branches = node.children.values() if node.type == "union" else ()
        if node.type == "map" or any(branch.type in ("record", "map") for branch in branches):
            raise UnsupportedSchemaError
        return node.children if node.type == "record" else ()

    def can_read(self, path: FieldPath) -> bool:
        node = self._find_node(path)
        if node.type == "union":
            return all(branch.type in _PLAIN_TYPES for branch in node.children.values())
        return not node.children

    def decode(self, payloads: list[bytes]) -> _AvroTable:
        marked = [payload + _END_MARKER for payload in payloads]
        records, markers = deserialize_array(marked, self._schema).columns
        if _view_buffer(markers, np.uint64, len(markers)).tobytes() != _END_MARKER * len(payloads):
            raise ValueError("a payload has trailing bytes")
        table = _AvroTable()
        table.add_arrays((), self._root, records)
        return table

    def _find_node(self, path: FieldPath) -> _Node:
        node = self._root
        for key in path:
            node = node.children[key]
        return node


class _AvroTable:
    def __init__(self) -> None:
        self._arrays: dict[FieldPath, tuple[_Node, pa.Array]] = {}

    def add_arrays(self, path: FieldPath, node: _Node, array: pa.Array) -> None:
        """Index and validate `array` and its descendants. Raises ValueError, as fastavro does."""
        self._arrays[path] = node, array
        if node.type == "string":
            array.validate(full=True)
        elif node.decimal_scale is not None:
            lengths = np.diff(_view_buffer(array, np.int32, len(array) + 1))
            if lengths.max(initial=0) > MAX_DECIMAL_BYTES:
                raise ValueError(f"a decimal is over {MAX_DECIMAL_BYTES} bytes")
        elif node.type == "map":
            array.keys.validate(full=True)
            self.add_arrays((*path, "values"), node.children["values"], array.items)
        elif node.type == "array":
            self.add_arrays((*path, "items"), node.children["items"], array.values)
        else:
            for index, (key, child) in enumerate(node.children.items()):
                self.add_arrays((*path, key), child, array.field(index))

    def read_values(self, path: FieldPath) -> list[Any]:
        node, array = self._arrays[path]
        values: list[Any] = (array.view(pa.binary()) if node.type == "bytes" else array).to_pylist()
        if (scale := node.decimal_scale) is None:
            return values
        return [None if value is None else decode_decimal(value, scale) for value in values]

    def read_numbers(self, path: FieldPath) -> tuple[NDArray[np.float64], NDArray[np.bool_]] | None:
        node, array = self._arrays[path]
        if node.type not in _DTYPES:
            return None
        values = _view_buffer(array, _DTYPES[node.type], len(array))
        if node.type == "float":
            values = np.where(np.isnan(values), np.nan, values)  # Casting a signaling NaN warns.
        if not array.null_count:
            return values.astype(np.float64), np.ones(len(array), np.bool_)
        bitmap = np.frombuffer(array.buffers()[0], np.uint8)
        is_valid = np.unpackbits(bitmap, count=len(array), bitorder="little").view(np.bool_)
        return np.where(is_valid, values, np.float64(np.nan)), is_valid


def _view_buffer(array: pa.Array, dtype: type[np.generic], length: int) -> NDArray[Any]:
    """The values, or a string array's offsets. `Array.to_numpy` would import pandas."""
    return np.frombuffer(array.buffers()[1], dtype, length)
