"""Binds a rule set to a model's fields, and to the history features that its store can give."""

import re
from collections.abc import Iterable, Iterator
from typing import get_args

from msgspec.structs import replace

from fraudstream.columns.batch import Field
from fraudstream.columns.names import normalize_name
from fraudstream.decision.evaluator import RuleEvaluator
from fraudstream.decision.rule_set import RuleSet, collect_names, prefix_errors
from fraudstream.durations import format_duration, parse_duration
from fraudstream.errors import UserError
from fraudstream.history.definition import MERCHANT, HistoryDefinition, HistoryFeature, Statistic

_WINDOWED_NAME = re.compile(r"(.+?)([0-9]{1,12}[smhdw])")


def bind_rule_set(
    rule_set: RuleSet, fields: Iterable[Field], history: HistoryDefinition | None
) -> tuple[RuleEvaluator, HistoryDefinition | None]:
    """Returns the evaluator, and `history` with the features that only the rules name."""
    known_fields: dict[str, Field] = {}
    for field in fields:
        known_fields.setdefault(field.name, field)
    prefix = f"Can't use the rules {rule_set.path}: rule "
    for rule, condition in zip(rule_set.rules, rule_set.conditions, strict=True):
        known_names = set(map(normalize_name, [*known_fields, *rule_set.lists]))
        for name in sorted(collect_names(condition) - known_names):
            with prefix_errors(f"{prefix}'{rule.name}': "):
                if history and (feature := _parse_feature(name, history)):
                    history = replace(history, features=(*history.features, feature))
                    known_fields[feature.name] = feature.to_field()
    evaluator = RuleEvaluator(rule_set, known_fields)
    for rule_name, rule_fields in evaluator.fields_by_rule.items():
        for field in rule_fields:
            if not field.path and field.type != "number":
                raise UserError(
                    f"{prefix}'{rule_name}': {field.name} is a number, not {field.type}"
                )
    return evaluator, history


def _parse_feature(name: str, history: HistoryDefinition) -> HistoryFeature | None:
    """None unless the normalized `name` is an entity, a statistic and a window."""
    if not (match := _WINDOWED_NAME.fullmatch(name)):
        return None
    for entity, statistic in _iter_statistics(history):
        if normalize_name(entity + statistic) == match[1]:
            window = parse_duration(match[2])
            feature = HistoryFeature(f"{entity}_{statistic}_{match[2]}", statistic, entity, window)
            if feature.uses_labels and not history.uses_labels:
                raise UserError(f"{feature.name} needs a model with label features")
            if not 0 < window <= history.longest_window:
                raise UserError(
                    f"the window of {feature.name} must be from 1s to the model's longest, "
                    f"{format_duration(history.longest_window)}"
                )
            return feature
    return None


def _iter_statistics(history: HistoryDefinition) -> Iterator[tuple[str, Statistic]]:
    """Each entity with each statistic whose inputs the events have."""
    schema = history.schema
    inputs = {
        "amount": schema.amount,
        "category": schema.category,
        "merchant": schema.entities.get(MERCHANT),
    }
    for statistic in get_args(Statistic.__value__):
        has_inputs = all(field for word, field in inputs.items() if word in statistic)
        if has_inputs and statistic not in ("hour_of_day", "day_of_week"):
            yield from ((entity, statistic) for entity in schema.entities)
