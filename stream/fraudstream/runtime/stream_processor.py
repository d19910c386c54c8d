"""The main loop: poll, process, commit. After any failure it restarts from the last commit."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

from fraudstream.errors import UnavailableError
from fraudstream.kafka.protocols import Client, RetriableKafkaError
from fraudstream.monitoring.metrics import Metrics
from fraudstream.runtime.assignment import PartitionAssignment
from fraudstream.runtime.checkpoint import Checkpoint
from fraudstream.runtime.commit_metadata import CommitMetadata
from fraudstream.runtime.committer import Committer, TransactionalCommitter
from fraudstream.runtime.input_topic import InputTopic
from fraudstream.runtime.offset_resolver import OffsetResolver
from fraudstream.runtime.settings import Settings
from fraudstream.serving.backoff import Backoff
from fraudstream.serving.batch_reader import BatchReader
from fraudstream.serving.history_recorder import HistoryRecorder
from fraudstream.serving.history_repair import HistoryBehindError
from fraudstream.serving.model_manager import ModelManager
from fraudstream.serving.processor import ScoringProcessor
from fraudstream.serving.rules_history import RulesHistory

_MAX_POLL_SECONDS = 0.5


class StreamProcessor:
    def __init__(
        self,
        connect: Callable[[], Client],
        settings: Settings,
        models: ModelManager,
        metrics: Metrics,
        shutdown: threading.Event,
    ) -> None:
        self._connect, self._settings, self._models = connect, settings, models
        self._metrics, self._health, self._shutdown = metrics, metrics.health, shutdown
        self._recorder = HistoryRecorder(models.loader, connect, metrics)
        reader = BatchReader(models, self._recorder, metrics)
        self._processor = ScoringProcessor(
            settings.topics, settings.keep_key, models, reader, metrics
        )
        committer_type = TransactionalCommitter if settings.exactly_once else Committer
        self._committer = committer_type(settings, metrics)
        self._backoff = Backoff()
        self._previous_metadata: set[CommitMetadata] = set()

    def run(self) -> None:
        while not self._shutdown.is_set():
            try:
                with self._join_group() as (assignment, checkpoint):
                    while not self._shutdown.is_set() and not assignment.is_idle():
                        self._run_once(assignment, checkpoint)
                    checkpoint.commit()
                return
            except (RetriableKafkaError, UnavailableError) as error:
                self._wait_before_retry(error)

    def _run_once(self, assignment: PartitionAssignment, checkpoint: Checkpoint) -> None:
        self._health.record_heartbeat(ready=assignment.is_active)
        self._models.refresh()

        batch = assignment.poll(min(checkpoint.get_seconds_until_due(), _MAX_POLL_SECONDS))

        try:
            max_bytes = self._committer.max_dead_letter_bytes
            processed = self._processor.process_batch(batch, assignment.get_progress, max_bytes)
        except UnavailableError as error:
            checkpoint.commit()
            assignment.retry_batch(batch)
            self._wait_before_retry(error)
            return
        checkpoint.add(processed, batch.next_offsets)

        if checkpoint.get_seconds_until_due(len(batch.values)) == 0:
            if checkpoint.record_count:
                self._backoff.reset()
            checkpoint.commit()
            self._metrics.set_lag(assignment.get_lag())

    @contextmanager
    def _join_group(self) -> Iterator[tuple[PartitionAssignment, Checkpoint]]:
        settings, metrics, committer = self._settings, self._metrics, self._committer
        with closing(self._connect()) as client:
            topic = InputTopic(client, settings.topics.input)
            # The producer is first: its initialization ends any transaction of its predecessor.
            with (
                closing(committer.open(client, topic.partition_count)),
                closing(client.create_consumer(topic.name, settings.group)) as consumer,
            ):
                build_metadata = partial(self._build_metadata, topic)
                checkpoint = Checkpoint(topic, consumer, committer, build_metadata, metrics)
                resolver = OffsetResolver(
                    client,
                    consumer,
                    topic,
                    checkpoint,
                    settings,
                    self._models,
                    self._recorder,
                    self._previous_metadata,
                )
                try:
                    yield (
                        PartitionAssignment(resolver, lambda: committer.limits.max_bytes, metrics),
                        checkpoint,
                    )
                except RetriableKafkaError:
                    metrics.recoveries.inc()
                    raise
                finally:
                    self._health.record_heartbeat(ready=False)
                    metrics.set_lag({})

    def _build_metadata(self, topic: InputTopic) -> CommitMetadata:
        return CommitMetadata(
            cluster_id=topic.cluster_id,
            topic_id=topic.topic_id,
            models=self._models.history,
            history_store=self._recorder.identity,
            rules=self._models.rules.history if self._models.rules else RulesHistory(),
        )

    def _wait_before_retry(self, error: Exception) -> None:
        self._health.record_heartbeat(ready=False)
        self._models.refresh()
        if not isinstance(error, HistoryBehindError):
            self._backoff.wait_after(error, self._shutdown)
