"""The paths in a record of the features, the identifier and the included fields."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from msgspec.structs import replace

from fraudstream.columns.batch import Field
from fraudstream.columns.names import FieldPath
from fraudstream.errors import UserError
from fraudstream.history.definition import EventSchema
from fraudstream.model.file import Metadata
from fraudstream.serde.alerts import OutputFields

_UNESCAPED_DOT = re.compile(r"(?<!\\)\.")


def parse_path(text: str) -> FieldPath:
    r"""
    >>> parse_path(r"payment.amount\.usd")
    ('payment', 'amount.usd')
    """
    path = tuple(key.replace("\\.", ".") for key in _UNESCAPED_DOT.split(text))
    if not all(path):
        raise UserError(f"'{text}' is not a field: write name, or outer.inner for a nested one")
    return path


@dataclass(frozen=True)
class FieldMap:
    """The user's options, which are resolved against each model that is loaded."""

    paths: Mapping[str, FieldPath] = field(default_factory=dict)
    id_field: str | None = None
    included: Mapping[str, FieldPath | None] = field(default_factory=dict)

    @classmethod
    def from_options(
        cls, fields: Sequence[str], id_field: str | None, included: Sequence[str]
    ) -> Self:
        paths = dict(map(_parse_assignment, fields))
        for name in (name for name, path in paths.items() if path is None):
            raise UserError(f"--field takes FEATURE=path.in.record, not '{name}'")
        resolved = {name: path for name, path in paths.items() if path}
        return cls(resolved, id_field, dict(map(_parse_assignment, included)))

    def check_names(self, metadata: Metadata) -> None:
        names = list(_get_known_paths(metadata))
        for name in self.paths.keys() - names - {self.id_field, *self.included}:
            raise UserError(
                f"--field names '{name}', which is not a feature. The model has: "
                + ", ".join(names)
            )

    def map_schema(self, schema: EventSchema) -> EventSchema:
        paths = dict(self.paths)
        if schema.identifier and self.id_field:
            paths[schema.identifier.name] = paths.get(self.id_field) or parse_path(self.id_field)
        return schema.map_inputs(
            lambda field: replace(field, path=paths.get(field.name, field.path))
        )

    def get_output_fields(self, metadata: Metadata) -> OutputFields:
        known = _get_known_paths(metadata) | dict(self.paths)

        def build_field(name: str, path: FieldPath | None) -> Field:
            return Field(name, path or known.get(name) or parse_path(name), "raw")

        id_path = None if self.id_field else metadata.id_path or ("transaction_id",)
        identifier = build_field(self.id_field or "transaction_id", id_path)
        return OutputFields(
            identifier, tuple(map(build_field, self.included, self.included.values(), strict=True))
        )


def _get_known_paths(metadata: Metadata) -> dict[str, FieldPath]:
    inputs = metadata.history.schema.inputs.values() if metadata.history else ()
    paths = {feature.name: feature.path for feature in metadata.features if feature.path}
    return paths | {field.name: field.path for field in inputs}


def _parse_assignment(text: str) -> tuple[str, FieldPath | None]:
    name, equals, path = text.partition("=")
    return name, parse_path(path) if equals else None
