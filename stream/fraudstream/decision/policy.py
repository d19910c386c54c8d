"""The only comparison of a score with the threshold, and the precedence of rules over it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from numpy.typing import NDArray

from fraudstream.columns.batch import ColumnBatch
from fraudstream.errors import UserError
from fraudstream.model.file import Metadata
from fraudstream.model.session import Scores

if TYPE_CHECKING:  # These modules import DuckDB and Arrow.
    from fraudstream.decision.evaluator import RuleEvaluator
    from fraudstream.decision.rule_set import Rule

type Decision = Literal["approve", "review", "decline"]

_DECISIONS = np.array(["approve", "review", "decline", None])


@dataclass(frozen=True, slots=True)
class DecisionBatch:
    """One entry per input row. A rejected row has no alert, no decision and no match."""

    alerts: NDArray[np.bool_]
    """Every decision other than approve."""
    model_alerts: NDArray[np.bool_]
    """What the threshold alone would alert on."""
    scores: Scores
    declines: NDArray[np.bool_] | None = None
    rules: tuple[Rule, ...] = ()
    rule_matches: NDArray[np.bool_] | None = None

    @property
    def matches(self) -> NDArray[np.bool_]:
        """Indexed by rule, then by row. Includes shadow rules."""
        if self.rule_matches is None:
            return np.empty((0, len(self.alerts)), np.bool_)
        return self.rule_matches

    def select_rows(self, rows: list[int]) -> DecisionBatch:
        indices = np.array(rows, np.intp)
        return DecisionBatch(
            self.alerts[indices],
            self.model_alerts[indices],
            self.scores[indices],
            None if self.declines is None else self.declines[indices],
            self.rules,
            None if self.rule_matches is None else self.rule_matches[:, indices],
        )

    def list_decisions(self) -> list[Decision | None]:
        codes = self.alerts.astype(np.intp)
        if self.declines is not None:
            codes += self.declines
        codes[np.isnan(self.scores)] = 3
        return list(_DECISIONS[codes].tolist())

    def list_rule_names(self) -> list[tuple[str, ...]]:
        """For each row, the rules that matched, in the order of the rules file."""
        names: list[tuple[str, ...]] = [()] * len(self.alerts)
        if self.rule_matches is None:
            return names
        for index in np.flatnonzero(self.matches.any(axis=1)).tolist():
            for row in np.flatnonzero(self.matches[index]).tolist():
                names[row] += (self.rules[index].name,)
        return names


@dataclass(frozen=True, slots=True)
class DecisionPolicy:
    """Immutable and thread-safe."""

    threshold: float
    rules: RuleEvaluator | None = None

    @classmethod
    def from_metadata(cls, metadata: Metadata, alert_rate: float | None = None) -> Self:
        """With `alert_rate`, the threshold comes from the calibration instead of the file."""
        if alert_rate is None:
            return cls(metadata.threshold)
        if not 0 < alert_rate < 1:
            raise UserError(f"The alert rate must be between 0 and 1, such as 0.002: {alert_rate}")
        return cls(metadata.calibration.get_threshold(alert_rate))

    def decide(
        self,
        scores: Scores,
        risk: NDArray[np.intp] | None = None,
        columns: ColumnBatch | None = None,
    ) -> DecisionBatch:
        """A rejected row has the score NaN. Only rules need `risk` and `columns`."""
        # A Python float would be rounded to float32, which can move it across a score.
        model_alerts = scores > np.float64(self.threshold)
        if self.rules is None:
            return DecisionBatch(model_alerts, model_alerts, scores)
        if risk is None or columns is None:
            raise TypeError("A DecisionPolicy with rules needs risk and columns")
        matches = self.rules.evaluate_batch(scores, risk, columns)
        allows, declines, reviews = (
            matches[self.rules.live_indices[action]].any(axis=0)
            for action in ("allow", "decline", "review")
        )
        alerts = (declines | reviews | model_alerts) & ~allows
        rules = self.rules.rule_set.rules
        return DecisionBatch(alerts, model_alerts, scores, declines & ~allows, rules, matches)
