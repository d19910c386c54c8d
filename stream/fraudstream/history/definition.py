"""What a model file records of its history features."""

import re
from collections.abc import Callable
from typing import Literal

import msgspec

from fraudstream.columns.batch import Field, ValueType
from fraudstream.columns.names import FieldPath
from fraudstream.durations import format_duration

CARD, MERCHANT = "card", "merchant"

type Statistic = Literal[
    "hour_of_day",
    "day_of_week",
    "count",
    "amount_sum",
    "amount_mean",
    "amount_max",
    "seconds_since_previous",
    "previous_amount",
    "amount_to_mean",
    "amount_to_max",
    "amount_trend",
    "night_count",
    "night_share",
    "merchant_count",
    "category_share",
    "amount_to_category_mean",
    "fraud_count",
    "fraud_rate",
    "first_fraud_age",
    "last_fraud_age",
    "count_since_fraud",
    "fraud_rate_since_first",
]

# `window` is a phrase such as "the last hour".
_DESCRIPTIONS: dict[Statistic, str] = {
    "hour_of_day": "at hour {value} of the day",
    "day_of_week": "on day {value} of the week",
    "count": "{value} earlier payments with this {entity} in {window}",
    "amount_sum": "{value} already spent with this {entity} in {window}",
    "amount_mean": "this {entity}'s mean amount in {window} is {value}",
    "amount_max": "this {entity}'s largest amount in {window} is {value}",
    "seconds_since_previous": "{value} seconds since this {entity}'s previous payment",
    "previous_amount": "this {entity}'s previous amount is {value}",
    "amount_to_mean": "amount {value} times this {entity}'s mean",
    "amount_to_max": "amount {value} times this {entity}'s largest",
    "amount_trend": "amounts in {window} are {value} times this {entity}'s mean",
    "night_count": "{value} earlier payments with this {entity} at night in {window}",
    "night_share": "a fraction {value} of this {entity}'s payments in {window} were at night",
    "merchant_count": "{value} earlier payments of this {entity} at this merchant",
    "category_share": "a fraction {value} of this {entity}'s payments are in this category",
    "amount_to_category_mean": "amount {value} times this {entity}'s mean in this category",
    "fraud_count": "{value} frauds reported for this {entity} over {duration}",
    "fraud_rate": "fraud rate {value} for this {entity} over {duration}",
    "first_fraud_age": "{value} days since this {entity}'s first reported fraud",
    "last_fraud_age": "{value} days since this {entity}'s last reported fraud",
    "count_since_fraud": "{value} payments without a report since this {entity}'s last fraud",
    "fraud_rate_since_first": "fraud rate {value} since this {entity}'s first reported fraud",
}
_WINDOW_PHRASES = {3600: "the last hour", 86_400: "the last day"}


class InputField(msgspec.Struct, frozen=True, omit_defaults=True):
    """A field of the transaction from which events are built."""

    name: str
    path: FieldPath
    type: ValueType
    optional: bool = False
    currency: str = ""
    time_format: str = "s"

    def to_field(self) -> Field:
        return Field(
            self.name,
            self.path,
            self.type,
            is_required=not self.optional,
            currency=self.currency,
            time_format=self.time_format,
        )


class EventSchema(msgspec.Struct, frozen=True, kw_only=True):
    time: dict[str, InputField]
    """Keyed by part, as `combine_times` takes them."""
    is_unix_time: bool
    """False if times count from the start of a recording."""
    entities: dict[str, InputField]
    identifier: InputField | None = None
    amount: InputField | None = None
    category: InputField | None = None

    @property
    def inputs(self) -> dict[str, InputField]:
        """Every field, keyed by its role."""
        roles = {"identifier": self.identifier, "amount": self.amount, "category": self.category}
        return (
            {f"time ({part})": field for part, field in self.time.items()}
            | {role: field for role, field in roles.items() if field}
            | {f"entity {name}": field for name, field in self.entities.items()}
        )

    @property
    def fields(self) -> tuple[Field, ...]:
        return tuple(dict.fromkeys(field.to_field() for field in self.inputs.values()))

    def map_inputs(self, convert: Callable[[InputField], InputField]) -> EventSchema:
        return EventSchema(
            time={part: convert(field) for part, field in self.time.items()},
            is_unix_time=self.is_unix_time,
            entities={name: convert(field) for name, field in self.entities.items()},
            identifier=self.identifier and convert(self.identifier),
            amount=self.amount and convert(self.amount),
            category=self.category and convert(self.category),
        )


class HistoryFeature(msgspec.Struct, frozen=True):
    name: str
    statistic: Statistic
    entity: str = ""
    window: int = 0
    """Seconds."""

    @property
    def uses_labels(self) -> bool:
        return "fraud" in self.statistic

    def to_field(self) -> Field:
        """The empty path matches no field of a record."""
        return Field(self.name, (), "number", is_required=True)

    def describe(self, value: float) -> str:
        duration = format_duration(self.window) if self.window else ""
        rounded = f"{value:,.0f}" if abs(value) >= 10 else f"{value:.2g}"
        template = _DESCRIPTIONS[self.statistic]
        if rounded == "1":
            template = re.sub(r"^({value} (earlier )?(payment|fraud|second|day))s", r"\1", template)
        return template.format(
            value=rounded,
            entity=self.entity,
            duration=duration,
            window=_WINDOW_PHRASES.get(self.window, f"the last {duration}"),
        )


class HistoryDefinition(msgspec.Struct, frozen=True, kw_only=True):
    schema: EventSchema
    features: tuple[HistoryFeature, ...]
    label_delay: int | None = None
    """Seconds from a transaction until its label is expected."""
    label_time_column: str | None = None

    @property
    def longest_window(self) -> int:
        return max(feature.window for feature in self.features)

    @property
    def uses_labels(self) -> bool:
        return any(feature.uses_labels for feature in self.features)

    @property
    def lookback(self) -> int:
        """The age in seconds of the oldest event that a feature reads."""
        return self.longest_window + ((self.label_delay or 0) if self.uses_labels else 0)

    def describe(self) -> str:
        entities = ", ".join(
            f"{name} ({field.name})" for name, field in self.schema.entities.items()
        )
        delay = format_duration(self.label_delay or 0)
        labels = f", with labels delayed by {delay}" if self.uses_labels else ""
        return f"{entities}, over up to {format_duration(self.longest_window)}{labels}"
