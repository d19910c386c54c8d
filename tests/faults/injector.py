"""Injects faults into one consumer group on a replicated cluster, while its scorers commit."""

import json
import random
import signal
import threading
import time
from contextlib import ExitStack, closing, suppress

from confluent_kafka import KafkaException, TopicPartition

from tests.faults.proxy import (
    END_TRANSACTION,
    PRODUCE,
    TRANSACTION_OFFSETS,
    drop_request,
    drop_response,
)
from tests.faults.traffic import Traffic
from tests.support.environment import wait_until

FETCH = 1
_REQUEST_TYPES = (FETCH, PRODUCE, TRANSACTION_OFFSETS, END_TRANSACTION)
# Each batch costs a transaction, and three brokers and all scorers share the machine.
_RECORDS_PER_SECOND, _LINGER_MS = 50, 400
_MAX_SCORER_COUNT = 3


def forward_request(request, upstream):
    upstream.sendall(request)


def wait_until_replicated(cluster):
    """Wait until every replica is in sync, so that another broker can fail."""

    def is_replicated():
        time.sleep(0.25)  # Limits the rate of metadata requests.
        with suppress(KafkaException):
            topics = cluster.admin.list_topics(timeout=3).topics.values()
            partitions = [partition for topic in topics for partition in topic.partitions.values()]
            return all(len(partition.isrs) == len(partition.replicas) for partition in partitions)

    wait_until(is_replicated, "all replicas to be in sync", timeout=180)


class FaultInjector:
    """Each fault method returns the seconds until every input partition had new visible output.

    `proxies[index]` carries only this group's connections to `brokers[index]`. A fault fires when
    a proxy sees a request, so it hits an active scorer, or the broker that serves that request.
    `broker_lock` is shared by all groups, so that at most one broker is down.
    """

    def __init__(self, deployment, brokers, proxies, broker_lock, seed):
        self._deployment, self._brokers, self._proxies = deployment, brokers, proxies
        self._broker_lock, self._seed, self._rng = broker_lock, seed, random.Random(seed)
        self._scorers = []

    def __enter__(self):
        deployment, cluster = self._deployment, self._deployment.cluster
        self._input_partitions = set(cluster.list_partitions(deployment.input))
        cluster.create_topic(deployment.scores)
        self._start_scorer()
        with ExitStack() as stack:
            consumer = cluster.create_consumer(
                **{"fetch.wait.max.ms": 250, "reconnect.backoff.max.ms": 500}
            )
            self._consumer = stack.enter_context(closing(consumer))
            consumer.assign([TopicPartition(deployment.scores, 0, 0)])
            stack.enter_context(Traffic(deployment, self._seed, _RECORDS_PER_SECOND, _LINGER_MS))
            self._measure_recovery(time.time())
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._exit_stack.close()

    def kill_scorer(self):
        scorer = self._choose_scorer()
        fault_time = self._inject_on_request(
            self._rng.choice(_REQUEST_TYPES), lambda _: scorer.kill()
        )
        self._scorers.remove(scorer)
        self._start_scorer()
        return self._measure_recovery(fault_time)

    def freeze_scorer(self):
        """The freeze may outlast the session and transaction timeouts. Recovery starts after it."""
        process = self._choose_scorer().process
        request_type = self._rng.choice(_REQUEST_TYPES)
        self._inject_on_request(request_type, lambda _: process.send_signal(signal.SIGSTOP))
        time.sleep(self._rng.uniform(1, 12))  # The duration of the fault.
        process.send_signal(signal.SIGCONT)
        return self._measure_recovery(time.time())

    def scale_group(self):
        scorer, fault_time = self._choose_scorer(), time.time()
        scorer_count = len(self._scorers)
        if scorer_count == 1 or (scorer_count < _MAX_SCORER_COUNT and self._rng.random() < 0.2):
            self._wait_for_commit(self._start_scorer())
        else:
            self._scorers.remove(scorer)
            scorer.stop()
        return time.time() - fault_time + self._measure_recovery(time.time())

    def drop_connection(self):
        self._choose_scorer()
        action = self._rng.choice([drop_request, drop_response])
        fault_time = self._inject_on_request(
            self._rng.choice(_REQUEST_TYPES), lambda _: None, action
        )
        return self._measure_recovery(fault_time)

    def kill_partition_leader(self):
        return self._kill_broker(self._rng.choice([FETCH, PRODUCE]))

    def kill_group_coordinator(self):
        return self._kill_broker(TRANSACTION_OFFSETS)

    def kill_transaction_coordinator(self):
        return self._kill_broker(END_TRANSACTION)

    def restart_brokers(self):
        """A rolling restart. Return the longest recovery after a broker has stopped."""
        recoveries = []
        with self._broker_lock:
            for broker in self._brokers:
                self._choose_scorer()
                broker.stop()
                recoveries.append(self._measure_recovery(time.time()))
                self._restore_broker(broker)
        return max(recoveries)

    def _kill_broker(self, request_type):
        """The broker stays down until the group has recovered without it."""
        with self._broker_lock:
            self._choose_scorer()
            fault_time = self._inject_on_request(
                request_type, lambda index: self._brokers[index].kill()
            )
            recovery_seconds = self._measure_recovery(fault_time)
            [broker] = [broker for broker in self._brokers if not broker.is_running]
            self._restore_broker(broker)
        return recovery_seconds

    def _restore_broker(self, broker):
        broker.start()
        wait_until_replicated(self._deployment.cluster)

    def _start_scorer(self):
        bootstrap = ",".join(proxy.bootstrap for proxy in self._proxies)
        options = ("--scores-topic", self._deployment.scores, "--bootstrap-servers", bootstrap)
        self._scorers.append(self._deployment.start(*options))
        return self._scorers[-1]

    def _choose_scorer(self):
        """Return a random scorer, when it has just committed."""
        scorer = self._rng.choice(self._scorers)
        self._wait_for_commit(scorer)
        return scorer

    def _wait_for_commit(self, scorer):
        initial_count = scorer.get_metric("transactions_total")

        def has_committed():
            time.sleep(0.25)  # Limits the scrape rate.
            return scorer.get_metric("transactions_total") > initial_count

        scorer.wait(has_committed, "the scorer to commit", timeout=180)

    def _inject_on_request(self, request_type, inject_fault, action=forward_request):
        """Run `action`, then `inject_fault(broker_index)`, on the next such request only.

        Return the time of the fault.
        """
        first_request, injected = threading.Lock(), threading.Event()

        def build_handler(broker_index):
            def handle_request(request, upstream):
                if not first_request.acquire(blocking=False):
                    return forward_request(request, upstream)
                try:
                    return action(request, upstream)
                finally:
                    inject_fault(broker_index)
                    injected.set()

            return handle_request

        for broker_index, proxy in enumerate(self._proxies):
            proxy.inject(request_type, build_handler(broker_index))
        assert injected.wait(180), f"No request with API key {request_type}"
        return time.time()

    def _measure_recovery(self, fault_time):
        pending_partitions = set(self._input_partitions)

        def has_recovered():
            for scorer in self._scorers:
                status = scorer.process.poll()
                assert status is None, f"A scorer exited with status {status}:\n{scorer.log}"
            for message in self._consumer.consume(10_000, 0.1):
                if not message.error() and message.timestamp()[1] > 1000 * fault_time:
                    pending_partitions.discard(json.loads(message.value())["source"]["partition"])
            return not pending_partitions

        self._scorers[-1].wait(has_recovered, "output from every partition", timeout=180)
        return time.time() - fault_time
