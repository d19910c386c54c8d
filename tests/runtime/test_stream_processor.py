"""Commit order, aborts, rebalances and shutdown, on the in-memory backend."""

import random

import pytest

from fraudstream.kafka.protocols import FatalKafkaError, RetriableKafkaError
from fraudstream.serde.parsing import RegistryUnavailableError
from fraudstream.serving.processor import ScoringProcessor
from fraudstream.serving.topics import Topics
from tests.support.memory_client import MemoryConsumer
from tests.support.scorer import build_fraud, build_legitimate

COMMIT_REQUESTS = ("begin", "send", "flush", "commit_transaction", "commit_response")
FAILURE = RetriableKafkaError("Injected failure")


def start_group(memory):
    """Commit the group's initial offsets, so that the next commit is one with outputs."""
    memory.run_until_idle()
    memory.cluster.requests.clear()


def skip_injection():
    pass


@pytest.mark.parametrize(
    ("exactly_once", "expected"),
    [(True, list(COMMIT_REQUESTS)), (False, ["send", "flush", "commit_offsets"])],
)
def test_outputs_are_acknowledged_before_offsets_are_committed(memory, exactly_once, expected):
    start_group(memory)
    memory.send([build_fraud(), build_legitimate(), b"{"], partition=1)
    memory.run_until_idle(exactly_once=exactly_once)
    requests = memory.cluster.requests
    start = requests.index(expected[0])
    assert requests[start : start + len(expected)] == expected
    assert requests.count(expected[-1]) == 1
    assert memory.get_committed_offsets() == {0: 0, 1: 3, 2: 0}


def test_an_idle_topic_causes_no_commit(memory):
    start_group(memory)
    memory.run_until_idle()
    assert "begin" not in memory.cluster.requests


@pytest.mark.parametrize("request_name", ["connect", "poll", "fetch_offsets", *COMMIT_REQUESTS])
def test_a_failed_request_neither_loses_nor_repeats_an_output(memory, request_name):
    start_group(memory)
    memory.send([build_fraud("a"), b"{", build_fraud("b"), build_legitimate()])
    memory.cluster.inject(request_name, FAILURE)
    memory.run_until_idle()
    assert memory.read_alerted_ids() == ["a", "b"]
    assert len(memory.cluster.read(memory.dead_letters)) == 1
    assert sum(memory.get_committed_offsets().values()) == 4


def test_an_aborted_transaction_is_not_counted_and_its_producer_is_replaced(memory):
    start_group(memory)
    memory.send([build_fraud()])
    memory.cluster.inject("commit_transaction", FAILURE)
    get_metric = memory.run_until_idle()
    (log,) = memory.cluster.topics[memory.alerts].logs
    assert [transaction.state for record, transaction in log.entries if record] == [
        "aborted",
        "committed",
    ]
    assert get_metric("transactions_total", outcome="alert") == get_metric("recoveries_total") == 1


def test_a_fatal_error_leaves_the_offsets_unchanged(memory):
    start_group(memory)
    memory.send([build_fraud()])
    memory.cluster.inject("flush", FatalKafkaError("Not authorized"))
    with pytest.raises(FatalKafkaError):
        memory.run_until_idle()
    assert (memory.read_alerted_ids(), memory.get_committed_offsets()) == ([], {0: 0, 1: 0, 2: 0})


def test_backoff_doubles_up_to_a_limit(memory):
    memory.cluster.inject("connect", *[FAILURE] * 8)
    memory.run_until_idle()
    assert memory.shutdown.timeouts == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5]


def test_a_rebalance_discards_the_pending_outputs_of_revoked_partitions(memory):
    start_group(memory)
    for partition in range(3):
        memory.send([b"{"], partition=partition)
    other_member = MemoryConsumer(memory.cluster, memory.input, memory.group)
    # The first poll joins, the second returns the records, and the third rebalances.
    memory.cluster.inject(
        "poll", skip_injection, skip_injection, lambda: other_member.subscribe(print)
    )
    memory.cluster.inject("poll", skip_injection, memory.shutdown.set)
    get_metric = memory.run_until_idle(until_idle=None)
    sources = [dict(m.headers())["error.source"] for m in memory.cluster.read(memory.dead_letters)]
    assert sources == [b"input-0-0", b"input-2-0"]
    assert memory.get_committed_offsets() == {0: 1, 1: 0, 2: 1}
    assert get_metric("rebalances_total", event="revoked") == 1


def test_an_evicted_member_is_fenced(memory):
    start_group(memory)
    memory.send([build_fraud()])

    def replace_member():
        memory.cluster.groups[memory.group].set_members([])
        memory.run_until_idle()

    memory.cluster.inject("commit_transaction", replace_member)
    get_metric = memory.run_until_idle()
    assert memory.read_alerted_ids() == ["fraud"]
    assert get_metric("transactions_total", outcome="alert") == 0


def test_shutdown_commits_the_last_batch_and_leaves_the_group(memory):
    start_group(memory)
    memory.send([build_legitimate()] * 5, partition=0)
    memory.cluster.inject("poll", skip_injection, memory.shutdown.set)
    memory.run_until_idle(until_idle=None)
    assert memory.get_committed_offsets()[0] == 5
    assert memory.cluster.groups[memory.group].members == []


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_batch_is_retried_while_the_registry_is_unavailable(memory, monkeypatch, is_stopped):
    process_batch, failures = ScoringProcessor.process_batch, [RegistryUnavailableError("503")] * 2

    def fail_twice(*arguments):
        if not failures:
            return process_batch(*arguments)
        if is_stopped:
            memory.shutdown.set()
        raise failures.pop()

    monkeypatch.setattr(ScoringProcessor, "process_batch", fail_twice)
    memory.send([build_fraud()], partition=0)
    memory.run_until_idle()
    assert memory.read_alerted_ids() == ([] if is_stopped else ["fraud"])
    assert memory.get_committed_offsets()[0] == (0 if is_stopped else 1)


@pytest.mark.parametrize("seed", range(20))
def test_random_failures_and_evictions_leave_one_output_per_record(memory, seed):
    rng, names = random.Random(seed), []

    def send_fraud():
        names.append(f"{len(names):03}")
        memory.send([build_fraud(names[-1]), build_legitimate()])

    def remove_member():
        memory.cluster.groups[memory.group].set_members([])

    send_fraud()
    for request in ("poll", *COMMIT_REQUESTS):
        actions = rng.choices([send_fraud, remove_member, FAILURE], [8, 1, 1], k=15)
        memory.cluster.inject(request, *actions)
    while len(names) * 2 > sum(memory.get_committed_offsets().values()):
        memory.run_until_idle()
    assert memory.read_alerted_ids() == names


def test_dead_letters_are_rescored_once(memory, caplog):
    records = [{"transaction_id": f"t{n}", "a": 1, "b": 1, "pay": {"sum": 9}} for n in range(30)]
    memory.send(records)
    memory.run_until_idle()
    (summary,) = (message for message in caplog.messages if "Dead-lettered" in message)
    assert "missing_feature: Amount" in summary
    topics = Topics(memory.dead_letters, memory.alerts, "dead-again")
    for _ in range(2):
        memory.run_until_idle(["Amount=pay.sum"], topics=topics, group="again")
    assert memory.read_alerted_ids() == sorted(record["transaction_id"] for record in records)
