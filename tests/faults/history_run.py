"""`make history-faults`: the stream's scores against those of `score`, through seeded faults."""

import argparse
import os
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from deploy.local_kafka import LocalKafka
from tests.faults.audit import wait_until_drained
from tests.support.history import (
    backfill,
    generate_transactions,
    score_offline,
    write_history_model,
)
from tests.support.kafka import CLIENTS, FAST_SWEEP, encode_value
from tests.support.scorer import Deployment
from tests.support.valkey_server import ValkeyServer

STORES = ("embedded", "valkey")
_BACKFILL_COUNT, _ROWS_PER_DAY, _ROWS_PER_KILL = 4000, 400, 4000
_ROWS_PER_STEP, _STEP_SECONDS = 20, 0.2


def generate_rows(count, seed):
    """Every third row is of one card, which is busy enough to be summarized."""
    rows = generate_transactions(count, count // _ROWS_PER_DAY, card_count=100, seed=seed)
    return [row | {"card": "busy"} if index % 3 == 0 else row for index, row in enumerate(rows)]


@contextmanager
def produce_in_background(deployment, rows, seed):
    """Yields the list of the rows sent so far. One in twenty is sent twice."""
    rng, done, sent = random.Random(seed), threading.Event(), []
    producer = deployment.cluster.create_producer()

    def produce():
        for start in range(0, len(rows), _ROWS_PER_STEP):
            step = rows[start : start + _ROWS_PER_STEP]
            for row in [*step, rng.choice(step)]:
                producer.produce(deployment.input, encode_value(row), row["card"])
                sent.append(row)
            if done.wait(_STEP_SECONDS):
                return

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(produce)
        try:
            yield sent
        finally:
            done.set()
    future.result()
    assert producer.flush(60) == 0


def wait_for_commit(scorer):
    initial_count = scorer.get_metric("transactions_total")

    def has_committed():
        time.sleep(0.25)  # Limits the scrape rate.
        return scorer.get_metric("transactions_total") > initial_count

    scorer.wait(has_committed, "the scorer to commit", timeout=180)


def run_history_faults(deployment, valkey, kill_count, seed):
    """Between kills, the group is scaled and Valkey loses its last writes. Returns counts."""
    rng, counts = random.Random(seed), Counter()
    rows = generate_rows(_BACKFILL_COUNT + _ROWS_PER_KILL * (kill_count + 1), seed)
    location = valkey.url if valkey else deployment.directory / "store"
    write_history_model(deployment.model, threshold=1e6)
    backfill(deployment.model, rows[:_BACKFILL_COUNT], location)
    options = ("--scores-topic", deployment.scores, "--history-store", location)
    scorers = [deployment.start(*options)]
    with produce_in_background(deployment, rows[_BACKFILL_COUNT:], seed) as sent:
        for index in range(kill_count):
            wait_for_commit(scorers[-1])
            if valkey and index % 2 == 0:
                valkey.client.save()
                wait_for_commit(scorers[-1])
                valkey.kill()
                valkey.start()
                counts["Valkey restarts"] += 1
                wait_for_commit(scorers[-1])
            if index % 4 == 1 or len(scorers) > 1:
                if len(scorers) == 1:
                    scorers.append(deployment.start(*options))
                else:
                    scorers.pop(0).stop()
                counts["rebalances"] += 1
                wait_for_commit(scorers[-1])
            time.sleep(rng.uniform(0, 0.3))  # The time of the fault.
            scorers.pop(rng.randrange(len(scorers))).kill()
            scorers.append(deployment.start(*options))
            counts["kills"] += 1
        wait_for_commit(scorers[-1])
    wait_until_drained(deployment)
    assert not any("Traceback" in scorer.log for scorer in deployment.scorers)

    offline = score_offline(deployment.model, rows[:_BACKFILL_COUNT] + sent)
    expected = Counter((row["transaction_id"], offline[row["transaction_id"]]) for row in sent)
    records = deployment.cluster.read_json(deployment.scores)
    actual = Counter((record["transaction_id"], np.float32(record["score"])) for record in records)
    counts["records"] = len(sent)
    counts["mismatches"] = (actual - expected).total() + (expected - actual).total()
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="for each store")
    parser.add_argument("--groups", type=int, default=2, help="for each store and client")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["FRAUDSTREAM_HISTORY_SECRET"] = os.urandom(16).hex()
    cases = [(store, client) for store in STORES for client in CLIENTS] * options.groups
    kill_count = -(-options.kills * len(STORES) // len(cases))

    def run_case(index):
        store, client = cases[index]
        with ExitStack() as stack:
            deployment = stack.enter_context(Deployment(broker.bootstrap, directory, client))
            server = ValkeyServer(deployment.directory)
            valkey = stack.enter_context(server) if store == "valkey" else None
            return run_history_faults(deployment, valkey, kill_count, 100 * options.seed + index)

    with tempfile.TemporaryDirectory() as name, LocalKafka(name, settings=FAST_SWEEP) as broker:
        directory, totals = Path(name), {store: Counter() for store in STORES}
        with ThreadPoolExecutor(len(cases)) as executor:
            for (store, _), counts in zip(
                cases, executor.map(run_case, range(len(cases))), strict=True
            ):
                totals[store].update(counts)
    for store, counts in totals.items():
        print(f"{store}: " + ", ".join(f"{count:,} {name}" for name, count in counts.items()))
    assert not any(counts["mismatches"] for counts in totals.values())


if __name__ == "__main__":
    main()
