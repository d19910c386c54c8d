"""Decodes Protobuf payloads with classes built from the registry's descriptors."""

import re
from base64 import b64decode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from fraudstream.errors import UserError
from fraudstream.serde.registry.columns import Codec
from fraudstream.serde.registry.protobuf_columns import ProtobufTableDecoder
from fraudstream.serde.registry.protobuf_values import ConverterCache

_WELL_KNOWN_FILE = re.compile(r"(?:google/protobuf|google/type|confluent)(?:/[a-z_]+)+\.proto")


def build_protobuf_codecs(
    schema: str, references: Mapping[str, str]
) -> dict[tuple[int, ...], Codec]:
    """Return a codec for each message type in `schema`, by its message indexes."""
    pool, root = DescriptorPool(), _parse_descriptor(schema)
    root.name = "<record>"  # A registry may give every file the same name.
    _add_file(pool, root, references, set())
    converters = ConverterCache()

    def build_codec(message: Descriptor) -> Codec:
        parse = GetMessageClass(message).FromString
        convert = converters.get_message_converter(message)
        table_decoder = ProtobufTableDecoder(message, converters)
        return Codec(lambda payload: convert(parse(payload)), table_decoder)

    messages = _iter_messages(pool, root.package, root.message_type, ())
    return {indexes: build_codec(message) for indexes, message in messages}


def _parse_descriptor(schema: str) -> FileDescriptorProto:
    try:
        return FileDescriptorProto.FromString(b64decode(schema, validate=True))
    except ValueError:
        raise UserError(
            "The schema registry returned a Protobuf schema as .proto text. Reading Protobuf needs "
            "a registry that returns a descriptor for format=serialized"
        ) from None


def _add_file(
    pool: DescriptorPool,
    file: FileDescriptorProto,
    references: Mapping[str, str],
    visited: set[str],
) -> None:
    for name in file.dependency:
        if name not in visited:
            visited.add(name)
            imported = _load_well_known_file(name) or _parse_descriptor(references[name])
            imported.name = name
            _add_file(pool, imported, references, visited)
    pool.Add(file)


def _load_well_known_file(name: str) -> FileDescriptorProto | None:
    """Serializers don't register the files bundled with Protobuf and Confluent's client."""
    if _WELL_KNOWN_FILE.fullmatch(name):
        package = "confluent_kafka.schema_registry." if name.startswith("confluent/") else ""
        with suppress(ImportError):
            module = import_module(package + name.replace(".proto", "_pb2").replace("/", "."))
            return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    return None


def _iter_messages(
    pool: DescriptorPool, scope: str, messages: Any, parent_indexes: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], Descriptor]]:
    for index, message in enumerate(messages):
        name, indexes = f"{scope}.{message.name}".lstrip("."), (*parent_indexes, index)
        yield indexes, pool.FindMessageTypeByName(name)
        yield from _iter_messages(pool, name, message.nested_type, indexes)
