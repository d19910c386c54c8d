"""`replay` from Parquet against a bare producer of pre-serialized values."""

import resource
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import pandas as pd

from benchmarks.programs import build_fraudstream_command, select_clients
from benchmarks.results import format_spread, get_values, print_ratios, print_table, run_rounds
from benchmarks.workloads import PARTITION_COUNT
from tests.support.environment import ROOT
from tests.support.kafka import make_unique_name

# Of the records in a throughput topic. The slower client sends fewer in the same time.
_RECORD_FRACTIONS = {"kafka-python": 0.1, "librdkafka": 0.5}


def run_replay(factory, options):
    cluster, directory, cases, pairs = factory.cluster, factory.directory, {}, []
    factory.frame[:1].to_parquet(startup_path := directory / "startup.parquet")
    for client in select_clients(options):
        pass_count = max(round(_RECORD_FRACTIONS[client] * factory.pass_count), 1)
        frame = pd.concat([factory.frame] * pass_count, ignore_index=True)
        # A dictionary would exploit the repeated rows.
        frame.to_parquet(path := directory / f"{client}.parquet", use_dictionary=False)
        values_path = path.with_suffix(".jsonl")
        values_path.write_bytes(b"\n".join(factory.json_values * pass_count))
        measure = partial(_measure_replay, cluster, client, path, startup_path, len(frame))
        name, bare_name = f"replay, {client}", f"bare producer, {client}"
        cases[bare_name] = partial(_measure_bare_producer, cluster, client, values_path, len(frame))
        cases[name] = partial(measure, build_fraudstream_command())
        pairs += [(name, bare_name), (name, f"baseline, {client}")]
        if options.baseline:
            cases[f"baseline, {client}"] = partial(
                measure, build_fraudstream_command(options.baseline)
            )
    rounds = run_rounds(cases, options.rounds)
    print_table(
        ["producer", "rows per CPU-second", "lowest", "highest"],
        [
            [name, *format_spread(get_values(each, "per_cpu_second"), ",.0f")]
            for name, each in rounds.items()
        ],
    )
    print_ratios("ratio of rows per CPU-second", rounds, pairs, "per_cpu_second")
    return rounds


def _measure_replay(cluster, client, path, startup_path, row_count, command):
    """Excludes the cost of replaying `startup_path`, which has one row."""
    with _create_verified_topic(cluster, row_count + 1) as topic:
        options = ("--topic", topic, "--bootstrap-servers", cluster.bootstrap, "--client", client)
        startup_seconds, total_seconds = (
            _measure_cpu_seconds([*command, "replay", file, *options])
            for file in (startup_path, path)
        )
    return {"per_cpu_second": (row_count - 1) / (total_seconds - startup_seconds)}


def _measure_bare_producer(cluster, client, path, row_count):
    with _create_verified_topic(cluster, row_count) as topic:
        command = [sys.executable, "-m", "benchmarks.contenders.bare_producer"]
        output = subprocess.check_output(
            [*command, client, cluster.bootstrap, topic, path], cwd=ROOT
        )
    return {"per_cpu_second": row_count / float(output)}


@contextmanager
def _create_verified_topic(cluster, expected_count):
    topic = cluster.create_topic(make_unique_name("replayed"), PARTITION_COUNT)
    yield topic
    record_count = sum(cluster.get_end_offsets(topic).values())
    assert record_count == expected_count, f"Sent {record_count} of {expected_count} records"
    cluster.admin.delete_topics([topic])[topic].result()


def _measure_cpu_seconds(command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
