"""Topic lookup, creation and size limits."""

import logging

from fraudstream.kafka.protocols import Client, RetriableKafkaError

log = logging.getLogger(__name__)

BROKER_DEFAULT = -1
_KAFKA_DEFAULT_MAX_BYTES = 1024 * 1024
# Near a topic's default limit: librdkafka busy-waits while a partition has five batches in flight.
_MAX_BATCH_BYTES = 1_000_000


def list_partitions(client: Client, topic: str) -> range:
    count = client.get_partition_count(topic)
    if not count:
        raise RetriableKafkaError(f"The topic {topic} does not exist")
    return range(count)


def ensure_topic(client: Client, topic: str, partitions: int = BROKER_DEFAULT) -> int:
    """Create the topic if it is missing. Returns its max.message.bytes."""
    if not client.get_partition_count(topic):
        client.create_topic(topic, partitions)
        log.info("Created the topic %s", topic)
    return client.get_max_message_bytes(topic) or _KAFKA_DEFAULT_MAX_BYTES


def compute_batch_bytes(max_message_bytes: int) -> int:
    """max.message.bytes applies to a whole record batch."""
    return min(_MAX_BATCH_BYTES, max_message_bytes * 9 // 10)
