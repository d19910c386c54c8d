"""Validates a model's rules on raw records."""

import threading
from collections.abc import Sequence

from fraudstream.columns.names import FieldPath
from fraudstream.decision.checks import check_fields, check_match_rates
from fraudstream.serving.model_loader import ModelLoader, Sample
from fraudstream.serving.recent_sample import SampleReader, select_sample
from fraudstream.serving.rules_history import RulesHistory, compute_version
from fraudstream.serving.served_model import ServedModel

type Values = Sequence[bytes | None]


class RulesValidator:
    """Thread-safe. `loader` must not be the scoring loop's, whose registry client is not."""

    def __init__(self, loader: ModelLoader, read_sample: SampleReader) -> None:
        self._loader, self._read_sample, self._lock = loader, read_sample, threading.Lock()

    def validate_rules(
        self,
        model: ServedModel,
        accepted: RulesHistory,
        values: Values,
        available_paths: Sequence[FieldPath] = (),
        *,
        read_topic: bool = True,
    ) -> bool:
        """Raises UserError. Returns False if there was no record to validate on."""
        evaluator = model.evaluator
        if compute_version(evaluator) in accepted.versions:  # A rollback must always succeed.
            return True
        sample = Sample(values)
        accepted_hashes = accepted.select_accepted_hashes(evaluator.rule_set)
        if read_topic:
            # Only the match rate of a new condition depends on the history.
            has_new_conditions = not accepted_hashes.issuperset(
                evaluator.rule_set.live_condition_hashes
            )
            with_earlier_values = bool(model.history) and has_new_conditions
            sample = select_sample(values, self._read_sample, with_earlier_values)
        with self._lock:
            columns, _ = self._loader.read_sample(model, sample)
        _, predictions = model.predict(columns)
        if not predictions.is_scored.any():
            return False
        check_fields(evaluator, columns, available_paths)
        check_match_rates(evaluator, predictions.scores, predictions.risk, columns, accepted_hashes)
        return True
