"""Live precision and recall, from the journals of alerts and labels."""

import time
from typing import NamedTuple

import numpy as np

from fraudstream.columns.times import SECONDS_PER_DAY
from fraudstream.feedback.journal import (
    ALERT_RECORD,
    LABEL_RECORD,
    Journal,
    get_report_times,
    select_frauds,
)
from fraudstream.feedback.settings import FeedbackSettings
from fraudstream.history.events import MILLISECONDS_PER_DAY, Integers
from fraudstream.history.online import History
from fraudstream.history.state import StoreState

# A label without a transaction time may be this much later than expected, and still find its alert.
_MAX_LATENESS_SECONDS = 90 * SECONDS_PER_DAY


class Ratio(NamedTuple):
    matched: int
    total: int


class Quality(NamedTuple):
    precision: dict[str, Ratio]
    """By model version."""
    recall: Ratio


NO_QUALITY = Quality({}, Ratio(0, 0))


class QualityTracker:
    def __init__(self, history: History, settings: FeedbackSettings) -> None:
        delay, window = settings.label_delay_seconds, settings.window_seconds
        self._delay, self._window = 1000 * delay, 1000 * window
        self._retention_seconds = window + delay + max(delay, _MAX_LATENESS_SECONDS)
        self.alerts, self.labels = (
            Journal(history, f"{settings.group}/{name}", dtype, self._retention_seconds)
            for name, dtype in (("alerts", ALERT_RECORD), ("labels", LABEL_RECORD))
        )

    def get_ttl_seconds(self, state: StoreState) -> int:
        """A write resets the TTL of the store's whole state, so it covers the manifest's too."""
        manifest_ttl = state.manifest.ttl_seconds if state.manifest else 0
        return max(self._retention_seconds + SECONDS_PER_DAY, manifest_ttl)

    def delete_expired(self, state: StoreState) -> None:
        for journal in (self.alerts, self.labels):
            journal.delete_expired(state, self._get_clock(state), self.get_ttl_seconds(state))

    def compute_quality(self, state: StoreState) -> Quality:
        if not self.labels.get_index(state).days:
            return NO_QUALITY  # Without any label, a precision of 0 would mislead.
        end = self._get_clock(state) - self._delay
        start = end - self._window
        fraud_ids, fraud_times = self._find_frauds(state)
        is_alerted, parts = np.zeros(len(fraud_ids), np.bool_), []
        for alerts in self.alerts.iter_days(state):
            is_alerted |= np.isin(fraud_ids, alerts["id"])
            parts.append(alerts[(alerts["time"] > start) & (alerts["time"] <= end)])
        alerts, precision = np.concatenate(parts), {}
        for version in np.unique(alerts["version"]).tolist():
            ids = np.unique(alerts["id"][alerts["version"] == version])
            ratio = Ratio(int(np.isin(ids, fraud_ids).sum()), len(ids))
            precision[version.decode(errors="replace")] = ratio
        # Earlier frauds were not scored, or their alerts had left the topic.
        first_day = self.alerts.get_index(state).start // MILLISECONDS_PER_DAY
        mask = (fraud_times > start) & (fraud_times <= end)
        mask &= fraud_times >= first_day * MILLISECONDS_PER_DAY
        return Quality(precision, Ratio(int(is_alerted[mask].sum()), int(mask.sum())))

    def _get_clock(self, state: StoreState) -> int:
        latest = max(journal.get_index(state).clock for journal in (self.alerts, self.labels))
        return min(latest, int(1000 * time.time()))

    def _find_frauds(self, state: StoreState) -> tuple[Integers, Integers]:
        """The id and time of each transaction whose last reported label is a fraud."""
        # Two passes, so that labels of transactions that were never frauds take no memory.
        reports = np.concatenate([select_frauds(day) for day in self.labels.iter_days(state)])
        reports = reports[np.argsort(get_report_times(reports), stable=True)]
        ids, first_rows = np.unique(reports["id"], return_index=True)
        labels = np.concatenate(
            [day[np.isin(day["id"], ids)] for day in self.labels.iter_days(state)]
        )
        labels = labels[np.argsort(get_report_times(labels), stable=True)[::-1]]
        latest = labels[np.unique(labels["id"], return_index=True)[1]]
        is_fraud = np.isin(ids, select_frauds(latest)["id"])
        return ids[is_fraud], reports["time"][first_rows[is_fraud]]
