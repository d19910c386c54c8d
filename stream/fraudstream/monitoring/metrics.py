"""Every metric of the scorer. Nothing here costs a Python call per record."""

import time
from collections import Counter as FrequencyCounter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fraudstream.columns.errors import SKIPPED, RecordError, RejectReason
from fraudstream.decision.policy import DecisionBatch
from fraudstream.decision.scored_batch import ScoredBatch
from fraudstream.model.features import UNSEEN, Matrix
from fraudstream.model.file import Metadata
from fraudstream.monitoring.drift import DriftWindow
from fraudstream.monitoring.health import Health
from fraudstream.monitoring.histogram import BatchHistogram
from fraudstream.monitoring.reject_log import RejectLog

if TYPE_CHECKING:  # Imports DuckDB.
    from fraudstream.decision.rule_set import Rule

_OUTCOMES = ("ok", "alert", "rejected", "skipped")
_DECISIONS = ("approve", "review", "decline")
_MAX_UNSAMPLED_RECORDS, _LATENCY_STRIDE = 1000, 16
_STAGES = ("decode", "history", "score", "rules", "produce", "commit")
_SECONDS = [step * 10.0**power for power in range(-3, 1) for step in (1, 2, 3, 5, 7.5)]
_SECONDS = [round(bound, 4) for bound in _SECONDS] + [10, 30, 60, 300, 3600]
_STAGE_SECONDS = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5]


class Metrics(Collector):
    """Outcomes are counted at commit. Other metrics count a record again after a rewind."""

    def __init__(self, topic: str) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.health = Health()
        self._topic, self._reject_log = topic, RejectLog()
        self._lag: Mapping[int, int] = {}
        self._models: dict[str, tuple[Metadata, float]] = {}
        self._drift: DriftWindow | None = None
        self._imputed_counters: dict[int, Counter] = {}
        self._unseen_counters: dict[int, Counter] = {}

        count = self._create_counter
        self._transactions = count("transactions", "Input records.", outcome=_OUTCOMES)
        self._rejected = count("rejected", "Dead letters.", reason=list(RejectReason))
        self._imputed = count("filled", "Missing values that were imputed.", feature=())
        self._unseen = count("unseen", "Values outside the vocabulary.", feature=())
        self.retention_lost = count("retention_lost", "Offsets deleted before they were consumed.")
        self.recoveries = count("recoveries", "Reconnections after a Kafka failure.")
        events = ("assigned", "revoked", "lost")
        self.rebalances = count("rebalances", "Partition assignment changes.", event=events)
        self._reloads = count("model_reloads", "Changed model files.", role=(), result=())
        self._shadow = count("shadow_transactions", "Shadow model outcomes.", outcome=_OUTCOMES)
        self._disagreements = count(
            "shadow_disagreements", "Alerts of only one model.", alerted_by=("live", "shadow")
        )
        self.shadow_failures = count("shadow_failures", "Shadow model exceptions.")
        self._late = count("history_late_events", "Events stored out of time order.", entity=())
        self._misses = count("history_misses", "Records of an entity without history.", entity=())
        self._incomplete = count(
            "history_incomplete", "Records with windows past the store's start."
        )
        decisions = count("decisions", "Decisions on scored records.", decision=_DECISIONS)
        self._decisions = [decisions.labels(decision) for decision in _DECISIONS]
        self._model_alerts = count("model_alerts", "Scores above the threshold, before any rule.")
        self._rule_matches = count("rule_matches", "Records that match a rule.", rule=(), action=())
        self._is_rules_file_ok: bool | None = None
        self._label_age: float | None = None
        self._file_ok = Gauge(
            "fraudstream_model_file_ok",
            "0 while the model file on disk has failed validation.",
            ["role"],
            registry=self.registry,
        )
        stages = Histogram(
            "fraudstream_stage_seconds",
            "Time that one batch or commit spends in a stage.",
            ["stage"],
            buckets=_STAGE_SECONDS,
            registry=self.registry,
        )
        self._stages = {stage: stages.labels(stage) for stage in _STAGES}
        self._latency = BatchHistogram(
            "fraudstream_latency_seconds", "From a record's timestamp to scored.", _SECONDS
        )
        self._alert_latency = BatchHistogram(
            "fraudstream_alert_latency_seconds", "From a record's timestamp to alerted.", _SECONDS
        )
        self._risk = BatchHistogram(
            "fraudstream_risk", "Risk of scored records.", range(50, 1001, 50)
        )
        for collector in (self._latency, self._alert_latency, self._risk, self):
            self.registry.register(collector)
        ProcessCollector(registry=self.registry)

    def _create_counter(self, name: str, documentation: str, **labels: Sequence[str]) -> Counter:
        counter = Counter(
            f"fraudstream_{name}", documentation, list(labels), registry=self.registry
        )
        for values in labels.values():
            for value in values:
                counter.labels(value)  # A series that starts at 0 shows its first increase.
        return counter

    def record_stage_time(self, stage: str, start_time: float) -> float:
        now = time.perf_counter()
        self._stages[stage].observe(now - start_time)
        return now

    def record_predictions(self, timestamps: Sequence[int], scored: ScoredBatch) -> None:
        self._record_latency(timestamps)
        matrix, predictions = scored.matrix, scored.predictions
        risk = predictions.risk
        if predictions.errors:
            matrix, risk = matrix[predictions.is_scored], risk[predictions.is_scored]
        self._risk.observe(risk)
        if self._drift:
            self._drift.add(matrix, risk)
        self._count_substitutions(matrix)
        self._count_decisions(scored.decisions, len(risk))

    def _record_latency(self, timestamps: Sequence[int]) -> None:
        """In a large batch, one record represents each run of `_LATENCY_STRIDE` records."""
        count = len(timestamps)
        sampled_count = count - count % _LATENCY_STRIDE if count > _MAX_UNSAMPLED_RECORDS else 0
        if sampled_count:
            sample = timestamps[_LATENCY_STRIDE // 2 : sampled_count : _LATENCY_STRIDE]
            self._latency.observe(_compute_ages(sample), _LATENCY_STRIDE)
        self._latency.observe(_compute_ages(timestamps[sampled_count:]))

    def _count_decisions(self, decisions: DecisionBatch, scored_count: int) -> None:
        alert_count = int(np.count_nonzero(decisions.alerts))
        declines = decisions.declines
        decline_count = 0 if declines is None else int(np.count_nonzero(declines))
        counts = scored_count - alert_count, alert_count - decline_count, decline_count
        for counter, count in zip(self._decisions, counts, strict=True):
            if count:
                counter.inc(count)
        if model_alert_count := int(np.count_nonzero(decisions.model_alerts)):
            self._model_alerts.inc(model_alert_count)
        if decisions.rules:
            match_counts = decisions.matches.sum(axis=1)
            for index in np.flatnonzero(match_counts).tolist():
                rule = decisions.rules[index]
                self._rule_matches.labels(rule.name, rule.action).inc(match_counts.item(index))

    def register_rules(self, rules: Sequence[Rule]) -> None:
        for rule in rules:
            self._rule_matches.labels(rule.name, rule.action)

    def set_rules_file_ok(self, ok: bool) -> None:
        self._is_rules_file_ok = ok

    def _count_substitutions(self, matrix: Matrix) -> None:
        checks = (self._imputed_counters, np.isnan), (self._unseen_counters, _is_unseen)
        for counters, find in checks:
            if counters:
                found = find(matrix[:, list(counters)]).sum(axis=0).tolist()
                for counter, count in zip(counters.values(), found, strict=True):
                    if count:
                        counter.inc(count)

    def record_shadow_predictions(self, live: ScoredBatch, shadow: ScoredBatch) -> None:
        live_alerts, alerts = live.decisions.model_alerts, shadow.decisions.model_alerts
        _count_outcomes(
            self._shadow, len(alerts), int(alerts.sum()), list(shadow.predictions.errors.values())
        )
        self._disagreements.labels("live").inc(int((live_alerts & ~alerts).sum()))
        self._disagreements.labels("shadow").inc(int((alerts & ~live_alerts).sum()))

    def record_history(
        self, late_counts: Mapping[str, int], miss_counts: Mapping[str, int], incomplete_count: int
    ) -> None:
        for entity, count in late_counts.items():
            self._late.labels(entity).inc(count)
            self._misses.labels(entity).inc(miss_counts[entity])
        self._incomplete.inc(incomplete_count)

    def set_label_age(self, seconds: float | None) -> None:
        self._label_age = seconds

    def record_commit(
        self, record_count: int, alert_timestamps: list[int], rejects: list[RecordError]
    ) -> None:
        if alert_timestamps:
            self._alert_latency.observe(_compute_ages(alert_timestamps))
        _count_outcomes(self._transactions, record_count, len(alert_timestamps), rejects)
        rejects = [error for error in rejects if error is not SKIPPED]
        self._reject_log.add(record_count, rejects)
        for reason, count in FrequencyCounter(reject.reason for reject in rejects).items():
            self._rejected.labels(reason).inc(count)

    def set_lag(self, partition_lag: Mapping[int, int]) -> None:
        self._lag = partition_lag

    def set_model(self, role: str, model: Metadata | None, alert_rate: float = 0) -> None:
        models = self._models | {role: (model, alert_rate) if model else None}
        self._models = {name: served for name, served in models.items() if served}
        self._file_ok.labels(role).set(1)
        for result in ("ok", "failed"):
            self._reloads.labels(role, result)
        if role == "live" and model:
            features = list(enumerate(model.features))
            self._drift = DriftWindow(model)
            self._imputed_counters = {
                i: self._imputed.labels(f.name) for i, f in features if f.optional
            }
            self._unseen_counters = {
                i: self._unseen.labels(f.name) for i, f in features if f.type == "text"
            }

    def record_reload(self, role: str, ok: bool) -> None:
        self._reloads.labels(role, "ok" if ok else "failed").inc()
        self._file_ok.labels(role).set(ok)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Gauges whose label sets change at run time."""
        yield _build_gauge("healthy", "1 while the loop is live.", {(): self.health.is_alive()})
        yield _build_gauge("ready", "1 while a member of the group.", {(): self.health.is_ready()})
        lag = {(self._topic, str(partition)): count for partition, count in self._lag.items()}
        yield _build_gauge("lag", "Consumer lag of assigned partitions.", lag, "topic", "partition")
        models = self._models.items()
        info = {(model.version, model.kind, role): 1 for role, (model, _) in models}
        yield _build_gauge("model_info", "The models in use.", info, "version", "kind", "role")
        rates = {(role,): alert_rate for role, (_, alert_rate) in models}
        yield _build_gauge("calibrated_alert_rate", "Expected false positive rate.", rates, "role")
        if self._label_age is not None:
            documentation = "Time since `feedback` reached the end of the labels topic."
            yield _build_gauge("label_lag_seconds", documentation, {(): self._label_age})
        if self._is_rules_file_ok is not None:
            documentation = "0 while the rules file or a list on disk has failed validation."
            yield _build_gauge("rules_file_ok", documentation, {(): self._is_rules_file_ok})
        window = self._drift
        if window and (drift := window.measure_drift()):
            names = [(feature.name,) for feature in window.model.features]
            indices = dict(zip(names, drift.features, strict=True))
            yield _build_gauge("drift", "PSI of a feature against training.", indices, "feature")
            yield _build_gauge("risk_drift", "PSI of the risk against training.", {(): drift.risk})


def _build_gauge(
    name: str, documentation: str, values: Mapping[Any, float], *labels: str
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"fraudstream_{name}", documentation, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family


def _count_outcomes(
    counter: Counter, record_count: int, alerts: int, errors: list[RecordError]
) -> None:
    skipped = errors.count(SKIPPED)
    counts = (record_count - alerts - len(errors), alerts, len(errors) - skipped, skipped)
    for outcome, count in zip(_OUTCOMES, counts, strict=True):
        if count:
            counter.labels(outcome).inc(count)


def _compute_ages(timestamps: Sequence[int]) -> NDArray[np.float64]:
    """Seconds since each valid timestamp, clipped at 0 for producer clock skew."""
    milliseconds = np.fromiter(timestamps, np.int64, len(timestamps))
    return np.maximum(time.time() - milliseconds[milliseconds >= 0] / 1000, 0)


def _is_unseen(indices: Matrix) -> NDArray[np.bool_]:
    return np.equal(indices, UNSEEN)
