"""The Handbook's first fold through Apache Kafka, with late labels and kills of both processes.

Run: python -m benchmarks.handbook_stream
"""

import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks.handbook import FOLD_STARTS, read_handbook, train_fold
from benchmarks.history_job import run_fraudstream
from deploy.local_kafka import LocalKafka
from tests.faults.audit import wait_until_drained
from tests.support.environment import FRAUDSTREAM
from tests.support.kafka import FAST_SWEEP, make_unique_name
from tests.support.scorer import Deployment, ScorerProcess
from tests.support.valkey_server import ValkeyServer

_WEEK = pd.Timedelta(days=7)
_ROWS_PER_SECOND = 1000


def replay_with_kills(deployment, path, location):
    """Returns the running `feedback`, and the number of kills of each process."""
    labels_topic, rng = make_unique_name("labels"), random.Random(0)
    shared = ("--bootstrap-servers", deployment.bootstrap, "--client", deployment.client)

    def start_feedback():
        command = [*FRAUDSTREAM, "feedback", "--model", deployment.model, *shared]
        command += ["--labels-topic", labels_topic, "--alerts-topic", deployment.alerts]
        command += ["--history-store", location, "--metrics", "127.0.0.1:0"]
        log_path = deployment.directory / make_unique_name("feedback")
        deployment.scorers.insert(0, ScorerProcess(command, log_path))
        return deployment.scorers[0]

    def start_scorer():
        return deployment.start("--history-store", location, "--scores-topic", deployment.scores)

    feedback, scorer, kill_count = start_feedback(), start_scorer().wait_until_ready(), 0
    command = [*FRAUDSTREAM, "replay", path, "--topic", deployment.input, *shared]
    command += ["--rate", _ROWS_PER_SECOND, "--labels-topic", labels_topic, "--label-delay", "7d"]
    with subprocess.Popen(list(map(str, command))) as replay:
        while replay.poll() is None:
            time.sleep(rng.uniform(2, 8))  # The time of each fault.
            feedback.kill()
            feedback = start_feedback()
            time.sleep(rng.uniform(2, 8))
            scorer.kill()
            scorer, kill_count = start_scorer().wait_until_ready(), kill_count + 1
    assert replay.returncode == 0
    wait_until_drained(deployment)
    feedback.kill()  # The next one measures the quality as soon as it has caught up.
    return start_feedback(), kill_count


def compute_quality(rows, alerts):
    """Over the transactions that are older than the label delay at the last report."""
    is_fraud = rows["TX_FRAUD"] == 1
    is_mature = rows["TX_DATETIME"] <= rows["TX_DATETIME"][is_fraud].max()
    caught_count = (alerts & is_fraud).sum()
    return caught_count / (alerts & is_mature).sum(), caught_count / is_fraud.sum()


def main():
    os.environ["FRAUDSTREAM_HISTORY_SECRET"] = os.urandom(16).hex()
    with tempfile.TemporaryDirectory() as name:
        directory, start = Path(name), pd.Timestamp(FOLD_STARTS[0])
        frame, history_path = read_handbook(directory)
        model, _, test = train_fold(directory, frame, history_path, start, ["--label-delay", "7d"])
        # The week before the test week is replayed too, as its labels arrive in the test week.
        times = frame["TX_DATETIME"]
        rows = frame[(times >= start + _WEEK) & (times < start + 3 * _WEEK)]
        rows.to_parquet(path := directory / "rows.parquet")
        frame[times < start + _WEEK].to_parquet(past_path := directory / "past.parquet")
        output_path = directory / "scores.parquet"
        run_fraudstream(
            "score", path, "--model", model, "--history", past_path, "--out", output_path
        )
        offline = pd.read_parquet(output_path).set_axis(rows.index)
        with (
            LocalKafka(directory / "kafka", settings=FAST_SWEEP) as broker,
            ValkeyServer(directory) as valkey,
            Deployment(broker.bootstrap, directory, "librdkafka", partitions=6) as deployment,
        ):
            deployment.model = model
            run_fraudstream("backfill", past_path, "--model", model, "--history-store", valkey.url)
            feedback, kill_count = replay_with_kills(deployment, path, valkey.url)
            feedback.wait(lambda: feedback.get_samples("fraudstream_recall"), "the live quality")
            live = feedback.get_metric("precision"), feedback.get_metric("recall")
            records = pd.DataFrame(deployment.cluster.read_json(deployment.scores))
    assert len(records) == len(rows)
    online = records.set_index("transaction_id").loc[rows["TRANSACTION_ID"].astype(str)]
    online = online.set_axis(rows.index)
    print(f"{len(rows):,} transactions, {kill_count} kills of each process")
    for source, results in (("offline", offline), ("stream", online)):
        precision = average_precision_score(test["TX_FRAUD"], results["score"][test.index])
        quality = "precision {:.4f}, recall {:.4f}".format(*compute_quality(rows, results["alert"]))
        print(f"{source}: AP {precision:.4f} in the test week; {quality} in both weeks")
    print("live: precision {:.4f}, recall {:.4f}".format(*live))


if __name__ == "__main__":
    main()
