"""The Producer protocol on kafka-python."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any

from kafka import KafkaProducer, errors

from fraudstream.kafka.config import REQUEST_TIMEOUT_SECONDS
from fraudstream.kafka.kafka_python.consumer import to_commit_offsets
from fraudstream.kafka.kafka_python.errors import translate_errors
from fraudstream.kafka.kafka_python.failover import ProducerNetClient
from fraudstream.kafka.kafka_python.settings import Arguments
from fraudstream.kafka.protocols import MAX_OUTPUT_BYTES, OffsetCommit, ProducerRecord
from fraudstream.kafka.timeouts import call_with_timeout, close_ignoring_errors


class KafkaPythonProducer:
    def __init__(
        self,
        arguments: Arguments,
        transactional_id: str | None,
        batch_bytes: int,
        timeout_seconds: float,
    ) -> None:
        self._timeout_seconds = timeout_seconds
        self._action = f"run a transaction as {transactional_id}"
        self._pending_futures: list[tuple[str, list[Any]]] = []
        with translate_errors("start a producer"):
            self._producer = arguments.create(
                KafkaProducer,
                kafka_client=ProducerNetClient,
                transactional_id=transactional_id,
                enable_idempotence=True,
                batch_size=batch_bytes,
                max_request_size=MAX_OUTPUT_BYTES,
                max_block_ms=REQUEST_TIMEOUT_SECONDS * 1000,
                transaction_timeout_ms=round(timeout_seconds * 1000),
                request_timeout_ms=round(max(REQUEST_TIMEOUT_SECONDS, timeout_seconds) * 1000),
                delivery_timeout_ms=(REQUEST_TIMEOUT_SECONDS + timeout_seconds) * 1000,
            )
        if transactional_id:
            try:
                with translate_errors(self._action):
                    self._producer.init_transactions()
            except BaseException:
                self.close()
                raise

    def begin(self) -> None:
        with translate_errors(self._action):
            self._producer.begin_transaction()

    def send(self, outputs: Iterable[ProducerRecord]) -> None:
        send = self._producer.send
        for topic, run in groupby(outputs, itemgetter(0)):
            with translate_errors(f"write to the topic {topic}"):
                futures = [send(topic, value, key, headers) for _, key, value, headers in run]
            self._pending_futures.append((topic, futures))

    def flush(self) -> None:
        pending_futures, self._pending_futures = self._pending_futures, []
        if not pending_futures:
            return
        with translate_errors(f"write to {', '.join(dict(pending_futures))}"):
            self._producer.flush(self._timeout_seconds)
        # The client's flush only logs a failed send.
        for topic, futures in pending_futures:
            with translate_errors(f"write to the topic {topic}"):
                for future in futures:
                    future.get(self._timeout_seconds)

    def commit(self, request: OffsetCommit, precondition: Callable[[], None]) -> None:
        def commit_transaction() -> None:
            commit_offsets = to_commit_offsets(request.topic, request.offsets, request.metadata)
            self._producer.send_offsets_to_transaction(commit_offsets, request.group_metadata)
            self._producer.commit_transaction()

        precondition()
        self.flush()
        with translate_errors(self._action):
            call_with_timeout(commit_transaction, self._timeout_seconds)

    def close(self) -> None:
        def close_producer() -> None:
            # The client flushes before it closes, and stays open if that times out.
            while True:
                with suppress(errors.KafkaTimeoutError):
                    self._producer.close(timeout=1)
                    return

        close_ignoring_errors(close_producer)
