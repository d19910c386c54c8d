"""Time from produce until a read_committed consumer sees the alert, under open-loop load."""

import itertools
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from functools import partial

import numpy as np

from benchmarks.programs import CONTENDERS, Contender, create_baseline, select_clients
from benchmarks.results import format_spread, get_values, print_ratios, print_table, run_rounds
from benchmarks.rule_files import write_rules
from benchmarks.runner import start_contender
from benchmarks.workloads import PARTITION_COUNT, Workload
from tests.support.environment import wait_until
from tests.support.kafka import make_unique_name

RECORDS_PER_SECOND = 5000
_WARM_UP_RECORDS, _MEASURED_RECORDS = 10_000, 25_000
_ALERT_FRACTION, _MIN_ALERT_COUNT = 0.05, 1000
_DRAIN_TIMEOUT_SECONDS = 60


def run_latency(factory, options):
    alert_rate = factory.find_alert_rate(_ALERT_FRACTION)
    records = _build_records(factory.json_values, factory.find_alert_rows(alert_rate=alert_rate))
    # Each run has a new topic.
    plain = Workload("", factory.train_model(), ("--alert-rate", str(alert_rate)))
    cases, pairs = {}, []
    for client in select_clients(options):
        pass_through, scorer = f"pass-through, {client}", CONTENDERS[client]
        cases[pass_through] = Contender(pass_through, "pass_through", client), plain
        cases[scorer.name] = scorer, plain
        pairs.append((scorer.name, pass_through))
        if "rules" in options.workloads:
            rules = ("--rules", str(write_rules(factory.directory / "rules")))
            name = f"{scorer.name} (rules)"
            cases[name] = scorer, replace(plain, options=plain.options + rules)
            pairs += [(name, pass_through), (name, scorer.name)]
        if options.baseline:
            baseline = create_baseline(client, options.baseline)
            cases[baseline.name] = baseline, plain
            pairs.append((scorer.name, baseline.name))
    measure = partial(_measure_latency, factory.cluster, records)
    rounds = run_rounds(
        {name: partial(measure, *case) for name, case in cases.items()}, options.rounds
    )
    rows = [
        [
            name,
            f"{min(get_values(each, 'alerts')):,}",
            *format_spread(get_values(each, "p50_ms"), ".1f"),
            *format_spread(get_values(each, "p99_ms"), ".1f"),
        ]
        for name, each in rounds.items()
    ]
    spread = ["lowest", "highest"]
    print_table(["exactly-once", "alerts per round", "p50 ms", *spread, "p99 ms", *spread], rows)
    print_ratios("ratio of p50", rounds, pairs, "p50_ms")
    print_ratios("ratio of p99", rounds, pairs, "p99_ms")
    return rounds


def _build_records(values, alert_rows):
    """Return shuffled values with their keys. The pass-through has no model, so a record that
    must alert has its transaction id as the key."""
    keys = {row: str(row) for row in alert_rows}
    records = [(value, keys.get(row)) for row, value in enumerate(values)]
    random.Random(0).shuffle(records)
    return list(itertools.islice(itertools.cycle(records), _WARM_UP_RECORDS + _MEASURED_RECORDS))


def _measure_latency(cluster, records, contender, workload):
    topic = cluster.create_topic(make_unique_name("live"), PARTITION_COUNT)
    expected_ids, alerts = [key for _, key in records if key], []
    producer = cluster.create_producer(
        linger_ms=1, sticky_partitioning_linger_ms=10, socket_nagle_disable=True
    )
    producer.produce(topic, *next(record for record in records if record[1]))
    with (
        start_contender(cluster, contender, replace(workload, topic=topic)) as run,
        ThreadPoolExecutor(1) as executor,
    ):
        wait_until(run.poll_alerts, "the alert that shows readiness")
        start_time = time.time()
        load = executor.submit(_generate_load, producer, topic, records, start_time)
        deadline = start_time + len(records) / RECORDS_PER_SECOND + _DRAIN_TIMEOUT_SECONDS
        while len(alerts) < len(expected_ids) and time.time() < deadline:
            messages, arrival_time = run.poll_alerts(), time.time()
            alerts += [(json.loads(message.value()), arrival_time) for message in messages]
        load.result()
    alerted_ids = sorted(alert["transaction_id"] for alert, _ in alerts)
    assert alerted_ids == sorted(expected_ids), f"{contender.name} sent wrong alerts"
    warm_up_end = start_time + _WARM_UP_RECORDS / RECORDS_PER_SECOND
    latencies = [
        1000 * (arrival_time - send_time)
        for alert, arrival_time in alerts
        if (send_time := datetime.fromisoformat(alert["event_time"]).timestamp()) >= warm_up_end
    ]
    assert len(latencies) >= _MIN_ALERT_COUNT, f"{len(latencies)} alerts are too few for a p99"
    p50_ms, p99_ms = np.percentile(latencies, [50, 99]).tolist()
    return {
        "alerts": len(latencies),
        "p50_ms": p50_ms,
        "p99_ms": p99_ms,
        "latencies_ms": np.round(latencies, 1).tolist(),
    }


def _generate_load(producer, topic, records, start_time):
    """Each timestamp is the scheduled send time, which avoids coordinated omission."""
    for index, (value, key) in enumerate(records):
        scheduled_time = start_time + index / RECORDS_PER_SECOND
        if scheduled_time > time.time():
            time.sleep(0.001)
            producer.poll(0)
        producer.produce(topic, value, key, timestamp=round(1000 * scheduled_time))
    assert producer.flush(_DRAIN_TIMEOUT_SECONDS) == 0
