"""The history features that `train` builds."""

from collections.abc import Collection, Iterator

from fraudstream.columns.names import normalize_name
from fraudstream.columns.times import SECONDS_PER_DAY
from fraudstream.durations import format_duration
from fraudstream.history.definition import CARD, EventSchema, HistoryFeature, Statistic

SHORT_WINDOWS = (3600, SECONDS_PER_DAY, 7 * SECONDS_PER_DAY)
# Their window is only an upper bound, so it is no part of their name.
_UNWINDOWED: tuple[Statistic, ...] = (
    "seconds_since_previous",
    "previous_amount",
    "first_fraud_age",
    "last_fraud_age",
    "count_since_fraud",
    "fraud_rate_since_first",
)


def list_history_features(
    schema: EventSchema, longest: int, has_labels: bool, column_names: Collection[str]
) -> tuple[HistoryFeature, ...]:
    taken, features = set(map(normalize_name, column_names)), []
    for statistic, entity, window in _iter_statistics(schema, longest, has_labels):
        suffix = format_duration(window) if window and statistic not in _UNWINDOWED else ""
        name = "_".join(filter(None, [entity, statistic, suffix]))
        while normalize_name(name) in taken:
            name = f"history_{name}"
        features.append(HistoryFeature(name, statistic, entity, window))
    return tuple(features)


def _iter_statistics(
    schema: EventSchema, longest: int, has_labels: bool
) -> Iterator[tuple[Statistic, str, int]]:
    short = [window for window in SHORT_WINDOWS if window < longest]
    if longest >= SECONDS_PER_DAY:  # In a shorter file, the hour would only measure its age.
        yield "hour_of_day", "", 0
    for entity in schema.entities:
        statistics: dict[Statistic, list[int]] = {"count": [*short[:2], longest]}
        if schema.amount:
            statistics["amount_to_mean"] = [longest]
        if entity == CARD:
            statistics |= {"count": [*short, longest], "seconds_since_previous": [longest]}
            statistics |= {"night_count": short[1:2], "night_share": short[1:2]}
        if entity == CARD and schema.category:
            statistics["category_share"] = [longest]
        if entity == CARD and schema.amount:
            statistics |= {
                "amount_sum": [min(longest, SECONDS_PER_DAY)] if short else [],
                "amount_mean": [longest],
                "amount_max": short[1:],
                "amount_to_max": [longest],
                "amount_trend": short,
                "previous_amount": [longest],
                "amount_to_category_mean": [longest] if schema.category else [],
            }
        if has_labels and (entity != CARD or len(schema.entities) == 1):
            windows = [*short[1:], longest]
            statistics |= {"fraud_count": windows, "fraud_rate": windows}
            statistics |= {name: [longest] for name in _UNWINDOWED[2:]}
        for statistic, windows in statistics.items():
            yield from ((statistic, entity, window) for window in windows)
