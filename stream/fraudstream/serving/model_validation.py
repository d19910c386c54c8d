"""Validates a new model on recent records before it may raise alerts."""

import math
from collections import Counter, deque
from collections.abc import Sequence

import msgspec

from fraudstream.columns.errors import SKIPPED, RecordError, RejectReason
from fraudstream.decision.scored_batch import ScoredBatch
from fraudstream.model.file import ModelFileError

SAMPLE_SIZE = 2000
# With fewer recent records in memory, a hot reload reads the latest ones from the topic.
MIN_RECENT_RECORDS = 200
MAX_SAMPLE_BYTES = 32 * 1024 * 1024
_RECORDS_PER_BATCH = 200
_MAX_RECORD_BYTES = MAX_SAMPLE_BYTES // SAMPLE_SIZE
_MAX_REJECT_RATE = 0.01
_MAX_ALERT_FACTOR = 5
_MARGIN_RECORDS = 10  # So that sampling noise rejects no model.
# Every model rejects a record for these reasons.
_FORMAT_REASONS = {
    RejectReason.EMPTY,
    RejectReason.MALFORMED,
    RejectReason.TOO_LARGE,
    RejectReason.TOO_DEEP,
    RejectReason.UNKNOWN_SCHEMA,
}


class ModelHistory(msgspec.Struct, frozen=True):
    """What a scorer that starts needs to know about the models that ran before it."""

    versions: tuple[str, ...] = ()
    """The accepted versions, with the live one last."""
    alert_rate: float = 0.0
    feature_error_rate: float = 0.0


class RecentRecords:
    """A sample of the input, and moving averages of the live model's results."""

    def __init__(self) -> None:
        self.values: deque[bytes | None] = deque(maxlen=SAMPLE_SIZE)
        self.alert_rate = self.feature_error_rate = 0.0
        self._weight = 0

    def add(self, values: Sequence[bytes | None], scored: ScoredBatch) -> None:
        errors = scored.predictions.errors
        # Validation must not depend on the schema registry, which these would query again.
        excluded = {
            row
            for row, error in errors.items()
            if error.reason is RejectReason.UNKNOWN_SCHEMA or error is SKIPPED
        }
        rows = range(0, len(values), len(values) // _RECORDS_PER_BATCH + 1)
        sample = (values[row] for row in rows if row not in excluded)
        self.values += [value for value in sample if len(value or b"") <= _MAX_RECORD_BYTES]
        alert_count, error_count = _count_alerts(scored), len(_list_feature_errors(scored))
        self._add_counts(len(values), alert_count, error_count)

    def restore_rates(self, history: ModelHistory) -> None:
        if history.alert_rate or history.feature_error_rate:
            self.alert_rate, self.feature_error_rate = (
                history.alert_rate,
                history.feature_error_rate,
            )
            self._weight = SAMPLE_SIZE

    def _add_counts(self, record_count: int, alert_count: int, error_count: int) -> None:
        weight, total = self._weight, self._weight + record_count
        self.alert_rate = (self.alert_rate * weight + alert_count) / total
        self.feature_error_rate = (self.feature_error_rate * weight + error_count) / total
        self._weight = min(total, SAMPLE_SIZE)


def validate_candidate(
    live: ScoredBatch, candidate: ScoredBatch, calibrated_alert_rate: float
) -> None:
    """Compare with the live model on the same records."""
    live_errors = live.predictions.errors
    errors = [
        error for row, error in candidate.predictions.errors.items() if row not in live_errors
    ]
    _check_errors(errors, len(candidate.matrix), 0, "that the live model scores")
    _check_alerts(candidate, calibrated_alert_rate, _count_alerts(live), "the live model")


def validate_successor(
    history: ModelHistory, candidate: ScoredBatch, calibrated_alert_rate: float
) -> None:
    """Compare with the rates of the previous model, whose file is no longer available."""
    record_count = len(candidate.matrix)
    expected_count = history.feature_error_rate * record_count
    margin = 3 * math.sqrt(expected_count) + min(_MARGIN_RECORDS, record_count / 2)
    comparison = f"where the previous model would reject {expected_count:.0f}"
    _check_errors(
        _list_feature_errors(candidate), record_count, expected_count + margin, comparison
    )
    previous_count = history.alert_rate * record_count
    _check_alerts(candidate, calibrated_alert_rate, previous_count, "the previous model")


def _check_errors(
    errors: list[RecordError], record_count: int, allowed_count: float, comparison: str
) -> None:
    if len(errors) > allowed_count + _MAX_REJECT_RATE * record_count:
        raise ModelFileError(
            f"it would reject {len(errors)} of {record_count} recent records {comparison} "
            f"({Counter(errors).most_common(1)[0][0]})"
        )


def _check_alerts(
    candidate: ScoredBatch, calibrated_alert_rate: float, reference_count: float, reference: str
) -> None:
    alert_count, record_count = _count_alerts(candidate), len(candidate.matrix)
    expected_count = calibrated_alert_rate * record_count
    if alert_count > _MAX_ALERT_FACTOR * max(expected_count, reference_count) + _MARGIN_RECORDS:
        raise ModelFileError(
            f"it would alert on {alert_count} of {record_count} recent records, where its "
            f"calibration expects {expected_count:.0f} and {reference} alerts on "
            f"{reference_count:.0f}"
        )


def _count_alerts(scored: ScoredBatch) -> int:
    return int(scored.decisions.model_alerts.sum())


def _list_feature_errors(scored: ScoredBatch) -> list[RecordError]:
    errors = scored.predictions.errors.values()
    return [error for error in errors if error.reason not in _FORMAT_REASONS]
