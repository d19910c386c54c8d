"""Sends one dead letter for each rejected label record, however often it is consumed."""

from fraudstream.columns.errors import SKIPPED, RecordError, RowErrors
from fraudstream.feedback.settings import FeedbackSettings
from fraudstream.feedback.topic_reader import TopicReader
from fraudstream.kafka.config import REQUEST_TIMEOUT_SECONDS
from fraudstream.kafka.protocols import Client, RecordBatch
from fraudstream.kafka.topics import compute_batch_bytes, ensure_topic
from fraudstream.serde.dead_letters import build_dead_letter


class DeadLetterWriter:
    """The group's committed offsets record which dead letters are durable. Unlike the markers,
    they don't move back when the store loses writes."""

    def __init__(self, client: Client, reader: TopicReader, settings: FeedbackSettings) -> None:
        self._reader, self._topic = reader, settings.dead_letter_topic
        self._max_bytes = ensure_topic(client, self._topic)
        stored = reader.consumer.get_committed_offsets(reader.partitions, REQUEST_TIMEOUT_SECONDS)
        self._committed = dict.fromkeys(reader.partitions, 0)
        self._committed |= {index: offset for index, (offset, _) in stored.items()}
        self._producer = client.create_producer(
            None, compute_batch_bytes(self._max_bytes), REQUEST_TIMEOUT_SECONDS
        )

    def send_and_commit(self, batch: RecordBatch, errors: RowErrors) -> list[RecordError]:
        """Returns the error of each dead letter that was sent."""
        sent_errors = []
        for row, error in sorted(errors.items()):
            record = batch.get_record(row)
            if error is not SKIPPED and record.offset >= self._committed[record.partition]:
                self._producer.send(
                    [build_dead_letter(record, batch.topic, error, self._topic, self._max_bytes)]
                )
                sent_errors.append(error)
        if sent_errors:
            self._producer.flush()
        positions = self._reader.positions.items()
        if offsets := {i: offset for i, offset in positions if offset > self._committed[i]}:
            self._reader.consumer.commit(offsets, "")
            self._committed |= offsets
        return sent_errors

    def close(self) -> None:
        self._producer.close()
