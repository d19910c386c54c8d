"""Parses Protobuf payloads in one call, and reads only the requested fields, a column at a time."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import compress
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message_factory import GetMessageClass
from numpy.typing import NDArray

from fraudstream.columns.names import FieldPath
from fraudstream.serde.registry.columns import UnsupportedSchemaError
from fraudstream.serde.registry.protobuf_values import (
    CONVERTERS_BY_FILE,
    DECIMAL_FILE,
    STRUCT_FILE,
    ConverterCache,
)

_NUMERIC_TYPES = {
    getattr(FieldDescriptor, f"CPPTYPE_{name}")
    for name in ("INT32", "INT64", "UINT32", "UINT64", "FLOAT", "DOUBLE")
}


class ProtobufTableDecoder:
    def __init__(self, descriptor: Descriptor, converters: ConverterCache) -> None:
        self._descriptor, self._converters = descriptor, converters

    def list_keys(self, path: FieldPath) -> Iterable[str]:
        message = self._descriptor
        for index, key in enumerate(path):
            field = message.fields_by_name[key]
            if not field.message_type or (field.is_repeated and not _is_map(field.message_type)):
                return ()
            message = field.message_type
            if _is_map(message) or message.file.name == STRUCT_FILE:
                raise UnsupportedSchemaError
            if convert := CONVERTERS_BY_FILE.get(message.file.name):
                value = convert(GetMessageClass(message)())
                return value if isinstance(value, dict) and index == len(path) - 1 else ()
        return list(message.fields_by_name)

    def can_read(self, path: FieldPath) -> bool:
        return True

    def decode(self, payloads: list[bytes]) -> _ProtobufTable:
        # Each payload is length-delimited, so none can extend into the next.
        unparsed_class, parsed_class = self._batch_classes
        messages = parsed_class.FromString(unparsed_class(rows=payloads).SerializeToString()).rows[
            :
        ]
        table = _ProtobufTable(self._descriptor, self._converters, messages)
        for name in self._fallible_names:
            table.read_values((name,))
        return table

    @cached_property
    def _batch_classes(self) -> list[Any]:
        """Two messages with the same encoding, in which `rows` is bytes or the record type."""
        source, name = self._descriptor.file, self._descriptor.full_name
        file = FileDescriptorProto(
            name=f"<batch of {name}>", package=f"_batch.{name}", dependency=[source.name]
        )
        add_unparsed, add_parsed = (file.message_type.add(name=key).field.add for key in "AB")
        add_unparsed(name="rows", number=1, label="LABEL_REPEATED", type="TYPE_BYTES")
        add_parsed(name="rows", number=1, label="LABEL_REPEATED", type_name=f".{name}")
        types = source.pool.AddSerializedFile(file.SerializeToString()).message_types_by_name
        return [GetMessageClass(types[key]) for key in "AB"]

    @cached_property
    def _fallible_names(self) -> list[str]:
        """The fields whose conversion can reject a record that parses."""
        return [
            field.name
            for field in self._descriptor.fields
            if any(map(_is_fallible, _iter_message_types(field, set())))
        ]


class _ProtobufTable:
    def __init__(self, root: Descriptor, converters: ConverterCache, messages: list[Any]) -> None:
        self._root, self._converters, self._row_count = root, converters, len(messages)
        self._selections: dict[FieldPath, tuple[NDArray[np.intp], list[Any]]] = {
            (): (np.arange(len(messages)), messages)
        }
        self._values: dict[FieldPath, list[Any]] = {}

    def read_values(self, path: FieldPath) -> list[Any]:
        if path not in self._values:
            self._values[path] = self._convert_values(path)
        return self._values[path]

    def read_numbers(self, path: FieldPath) -> tuple[NDArray[np.float64], NDArray[np.bool_]] | None:
        field = self._find_field(path)
        if not field or field.is_repeated or field.cpp_type not in _NUMERIC_TYPES:
            return None
        rows, parents = self._select(path[:-1])
        values = np.fromiter(map(attrgetter(field.name), parents), np.float64, len(parents))
        is_valid = np.ones(len(parents), np.bool_)
        if field.has_presence:
            # An unset field reads as its default, so no other value needs `HasField`.
            indices = np.flatnonzero((values == float(field.default_value)) | np.isnan(values))
            unset = [index for index in indices.tolist() if not parents[index].HasField(field.name)]
            values[unset], is_valid[unset] = np.nan, False
        return self._scatter(rows, values, np.nan), self._scatter(rows, is_valid, False)

    def _convert_values(self, path: FieldPath) -> list[Any]:
        if not (field := self._find_field(path)):
            return [parent and parent[path[-1]] for parent in self.read_values(path[:-1])]
        rows, values = self._select(path)
        if convert := self._converters.build_field_converter(field):
            values = list(map(convert, values))
        if len(rows) == self._row_count:
            return values
        return list(self._scatter(rows, np.fromiter(values, object, len(values)), None))

    def _find_field(self, path: FieldPath) -> FieldDescriptor | None:
        """None for a key of a converted message, such as the amount of a Money."""
        message: Any = self._root
        for key in path[:-1]:
            message = message.fields_by_name[key].message_type
            if message.file.name in CONVERTERS_BY_FILE:
                return None
        field: FieldDescriptor = message.fields_by_name[path[-1]]
        return field

    def _select(self, path: FieldPath) -> tuple[NDArray[np.intp], list[Any]]:
        """Return the rows in which the field at `path` is set, and its unconverted values."""
        if path not in self._selections:
            rows, parents = self._select(path[:-1])
            if (field := self._find_field(path)) and field.has_presence:
                is_set = bytes(map(methodcaller("HasField", path[-1]), parents))
                rows, parents = rows[np.frombuffer(is_set, np.bool_)], [*compress(parents, is_set)]
            self._selections[path] = rows, list(map(attrgetter(path[-1]), parents))
        return self._selections[path]

    def _scatter(self, rows: NDArray[np.intp], values: NDArray[Any], fill: object) -> NDArray[Any]:
        if len(rows) == self._row_count:
            return values
        column = np.full(self._row_count, fill, values.dtype)
        column[rows] = values
        return column


def _is_map(message: Descriptor) -> bool:
    return message.GetOptions().map_entry


def _is_fallible(message: Descriptor) -> bool:
    if _is_map(message):  # Only proto3 always validates the UTF-8 of a key while it parses.
        return FileDescriptorProto.FromString(message.file.serialized_pb).syntax != "proto3"
    return message.file.name in (DECIMAL_FILE, STRUCT_FILE)


def _iter_message_types(field: FieldDescriptor, visited: set[str]) -> Iterator[Descriptor]:
    if (message := field.message_type) and message.full_name not in visited:
        visited.add(message.full_name)
        yield message
        for child in message.fields:
            yield from _iter_message_types(child, visited)
