"""Client behaviour that decides how soon a group resumes after a coordinator failover."""

from contextlib import closing
from itertools import permutations
from types import SimpleNamespace

from kafka import KafkaProducer

from fraudstream.kafka.clients import connect
from fraudstream.kafka.config import ClientConfig
from fraudstream.kafka.kafka_python.failover import ProducerNetClient, RangeAssignor
from tests.support.environment import wait_until
from tests.support.kafka import Cluster, make_unique_name


def test_every_order_of_static_and_dynamic_members_gets_a_partition():
    cluster = SimpleNamespace(partitions_for_topic=lambda _: {0, 1, 2})
    metadata = SimpleNamespace(topics=["input"])
    members = [
        SimpleNamespace(member_id=name, group_instance_id=instance_id, metadata=metadata)
        for name, instance_id in (("a", None), ("b", "static"), ("c", None))
    ]
    for ordered in permutations(members):
        assignments = RangeAssignor.assign(cluster, list(ordered)).values()
        assert [len(assignment.partitions()) for assignment in assignments] == [1, 1, 1]


def test_an_unreachable_coordinator_does_not_drop_the_transactional_request(kafka, monkeypatch):
    is_ready, failed_checks = ProducerNetClient.is_ready, []

    def fail_first_checks(client, node_id):
        if str(node_id).startswith("coordinator") and len(failed_checks) < 2:
            failed_checks.append(node_id)
            return False
        return is_ready(client, node_id)

    monkeypatch.setattr(ProducerNetClient, "is_ready", fail_first_checks)
    producer = KafkaProducer(
        bootstrap_servers=kafka.bootstrap, transactional_id="retry", kafka_client=ProducerNetClient
    )
    producer.init_transactions()
    producer.close()
    assert len(failed_checks) == 2


def test_a_join_that_completes_between_two_polls_is_not_lost(kafka):
    cluster, group, events = Cluster(kafka.bootstrap), make_unique_name("group"), []
    topic = cluster.create_topic(make_unique_name("topic"))
    config = ClientConfig(kafka.bootstrap, overrides={"topic.metadata.refresh.interval.ms": "200"})

    def count_assigned_partitions():
        description = cluster.admin.describe_consumer_groups([group])[group].result()
        return sum(len(member.assignment.topic_partitions) for member in description.members)

    def poll_until(event, timeout):
        wait_until(lambda: consumer.poll(timeout) and event in events, event, timeout=30)

    with (
        closing(connect(config)) as client,
        closing(client.create_consumer(topic, group)) as consumer,
    ):
        consumer.subscribe(events.append)
        poll_until(("assigned", [0]), 1)
        consumer.seek({0: 0})
        cluster.add_partitions(topic, 2)
        poll_until(("revoked", [0]), 0)
        wait_until(lambda: count_assigned_partitions() == 2, "the join to complete")
        poll_until(("assigned", [0, 1]), 1)


def test_a_stopped_scorer_leaves_its_group(deployment):
    config = deployment.write_client_config({"session.timeout.ms": 290_000})
    deployment.start(*config).wait_until_ready().stop()

    def is_empty():
        [future] = deployment.cluster.admin.describe_consumer_groups([deployment.group]).values()
        return not future.result().members

    wait_until(is_empty, "the group to be empty", timeout=30)
