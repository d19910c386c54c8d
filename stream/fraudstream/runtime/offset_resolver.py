"""Finds the offsets at which to consume newly assigned partitions."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from fraudstream.kafka.config import CONNECT_TIMEOUT_SECONDS
from fraudstream.kafka.protocols import (
    EARLIEST,
    LATEST,
    Client,
    Consumer,
    FatalKafkaError,
    Offsets,
    RetriableKafkaError,
)
from fraudstream.kafka.reading import find_start_offsets
from fraudstream.runtime.checkpoint import Checkpoint
from fraudstream.runtime.checkpoint_header import OutputScan
from fraudstream.runtime.commit_metadata import CommitMetadata
from fraudstream.runtime.committer import AT_LEAST_ONCE_HINT
from fraudstream.runtime.input_topic import InputTopic
from fraudstream.runtime.settings import Settings
from fraudstream.runtime.start_offsets import choose_start_offsets
from fraudstream.serving.history_recorder import HistoryRecorder
from fraudstream.serving.model_manager import ModelManager

log = logging.getLogger(__name__)

_OBSERVE_TIMEOUT_SECONDS = 0.5


class OffsetsPendingError(RetriableKafkaError):
    """An open transaction may change the offsets, or another member has yet to commit them."""


@dataclass
class OffsetResolver:
    client: Client
    consumer: Consumer
    topic: InputTopic
    checkpoint: Checkpoint
    settings: Settings
    models: ModelManager
    recorder: HistoryRecorder
    previous_metadata: set[CommitMetadata]
    """What this process last resumed from. Kafka deletes a topic's offsets with the topic."""

    def restore_checkpoint(self, partitions: list[int]) -> None:
        """Reset the checkpoint to the offsets of `partitions`, committing any that are new."""
        current = self.checkpoint.build_metadata()
        offsets, metadata = self._fetch_committed(partitions)
        new_offsets: Offsets = {}
        if new_partitions := [index for index in partitions if index not in offsets]:
            if not metadata:
                metadata = self._fetch_committed(self.topic.list_partitions())[1]
            if any(item.is_topic_recreated(current) for item in metadata | self.previous_metadata):
                log.warning(
                    "The topic %s was recreated; scoring it from its earliest offsets",
                    self.topic.name,
                )
                new_offsets = self.consumer.list_offsets(new_partitions, EARLIEST)
            elif metadata:  # The partitions were added after the group started.
                new_offsets = self.consumer.list_offsets(new_partitions, EARLIEST)
            else:
                new_offsets, metadata = self._start_group(partitions, current)
        self.recorder.observe_stores(item.history_store for item in metadata)
        if partitions:
            self._resume_models(metadata)
        if new_offsets:
            self._commit_new_offsets(new_offsets)
            metadata = metadata if offsets else {self.checkpoint.build_metadata()}
        offsets |= new_offsets
        self.checkpoint.reset({index: offsets[index] for index in partitions}, metadata)
        self.previous_metadata.clear()
        self.previous_metadata.add(current)

    def observe_history_stores(self) -> None:
        """Only the partitions of other members show that those use another store."""
        if self.models.live.history:
            with suppress(OffsetsPendingError):
                partitions = range(self.topic.partition_count)
                metadata = self._fetch_committed(partitions, _OBSERVE_TIMEOUT_SECONDS)[1]
                self.recorder.observe_stores(item.history_store for item in metadata)

    def _resume_models(self, metadata: set[CommitMetadata]) -> None:
        models, rules, skip_checks = self.models, self.models.rules, self.settings.skip_checks
        is_accepted = models.has_accepted([item.models for item in metadata]) and (
            rules is None or rules.has_accepted(models.live, [item.rules for item in metadata])
        )
        if metadata and not is_accepted:
            # In a rolling update, only the partitions of another member have the new version.
            with suppress(OffsetsPendingError):
                metadata = metadata | self._fetch_committed(self.topic.list_partitions())[1]
        models.resume([item.models for item in metadata], skip_checks)
        if rules:
            rules.resume(models.live, [item.rules for item in metadata], skip_checks)

    def _fetch_committed(
        self, partitions: Iterable[int], timeout: float = CONNECT_TIMEOUT_SECONDS
    ) -> tuple[Offsets, set[CommitMetadata]]:
        """Return the offsets that are valid for the current topic, and all distinct metadata."""
        try:
            committed = self.consumer.get_committed_offsets(partitions, timeout)
        except RetriableKafkaError as error:
            raise OffsetsPendingError(str(error)) from error
        current = self.checkpoint.build_metadata()
        metadata = {index: CommitMetadata.decode(text) for index, (_, text) in committed.items()}
        offsets = {
            index: offset
            for index, (offset, _) in committed.items()
            if not metadata[index].is_topic_recreated(current)
        }
        return offsets, set(metadata.values())

    def _start_group(
        self, partitions: list[int], current: CommitMetadata
    ) -> tuple[Offsets, set[CommitMetadata]]:
        """The owner of partition 0 chooses the offsets of all partitions, in one commit."""
        if 0 not in partitions:
            raise OffsetsPendingError(f"Group {self.settings.group} has no committed offsets yet")
        all_partitions = self.topic.list_partitions()
        if self.settings.is_new_group:
            return find_start_offsets(self.consumer, all_partitions, self.settings.start), set()
        scan = OutputScan(self.settings, current, all_partitions)
        scan.run(self.client)
        return choose_start_offsets(self.consumer, scan), scan.metadata

    def _commit_new_offsets(self, offsets: Offsets) -> None:
        """With these committed, a restart skips nothing and detects deleted records."""
        self.checkpoint.reset(offsets)
        self.checkpoint.commit()
        self.checkpoint.reset({})
        if self.settings.exactly_once and not self._fetch_committed([min(offsets)])[0]:
            self.topic.verify_id()
            raise FatalKafkaError(f"The broker drops transactional offsets. {AT_LEAST_ONCE_HINT}")
        backlog = sum(self.consumer.list_offsets(offsets, LATEST).values()) - sum(offsets.values())
        log.info("Starting on partitions %s with a backlog of %d", sorted(offsets), backlog)
