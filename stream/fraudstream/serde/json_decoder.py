"""The fast path for JSON: a msgspec decoder compiled for the keys that records are known to have.

It fails on any other key, which might be another spelling of a field. So a record that it decodes
has the values that `DocumentReader` would find.
"""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from operator import attrgetter, itemgetter
from typing import Any

import msgspec
import numpy as np

from fraudstream.columns.batch import ColumnBatch, Field, parse_column, wrap_matrix
from fraudstream.columns.names import FieldPath, NameIndex
from fraudstream.serde.framing import drop_oversized_records
from fraudstream.serde.parsing import drop_invalid_json


class Leaf(IntEnum):
    SCALAR = 0
    CONTAINER = 1


type KeyTree = dict[str, KeyTree | Leaf]

# TypeError is a null value.
_DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, TypeError, RecursionError)
_SCALAR = int | float | str | bool | None


def merge_keys(
    tree: KeyTree,
    document: Mapping[str, object],
    is_parent: Callable[[FieldPath], bool],
    prefix: FieldPath = (),
) -> KeyTree:
    """A new tree with the keys of both. Only objects that pass `is_parent` are entered."""
    merged = dict(tree)
    for key, value in document.items():
        node, path = tree.get(key, Leaf.SCALAR), (*prefix, key)
        if isinstance(value, dict) and is_parent(path):
            node = merge_keys(node if isinstance(node, dict) else {}, value, is_parent, path)
        elif isinstance(value, dict | list) and not isinstance(node, dict):
            node = Leaf.CONTAINER
        merged[key] = node
    return merged


def iter_nodes(tree: KeyTree, prefix: FieldPath = ()) -> Iterator[tuple[FieldPath, KeyTree | Leaf]]:
    for key, node in tree.items():
        yield (*prefix, key), node
        if isinstance(node, dict):
            yield from iter_nodes(node, (*prefix, key))


class JsonDecoder:
    def __init__(self, tree: KeyTree, fields: Sequence[Field]) -> None:
        """Raises ValueError if `tree` is empty or has a key that JSON must escape, or if a field is
        ambiguous in it or has other fields inside it."""
        if not (nodes := dict(iter_nodes(tree))):
            raise ValueError
        names = NameIndex(nodes)
        self._paths: dict[Field, FieldPath | None] = {}
        self._types: dict[FieldPath, Any] = {}
        self._required: set[FieldPath] = set()
        for field in fields:
            matches = names.match(field.path, field.is_exact)
            path = self._paths[field] = matches[0] if matches else None
            if path is None:
                continue
            if len(matches) > 1 or isinstance(nodes[path], dict):
                raise ValueError
            is_float = field.type == "number" and field.is_required and not field.currency
            if is_float and self._types.get(path, float) is float:
                self._types[path] = float
            else:
                self._types[path] = Any if nodes[path] is Leaf.CONTAINER else _SCALAR
            # Without its exact name, a record might have the field under an alias.
            if is_float or len(names.list_aliases(path)) > 1:
                self._required.update(path[: depth + 1] for depth in range(len(path)))
        decoder = msgspec.json.Decoder(self._define_struct(tree, ()), strict=False)
        self._decode: Callable[[Any], Any] = decoder.decode
        self._has_containers = Leaf.CONTAINER in nodes.values()

        self._flatten: Callable[[Any], tuple[Any, ...]] = msgspec.structs.astuple
        slots: list[FieldPath] = [(key,) for key in tree]
        if any(len(path) > 1 for path in self._types):
            # With a single name, attrgetter would not return a tuple.
            slots = [*self._types] * (1 if len(self._types) > 1 else 2)
            self._flatten = attrgetter(*(_format_attribute(tree, path) for path in slots))
        self._slots = {path: index for index, path in enumerate(slots)}
        self._object_paths = [path for path, kind in self._types.items() if kind is not float]
        self._get_objects = itemgetter(*[self._slots[path] for path in self._object_paths] or [0])
        is_packed = [self._types.get(path) is float for path in slots]
        # "?" accepts any object, so each slot takes eight bytes and a row needs no slicing.
        self._layout = struct.Struct("".join("d" if flag else "?7x" for flag in is_packed))
        self._placeholder = tuple(0.0 if flag else None for flag in is_packed)

    def decode(self, values: Sequence[Any]) -> tuple[ColumnBatch, list[int]]:
        """Also returns the rows that failed. They hold placeholders."""
        pack, get_objects, row_count = self._layout.pack, self._get_objects, len(values)
        packed = bytearray()
        objects: list[Any] = []
        object_count = len(self._object_paths)
        # With a single index, itemgetter does not return a tuple.
        add_objects = objects.extend if object_count > 1 else objects.append
        failed_rows: list[int] = []
        values = drop_oversized_records(values)
        # Without containers the decoder skips nothing, so it finds those defects itself.
        values = drop_invalid_json(values) if self._has_containers else values
        # Unlike a generator, `map` resumes after an exception.
        rows = map(self._flatten, map(self._decode, values))
        while len(packed) < row_count * self._layout.size:
            try:
                for row in rows:
                    # Packed at once, so that the row's floats are freed while they are in cache.
                    packed += pack(*row)
                    add_objects(get_objects(row))
            except _DECODE_ERRORS:
                failed_rows.append(len(packed) // self._layout.size)
                packed += pack(*self._placeholder)
                add_objects(get_objects(self._placeholder))
        matrix = np.frombuffer(packed).reshape(-1, len(self._placeholder))
        numbers = wrap_matrix(matrix.T)
        unparsed: dict[FieldPath | None, list[Any]] = {
            path: objects[index::object_count] for index, path in enumerate(self._object_paths)
        }
        columns = {
            field: numbers[self._slots[path]]
            if path and self._types[path] is float
            else parse_column(field, unparsed.get(path) or [None] * row_count)
            for field, path in self._paths.items()
        }
        return ColumnBatch(row_count, columns, {}), failed_rows

    def _define_struct(self, tree: KeyTree, prefix: FieldPath) -> type[msgspec.Struct]:
        attributes = []
        for index, (key, node) in enumerate(tree.items()):
            path, default = (*prefix, key), None
            if isinstance(node, dict):
                value_type: Any = self._define_struct(node, path)
                default = None if path in self._required else value_type()
            else:
                unused_type = msgspec.Raw if node is Leaf.CONTAINER else _SCALAR
                value_type = self._types.get(path, unused_type)
            default = msgspec.NODEFAULT if path in self._required else default
            attributes.append((f"f{index}", value_type, msgspec.field(name=key, default=default)))
        return msgspec.defstruct(
            "Record", attributes, kw_only=True, frozen=True, gc=False, forbid_unknown_fields=True
        )


def _format_attribute(tree: Any, path: FieldPath) -> str:
    attributes = []
    for key in path:
        attributes.append(f"f{list(tree).index(key)}")
        tree = tree[key]
    return ".".join(attributes)
