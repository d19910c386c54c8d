"""Converts Protobuf messages to dicts, lists and scalars.

`json_format.MessageToDict` takes five times as long, and writes 64-bit integers as text.
"""

from collections.abc import Callable
from decimal import Decimal
from operator import attrgetter
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.json_format import MessageToDict

from fraudstream.serde.decimals import decode_decimal

Converter = Callable[[Any], Any]

DECIMAL_FILE, STRUCT_FILE = "confluent/type/decimal.proto", "google/protobuf/struct.proto"


def _convert_money(money: Any) -> dict[str, object]:
    """Add `amount`, because a feature maps to a single field."""
    amount = money.units + Decimal(money.nanos) / 1_000_000_000
    parts = {"currency_code": money.currency_code, "units": money.units, "nanos": money.nanos}
    return parts | {"amount": amount}


CONVERTERS_BY_FILE: dict[str, Converter] = {
    "google/protobuf/wrappers.proto": attrgetter("value"),
    STRUCT_FILE: MessageToDict,
    "google/type/decimal.proto": attrgetter("value"),
    "google/type/money.proto": _convert_money,
    DECIMAL_FILE: lambda number: decode_decimal(number.value, number.scale),
}


class ConverterCache:
    """Builds one converter per message type."""

    def __init__(self) -> None:
        self._converters: dict[str, Converter] = {}

    def get_message_converter(self, descriptor: Descriptor) -> Converter:
        cached = CONVERTERS_BY_FILE.get(descriptor.file.name) or self._converters.get(
            descriptor.full_name
        )
        if cached:
            return cached
        names = [field.name for field in descriptor.fields]
        # With fewer than two names, attrgetter does not return a tuple.
        values = attrgetter(*names, *["DESCRIPTOR"] * (2 - len(names)))
        optional = [field.name for field in descriptor.fields if field.has_presence]
        converted_fields: list[tuple[str, Converter]] = []

        def convert(message: Any) -> dict[str, object]:
            document = dict(zip(names, values(message), strict=False))
            for name in optional:
                if not message.HasField(name):
                    document[name] = None
            for name, convert_field in converted_fields:
                if (value := document[name]) is not None:
                    document[name] = convert_field(value)
            return document

        self._converters[descriptor.full_name] = convert  # First: message types can be recursive.
        for field in descriptor.fields:
            if convert_field := self.build_field_converter(field):
                converted_fields.append((field.name, convert_field))
        return convert

    def build_field_converter(self, field: FieldDescriptor) -> Converter | None:
        if field.message_type and field.message_type.GetOptions().map_entry:
            entry = (
                self._build_value_converter(field.message_type.fields_by_name["value"])
                or _copy_scalar
            )
            return lambda entries: {str(key): entry(entries[key]) for key in entries}
        item = self._build_value_converter(field)
        if not field.is_repeated:
            return item
        return (lambda items: list(map(item, items))) if item else list

    def _build_value_converter(self, field: FieldDescriptor) -> Converter | None:
        if field.enum_type:
            names = {value.number: value.name for value in reversed(field.enum_type.values)}
            return lambda number: names.get(number, number)
        return self.get_message_converter(field.message_type) if field.message_type else None


def _copy_scalar(value: object) -> object:
    return value
