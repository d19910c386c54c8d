"""Assigns each column a role: from the options, or else from its name and its values."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from fraudstream.columns.batch import Field, ValueType
from fraudstream.columns.names import FieldPath
from fraudstream.columns.values import parse_label
from fraudstream.errors import UserError
from fraudstream.tables.inference import ColumnInfo
from fraudstream.tables.table import Table
from fraudstream_trainer.data import names
from fraudstream_trainer.data.names import find_by_name, matches_name
from fraudstream_trainer.data.pii import CARD_NUMBERS, detect_pii
from fraudstream_trainer.data.samples import ColumnSample, sample_columns
from fraudstream_trainer.data.time_columns import TimeColumns, find_time_columns
from fraudstream_trainer.progress import log_progress

Role = Literal[
    "label", "time", "identifier", "card", "merchant", "entity", "amount", "feature", "ignored"
]
Samples = Mapping[str, ColumnSample]

LABEL_LIKE, OTHER_TIME = "named like a label", "another time"
_BY_NAME = "by its name"
_MIN_ID_VALUES = 20
_MIN_DISTINCT_FRACTION = 0.5
_UUID = re.compile(r"(?i)[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}")


@dataclass(frozen=True, kw_only=True)
class RoleOptions:
    label: str | None = None
    time: str | None = None
    id: str | None = None
    card: str | None = None
    merchant: str | None = None
    amount: str | None = None
    entities: Sequence[str] = ()
    label_time: str | None = None
    use_history: bool = True
    features: Sequence[str] = ()
    allow: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()


class ColumnRole(NamedTuple):
    column: ColumnInfo
    """With the type that it is to be read as."""
    role: Role
    reason: str


@dataclass(frozen=True)
class Roles:
    assignments: tuple[ColumnRole, ...]
    """One for each column, in the file's order."""
    secondary: tuple[ColumnRole, ...]
    """The entities and the amount, which are also features or ignored; the label of `--labels`."""
    time_columns: TimeColumns

    def get_column(self, role: Role) -> ColumnInfo | None:
        assignments = (*self.assignments, *self.secondary)
        return next((each.column for each in assignments if each.role == role), None)

    @property
    def features(self) -> list[ColumnInfo]:
        return [each.column for each in self.assignments if each.role == "feature"]

    @property
    def label(self) -> ColumnInfo | None:
        return self.get_column("label")

    @property
    def label_candidates(self) -> list[ColumnInfo]:
        """Two-valued columns in reverse order, as a label is usually last."""
        return [
            column
            for column, _, reason in reversed(self.assignments)
            if column.is_binary or column.has_label_words or reason == LABEL_LIKE
        ]

    @property
    def exempt_names(self) -> set[str]:
        """The amount and the columns that an option names, which no check on values excludes."""
        named = {each.column.name for each in self.assignments if each.reason.startswith("--")}
        return named | {each.column.name for each in self.secondary if each.role == "amount"}

    def use_label_file(self, column: ColumnInfo) -> Roles:
        roles = self.exclude_columns(
            {self.label.name: "replaced by --labels"} if self.label else {}
        )
        return replace(roles, secondary=(*roles.secondary, ColumnRole(column, "label", "--labels")))

    def exclude_columns(self, reasons: Mapping[str, str]) -> Roles:
        assignments = (
            ColumnRole(a.column, "ignored", reason) if (reason := reasons.get(a.column.name)) else a
            for a in self.assignments
        )
        return replace(self, assignments=tuple(assignments))


def assign_roles(table: Table, options: RoleOptions | None = None) -> Roles:
    options, samples = options or RoleOptions(), sample_columns(table, table.columns)
    assigned = _assign_from_options(table, options)

    def list_unassigned() -> list[ColumnInfo]:
        return [column for column in table.columns if column.name not in assigned]

    def assign(column: ColumnInfo, role: Role, reason: str) -> None:
        assigned.setdefault(column.name, ColumnRole(column, role, reason))

    secondary = _assign_secondary(table, options, samples)
    for column in list_unassigned():
        if content := detect_pii(column, samples[column.name]):
            assign(column, "ignored", f"holds {content}")
    if not options.label and (label := _find_label(list_unassigned(), samples)):
        assign(*label)
    named_time = table.get_column(options.time, "--time") if options.time else None
    time_columns = find_time_columns(list_unassigned(), samples, named_time)
    for column in time_columns.values():
        reason = "holds dates" if table.get_column(column.name, "").type == "time" else _BY_NAME
        assign(column, "time", "part of the time" if len(time_columns) > 1 else reason)
    if not options.id and (identifier := _find_identifier(list_unassigned(), samples)):
        assign(*identifier)
    entities = {each.column.name: each.role for each in secondary}
    for column in list_unassigned():
        if options.features:
            assign(column, "ignored", "not named by --feature")
        else:
            assign(*_assign_remaining(column, samples[column.name], entities.get(column.name)))
    return Roles(tuple(assigned[name] for name in table.names), secondary, time_columns)


def select_output_identifier(table: Table, id_path: FieldPath | None) -> Field | None:
    """The model's identifier column, or else one of a usual name. Infers no column types."""
    named = table.name_index.find(id_path) if id_path else None
    untyped = [ColumnInfo(path, "text") for path in ([named] if named else table.paths)]
    if (column := untyped[0] if named else find_by_name(untyped, names.TRANSACTION_IDS)) is None:
        return None
    content = detect_pii(column, sample_columns(table, [column])[column.name])
    if content == CARD_NUMBERS or (content and not named):
        log_progress(f"'{column.name}' holds {content}, so it is left out.")
        return None
    return Field(column.name, column.path, "identifier")


def _assign_from_options(table: Table, options: RoleOptions) -> dict[str, ColumnRole]:
    named: list[tuple[str, Sequence[str | None], Role, ValueType | None]] = [
        ("--label", [options.label], "label", "label"),
        ("--time", [options.time], "time", "time"),
        ("--id", [options.id], "identifier", "identifier"),
        ("--label-time", [options.label_time], "ignored", None),
        ("--drop", options.drop, "ignored", None),
        ("--allow-column", options.allow, "feature", None),
        ("--feature", options.features, "feature", None),
        ("--categorical", options.categorical, "feature", "text"),
    ]
    assigned: dict[str, ColumnRole] = {}
    for option, column_names, role, value_type in named:
        for name in filter(None, column_names):
            column = table.get_column(name, option)
            earlier = assigned.get(column.name)
            if earlier and earlier.role != role:
                raise UserError(f"'{column.name}' is named by both {earlier.reason} and {option}")
            # Of a date with missing values, a model can use the presence.
            is_sparse_date = column.type == "time" and column.has_missing
            is_text = is_sparse_date or (option == "--allow-column" and _is_code(column))
            column = column.as_type(value_type or ("text" if is_text else column.type))
            assigned[column.name] = ColumnRole(column, role, option)
    for column, role, option in assigned.values():
        if role == "feature" and column.type == "time":
            raise UserError(
                f"{option}: '{column.name}' holds dates, which can't be a feature. "
                "Derive a numeric column from it, such as the hour."
            )
    return assigned


def _assign_secondary(
    table: Table, options: RoleOptions, samples: Samples
) -> tuple[ColumnRole, ...]:
    """A dropped column is no entity, but a dropped amount still serves the metrics."""
    named = [name for name in (options.label, options.time, options.id, *options.drop) if name]
    excluded = set(map(table.find, named))
    discrete = [c for c in table.columns if samples[c.name].values and c not in excluded]
    varied = [c for c in discrete if len(samples[c.name].values) >= _MIN_ID_VALUES]
    numeric = [c for c in table.columns if c.type == "number" and not (c.has_invalid or c.is_empty)]
    card = find_by_name(discrete, names.CARDS) or find_by_name(varied, names.BARE_CARDS)
    card_by_value = (c for c in varied if detect_pii(c, samples[c.name]) == CARD_NUMBERS)
    defaults: list[tuple[Role, str | None, ColumnInfo | None, str]] = [
        ("card", options.card, card or next(card_by_value, None), "" if card else "by its values"),
        ("merchant", options.merchant, find_by_name(discrete, names.MERCHANTS), ""),
        ("amount", options.amount, find_by_name(numeric, names.AMOUNTS), ""),
    ]
    roles = []
    for role, name, column, reason in defaults:
        if name:
            column, reason = table.get_column(name, f"--{role}"), f"--{role}"
        if column and role == "amount" and column.type != "number":
            raise UserError(f"--amount: '{column.name}' is not a numeric column")
        if column:
            typed = column if role == "amount" else column.as_type("text")
            roles.append(ColumnRole(typed, role, reason or _BY_NAME))
    entities = dict.fromkeys(table.get_column(name, "--entity") for name in options.entities)
    return (
        *roles,
        *(ColumnRole(column.as_type("text"), "entity", "--entity") for column in entities),
    )


def _find_label(columns: Sequence[ColumnInfo], samples: Samples) -> ColumnRole | None:
    readable = [
        c
        for c in columns
        if _has_label_values(c, samples[c.name]) and not matches_name(c, names.NON_LABEL_WORDS)
    ]
    label = find_by_name(filter(has_label_name, columns), names.LABELS)
    if label := label or find_by_name(readable, names.LABEL_HINTS):
        return ColumnRole(label.as_type("label"), "label", _BY_NAME)
    labels = (c.as_type("label") for c in reversed(readable) if c.has_label_words)
    return next((ColumnRole(label, "label", "by its values") for label in labels), None)


def has_label_name(column: ColumnInfo) -> bool:
    """A text column named `class` is no label, unless it has a label's words."""
    patterns = names.LABELS if column.type != "text" or column.has_label_words else names.LABELS[:1]
    return matches_name(column, *patterns)


def _has_label_values(column: ColumnInfo, sample: ColumnSample) -> bool:
    try:
        labels = set(map(parse_label, sample.values))
    except ValueError:
        return False
    return column.is_binary or column.type == "boolean" or bool(labels - {None})


def _find_identifier(columns: Sequence[ColumnInfo], samples: Samples) -> ColumnRole | None:
    """Only an explicit name such as `transaction_id` counts without mostly distinct values."""
    distinct = [c for c in columns if samples[c.name].distinct_fraction >= _MIN_DISTINCT_FRACTION]
    column = find_by_name((c for c in columns if not c.is_empty), names.TRANSACTION_IDS[:1])
    column = column or find_by_name(distinct, [*names.TRANSACTION_IDS, *names.SECONDARY_IDS])
    if column:
        return ColumnRole(column.as_type("identifier"), "identifier", _BY_NAME)
    for column in distinct:
        sample = samples[column.name]
        is_entity = matches_name(column, rf"\w*({names.PERSON}|card|device|session)\w*")
        if sample.distinct_fraction == 1 and not is_entity and all(map(_UUID.match, sample.values)):
            return ColumnRole(column.as_type("identifier"), "identifier", "holds unique UUIDs")
    return None


def _assign_remaining(
    column: ColumnInfo, sample: ColumnSample, secondary: Role | None
) -> ColumnRole:
    if secondary in ("card", "entity"):
        return ColumnRole(column, "ignored", "an identifier")
    if not secondary and (reason := _find_exclusion_reason(column, sample)):
        return ColumnRole(column, "ignored", reason)
    if _is_code(column) or (secondary == "merchant" and column.type == "number"):
        return ColumnRole(column.as_type("text"), "feature", "text: codes, not amounts")
    return ColumnRole(column, "feature", column.type)


def _find_exclusion_reason(column: ColumnInfo, sample: ColumnSample) -> str | None:
    is_two_valued = _has_label_values(column, sample) or len(sample.values) == 2
    has_label_hint = matches_name(column, *names.LABEL_HINTS, names.NEGATED_LABEL)
    is_id = matches_name(column, names.ID_SUFFIX) or (
        matches_name(column, names.WEAK_ID_SUFFIX, *names.BARE_CARDS)
        and len(sample.values) >= _MIN_ID_VALUES
    )
    reasons = {
        "empty": column.is_empty,
        LABEL_LIKE: has_label_name(column) or (has_label_hint and is_two_valued),
        "holds lists": column.is_list,
        OTHER_TIME: column.type == "time"
        or (matches_name(column, *names.TIMES) and not column.is_binary),
        "counts the rows": matches_name(column, names.ROW_COUNTER),
        "an identifier": is_id and not (column.is_binary or matches_name(column, names.GROUP)),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _is_code(column: ColumnInfo) -> bool:
    is_numeric = column.type == "number" and not column.is_binary
    return column.is_code or (is_numeric and matches_name(column, names.ID_SUFFIX, names.CODE))
