"""The interface of a Kafka client backend. The delivery guarantee is implemented on top of it."""

import math
import re
from base64 import urlsafe_b64encode
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, starmap
from operator import itemgetter
from typing import Any, Literal, NamedTuple, Protocol

from fraudstream.errors import FraudstreamError, UserError

MAX_BATCH_RECORDS = 8000
MAX_BATCH_BYTES = 8 * 1024 * 1024
MAX_OUTPUT_BYTES = 16 * 1024 * 1024
EARLIEST, LATEST = -2, -1
"""ListOffsets sentinel timestamps."""
_RECORD_OVERHEAD_BYTES, _HEADER_OVERHEAD_BYTES = 128, 8
_TLS_HANDSHAKE_FAILURE = re.compile(
    "certificate verify failed|wrong version number"
    "|alert (bad certificate|certificate|unknown ca|handshake failure)"
)

Offsets = dict[int, int]
"""For each partition, the offset of the next record."""
CommittedOffsets = dict[int, tuple[int, str]]
"""For each partition, the committed offset and its metadata."""
Headers = list[tuple[str, bytes]]
ConsumerHeaders = Sequence[tuple[str, bytes | None]]
ProducerRecord = tuple[str, bytes | None, bytes | None, Headers | None]
"""Topic, key, value, headers. A plain tuple, because one may be created per record."""


class RetriableKafkaError(FraudstreamError):
    """A failure to recover from by restarting at the committed offsets."""


class RecordTooLargeError(RetriableKafkaError):
    """An output exceeds max.message.bytes."""


class OffsetOutOfRangeError(RetriableKafkaError):
    """The fetch offset is outside the partition's log."""


class FatalKafkaError(UserError):
    """A non-retriable failure: authentication, TLS, authorization or configuration."""


class ConsumerRecord(NamedTuple):
    partition: int
    offset: int
    timestamp: int
    """Milliseconds, or -1."""
    key: bytes | None
    value: bytes | None
    headers: ConsumerHeaders


@dataclass(slots=True)
class RecordBatch:
    """Only the values are needed for every record, so a backend may read the rest lazily."""

    topic: str
    next_offsets: Offsets = field(default_factory=dict)
    """The consumer's positions after this batch, past any transaction markers."""
    values: Sequence[bytes | None] = ()
    timestamps: Sequence[int] = ()
    get_record: Callable[[int], ConsumerRecord] = list[ConsumerRecord]().__getitem__
    offsets: Callable[[], Iterable[tuple[int, int]]] = list
    """The partition and offset of every record."""
    size_bytes: float = math.inf
    """Uncompressed, if the backend measured it."""
    read_headers: Callable[[list[int]], Iterable[ConsumerHeaders | None]] | None = None
    """A backend's faster alternative to calling `get_record` for each row."""

    def get_headers(self, rows: list[int]) -> Iterable[ConsumerHeaders | None]:
        if self.read_headers:
            return self.read_headers(rows)
        return [self.get_record(row).headers for row in rows]


class Rebalance(NamedTuple):
    event: Literal["assigned", "revoked", "lost"]
    partitions: list[int]


class OffsetCommit(NamedTuple):
    topic: str
    offsets: Offsets
    metadata: str
    group_metadata: Any


class Consumer(Protocol):
    """Reads committed records of one topic, and never resets or commits offsets automatically."""

    def subscribe(self, on_rebalance: Callable[[Rebalance], None]) -> None:
        """`on_rebalance` is called during `poll`, and must not block."""

    def seek(self, offsets: Offsets) -> None: ...

    def poll(self, timeout: float) -> RecordBatch:
        """Returns as soon as any record is available, or partitions are assigned."""

    def get_committed_offsets(self, partitions: Iterable[int], timeout: float) -> CommittedOffsets:
        """Waits for open transactions, and omits partitions without a committed offset."""

    def list_offsets(self, partitions: Iterable[int], time: int) -> Offsets:
        """The first offsets at or after `time` (milliseconds); omits partitions that have none."""

    def get_high_watermarks(self) -> Offsets:
        """Cached from the last fetch response."""

    def commit(self, offsets: Offsets, metadata: str) -> None: ...

    def get_group_metadata(self) -> object:
        """The group generation at the last assignment, by which a transaction is fenced."""

    def close(self) -> None: ...


class Producer(Protocol):
    def begin(self) -> None: ...

    def send(self, outputs: Iterable[ProducerRecord]) -> None: ...

    def flush(self) -> None:
        """Raises unless the broker has acknowledged every record sent."""

    def commit(self, request: OffsetCommit, precondition: Callable[[], None]) -> None:
        """Flushes, and commits the open transaction together with the offsets, unless
        `precondition` raises. A backend may run it while the offsets are in flight."""

    def close(self) -> None:
        """Discards unsent records."""


class Client(Protocol):
    """A connection to a cluster."""

    def get_partition_count(self, topic: str) -> int:
        """Zero if the topic does not exist."""

    def get_topic_id(self, topic: str) -> str | None:
        """None before Kafka 2.8. Raises RetriableKafkaError if the topic does not exist."""

    def get_cluster_id(self) -> str | None: ...

    def create_topic(self, topic: str, partitions: int) -> None: ...

    def get_max_message_bytes(self, topic: str) -> int | None:
        """None if DescribeConfigs fails."""

    def create_consumer(self, topic: str, group: str | None) -> Consumer: ...

    def create_producer(
        self, transactional_id: str | None, batch_bytes: int, timeout_seconds: float
    ) -> Producer:
        """Fences any earlier producer with `transactional_id`, and ends its transaction."""

    def close(self) -> None: ...


def estimate_size(*outputs: ProducerRecord) -> int:
    """An upper bound on the serialized size of `outputs`, in bytes."""
    keys, values, headers = (filter(None, map(itemgetter(index), outputs)) for index in (1, 2, 3))
    size = _RECORD_OVERHEAD_BYTES * len(outputs) + sum(map(len, chain(keys, values)))
    return size + sum(starmap(estimate_header_size, chain.from_iterable(headers)))


def estimate_header_size(name: str, data: bytes) -> int:
    return len(name.encode()) + len(data) + _HEADER_OVERHEAD_BYTES


def format_topic_id(uuid_bytes: bytes) -> str | None:
    """The form that Kafka's tools print. The zero UUID means that there is no id."""
    return urlsafe_b64encode(uuid_bytes).decode().rstrip("=") if any(uuid_bytes) else None


def is_tls_handshake_failure(message: str) -> bool:
    """Whether an OpenSSL error `message` reports a failed handshake rather than a disconnect."""
    return bool(_TLS_HANDSHAKE_FAILURE.search(message))
