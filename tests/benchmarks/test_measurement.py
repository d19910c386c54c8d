"""The benchmark's arithmetic, and its checks of the contenders' outputs."""

from functools import partial
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.history import verify_scores
from benchmarks.results import print_ratios, run_rounds
from benchmarks.runner import AlertVerifier, Progress
from benchmarks.stream import parse_options
from benchmarks.throughput import compute_rates, list_cases, list_comparisons
from benchmarks.workloads import PARTITION_COUNT, Workload


def create_verifier(alert_rows, row_count=20, pass_count=2):
    workload = Workload(
        "topic", None, row_count=row_count, pass_count=pass_count, alert_rows=alert_rows
    )
    return AlertVerifier(workload)


def test_rounds_are_interleaved_in_alternating_order():
    calls = count()
    rounds = run_rounds({name: partial(next, calls) for name in "ab"}, 3)
    assert rounds == {"a": [0, 3, 4], "b": [1, 2, 5]}


def test_a_ratio_is_the_median_of_the_per_round_ratios(capsys):
    rates = {"a": (1, 4, 30), "b": (2, 1, 10)}
    rounds = {name: [{"rate": rate} for rate in each] for name, each in rates.items()}
    print_ratios("ratio", rounds, [("a", "b"), ("a", "not run")], "rate")
    _, _, row = capsys.readouterr().out.strip().splitlines()
    assert [cell.strip() for cell in row.strip("|").split("|")] == ["a ÷ b", "3.00", "0.50", "4.00"]


def test_rates_exclude_startup_and_warm_up():
    warm_up = [Progress(10 * index, 5 + index, index, 50) for index in range(2)]
    steady = (Progress(100 * index, 7 + index, 2 + 2 * index, 60) for index in count(1))
    rates = compute_rates((sample for part in (warm_up, steady) for sample in part), 2, 3, 10_000)
    assert (rates["per_cpu_second"], rates["per_second"]) == pytest.approx((100, 50))
    assert (rates["measured_cpu_seconds"], rates["measured_records"]) == (3, 300)


def test_a_topic_that_is_too_short_is_an_error():
    with pytest.raises(AssertionError, match="raise --passes"):
        compute_rates(iter([Progress(10, 1, 1, 50), Progress(100, 2, 2, 50)]), 1, 3, 100)


@settings(derandomize=True, deadline=None)
@given(st.sets(st.integers(0, 19), min_size=1), st.integers(1, 3))
def test_progress_counts_the_records_up_to_each_partitions_latest_alert(alert_rows, pass_count):
    verifier = create_verifier(sorted(alert_rows), pass_count=pass_count)
    consumed_counts, alerted_counts = [0] * PARTITION_COUNT, [0] * PARTITION_COUNT
    for row in list(range(20)) * pass_count:
        partition = row % PARTITION_COUNT
        consumed_counts[partition] += 1
        if row in alert_rows:
            assert not verifier.is_complete
            verifier.add_alert(row)
            alerted_counts[partition] = consumed_counts[partition]
            assert verifier.record_count == sum(alerted_counts)
    assert verifier.is_complete


@pytest.mark.parametrize(
    "rows",
    [[7], [1, 1], [1, 13], [2], [1, 7, 1, 7, 1]],
    ids=["missing", "duplicate", "wrong row", "wrong partition", "after the end"],
)
def test_a_wrong_alert_is_an_error(rows):
    verifier = create_verifier([1, 7])
    for row in rows[:-1]:
        verifier.add_alert(row)
    with pytest.raises(AssertionError, match=f"for row {rows[-1]}"):
        verifier.add_alert(rows[-1])


def test_each_scorer_is_compared_with_other_contenders_and_its_own_baseline():
    arguments = (
        "--workloads json scores-topic --contenders librdkafka kafka-python quix --baseline b"
    )
    to_contenders, to_json = list_comparisons(list_cases(parse_options(arguments.split())))
    scorer = "fraudstream, librdkafka"
    assert [pair for pair in to_contenders + to_json if pair[0].startswith(scorer)] == [
        (scorer, "Quix Streams"),
        (scorer, "baseline, librdkafka"),
        (f"{scorer} (scores-topic)", "baseline, librdkafka (scores-topic)"),
        (f"{scorer} (scores-topic)", "bare consume-and-produce loop (scores-topic)"),
        (f"{scorer} (scores-topic)", scorer),
    ]


@pytest.mark.parametrize(
    ("second_run", "error"),
    [
        ([("1", ["velocity"])], "missing or duplicated"),
        ([("1", ["velocity"]), ("2", []), ("2", [])], "missing or duplicated"),
        ([("1", []), ("2", [])], "Rule matches differ"),
    ],
)
def test_raw_job_runs_must_agree(second_run, error):
    def build_records(run):
        return [{"transaction_id": identifier, "rules": rules} for identifier, rules in run]

    first_run = build_records([("1", ["velocity"]), ("2", [])])
    reordered_run = build_records([("2", ["compromised-merchant"]), ("1", ["velocity"])])
    verify_scores([first_run, reordered_run], ["1", "2"])
    with pytest.raises(AssertionError, match=error):
        verify_scores([first_run, build_records(second_run)], ["1", "2"])
