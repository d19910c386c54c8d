"""The lower bound for latency: forward each record that has a key, in a transaction, unscored."""

import json
import os
from datetime import UTC, datetime

import confluent_kafka
import kafka

SERVERS, CLIENT, GROUP, INPUT, ALERTS = (
    os.environ[f"FRAUDSTREAM_{name}"]
    for name in ("BOOTSTRAP_SERVERS", "CLIENT", "GROUP", "INPUT_TOPIC", "ALERTS_TOPIC")
)


def build_alert(key, timestamp):
    event_time = datetime.fromtimestamp(timestamp / 1000, UTC).isoformat()
    return json.dumps({"transaction_id": key.decode(), "event_time": event_time}).encode()


def run_librdkafka():
    common_settings = {
        "bootstrap.servers": SERVERS,
        "retry.backoff.ms": 5,
        "socket.nagle.disable": True,
    }
    consumer_settings = {
        "group.id": GROUP,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
    }
    consumer = confluent_kafka.Consumer(common_settings | consumer_settings)
    consumer.subscribe([INPUT])
    producer = confluent_kafka.Producer(common_settings | {"transactional.id": GROUP})
    producer.init_transactions()
    while True:
        messages = filter(None, [consumer.poll(0.25), *consumer.consume(4000, 0)])
        if keyed := [message for message in messages if message.key()]:
            producer.begin_transaction()
            for message in keyed:
                producer.produce(ALERTS, build_alert(message.key(), message.timestamp()[1]))
            positions = consumer.position(consumer.assignment())
            producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
            producer.commit_transaction()


def run_kafka_python():
    common_settings = {
        "bootstrap_servers": SERVERS,
        "retry_backoff_ms": 5,
        "metrics_enabled": False,
    }
    consumer_settings = {
        "group_id": GROUP,
        "auto_offset_reset": "earliest",
        "enable_auto_commit": False,
    }
    consumer = kafka.KafkaConsumer(
        INPUT, isolation_level="read_committed", **common_settings, **consumer_settings
    )
    producer = kafka.KafkaProducer(transactional_id=GROUP, **common_settings)
    producer.init_transactions()
    positions = {}
    while True:
        keyed = []
        for partition, records in consumer.poll(1000, 4000).items():
            positions[partition] = kafka.OffsetAndMetadata(records[-1].offset + 1, "", -1)
            keyed += [record for record in records if record.key]
        if keyed:
            producer.begin_transaction()
            for record in keyed:
                producer.send(ALERTS, build_alert(record.key, record.timestamp))
            producer.send_offsets_to_transaction(positions, consumer.group_metadata())
            producer.commit_transaction()


(run_librdkafka if CLIENT == "librdkafka" else run_kafka_python)()
