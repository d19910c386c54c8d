"""Workarounds that keep kafka-python from stalling in a rebalance or a coordinator failover."""

import time
from contextlib import suppress
from typing import Any

from kafka import TopicPartition, errors
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.net.compat import KafkaNetClient

_RECONNECT_BACKOFF_SECONDS = 0.05
_FAILOVER_TIMEOUT_MS = 30_000
_UNUSED_PARTITION = 2**31 - 1  # No open transaction can delay a request for its offset.


class ProducerNetClient(KafkaNetClient):  # type: ignore[misc]
    def await_ready(self, node_id: object, timeout_ms: int = 30_000) -> bool:
        """If this raises, the sender drops its transactional request, and the caller times out.
        If it returns False, the sender finds the new coordinator and retries."""
        try:
            return bool(super().await_ready(node_id, timeout_ms))
        except errors.KafkaConnectionError:
            time.sleep(_RECONNECT_BACKOFF_SECONDS)
            return False


class RangeAssignor(RangePartitionAssignor):  # type: ignore[misc]
    @classmethod
    def assign(cls, cluster: Any, members: list[Any]) -> Any:
        """The base class skips members unless static ones (librdkafka scorers) are adjacent."""
        members = sorted(members, key=lambda member: member.group_instance_id is None)
        return super().assign(cluster, members)


def require_rejoin(consumer: Any) -> None:
    """A join that new partitions trigger, and that completes between two polls, would be neither
    applied nor repeated. The client has no public equivalent of Java's `enforceRebalance`."""
    consumer._coordinator.request_rejoin()


def wait_for_coordinator(consumer: Any, topic: str) -> None:
    """`close` skips LeaveGroup while the coordinator is unknown. The next consumer's join would
    then wait for this member's session to expire on the new coordinator."""
    with suppress(errors.KafkaError):
        consumer.committed(
            TopicPartition(topic, _UNUSED_PARTITION), timeout_ms=_FAILOVER_TIMEOUT_MS
        )
