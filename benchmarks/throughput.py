"""Steady-state records per CPU-second on a preloaded topic."""

import os
from functools import partial
from statistics import linear_regression, median

from benchmarks.chart import draw_chart
from benchmarks.programs import CONTENDERS, Contender, create_baseline
from benchmarks.results import (
    CACHE,
    format_median,
    format_spread,
    get_values,
    print_ratios,
    print_table,
    run_rounds,
)
from benchmarks.runner import iter_progress, start_contender
from tests.support.kafka import CLIENTS

_MAX_WARM_UP_FRACTION = 0.5
_BARE_SCORES = Contender(
    "bare consume-and-produce loop",
    "bare_scores",
    guarantee=CONTENDERS["bare-librdkafka"].guarantee,
)


def compute_rates(samples, warm_up_cpu_seconds, measured_cpu_seconds, record_count):
    """Fit the rates to the Progress `samples` that follow the warm-up, and stop consuming them
    after `measured_cpu_seconds`. A short topic, of `record_count`, shortens both periods."""
    first, measured = next(samples), []
    for sample in samples:
        is_warm = sample.cpu_seconds - first.cpu_seconds >= warm_up_cpu_seconds
        if is_warm or sample.record_count >= _MAX_WARM_UP_FRACTION * record_count:
            measured.append(sample)
            if sample.cpu_seconds - measured[0].cpu_seconds >= measured_cpu_seconds:
                break
    assert measured and measured[-1].cpu_seconds > measured[0].cpu_seconds, (  # noqa: PT018
        f"{record_count:,} records are too few to measure a rate: raise --passes"
    )
    record_counts, cpu_seconds, wall_seconds, megabytes = zip(*measured, strict=True)
    return {
        "per_cpu_second": linear_regression(cpu_seconds, record_counts).slope,
        "per_second": linear_regression(wall_seconds, record_counts).slope,
        "megabytes": max(megabytes),
        "warm_up_cpu_seconds": cpu_seconds[0] - first.cpu_seconds,
        "measured_cpu_seconds": cpu_seconds[-1] - cpu_seconds[0],
        "measured_records": record_counts[-1] - record_counts[0],
    }


def measure_throughput(cluster, contender, workload, cpu_seconds):
    with start_contender(cluster, contender, workload) as run:
        samples = iter_progress(run, workload)
        rates = compute_rates(
            samples, contender.warm_up_cpu_seconds, cpu_seconds, workload.record_count
        )
    if run.scores_topic:
        score_count = sum(cluster.get_end_offsets(run.scores_topic).values())
        assert score_count >= rates["measured_records"], f"{contender.name} omitted score records"
        cluster.admin.delete_topics([run.scores_topic])[run.scores_topic].result()
    return rates


def list_cases(options):
    """Return the workload name and the contender of each case."""
    cases = []
    for workload in options.workloads:
        if workload == "json":
            keys = [key for key in CONTENDERS if key in (options.contenders or CONTENDERS)]
        else:  # By default, only fraudstream's faster client reads the other workloads.
            keys = [key for key in CLIENTS if key in (options.contenders or ["librdkafka"])]
        for key in keys:
            cases.append((workload, CONTENDERS[key]))
            if options.baseline and key in CLIENTS:
                cases.append((workload, create_baseline(key, options.baseline)))
            if (workload, key) == ("scores-topic", "librdkafka"):
                cases.append((workload, _BARE_SCORES))
    return cases


def name_case(workload, contender):
    return contender.name if workload == "json" else f"{contender.name} ({workload})"


def list_comparisons(cases):
    """Return the case names of fraudstream's ratios: to other contenders, then to plain JSON."""
    scorers = [(name, each) for name, each in cases if each in map(CONTENDERS.get, CLIENTS)]
    to_contenders = [
        (name_case(workload, scorer), name_case(workload, other))
        for workload, scorer in scorers
        for other_workload, other in cases
        if other_workload == workload and (other.module or _is_baseline(other, scorer))
    ]
    to_json = [(name_case(name, each), each.name) for name, each in scorers if name != "json"]
    return to_contenders, to_json


def _is_baseline(contender, scorer):
    return contender != scorer and contender.client == scorer.client


def run_throughput(factory, options):
    cases = list_cases(options)
    workloads = {name: factory.build(name) for name in dict(cases)}
    for _, contender in cases:
        contender.build_command()  # Installs it.
    os.sync()  # Otherwise the topics are written to disk during the first round.
    measure = partial(measure_throughput, factory.cluster, cpu_seconds=options.seconds)
    rounds = run_rounds(
        {name_case(name, each): partial(measure, each, workloads[name]) for name, each in cases},
        options.rounds,
    )
    _print_rates(cases, rounds)
    for pairs in list_comparisons(cases):
        print_ratios("ratio of records per CPU-second", rounds, pairs, "per_cpu_second")
    if names := [contender.name for workload, contender in cases if workload == "json"]:
        rates = {name: median(get_values(rounds[name], "per_cpu_second")) for name in names}
        draw_chart(rates, CACHE)
    return rounds


def _print_rates(cases, rounds):
    header = ["contender", "guarantee", "batches", "records per CPU-second", "lowest", "highest"]
    rows = [
        [
            name := name_case(workload, contender),
            *contender.describe(),
            *format_spread(get_values(rounds[name], "per_cpu_second"), ",.0f"),
            format_median(rounds[name], "per_second"),
            f"{max(get_values(rounds[name], 'megabytes')):,.0f}",
        ]
        for workload, contender in cases
    ]
    print_table([*header, "per second", "peak MB"], rows)
