"""Resolves the names in a condition to the input columns of the query."""

from collections.abc import Mapping
from typing import NamedTuple

from fraudstream.columns.batch import Field
from fraudstream.columns.names import FieldPath, NameIndex, format_path, normalize_name
from fraudstream.decision.rule_set import PREDICTION_NAMES, ListDefinition
from fraudstream.decision.sql_functions import SqlType
from fraudstream.errors import UserError


class Input(NamedTuple):
    """A field, a field's membership in the list `name`, or else the prediction `name`."""

    type: SqlType
    field: Field | None = None
    name: str = ""


class NameResolver:
    def __init__(
        self, lists: Mapping[str, ListDefinition], known_fields: Mapping[str, Field]
    ) -> None:
        self._known_fields = known_fields
        self._known_names = NameIndex((name,) for name in known_fields)
        self._reserved = {name: Input("number", name=name) for name in PREDICTION_NAMES}
        for name, definition in lists.items():
            if self._known_names.list_aliases((name,)):
                raise UserError(f"list '{name}': the name is already that of a feature")
            field = self._resolve_field(tuple(definition.field.split(".")), "text").field
            self._reserved[normalize_name(name)] = Input("boolean", field, name)

    def get_declared_type(self, path: FieldPath) -> SqlType | None:
        """None if the use decides, as it does for a text feature, which may hold numbers."""
        resolved = self.resolve_name(path, None).type
        return None if resolved == "text" else resolved

    def resolve_name(self, path: FieldPath, expected: SqlType | None) -> Input:
        reserved = self._reserved.get(normalize_name(format_path(path)))
        return reserved or self._resolve_field(path, expected)

    def _resolve_field(self, path: FieldPath, expected: SqlType | None) -> Input:
        if (known_name := self._known_names.find(path)) is None:
            return Input(expected or "text", Field(format_path(path), path, expected or "text"))
        known = self._known_fields[known_name[0]]
        match known.type, expected:
            # DuckDB converts between these two, and a history feature has no other form.
            case ("number" | "boolean") as declared, "number" | "boolean" | None:
                return Input(declared, known)
            case ("text" | "time") as declared, _ if expected in (declared, None):
                return Input(declared, known)
        sql_type = expected or "text"
        return Input(sql_type, Field(known.name, known.path, sql_type, is_exact=known.is_exact))
