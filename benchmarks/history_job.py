"""Raw transactions and labels on topics, and one contender's run over them."""

import time
from contextlib import closing
from dataclasses import dataclass

import msgspec
import pandas as pd
import psutil
from confluent_kafka import KafkaException, TopicPartition

from benchmarks.results import CACHE
from benchmarks.runner import get_cpu_seconds, open_run
from benchmarks.workloads import PARTITION_COUNT
from tests.support.environment import FRAUDSTREAM, run_cli
from tests.support.kafka import make_unique_name

LABEL_DELAY = "7d"
_TIMEOUT_SECONDS = 1200


@dataclass(frozen=True)
class RawData:
    file: str
    time: str
    card: str
    merchant: str
    amount: str
    identifier: str
    label: str
    train_options: tuple[str, ...] = ()


DATA_SETS = {
    "sparkov": RawData(
        "sparkov.csv.gz",
        *("trans_date_trans_time", "cc_num", "merchant", "amt", "trans_num", "is_fraud"),
    ),
    "handbook": RawData(
        "handbook.csv.gz",
        *("TX_DATETIME", "CUSTOMER_ID", "TERMINAL_ID", "TX_AMOUNT", "TRANSACTION_ID", "TX_FRAUD"),
        ("--drop", "TX_FRAUD_SCENARIO"),
    ),
}


@dataclass(frozen=True)
class RunResult:
    cpu_seconds: float
    """Of the contender's processes and of Valkey."""
    valkey_cpu_seconds: float
    heap_megabytes: list[float]
    """The scorer's resident memory that no file backs, at regular intervals."""
    alerts_topic: str
    scores_topic: str | None


def run_fraudstream(*arguments):
    return run_cli(*arguments).stdout


def train_cached_model(name, path, *options):
    CACHE.mkdir(parents=True, exist_ok=True)
    if not (model := CACHE / f"{name}.onnx").exists():
        run_fraudstream("train", path, "--out", model, *options)
    return model


def create_raw_topic(cluster, frame, card_column):
    """Keyed by card."""
    topic = cluster.create_topic(make_unique_name("raw"), PARTITION_COUNT)
    producer = cluster.create_producer(linger_ms=50, queue_buffering_max_messages=0)
    for start in range(0, len(frame), 100_000):
        for row in frame[start : start + 100_000].to_dict("records"):
            producer.produce(topic, msgspec.json.encode(row), str(row[card_column]))
    assert producer.flush(120) == 0
    return topic


def create_labels_topic(cluster, frame, data):
    """One label for each fraud in `frame`, reported LABEL_DELAY after it."""
    columns = [data.identifier, data.time, data.card, data.merchant]
    frauds = frame.loc[frame[data.label] == 1, columns]
    reported_at = pd.to_datetime(frauds[data.time]) + pd.Timedelta(LABEL_DELAY.upper())
    labels = frauds.assign(is_fraud=True, reported_at=reported_at.dt.strftime("%Y-%m-%dT%H:%M:%SZ"))
    return create_raw_topic(cluster, labels, data.card)


def run_until_committed(cluster, contender, workload, store=None, labels_topic=None, valkey=None):
    """Measure from process start until the group has committed every topic that it reads.

    With `labels_topic`, fraudstream also runs `feedback`, which loads the labels first.
    """
    servers = [psutil.Process(valkey.process.pid)] if valkey else []
    command, topics, megabytes = contender.build_command(), [workload.topic], []
    with open_run(cluster, contender, workload) as run:
        initial_seconds = get_cpu_seconds(*servers)
        if store:
            run.environment["FRAUDSTREAM_HISTORY_STORE"] = str(store)
        if labels_topic:
            run.environment["FRAUDSTREAM_LABELS_TOPIC"] = labels_topic
            if contender.module:
                topics.append(labels_topic)
            else:
                feedback_group = f"feedback-{run.group}"
                run.start_process([*FRAUDSTREAM, "feedback", "--group", feedback_group])
                _wait_until_committed(cluster, run, feedback_group, [labels_topic], lambda: None)
        scorer = run.start_process([*command, *workload.options])

        def record_memory():
            memory = scorer.memory_info()
            megabytes.append((memory.rss - memory.shared) / 1e6)

        _wait_until_committed(cluster, run, run.group, topics, record_memory)
        valkey_seconds = get_cpu_seconds(*servers) - initial_seconds
        return RunResult(
            get_cpu_seconds(*run.processes) + valkey_seconds,
            valkey_seconds,
            megabytes,
            run.alerts_topic,
            run.scores_topic,
        )


def _wait_until_committed(cluster, run, group, topics, on_poll):
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    with closing(cluster.create_consumer(group)) as observer:
        while not _is_committed(cluster, observer, topics, group):
            run.assert_running()
            assert time.monotonic() < deadline, f"{group} timed out: see {run.log_path}"
            on_poll()
            time.sleep(0.1)


def _is_committed(cluster, observer, input_topics, group):
    topics = cluster.admin.list_topics(timeout=30).topics
    repartition_topics = [name for name in topics if name.startswith(f"repartition__{group}")]
    for name in (*input_topics, *repartition_topics):
        partitions = [TopicPartition(name, index, -1) for index in topics[name].partitions]
        try:
            committed = observer.committed(partitions, 60)
        except KafkaException:  # The group's coordinator may still be loading.
            return False
        for position, end in zip(
            committed, observer.offsets_for_times(partitions, 60), strict=True
        ):
            # Transaction markers follow the last record of a repartition topic.
            if max(position.offset, 0) < end.offset - (name in repartition_topics):
                return False
    return True
