"""The metrics of `feedback`."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fraudstream.feedback.quality import NO_QUALITY
from fraudstream.monitoring.health import Health


class FeedbackMetrics(Collector):
    def __init__(self) -> None:
        self.registry, self.health = CollectorRegistry(), Health()
        self.label_counts = {"applied": 0, "rejected": 0, "skipped": 0}
        self.quality, self.labels_read_at = NO_QUALITY, time.time()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def collect(self) -> Iterator[Metric]:
        labels = CounterMetricFamily("fraudstream_labels", "Label records.", labels=["result"])
        for result, count in self.label_counts.items():
            labels.add_metric([result], count)
        yield labels
        yield GaugeMetricFamily(
            "fraudstream_label_lag_seconds",
            "Time since `feedback` reached the end of the labels topic.",
            time.time() - self.labels_read_at,
        )
        ratios, (alerted_count, fraud_count) = self.quality
        precision, alerts = (
            GaugeMetricFamily(f"fraudstream_{name}", documentation, labels=["version"])
            for name, documentation in (
                ("precision", "The fraction of evaluated alerts that are frauds."),
                ("evaluated_alerts", "Alerts in the quality window."),
            )
        )
        for version, ratio in ratios.items():
            precision.add_metric([version], ratio.matched / ratio.total)
            alerts.add_metric([version], ratio.total)
        yield from (precision, alerts)
        yield GaugeMetricFamily(
            "fraudstream_evaluated_frauds", "Frauds in the quality window.", fraud_count
        )
        if fraud_count:
            documentation = "The fraction of evaluated frauds that have an alert."
            yield GaugeMetricFamily(
                "fraudstream_recall", documentation, alerted_count / fraud_count
            )
