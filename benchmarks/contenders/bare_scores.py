"""The upper bound for --scores-topic: the bare librdkafka loop, which also produces a keyed score
record per transaction, without transactions."""

import os

import msgspec
from confluent_kafka import Message, Producer

from benchmarks.contenders.job import ALERTS, BATCH_SIZE, SERVERS, THRESHOLD, score_with_ids
from benchmarks.contenders.librdkafka_consumer import create_consumer

SCORES = os.environ["FRAUDSTREAM_SCORES_TOPIC"]


class Score(msgspec.Struct, gc=False):
    transaction_id: str
    score: float
    alert: bool


consumer = create_consumer()
settings = {"linger.ms": 100, "queue.buffering.max.messages": 0, "delivery.report.only.error": True}
producer = Producer({"bootstrap.servers": SERVERS} | settings)
produce, encode = producer.produce, msgspec.json.Encoder().encode
while True:
    for ids, scores in score_with_ids(list(map(Message.value, consumer.consume(BATCH_SIZE, 0.1)))):
        alerts = scores > THRESHOLD
        values = list(map(encode, map(Score, ids, scores.tolist(), alerts.tolist(), strict=True)))
        for key, value in zip(ids, values, strict=True):
            produce(SCORES, value, key)
        for row in alerts.nonzero()[0].tolist():
            produce(ALERTS, values[row])
    producer.poll(0)
