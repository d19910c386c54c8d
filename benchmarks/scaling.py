"""Two scorers in one consumer group against one scorer, on the same backlog."""

import os
from contextlib import suppress
from functools import partial
from itertools import dropwhile

from confluent_kafka import ConsumerGroupState, KafkaException

from benchmarks.programs import CONTENDERS, select_clients
from benchmarks.results import format_median, print_ratios, print_table, run_rounds
from benchmarks.runner import iter_progress, start_contender
from benchmarks.throughput import compute_rates

# The first member consumes alone until the group has rebalanced.
_BACKLOG_MULTIPLE = 3
_GROUP_SIZES = {"one scorer": 1, "two scorers": 2}


def run_scaling(factory, options):
    workload = factory.build_backlog(_BACKLOG_MULTIPLE * factory.pass_count)
    os.sync()
    clients, measure = select_clients(options), partial(_measure_group, factory.cluster, workload)
    cases = {
        f"{name}, {client}": partial(measure, CONTENDERS[client], size, options.seconds)
        for client in clients
        for name, size in _GROUP_SIZES.items()
    }
    rounds = run_rounds(cases, options.rounds)
    columns = {"per_second": ",.0f", "per_cpu_second": ",.0f", "cores": ".2f"}
    print_table(
        ["group", "records per second", "per CPU-second", f"cores used, of {os.cpu_count()}"],
        [
            [name, *(format_median(each, *column) for column in columns.items())]
            for name, each in rounds.items()
        ],
    )
    pairs = [(f"two scorers, {client}", f"one scorer, {client}") for client in clients]
    print_ratios("ratio of records per second", rounds, pairs, "per_second")
    print_ratios("ratio of records per CPU-second", rounds, pairs, "per_cpu_second")
    return rounds


def _measure_group(cluster, workload, contender, size, cpu_seconds):
    with start_contender(cluster, contender, workload, size) as run:
        samples = dropwhile(
            lambda _: not _is_stable(cluster, run.group, size), iter_progress(run, workload)
        )
        rates = compute_rates(
            samples, size * contender.warm_up_cpu_seconds, size * cpu_seconds, workload.record_count
        )
    return rates | {"cores": rates["per_second"] / rates["per_cpu_second"]}


def _is_stable(cluster, group, size):
    with suppress(KafkaException):  # The group's coordinator may still be loading.
        description = cluster.admin.describe_consumer_groups([group])[group].result()
        assigned = [member for member in description.members if member.assignment.topic_partitions]
        return description.state == ConsumerGroupState.STABLE and len(assigned) == size
