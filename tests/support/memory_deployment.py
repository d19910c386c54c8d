"""Stream processors that run in the test's thread, against a `MemoryCluster`."""

import threading
from functools import partial

from fraudstream.kafka.config import ClientConfig
from fraudstream.monitoring.metrics import Metrics
from fraudstream.runtime.launch import create_model_loader, create_model_manager
from fraudstream.runtime.settings import Settings
from fraudstream.runtime.stream_processor import StreamProcessor
from fraudstream.serving.field_map import FieldMap
from fraudstream.serving.topics import Topics
from tests.support.memory_client import MemoryClient
from tests.support.memory_cluster import MemoryCluster
from tests.support.models import write_model


class NonBlockingEvent(threading.Event):
    """Records each backoff instead of waiting for it."""

    def __init__(self):
        super().__init__()
        self.timeouts = []

    def wait(self, timeout):
        self.timeouts.append(timeout)
        assert len(self.timeouts) < 100, "The stream processor retries without progress"


class MemoryDeployment:
    """The counterpart of `tests.support.scorer.Deployment`."""

    group, input, alerts, dead_letters, scores = "group", "input", "alerts", "dead", "scores"

    def __init__(self, directory):
        self.cluster, self.shutdown = MemoryCluster(), NonBlockingEvent()
        self.cluster.create_topic(self.input, 3)
        self.model = write_model(directory / "model.onnx")
        self.shadow_model = self.history_access = self.rules = None

    def run_until_idle(self, fields=(), **settings):
        """Return the metrics of the run. `settings` override fields of `Settings`."""
        topics = Topics(self.input, self.alerts, self.dead_letters)
        settings = Settings(**{"topics": topics, "group": self.group, "until_idle": 0} | settings)
        metrics = Metrics(settings.topics.input)
        field_map = FieldMap.from_options(list(fields), None, [])
        create_loader = partial(
            create_model_loader,
            field_map,
            None,
            None,
            ClientConfig("unused"),
            "unused",
            history_access=self.history_access,
        )
        connect = partial(MemoryClient, self.cluster)
        self.metrics = metrics
        models = create_model_manager(
            connect, settings, self.model, self.shadow_model, self.rules, create_loader, metrics
        )
        StreamProcessor(connect, settings, models, metrics, self.shutdown).run()
        return lambda name, **labels: metrics.registry.get_sample_value(
            f"fraudstream_{name}", labels
        )

    def send(self, values, **record):
        self.cluster.send(self.input, values, **record)

    def read_alerted_ids(self):
        return sorted(alert["transaction_id"] for alert in self.cluster.read_json(self.alerts))

    def get_committed_offsets(self):
        return self.cluster.get_committed_offsets(self.group, self.input)
