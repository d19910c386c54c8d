"""The main loop of `feedback`. After any failure it reconnects and resumes at the markers."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing

from fraudstream.columns.errors import SKIPPED, RecordError
from fraudstream.errors import UnavailableError
from fraudstream.feedback.alert_decoder import AlertDecoder
from fraudstream.feedback.dead_letters import DeadLetterWriter
from fraudstream.feedback.journal import StoreUpdate
from fraudstream.feedback.label_decoder import LabelDecoder
from fraudstream.feedback.metrics import FeedbackMetrics
from fraudstream.feedback.quality import QualityTracker
from fraudstream.feedback.settings import FeedbackSettings
from fraudstream.feedback.topic_reader import TopicReader
from fraudstream.history.online import History, serialize_appends
from fraudstream.history.state import LABELS_READ_AT, MANIFEST, Manifest, StoreState
from fraudstream.kafka.protocols import Client, RetriableKafkaError
from fraudstream.kafka.topics import ensure_topic
from fraudstream.model.file import Metadata
from fraudstream.monitoring.reject_log import RejectLog
from fraudstream.serving.backoff import Backoff
from fraudstream.serving.model_loader import ModelLoader

log = logging.getLogger(__name__)

_QUALITY_INTERVAL_SECONDS, _MAX_QUALITY_TIME_FRACTION = 5.0, 0.1
_MAX_LAG_SECONDS = 10.0


class FeedbackProcessor:
    def __init__(
        self,
        connect: Callable[[], Client],
        settings: FeedbackSettings,
        metadata: Metadata,
        loader: ModelLoader,
        history: History,
        metrics: FeedbackMetrics,
    ) -> None:
        self._connect, self._settings, self._metadata = connect, settings, metadata
        self._loader, self._history, self._metrics = loader, history, metrics
        self._tracker, self._reject_log = QualityTracker(history, settings), RejectLog()
        self._alert_decoder = AlertDecoder(history.hasher)
        self._label_decoder: tuple[Manifest | None, LabelDecoder] | None = None
        self._backoff = Backoff()
        self._last_record_time, self._next_quality_time = time.time(), 0.0

    def run(self, shutdown: threading.Event) -> None:
        while not shutdown.is_set():
            try:
                with ExitStack() as resources:
                    self._consume_topics(resources, shutdown)
                return
            except (RetriableKafkaError, UnavailableError) as error:
                self._metrics.health.record_heartbeat(ready=False)
                self._backoff.wait_after(error, shutdown)

    def _consume_topics(self, resources: ExitStack, shutdown: threading.Event) -> None:
        settings = self._settings
        self._get_label_decoder(self._history.read_state())  # Reports a foreign store first.
        client = resources.enter_context(closing(self._connect()))
        ensure_topic(client, settings.labels_topic)
        labels = TopicReader(client, settings.labels_topic, settings.group)
        resources.callback(labels.close)
        dead_letters = resources.enter_context(closing(DeadLetterWriter(client, labels, settings)))
        alerts = None
        while not shutdown.is_set():
            self._consume_labels(labels, dead_letters)
            # The scorer creates this topic, and may be waiting for the labels.
            if alerts is None and client.get_partition_count(settings.alerts_topic):
                alerts = TopicReader(client, settings.alerts_topic, None)
                resources.callback(alerts.close)
            if alerts:
                self._consume_alerts(alerts)
            self._metrics.health.record_heartbeat(ready=True)
            self._backoff.reset()
            read_at = min(labels.read_at, (alerts or labels).read_at)
            timeout = settings.until_idle
            is_idle = timeout is not None and read_at >= self._last_record_time + timeout
            if is_idle or time.monotonic() >= self._next_quality_time:
                self._update_quality(is_idle or time.time() - read_at < _MAX_LAG_SECONDS)
            if is_idle:
                return

    def _consume_labels(self, reader: TopicReader, dead_letters: DeadLetterWriter) -> None:
        state, previous_read_at = self._history.read_state(), reader.read_at
        # A first manifest may have entities that the model lacks, so it gets markers of its own.
        store_id = state.manifest.identity.id if state.manifest else ""
        batch, markers = reader.poll(state, f"{self._settings.group}@{store_id}")
        update, errors = StoreUpdate({}, {}), dict[int, RecordError]()
        if batch.values:
            self._last_record_time = time.time()
            labels, records, errors = self._get_label_decoder(state).decode_batch(batch)
            update = self._tracker.labels.build_update(state, records)
            update.appends.update(serialize_appends(labels.labels, labels.keys))
        sent_errors = dead_letters.send_and_commit(batch, errors)
        self._reject_log.add(len(batch.values), sent_errors)
        counts = self._metrics.label_counts
        counts["rejected"] += len(sent_errors)
        if reader.read_at > previous_read_at:
            update.changes[LABELS_READ_AT] = b"%.3f" % reader.read_at
        if self._write_update(state, markers, update):
            counts["applied"] += len(batch.values) - len(errors)
            counts["skipped"] += list(errors.values()).count(SKIPPED)
            self._metrics.labels_read_at = reader.read_at or self._metrics.labels_read_at
        else:
            reader.read_at = 0.0

    def _consume_alerts(self, reader: TopicReader) -> None:
        state, update = self._history.read_state(), StoreUpdate({}, {})
        batch, markers = reader.poll(state, self._settings.group)
        if batch.values:
            self._last_record_time = time.time()
            records = self._alert_decoder.decode_batch(batch)
            update = self._tracker.alerts.build_update(state, records)
        if not self._write_update(state, markers, update):
            reader.read_at = 0.0

    def _write_update(
        self, state: StoreState, markers: dict[str, bytes], update: StoreUpdate
    ) -> bool:
        """False, with nothing written, if the store no longer has the entries of `state`."""
        changes = markers | update.changes
        if changes.items() <= state.entries.items():
            return True
        expected = {name: state.entries.get(name, b"") for name in (MANIFEST, *changes)}
        expected.pop(LABELS_READ_AT, None)
        ttl_seconds = self._tracker.get_ttl_seconds(state)
        return self._history.store.write(expected, changes, update.appends, ttl_seconds)

    def _get_label_decoder(self, state: StoreState) -> LabelDecoder:
        manifest, history = state.manifest, self._history
        if self._label_decoder is None or self._label_decoder[0] != manifest:
            if manifest and self._metadata.history:
                history.check_schema(manifest, self._metadata.history)
            delay = self._settings.label_delay_seconds
            decoder = LabelDecoder(self._metadata, manifest, self._loader, history.hasher, delay)
            self._label_decoder = manifest, decoder
        return self._label_decoder[1]

    def _update_quality(self, is_caught_up: bool) -> None:
        """While either topic has a backlog, the join would be incomplete."""
        start_time = time.monotonic()
        self._tracker.delete_expired(self._history.read_state())
        if is_caught_up:
            self._metrics.quality = self._tracker.compute_quality(self._history.read_state())
            min_interval = (time.monotonic() - start_time) / _MAX_QUALITY_TIME_FRACTION
            self._next_quality_time = start_time + max(_QUALITY_INTERVAL_SECONDS, min_interval)
