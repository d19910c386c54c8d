"""The steps from a `ColumnBatch` to decisions, for a topic, a file and the Python API."""

import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from fraudstream.columns.batch import ColumnBatch, Field
from fraudstream.decision.policy import DecisionPolicy
from fraudstream.decision.scored_batch import ScoredBatch
from fraudstream.history.blocks import HistoryColumns, add_history
from fraudstream.model.attribution import Reason
from fraudstream.model.features import FeatureEncoder, FeatureMatrix, Matrix
from fraudstream.model.model import Model, PredictionBatch
from fraudstream.serving.field_map import FieldMap

if TYPE_CHECKING:  # These modules import DuckDB, which only rules need.
    from fraudstream.decision.evaluator import RuleEvaluator
    from fraudstream.decision.rule_set import RuleSet


class ServedModel:
    def __init__(
        self,
        model: Model,
        alert_rate: float | None = None,
        field_map: FieldMap | None = None,
    ) -> None:
        self.model, self.metadata = model, model.metadata
        self.policy = DecisionPolicy.from_metadata(model.metadata, alert_rate)
        self.calibrated_alert_rate = model.metadata.calibration.get_alert_rate(
            self.policy.threshold
        )
        field_map, history = field_map or FieldMap(), model.metadata.history
        self._encoder = FeatureEncoder(model.metadata.features, field_map.paths)
        self.feature_fields = tuple(field for field in self._encoder.fields if field.path)
        self._model_history = history and replace(
            history, schema=field_map.map_schema(history.schema)
        )
        self.history = self._model_history
        """With the paths that the records have, and the features that the rules add."""
        self._event_fields = self.history.schema.fields if self.history else ()
        self.rule_fields: tuple[Field, ...] = ()
        """The fields of a record that the rules read."""

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.feature_fields + self._event_fields + self.rule_fields

    @property
    def evaluator(self) -> RuleEvaluator:
        assert self.policy.rules, "bind_rules was not called"
        return self.policy.rules

    def load_rules(self, path: Path | None) -> Self:
        """`bind_rules` for a file, if there is one."""
        if path is None:
            return self
        from fraudstream.decision.rule_set import RuleSet

        return self.bind_rules(RuleSet.load_file(path))

    def bind_rules(self, rule_set: RuleSet) -> Self:
        """A copy that decides with `rule_set`. Raises UserError."""
        from fraudstream.serving.rule_binding import bind_rule_set

        known_fields = (*self._encoder.fields, *self._event_fields)
        evaluator, history = bind_rule_set(rule_set, known_fields, self._model_history)
        model = self._replace_evaluator(evaluator)
        model.history, model.rule_fields = history, tuple(f for f in evaluator.fields if f.path)
        return model

    def reload_lists(self) -> Self:
        return self._replace_evaluator(self.evaluator.reload_lists())

    def _replace_evaluator(self, evaluator: RuleEvaluator) -> Self:
        model = copy.copy(self)
        model.policy = DecisionPolicy(self.policy.threshold, evaluator)
        return model

    def encode(self, columns: ColumnBatch, history: HistoryColumns | None = None) -> FeatureMatrix:
        return self._encoder.encode(add_history(columns, history))

    def predict(self, columns: ColumnBatch) -> tuple[Matrix, PredictionBatch]:
        """`columns` includes the history features."""
        features = self.encode(columns)
        return features.matrix, self.model.predict(features)

    def decide(
        self, columns: ColumnBatch, matrix: Matrix, predictions: PredictionBatch
    ) -> ScoredBatch:
        decisions = self.policy.decide(predictions.scores, predictions.risk, columns)
        version, threshold = self.metadata.version, self.policy.threshold
        return ScoredBatch(version, threshold, matrix, predictions, decisions)

    def score(self, columns: ColumnBatch, history: HistoryColumns | None = None) -> ScoredBatch:
        columns = add_history(columns, history)
        return self.decide(columns, *self.predict(columns))

    def explain_alerts(self, scored: ScoredBatch) -> dict[int, list[Reason]]:
        """The reasons of each alert, by row index."""
        return self._explain_rows(scored, scored.decisions.alerts)

    def _explain_rows(
        self, scored: ScoredBatch, mask: NDArray[np.bool_]
    ) -> dict[int, list[Reason]]:
        rows = np.flatnonzero(mask)
        reasons = self.model.explain(scored.matrix[rows]) if len(rows) else []
        return dict(zip(rows.tolist(), reasons, strict=True))

    def list_results(self, scored: ScoredBatch, explain_all: bool = False) -> list[list[Any]]:
        """The score, risk, alert, reasons and error of each row, as five lists."""
        arrays = scored.predictions.scores, scored.predictions.risk, scored.decisions.alerts
        scores, risks, alerts = (array.tolist() for array in arrays)
        reasons: list[tuple[Reason, ...]] = [()] * len(scores)
        errors: list[str | None] = [None] * len(scores)
        mask = scored.predictions.is_scored if explain_all else scored.decisions.alerts
        for row, row_reasons in self._explain_rows(scored, mask).items():
            reasons[row] = tuple(row_reasons)
        for row, error in scored.predictions.errors.items():
            # None rather than False, which would pass an unscored row as legitimate.
            scores[row] = risks[row] = alerts[row] = None
            errors[row] = str(error)
        return [scores, risks, alerts, reasons, errors]
