"""The time until an edit of a large list takes effect, and the longest pause in scoring meanwhile.

Run: python -m benchmarks.list_reload
"""

import argparse
import json
import tempfile
import time
from contextlib import closing
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from confluent_kafka import TopicPartition

from deploy.local_kafka import LocalKafka
from tests.support.kafka import CLIENTS
from tests.support.rules import write_rules_file
from tests.support.scorer import Deployment, build_fraud

_SEND_INTERVAL_SECONDS, _BASELINE_SECONDS, _TIMEOUT_SECONDS = 0.005, 3, 60
_FIRST_CARD = 4_000_000_000_000_000


def collect_alerts(deployment, producer, consumer, card, is_complete):
    """Sends frauds with `card` at a steady rate, until `is_complete(alerts)`."""
    value = json.dumps(build_fraud(card) | {"card": card}).encode()
    alerts, deadline = [], time.monotonic() + _TIMEOUT_SECONDS
    while not is_complete(alerts):
        assert time.monotonic() < deadline, deployment.scorers[-1].log
        producer.produce(deployment.input, value)
        producer.poll(0)
        messages = consumer.consume(1000, _SEND_INTERVAL_SECONDS)
        alerts += [json.loads(message.value()) for message in messages]
    return alerts


def compute_longest_pause(alerts):
    """In milliseconds, between two consecutive batches."""
    times = sorted(datetime.fromisoformat(alert["scored_at"]).timestamp() for alert in alerts)
    return round(1000 * max(later - earlier for earlier, later in pairwise(times)))


def measure_edit(deployment, producer, consumer, path, card):
    edited = path.with_name("edited")
    edited.write_bytes(path.read_bytes() + f"\n{card}".encode())
    baseline_end = time.monotonic() + _BASELINE_SECONDS
    arguments = deployment, producer, consumer, card
    baseline = collect_alerts(*arguments, lambda _: time.monotonic() > baseline_end)
    edited.replace(path)
    edit_time = time.monotonic()
    alerts = collect_alerts(*arguments, lambda alerts: alerts and alerts[-1]["rules"])
    return {
        "seconds_to_effect": round(time.monotonic() - edit_time, 2),
        "longest_pause_ms": compute_longest_pause(baseline[-1:] + alerts),
        "longest_pause_before_ms": compute_longest_pause(baseline[len(baseline) // 10 :]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000, help="after the last edit")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--client", choices=CLIENTS, default="kafka-python")
    options = parser.parse_args()
    cards = [str(_FIRST_CARD + index) for index in range(options.entries)]
    with (
        tempfile.TemporaryDirectory() as directory,
        LocalKafka(Path(directory, "kafka")) as broker,
        Deployment(broker.bootstrap, Path(directory), options.client) as deployment,
        closing(deployment.cluster.create_consumer()) as consumer,
    ):
        blocked = ("card", cards[options.rounds :])
        rules = write_rules_file(deployment.directory, "blocked", blocked=blocked)
        consumer.assign([TopicPartition(deployment.cluster.create_topic(deployment.alerts), 0, 0)])
        deployment.start("--rules", rules).wait_until_ready()
        arguments = deployment, deployment.cluster.create_producer(linger_ms=0), consumer
        collect_alerts(*arguments, "warm-up", lambda alerts: len(alerts) > 500)
        for card in cards[: options.rounds]:
            result = measure_edit(*arguments, rules.with_name("blocked.txt"), card)
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
