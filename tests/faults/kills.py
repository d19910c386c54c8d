"""SIGKILL at seeded random times, measuring the recovery time."""

import json
import random
import time
from contextlib import closing
from datetime import datetime

from confluent_kafka import TopicPartition

from tests.faults.audit import audit, wait_until_drained
from tests.faults.traffic import Traffic


def _wait_for_alert_after(timestamp, reader, scorer):
    def has_new_alert():
        alerts = [json.loads(message.value()) for message in reader.consume(1000, 0.05)]
        return any(datetime.fromisoformat(a["scored_at"]).timestamp() > timestamp for a in alerts)

    scorer.wait(has_new_alert, "alerts to resume")


def kill_repeatedly(deployment, kills, seed, rate=400, options=()):
    """Returns the audit, and the seconds from each restart to its first visible alert."""
    rng, recoveries = random.Random(seed), []
    options = ("--scores-topic", deployment.scores, *options)
    deployment.cluster.create_topic(deployment.alerts)
    with Traffic(deployment, seed, rate), closing(deployment.cluster.create_consumer()) as reader:
        reader.assign([TopicPartition(deployment.alerts, 0, 0)])
        for killed in range(kills + 1):
            started, scorer = time.time(), deployment.start(*options)
            # One kill in five comes while the scorer is still starting or joining.
            is_early = 0 < killed < kills and rng.random() < 0.2
            if not is_early:
                _wait_for_alert_after(started, reader, scorer)
                recoveries.append(time.time() - started)
            if killed < kills:
                time.sleep(rng.uniform(0, 7 if is_early else 1))  # The time of the fault.
                scorer.kill()
    wait_until_drained(deployment)
    return audit(deployment), recoveries[1:]
