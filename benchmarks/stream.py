"""`make bench`: the scorer against other frameworks and bare clients, on Apache Kafka.

Needs creditcard.csv.gz in FRAUDSTREAM_TEST_DATA, and 25 GB of disk for a full run.
"""

import argparse
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.footprint import run_footprint
from benchmarks.latency import run_latency
from benchmarks.programs import CONTENDERS
from benchmarks.replay import run_replay
from benchmarks.results import DEFAULT_ROUND_COUNT, save_results
from benchmarks.scaling import run_scaling
from benchmarks.throughput import run_throughput
from benchmarks.workloads import WORKLOADS, WorkloadFactory
from deploy.local_kafka import LocalKafka
from tests.support.kafka import Cluster

PARTS = {
    "throughput": run_throughput,
    "latency": run_latency,
    "replay": run_replay,
    "scaling": run_scaling,
    "footprint": run_footprint,
}


def parse_options(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", choices=PARTS, help="default: all")
    add("--contenders", nargs="+", choices=CONTENDERS)
    add("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    add("--baseline", metavar="PYTHON", help="an interpreter with another fraudstream version")
    add("--rounds", type=int, default=DEFAULT_ROUND_COUNT, help="default: %(default)s")
    add("--seconds", type=float, default=3, help="CPU time measured per run; default: %(default)s")
    add("--rows", type=int, default=60_000, help="first rows of the data; default: %(default)s")
    add("--passes", type=int, default=20, help="copies of them in a topic; default: %(default)s")
    return parser.parse_args(arguments)


def main():
    options = parse_options()
    data = Path(os.environ.get("FRAUDSTREAM_TEST_DATA", "data"), "creditcard.csv.gz")
    if not data.exists():
        raise SystemExit(f"Download the data first: fraudstream data fetch creditcard --out {data}")
    with ExitStack() as stack:
        broker = LocalKafka(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback(broker.kill)
        cluster = Cluster(broker.start().bootstrap)
        factory = WorkloadFactory(cluster, data, options.rows, options.passes, stack)
        for part in options.parts or PARTS:
            print(f"## {part}\n", flush=True)
            start_time, results = time.monotonic(), PARTS[part](factory, options)
            print(f"Duration: {time.monotonic() - start_time:.0f} s")
            save_results(part, options, results)


if __name__ == "__main__":
    main()
