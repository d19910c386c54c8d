"""Starts a contender's processes, and follows their progress through their alerts."""

import os
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import psutil
from confluent_kafka import Consumer, TopicPartition

from benchmarks.results import CACHE
from benchmarks.workloads import PARTITION_COUNT
from tests.support.environment import ROOT
from tests.support.kafka import make_unique_name

_STALL_TIMEOUT_SECONDS = 120
_decode_alert = msgspec.json.Decoder(msgspec.defstruct("Alert", [("transaction_id", str)])).decode


@dataclass(frozen=True)
class Run:
    group: str
    environment: dict[str, str]
    alerts_topic: str
    scores_topic: str | None
    consumer: Consumer
    """Reads the committed alerts."""
    processes: list[psutil.Popen]
    exit_stack: ExitStack

    @property
    def log_path(self):
        return CACHE / f"{self.group}.log"

    def start_process(self, command):
        with self.log_path.open("a") as log:
            process = psutil.Popen(
                list(map(str, command)), env=self.environment, cwd=ROOT, stderr=log
            )
        self.exit_stack.callback(process.wait)
        self.exit_stack.callback(process.kill)
        self.processes.append(process)
        return process

    def assert_running(self):
        assert all(process.poll() is None for process in self.processes), self.log_path.read_text()

    def poll_alerts(self):
        """Return as soon as there is an alert, with all that have been fetched."""
        self.assert_running()
        message = self.consumer.poll(0.1)
        return [] if message is None else [message, *self.consumer.consume(100_000, 0)]


@contextmanager
def open_run(cluster, contender, workload):
    """Yield a Run without processes. Its group and output topics are new, so that the open
    transaction of a killed contender blocks no later one."""
    group = make_unique_name("bench")
    topics = {
        "ALERTS_TOPIC": cluster.create_topic(f"{group}-alerts"),
        "DEAD_LETTER_TOPIC": cluster.create_topic(f"{group}-dead-letter"),
    }
    if workload.writes_scores:
        topics["SCORES_TOPIC"] = cluster.create_topic(f"{group}-scores", PARTITION_COUNT)
    options = topics | {
        "BOOTSTRAP_SERVERS": cluster.bootstrap,
        "CLIENT": contender.client,
        "MODEL": str(workload.model),
        "GROUP": group,
        "INPUT_TOPIC": workload.topic,
        "METRICS": "127.0.0.1:0",
    }
    environment = os.environ | {f"FRAUDSTREAM_{name}": value for name, value in options.items()}
    environment["ORT_DISABLE_TELEMETRY"] = "1"  # For contenders that import ONNX Runtime directly.
    alerts_topic, scores_topic = topics["ALERTS_TOPIC"], topics.get("SCORES_TOPIC")
    with ExitStack() as stack:
        consumer = stack.enter_context(closing(cluster.create_consumer()))
        consumer.assign([TopicPartition(alerts_topic, 0, 0)])
        run = Run(group, environment, alerts_topic, scores_topic, consumer, [], stack)
        yield run
    run.log_path.unlink()  # Kept after a failure.


@contextmanager
def start_contender(cluster, contender, workload, process_count=1):
    with open_run(cluster, contender, workload) as run:
        for _ in range(process_count):
            run.start_process([*contender.build_command(), *workload.options])
        yield run


def get_cpu_seconds(*processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


class AlertVerifier:
    """Checks that each input partition's alerts are a prefix of the expected ones, which also
    shows how many records have been processed."""

    def __init__(self, workload):
        partitions = range(PARTITION_COUNT)
        self._rows = [
            [row for row in workload.alert_rows if row % PARTITION_COUNT == partition]
            for partition in partitions
        ]
        self._sizes = [
            len(range(index, workload.row_count, PARTITION_COUNT)) for index in partitions
        ]
        self._alert_counts, self._positions = [0] * PARTITION_COUNT, [0] * PARTITION_COUNT
        self._pass_count = workload.pass_count
        self._expected_count = len(workload.alert_rows) * workload.pass_count

    def add_alert(self, row):
        partition = row % PARTITION_COUNT
        rows, alert_count = self._rows[partition], self._alert_counts[partition]
        assert alert_count < len(rows) * self._pass_count, f"Unexpected alert for row {row}"
        pass_index, index = divmod(alert_count, len(rows))
        assert row == rows[index], f"Expected an alert for row {rows[index]}, not for row {row}"
        self._alert_counts[partition] += 1
        self._positions[partition] = (
            pass_index * self._sizes[partition] + row // PARTITION_COUNT + 1
        )

    @property
    def record_count(self):
        """The records up to each partition's latest alert."""
        return sum(self._positions)

    @property
    def is_complete(self):
        return sum(self._alert_counts) == self._expected_count


class Progress(NamedTuple):
    record_count: int
    cpu_seconds: float
    wall_seconds: float
    megabytes: float


def iter_progress(run, workload):
    """Yield a sample whenever alerts become visible, until the workload's last alert."""
    verifier, last_alert_time = AlertVerifier(workload), time.monotonic()
    while not verifier.is_complete:
        if messages := run.poll_alerts():
            cpu_seconds, last_alert_time = get_cpu_seconds(*run.processes), time.monotonic()
            for message in messages:
                verifier.add_alert(int(_decode_alert(message.value()).transaction_id))
            megabytes = sum(process.memory_info().rss for process in run.processes) / 1e6
            yield Progress(verifier.record_count, cpu_seconds, last_alert_time, megabytes)
        assert time.monotonic() - last_alert_time < _STALL_TIMEOUT_SECONDS, (
            f"No alert for {_STALL_TIMEOUT_SECONDS} s: see {run.log_path}"
        )
