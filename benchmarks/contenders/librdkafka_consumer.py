"""The consumer of the bare librdkafka loops."""

from confluent_kafka import Consumer

from benchmarks.contenders.job import GROUP, INPUT, LIBRDKAFKA_TUNING, SERVERS


def create_consumer():
    settings = {
        "bootstrap.servers": SERVERS,
        "group.id": GROUP,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
    }
    consumer = Consumer(settings | LIBRDKAFKA_TUNING)
    consumer.subscribe([INPUT])
    return consumer
