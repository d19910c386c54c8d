"""The upper bound on librdkafka: consume, decode, score; no commits and no metrics."""

from confluent_kafka import Message, Producer

from benchmarks.contenders.job import ALERTS, BATCH_SIZE, SERVERS, build_alerts
from benchmarks.contenders.librdkafka_consumer import create_consumer

consumer = create_consumer()
producer = Producer({"bootstrap.servers": SERVERS, "linger.ms": 100})
while True:
    for alert in build_alerts(list(map(Message.value, consumer.consume(BATCH_SIZE, 0.1)))):
        producer.produce(ALERTS, alert)
    producer.poll(0)
