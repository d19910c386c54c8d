"""The Producer protocol on librdkafka."""

import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from confluent_kafka import KafkaError, Message, Producer

from fraudstream.kafka.config import REQUEST_TIMEOUT_SECONDS, ClientConfig
from fraudstream.kafka.librdkafka.consumer import to_topic_partitions
from fraudstream.kafka.librdkafka.handle import Handle, translate_error
from fraudstream.kafka.protocols import (
    MAX_OUTPUT_BYTES,
    OffsetCommit,
    ProducerRecord,
    RetriableKafkaError,
)
from fraudstream.kafka.timeouts import call_with_timeout, close_ignoring_errors

_FAST_CALL_SECONDS, _HANG_TIMEOUT_SECONDS = 0.5, 2.0
# The next producer's initialization aborts the transaction, and the warning would not be JSON.
warnings.filterwarnings("ignore", "Producer abort_transaction failed during close", RuntimeWarning)


class LibrdkafkaProducer(Handle):
    def __init__(
        self,
        config: ClientConfig,
        transactional_id: str | None,
        batch_bytes: int,
        timeout_seconds: float,
    ) -> None:
        super().__init__(config)
        self._timeout_seconds = timeout_seconds
        self._action = f"run a transaction as {transactional_id}"
        self._delivery_error: Exception | None = None
        self._was_last_call_fast = False
        settings = self._build_settings(
            enable_idempotence=True,
            partitioner="murmur2_random",  # Java's and kafka-python's default.
            batch_size=batch_bytes,
            message_max_bytes=MAX_OUTPUT_BYTES,
            queue_buffering_max_messages=0,  # The callers bound what they send between flushes.
            delivery_report_only_error=True,
            transaction_timeout_ms=round(timeout_seconds * 1000),
        )
        settings["on_delivery"] = self._on_delivery_error
        if transactional_id:
            settings["transactional.id"] = transactional_id
        with self._translate_errors("start a producer"):
            self._producer = Producer(settings)
        if transactional_id:
            try:
                with self._translate_errors(self._action):
                    self._producer.init_transactions(REQUEST_TIMEOUT_SECONDS)
            except BaseException:
                self.close()
                raise

    def _on_delivery_error(self, error: KafkaError, message: Message) -> None:
        # One failure purges the records queued behind it; report the root cause.
        if self._delivery_error is None or not error.name().startswith("_PURGE"):
            self._delivery_error = translate_error(error, f"write to the topic {message.topic()}")

    def begin(self) -> None:
        with self._translate_errors(self._action):
            self._producer.begin_transaction()

    def send(self, outputs: Iterable[ProducerRecord]) -> None:
        produce: Any = self._producer.produce
        with self._translate_errors("write"):
            for topic, key, value, headers in outputs:
                if headers:
                    produce(topic, value, key, headers=headers)
                else:
                    produce(topic, value, key)

    def flush(self) -> None:
        with self._translate_errors("write"):
            queued_count = self._producer.flush(self._timeout_seconds)
        if self._delivery_error:
            raise self._delivery_error
        if queued_count:
            raise RetriableKafkaError(
                f"Can't write: no response within {self._timeout_seconds:.0f} s"
            )

    def commit(self, request: OffsetCommit, precondition: Callable[[], None]) -> None:
        producer, timeout = self._producer, self._timeout_seconds
        partitions = to_topic_partitions(request.topic, request.offsets, request.metadata)

        def send_offsets() -> float:
            start_time = time.monotonic()
            producer.send_offsets_to_transaction(partitions, request.group_metadata, timeout)
            return time.monotonic() - start_time

        def prepare_commit() -> None:
            self.flush()
            precondition()

        # If a coordinator moves or disconnects while the offsets are sent, the client can hang, and
        # ignores its timeout. After a fast call, a slow one is most likely that hang.
        send_timeout = min(timeout, _HANG_TIMEOUT_SECONDS) if self._was_last_call_fast else timeout
        with self._translate_errors(self._action):
            seconds = call_with_timeout(send_offsets, send_timeout, prepare_commit)
            self._was_last_call_fast = seconds < _FAST_CALL_SECONDS
            call_with_timeout(lambda: producer.commit_transaction(timeout), timeout)

    def close(self) -> None:
        def close_producer() -> None:
            self._producer.purge()
            self._producer.close()

        close_ignoring_errors(close_producer)
