"""What each rule would have done on past transactions."""

from collections.abc import Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fraudstream_trainer.evaluation.metrics import format_metric

if TYPE_CHECKING:  # Imports DuckDB.
    from fraudstream.decision.rule_set import Rule


class RuleBacktest(msgspec.Struct, frozen=True, kw_only=True):
    """One rule alone beside the model, as if it were live.

    A rule changes the outcome of the matches on which the model did not alert; an allow rule, of
    those on which it did. Metrics that need labels or amounts are None without them.
    """

    name: str
    action: str
    shadow: bool
    match_count: int
    match_rate: float
    fraud_count: int | None
    precision: float | None
    """The fraction of labelled matches that are fraud, or legitimate for an allow rule."""
    changed_count: int
    """Alerts added, or removed by an allow rule."""
    changed_fraud_count: int | None
    """Frauds caught beyond the model, or approved by an allow rule."""
    changed_fraud_amount: float | None
    changed_legitimate_count: int | None
    """False positives added, or removed by an allow rule."""
    overlap_counts: dict[str, int]
    """For each other rule, the rows that both match."""


class Backtest(msgspec.Struct, frozen=True):
    row_count: int
    labelled_count: int
    rules: tuple[RuleBacktest, ...]

    def convert_to_json(self) -> dict[str, Any]:
        return dict(msgspec.json.decode(msgspec.json.encode(self)))

    def format_rules(self) -> list[list[str]]:
        """A header and one row per rule. The changes that an allow rule makes are negative."""
        header = ["rule", "action", "matches", "precision", "alerts", "frauds", "fraud amount"]
        table = [[*header, "largest overlap"]]
        for rule in self.rules:
            sign = -1 if rule.action == "allow" else 1
            changes = rule.changed_count, rule.changed_fraud_count, rule.changed_fraud_amount
            other, count = max(rule.overlap_counts.items(), key=itemgetter(1), default=("", 0))
            table.append(
                [
                    rule.name,
                    rule.action + (" (shadow)" if rule.shadow else ""),
                    f"{rule.match_count:,} ({rule.match_rate:.2%})",
                    format_metric(rule.precision, ".1%"),
                    *("0" if v == 0 else format_metric(v and sign * v, "+,.0f") for v in changes),
                    f"{other} ({count:,})" if count else "-",
                ]
            )
        return table


def compute_backtest(
    rules: Sequence[Rule],
    matches: NDArray[np.bool_],
    model_alerts: NDArray[np.bool_],
    labels: NDArray[np.floating] | None,
    amounts: NDArray[np.floating] | None = None,
) -> Backtest:
    """`matches` is indexed by rule, then by row. A label is 1, 0, or NaN for unknown.

    An amount counts by its magnitude, since some exports give debits as negative.
    """
    row_count = len(model_alerts)
    labels = np.full(row_count, np.nan) if labels is None else labels
    is_fraud, is_legitimate = labels == 1, labels == 0
    labelled_count = int(np.count_nonzero(is_fraud | is_legitimate))
    packed_matches = np.packbits(matches, axis=1)

    def count_labelled(mask: NDArray[np.bool_]) -> int | None:
        return int(np.count_nonzero(mask)) if labelled_count else None

    def summarize_rule(index: int, rule: Rule) -> RuleBacktest:
        is_match, is_allow = matches[index], rule.action == "allow"
        is_changed = is_match & (model_alerts if is_allow else ~model_alerts)
        correct_count = int((is_match & (is_legitimate if is_allow else is_fraud)).sum())
        labelled_match_count = int((is_match & (is_fraud | is_legitimate)).sum())
        overlaps = np.bitwise_count(packed_matches & packed_matches[index]).sum(axis=1).tolist()
        amount = None
        if amounts is not None and labelled_count:
            selected = amounts[is_changed & is_fraud & np.isfinite(amounts)]
            amount = float(np.abs(selected).sum(dtype=np.float64))
        return RuleBacktest(
            name=rule.name,
            action=rule.action,
            shadow=rule.shadow,
            match_count=overlaps[index],
            match_rate=overlaps[index] / max(row_count, 1),
            fraud_count=count_labelled(is_match & is_fraud),
            precision=correct_count / labelled_match_count if labelled_match_count else None,
            changed_count=int(is_changed.sum()),
            changed_fraud_count=count_labelled(is_changed & is_fraud),
            changed_fraud_amount=amount,
            changed_legitimate_count=count_labelled(is_changed & is_legitimate),
            overlap_counts={
                other.name: count
                for other, count in zip(rules, overlaps, strict=True)
                if other is not rule
            },
        )

    results = tuple(summarize_rule(index, rule) for index, rule in enumerate(rules))
    return Backtest(row_count, labelled_count, results)
