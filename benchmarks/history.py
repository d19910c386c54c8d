"""`make bench-history`: the cost of history features, and the effect of out-of-order partitions.

Needs sparkov.csv.gz and handbook.csv.gz in FRAUDSTREAM_TEST_DATA.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import redis
from sklearn.metrics import average_precision_score

from benchmarks.contenders.raw_rules import RULES
from benchmarks.history_job import (
    DATA_SETS,
    LABEL_DELAY,
    create_labels_topic,
    create_raw_topic,
    run_fraudstream,
    run_until_committed,
    train_cached_model,
)
from benchmarks.programs import Contender
from benchmarks.results import (
    DEFAULT_ROUND_COUNT,
    format_median,
    format_spread,
    get_values,
    print_ratios,
    print_table,
    run_rounds,
    save_results,
)
from benchmarks.rule_files import write_raw_rules
from benchmarks.workloads import Workload
from deploy.local_kafka import LocalKafka
from fraudstream.history.online import History, serialize_appends
from fraudstream.model.model import Model
from fraudstream.serving.file_history import HistoryOptions, read_events
from fraudstream.tables.table import Table
from tests.support.environment import FRAUDSTREAM, wait_until
from tests.support.kafka import Cluster
from tests.support.valkey_server import ValkeyServer

SCORER = Contender("fraudstream", client="librdkafka")
QUIX = Contender("Quix Streams", "quix_history", is_batched=False)
STORES = ("valkey", "embedded")
_DAY = 86_400
_STARTUP_ROW_COUNT = 12
_LABEL_OPTIONS = ("--label-delay", LABEL_DELAY)


@dataclass(frozen=True)
class Environment:
    cluster: Cluster
    valkey: ValkeyServer
    directory: Path
    options: argparse.Namespace

    def get_path(self, name):
        return Path(os.environ.get("FRAUDSTREAM_TEST_DATA", "data"), DATA_SETS[name].file)

    def train_model(self, name, *options):
        arguments = (*DATA_SETS[name].train_options, *options)
        return train_cached_model("".join([name, *options]), self.get_path(name), *arguments)

    def create_store(self, store, model=None, frame=None):
        """An empty store, or one that has `frame`."""
        self.valkey.client.flushall()
        shutil.rmtree(self.directory / "store", ignore_errors=True)
        location = self.valkey.url if store == "valkey" else self.directory / "store"
        if frame is not None:
            frame.to_parquet(path := self.directory / "backfill.parquet")
            run_fraudstream("backfill", path, "--model", model, "--history-store", location)
        return location

    def save_snapshot(self, name):
        self.valkey.client.save()
        return (self.directory / "dump.rdb").rename(self.directory / f"{name}.rdb")

    def restore_snapshot(self, path):
        def is_loaded():
            with suppress(redis.ConnectionError):
                return self.valkey.client.ping()

        self.valkey.kill()
        shutil.copy(path, self.directory / "dump.rdb")
        self.valkey.start()
        wait_until(is_loaded, "Valkey to load the snapshot")

    def run_scorer(self, topic, model, location, *options, labels_topic=None, writes_scores=False):
        workload = Workload(topic, model, ("--allow-empty-history", *options), writes_scores)
        valkey = self.valkey if location == self.valkey.url else None
        return run_until_committed(self.cluster, SCORER, workload, location, labels_topic, valkey)

    def create_topics(self, frame, card_column):
        """Return a topic that measures the start-up cost, and one with all of `frame`."""
        frames = frame[:_STARTUP_ROW_COUNT], frame
        return [create_raw_topic(self.cluster, rows, card_column) for rows in frames]


@cache
def read_frame(path, row_count=None):
    return pd.read_csv(path, nrows=row_count).drop(columns="Unnamed: 0", errors="ignore")


def measure_rate(run, inputs, row_count):
    """Subtract the cost of `run` on the first of `inputs` from its cost on the second."""
    startup, total = map(run, inputs)
    record_count = row_count - _STARTUP_ROW_COUNT
    cpu_seconds = total.cpu_seconds - startup.cpu_seconds
    return {
        "per_cpu_second": record_count / cpu_seconds,
        "valkey_fraction": (total.valkey_cpu_seconds - startup.valkey_cpu_seconds) / cpu_seconds,
        "alerts_topic": total.alerts_topic,
        "scores_topic": total.scores_topic,
    }


def compare_cases(title, cases, round_count):
    """Print each case's rates, and its ratio to the first case."""
    rounds = run_rounds(cases, round_count)
    header = [title, "guarantee", "batches", "records per CPU-second", "lowest", "highest"]
    rows = [
        [
            name,
            *(QUIX if name == QUIX.name else SCORER).describe(),
            *format_spread(get_values(each, "per_cpu_second"), ",.0f"),
            format_median(each, "valkey_fraction", ".0%"),
        ]
        for name, each in rounds.items()
    ]
    print_table([*header, "Valkey's CPU"], rows)
    reference, *others = rounds
    pairs = [(name, reference) for name in others]
    print_ratios("ratio of records per CPU-second", rounds, pairs, "per_cpu_second")
    return rounds


def print_common_alerts(cluster, rounds):
    """Merchant features depend on the order of consumption, so the alerts differ slightly."""
    quix_ids, scorer_ids, *_ = (
        {alert["transaction_id"] for alert in cluster.read_json(each[0]["alerts_topic"])}
        for each in rounds.values()
    )
    print(
        f"Alerts: {len(quix_ids):,} from Quix Streams, {len(scorer_ids):,} from fraudstream, "
        f"{len(quix_ids & scorer_ids):,} from both\n"
    )


def run_throughput(environment):
    """History alone. Every contender starts with an empty store."""
    return {name: _compare_history(environment, name) for name in environment.options.data}


def _compare_history(environment, name):
    data, model = DATA_SETS[name], environment.train_model(name)
    frame = read_frame(environment.get_path(name), environment.options.rows)
    topics = environment.create_topics(frame.drop(columns=data.label), data.card)

    def run_quix(topic):
        return run_until_committed(environment.cluster, QUIX, Workload(topic, model))

    def run_scorer(store, topic):
        return environment.run_scorer(topic, model, environment.create_store(store))

    runs = {QUIX.name: run_quix}
    runs |= {f"fraudstream, {store}": partial(run_scorer, store) for store in STORES}
    cases = {key: partial(measure_rate, run, topics, len(frame)) for key, run in runs.items()}
    rounds = compare_cases(f"{name}, {len(frame):,} records", cases, environment.options.rounds)
    print_common_alerts(environment.cluster, rounds)
    return rounds


def run_raw_job(environment):
    """History, label features, rules and the scores topic together, from an empty store."""
    return {name: _compare_raw_job(environment, name) for name in environment.options.data}


def _compare_raw_job(environment, name):
    cluster, data = environment.cluster, DATA_SETS[name]
    model = environment.train_model(name, *_LABEL_OPTIONS)
    frame = read_frame(environment.get_path(name), environment.options.rows)
    rules = ("--rules", write_raw_rules(environment.directory / "rules", data, frame))
    # The start-up run has one label, whose commit shows that the labels' consumer has started.
    labelled = frame[frame[data.label] == 1][:1], frame
    labels_topics = [create_labels_topic(cluster, rows, data) for rows in labelled]
    topics = environment.create_topics(frame.drop(columns=data.label), data.card)
    inputs = list(zip(topics, labels_topics, strict=True))

    def run_quix(topics):
        workload = Workload(topics[0], model, rules, writes_scores=True)
        return run_until_committed(cluster, QUIX, workload, labels_topic=topics[1])

    def run_scorer(topics):
        location = environment.create_store("valkey")
        return environment.run_scorer(
            topics[0], model, location, *rules, labels_topic=topics[1], writes_scores=True
        )

    runs = {QUIX.name: run_quix, "fraudstream, valkey": run_scorer}
    cases = {key: partial(measure_rate, run, inputs, len(frame)) for key, run in runs.items()}
    rounds = compare_cases(f"{name}, {len(frame):,} records", cases, environment.options.rounds)
    scores_topics = [
        topic for each in rounds.values() for topic in get_values(each, "scores_topic")
    ]
    verify_scores(map(cluster.read_json, scores_topics), frame[data.identifier].astype(str))
    print_common_alerts(cluster, rounds)
    return rounds


def verify_scores(runs, transaction_ids):
    """Each of `runs` must have one score record per transaction, and all must have the same
    matches of the rules that don't depend on the order of consumption."""
    names = {rule.name for rule in RULES if not rule.depends_on_order}
    expected_ids, expected_matches = sorted(transaction_ids), None
    for records in runs:
        scored_ids = sorted(record["transaction_id"] for record in records)
        assert scored_ids == expected_ids, "Score records are missing or duplicated"
        matches = {
            (record["transaction_id"], name)
            for record in records
            for name in names.intersection(record["rules"])
        }
        expected_matches = matches if expected_matches is None else expected_matches
        assert matches == expected_matches, f"Rule matches differ: {matches ^ expected_matches}"


def compare_backfilled(environment, title, cases, card_column):
    """`cases` has a model, the rows to backfill and the rows to stream, by name."""

    def measure_from_snapshot(model, snapshot, topics, row_count):
        environment.restore_snapshot(snapshot)
        run = partial(environment.run_scorer, model=model, location=environment.valkey.url)
        return measure_rate(run, topics, row_count)

    measures = {}
    for name, (model, past, rows) in cases.items():
        environment.create_store("valkey", model, past)
        snapshot = environment.save_snapshot(name)
        topics = environment.create_topics(rows, card_column)
        measures[name] = partial(measure_from_snapshot, model, snapshot, topics, len(rows))
    return compare_cases(title, measures, environment.options.rounds)


def split_handbook(environment):
    """Return 41 days to backfill, and the rows that follow them."""
    frame = read_frame(environment.get_path("handbook"))
    is_past = frame["TX_DATETIME"] < "2018-08-08"
    past = frame[is_past & (frame["TX_DATETIME"] >= "2018-06-28")]
    return past, frame[~is_past][: environment.options.rows]


def run_busy_entities(environment):
    """The Handbook's 10,000 payments a day all go to one terminal, one card, or a few."""
    model, (past, rows) = environment.train_model("handbook"), split_handbook(environment)
    changes = {
        "usual": lambda frame: frame,
        "one merchant": lambda frame: frame.assign(TERMINAL_ID=1),
        "one card": lambda frame: frame.assign(CUSTOMER_ID=1),
        "30 merchants": lambda frame: frame.assign(TERMINAL_ID=frame["TERMINAL_ID"] % 30),
        "500 merchants": lambda frame: frame.assign(TERMINAL_ID=frame["TERMINAL_ID"] % 500),
    }
    cases = {name: (model, change(past), change(rows)) for name, change in changes.items()}
    return compare_backfilled(environment, "busy entities, on Valkey", cases, "CUSTOMER_ID")


def run_labels(environment):
    past, rows = split_handbook(environment)
    options = {"history alone": (), "with label features": _LABEL_OPTIONS}
    cases = {
        name: (environment.train_model("handbook", *each), past, rows)
        for name, each in options.items()
    }
    return compare_backfilled(environment, "label features, on Valkey", cases, "CUSTOMER_ID")


def run_memory(environment):
    """`--cards` cards with two payments each, then a hundredth as many with 60 each.

    The case with few merchants shows the cost of lists that a lagging partition keeps unsummarized.
    """
    model, rng = environment.train_model("handbook"), np.random.default_rng(0)

    def generate_frame(card_count, event_count, merchant_count):
        count = card_count * event_count
        return pd.DataFrame(
            {
                "TRANSACTION_ID": np.arange(count),
                "TX_DATETIME": 1_700_000_000 + np.sort(rng.integers(30 * _DAY, size=count)),
                "CUSTOMER_ID": rng.permutation(count) % card_count,
                "TERMINAL_ID": rng.integers(merchant_count, size=count),
                "TX_AMOUNT": rng.lognormal(3.5, 0.3, count).round(2),
            }
        )

    cards, results = environment.options.cards, {}
    cases = (cards, 2, cards), (cards, 2, 100), (cards // 100, 60, 100)
    for card_count, event_count, merchant_count in cases:
        frame = generate_frame(card_count, event_count, merchant_count)
        name = f"{card_count:,} cards of {event_count} payments, {merchant_count:,} merchants"
        topic = create_raw_topic(environment.cluster, frame, "CUSTOMER_ID")
        for store in STORES:
            location = environment.create_store(store)
            initial_bytes = environment.valkey.client.info()["used_memory"]
            result = environment.run_scorer(topic, model, location)
            if store == "valkey":
                store_bytes = environment.valkey.client.info()["used_memory"] - initial_bytes
            else:  # The file may be sparse.
                store_bytes = 512 * (location / "data.mdb").stat().st_blocks
            quarters = np.array_split(result.heap_megabytes, 4)
            results[f"{name}, {store}"] = {
                "bytes_per_card": store_bytes / card_count,
                "megabytes": [quarter.max() for quarter in quarters],
                "per_cpu_second": len(frame) / result.cpu_seconds,
            }
    header = ["case", "store's bytes per card", "scorer's peak heap MB by quarter"]
    rows = [
        [
            name,
            f"{each['bytes_per_card']:,.0f}",
            ", ".join(f"{peak:.0f}" for peak in each["megabytes"]),
            f"{each['per_cpu_second']:,.0f}",
        ]
        for name, each in results.items()
    ]
    print_table([*header, "records per CPU-second, with start-up"], rows)
    return results


def run_order(environment):
    """The latest 20% as a backlog on six partitions, which the scorer fetches out of step."""
    cases = [(name, ()) for name in environment.options.data] + [("handbook", _LABEL_OPTIONS)]
    for name, options in cases:
        data, model = DATA_SETS[name], environment.train_model(name, *options)
        frame = read_frame(path := environment.get_path(name))
        past, rows = frame[: (start := int(0.8 * len(frame)))], frame[start:]
        output_path = environment.directory / "scores.parquet"
        run_fraudstream("score", path, "--model", model, "--history", path, "--out", output_path)
        offline = pd.read_parquet(output_path)["score"][start:]
        location = environment.create_store("valkey", model, past)
        if options:
            _store_labels(model, path, location)
        topic = create_raw_topic(environment.cluster, rows, data.card)
        scores_topic = environment.run_scorer(
            topic, model, location, writes_scores=True
        ).scores_topic
        scores = {
            r["transaction_id"]: r["score"] for r in environment.cluster.read_json(scores_topic)
        }
        online = rows[data.identifier].astype(str).map(scores)
        precisions = (average_precision_score(rows[data.label], each) for each in (offline, online))
        print(
            f"  {' '.join([name, *options])}: AP offline %.4f, in a backlog %.4f"
            % tuple(precisions),
            flush=True,
        )


def _store_labels(model, path, location):
    """Stands in for `feedback`, which is ahead of the scorer in a backlog."""
    history, metadata = History.open(location, create=False), Model.load(model).metadata
    events = read_events([Table(path)], metadata.history.schema, history.hasher)
    labels = events.read_model_labels(
        metadata.history, metadata.training.label_column, HistoryOptions()
    )
    history.store.write({}, {}, serialize_appends(labels.labels, labels.keys), _DAY)


def run_training(environment):
    for row_count in (1_000_000, 10_000_000):
        path, model = environment.directory / "raw.csv", environment.directory / "model.onnx"
        run_fraudstream("data", "synth", "--raw", "--rows", row_count, "--out", path)
        command = [*FRAUDSTREAM, "train", path, "--out", model, "--force"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        seconds, gigabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9
        print(
            f"  {row_count:,} rows: {seconds:.0f} CPU-s, peak {gigabytes:.2f} GB",
            flush=True,
        )


PARTS = {
    "raw-job": run_raw_job,
    "throughput": run_throughput,
    "busy": run_busy_entities,
    "labels": run_labels,
    "memory": run_memory,
    "order": run_order,
    "training": run_training,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="default: all")
    parser.add_argument("--data", nargs="+", choices=DATA_SETS, default=list(DATA_SETS))
    parser.add_argument(
        "--rows", type=int, default=120_000, help="records to stream; default: %(default)s"
    )
    parser.add_argument("--cards", type=int, default=1_000_000, help="for the part `memory`")
    parser.add_argument("--rounds", type=int, default=DEFAULT_ROUND_COUNT)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as name,
        LocalKafka(name) as broker,
        ValkeyServer(name) as valkey,
    ):
        os.environ |= {
            "FRAUDSTREAM_HISTORY_SECRET": os.urandom(16).hex(),
            "BENCHMARK_DIRECTORY": name,
        }
        environment = Environment(Cluster(broker.bootstrap), valkey, Path(name), options)
        for part in options.parts or PARTS:
            print(f"## {part}\n", flush=True)
            start_time, results = time.monotonic(), PARTS[part](environment)
            print(f"Duration: {time.monotonic() - start_time:.0f} s")
            if results:
                save_results(f"history-{part}", options, results)


if __name__ == "__main__":
    main()
