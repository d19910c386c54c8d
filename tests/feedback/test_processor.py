"""`feedback` on the in-memory Kafka backend, with each persistent store."""

import time
from functools import partial

import numpy as np
import pytest
from msgspec.structs import replace

from fraudstream.errors import UserError
from fraudstream.feedback import topic_reader
from fraudstream.feedback.metrics import FeedbackMetrics
from fraudstream.feedback.processor import FeedbackProcessor
from fraudstream.feedback.settings import FeedbackSettings
from fraudstream.history.events import LABEL
from fraudstream.history.online import History
from fraudstream.history.stores.protocol import StoreUnavailableError
from fraudstream.kafka.protocols import RetriableKafkaError
from fraudstream.model.model import Model
from fraudstream.serving.field_map import FieldMap
from fraudstream.serving.model_loader import ModelLoader
from tests.feedback.scenario import (
    BACKFILL_COUNT,
    DELAY,
    ROWS,
    STREAMED_ROWS,
    build_label,
    build_labels,
    count_outcomes,
    write_label_model,
)
from tests.history.test_stream import HistoryDeployment
from tests.support.history import (
    DAY,
    SCHEMA,
    START,
    backfill,
    build_input,
    format_time,
    score_offline,
    write_history_model,
)
from tests.support.memory_client import MemoryClient
from tests.support.models import write_model


class FeedbackDeployment(HistoryDeployment):
    labels, rejected_labels = "labels", "rejected-labels"

    def __init__(self, directory):
        super().__init__(directory)
        self.cluster.create_topic(self.labels, 2)
        # A consumer that has not subscribed commits without a generation.
        self.cluster.groups["feedback"].generation = None

    @property
    def history(self):
        return History.open(str(self.location), create=True)

    def run_feedback(self, loader=None, **changes):
        settings = {
            "labels_topic": self.labels,
            "alerts_topic": self.alerts,
            "dead_letter_topic": self.rejected_labels,
            "group": "feedback",
            "label_delay_seconds": DELAY,
            "window_seconds": 30 * DAY,
            "until_idle": 0,
        }
        metrics = FeedbackMetrics()
        FeedbackProcessor(
            partial(MemoryClient, self.cluster),
            FeedbackSettings(**settings | changes),
            Model.load(self.model).metadata,
            loader or ModelLoader(),
            self.history,
            metrics,
        ).run(self.shutdown)
        return lambda name, **labels: metrics.registry.get_sample_value(
            f"fraudstream_{name}", labels
        )

    def send_labels(self, labels, **record):
        self.cluster.send(self.labels, labels, **record)

    def send_alert(self, name, day, version="a", score=2):
        if self.alerts not in self.cluster.topics:
            self.cluster.create_topic(self.alerts)
        alert = {"transaction_id": name, "model": version, "score": score, "threshold": 1}
        self.cluster.send(self.alerts, [alert | {"event_time": format_day(day)}])

    def send_report(self, name, day, is_fraud=True):
        label = {"transaction_id": name, "is_fraud": is_fraud, "reported_at": format_day(day)}
        self.send_labels([label])

    def read_card_labels(self, row):
        history = self.history
        [data] = history.store.read_lists(
            [~history.hasher.hash_texts("card", [row["card"]]).item()]
        )
        return np.frombuffer(data, LABEL)

    def assert_scores_and_quality(self, window=30 * DAY):
        self.send_rows(STREAMED_ROWS)
        self.run_scorer()
        self.assert_offline_scores(ROWS, BACKFILL_COUNT)
        get_metric = self.run_feedback(window_seconds=window)
        matched, alerts, frauds = count_outcomes(score_offline(self.model, ROWS), window)
        version = Model.load(self.model).metadata.version
        assert get_metric("precision", version=version) == matched / alerts
        assert get_metric("evaluated_alerts", version=version) == alerts
        assert get_metric("recall") == matched / frauds
        assert get_metric("evaluated_frauds") == frauds


def format_day(day):
    return format_time(START + day * DAY)


@pytest.fixture(params=["embedded", pytest.param("valkey", marks=pytest.mark.server)])
def stateless(request, tmp_path):
    """With a model without history, and no store yet."""
    deployment = FeedbackDeployment(tmp_path)
    write_model(deployment.model)
    if request.param == "valkey":
        deployment.location = request.getfixturevalue("valkey").url
    return deployment


@pytest.fixture
def deployment(stateless):
    write_label_model(stateless.model)
    backfill(stateless.model, ROWS[:BACKFILL_COUNT], stateless.location)
    return stateless


@pytest.mark.parametrize("window", [30 * DAY, 10 * DAY])
def test_scores_and_quality_equal_those_of_the_files(deployment, window):
    cleared = [row for row in STREAMED_ROWS if not row["is_fraud"]][:20]
    # Some overlap the backfill, and the others precede their transactions.
    labels = build_labels(ROWS[150:250] + STREAMED_ROWS)
    for row in cleared:
        deployment.send_labels([build_label(row, is_fraud=False)])
        deployment.send_labels([build_label(row, reported_at=row["time"])])
    deployment.send_labels([*labels, *labels[::3]])
    get_metric = deployment.run_feedback()
    assert get_metric("labels_total", result="applied") == 40 + len(labels) + len(labels[::3])
    assert deployment.history.read_state().label_age < 60
    deployment.assert_scores_and_quality(window)


def test_failures_lose_no_label(deployment, monkeypatch):
    store_type = type(deployment.history.store)
    failures, write = [StoreUnavailableError("injected")] * 2, store_type.write

    def write_or_fail(store, *arguments):
        if failures:
            raise failures.pop()
        return write(store, *arguments)

    monkeypatch.setattr(store_type, "write", write_or_fail)
    for request in ("connect", "poll", "commit_offsets"):
        deployment.cluster.inject(request, RetriableKafkaError("injected"))
    deployment.send_labels(build_labels(STREAMED_ROWS))
    deployment.run_feedback()
    assert len(deployment.shutdown.timeouts) == 5
    deployment.assert_scores_and_quality()


def test_a_new_store_is_filled_without_repeating_dead_letters(deployment):
    deployment.send_labels([b"{", *build_labels(STREAMED_ROWS)])
    deployment.run_feedback()
    deployment.location = deployment.directory / "new"
    backfill(deployment.model, ROWS[:BACKFILL_COUNT], deployment.location)
    deployment.run_feedback()
    assert len(deployment.cluster.read(deployment.rejected_labels)) == 1
    deployment.assert_scores_and_quality()


def test_writes_that_are_lost_while_running_are_repaired(tmp_path, valkey):
    deployment = FeedbackDeployment(tmp_path)
    deployment.location = valkey.url
    backfill(write_label_model(deployment.model), ROWS[:BACKFILL_COUNT], valkey.url)
    labels = build_labels(STREAMED_ROWS)
    deployment.send_labels(labels[:20])
    deployment.run_feedback()
    valkey.client.save()
    deployment.send_labels(labels[20:40])

    def restart_server():
        valkey.kill()
        valkey.start()
        deployment.send_labels(labels[40:])

    deployment.cluster.inject("poll", lambda: None, restart_server)
    deployment.run_feedback()
    deployment.assert_scores_and_quality()
    manifest = deployment.history.read_state().manifest
    assert valkey.client.ttl("fraudstream:state") > manifest.ttl_seconds


def test_markers_do_not_hold_back_trimming(deployment):
    end = deployment.history.read_state().end
    deployment.send_labels(build_labels(STREAMED_ROWS))
    deployment.run_feedback()
    state = deployment.history.read_state()
    assert sum(marker.offset for marker in state.markers.values()) > 0
    assert (state.find_safe_time(2**42), state.end) == (2**42, end)


@pytest.mark.parametrize(
    ("reported_at", "expected_offset"),
    [
        ("2025-02-01", 1000 * DAY - 1),
        ("2025-02-01T00:00:00Z", 0),
        (START + 31 * DAY, 0),
        (1000 * (START + 31 * DAY), 0),
        (None, 1234),
    ],
)
def test_report_times(deployment, reported_at, expected_offset):
    midnight, label = 1000 * (START + 31 * DAY), build_label(ROWS[-1], reported_at=reported_at)
    deployment.send_labels([label], timestamp=midnight + 1234)
    deployment.run_feedback()
    assert deployment.read_card_labels(label)["reported_at"][-1] == midnight + expected_offset


def test_each_bad_record_gets_one_dead_letter(deployment):
    label = build_label(ROWS[-1])
    known_count = len(deployment.read_card_labels(label))
    cases = [
        (b"{", "malformed"),
        (None, "empty"),
        (label | {"is_fraud": None}, "missing_feature"),
        (label | {"is_fraud": "perhaps"}, "wrong_type"),
        (label | {"transaction_id": None}, "missing_feature"),
        (label | {"card": None}, "missing_feature"),
        (label | {"time": "2200-01-01T00:00:00Z"}, "out_of_range"),
        (label | {"reported_at": "yesterday"}, "wrong_type"),
        (label | {"reported_at": "2200-01-01"}, "out_of_range"),
        (label | {"reported_at": 12}, "out_of_range"),
    ]
    deployment.send_labels([*(value for value, _ in cases), label], partition=0)
    assert deployment.run_feedback()("labels_total", result="rejected") == len(cases)
    deployment.run_feedback()
    dead_letters = deployment.cluster.read(deployment.rejected_labels)
    reasons = [dict(each.headers())["error.reason"].decode() for each in dead_letters]
    assert reasons == [reason for _, reason in cases]
    assert len(deployment.read_card_labels(label)) == known_count + 1


def test_fields_are_mapped_inside_an_envelope(deployment):
    label = build_label(ROWS[-1])
    known_count = len(deployment.read_card_labels(label))
    row = {"ref": "t-899", "pan": label["card"], "time": label["time"], "dispute": {"lost": True}}
    deployment.send_labels([{"op": "c", "after": row}, {"op": "d", "after": None}])
    fields = FieldMap.from_options(["card=pan", "is_fraud=dispute.lost"], "ref", [])
    get_metric = deployment.run_feedback(ModelLoader(fields, envelope="debezium"))
    assert get_metric("labels_total", result="skipped") == 1
    [stored] = deployment.read_card_labels(label)[known_count:]
    assert stored["id"] == deployment.history.hasher.hash_texts("id", ["t-899"])[0]


def test_a_store_for_other_data_is_rejected(deployment):
    schema = replace(SCHEMA, entities={"card": build_input("merchant")})
    write_history_model(deployment.model, schema=schema)
    with pytest.raises(UserError, match="other data"):
        deployment.run_feedback()


def test_labels_reach_a_store_that_is_later_backfilled_for_a_shadow_model(stateless):
    stateless.send_labels(build_labels(STREAMED_ROWS))
    stateless.run_feedback()
    candidate = write_label_model(stateless.directory / "candidate.onnx")
    backfill(candidate, ROWS[:BACKFILL_COUNT], stateless.location)
    stateless.run_feedback()
    stateless.model = candidate
    stateless.assert_scores_and_quality()


def test_quality_without_history_outlives_retention_and_the_sweep(stateless):
    for name, version in (("fraud", "a"), ("fraud", "a"), ("cleared", "a"), ("other", "b")):
        stateless.send_alert(name, 10, version)
    stateless.send_alert("rule", 10, score=0.5)
    stateless.send_alert(None, 10)
    stateless.cluster.send(stateless.alerts, [b"not an alert"])
    stateless.send_alert("immature", 13)
    assert stateless.run_feedback()("precision", version="a") is None
    stateless.cluster.delete_records(stateless.alerts, 0, 8)
    stateless.history.store.delete_expired(1000 * (START + 13 * DAY), 1000)

    stateless.send_report("before-the-first-alert", 5)
    stateless.send_report("cleared", 14, is_fraud=False)
    for name in ("fraud", "cleared", "rule", "missed"):
        stateless.send_report(name, 12)
    get_metric = stateless.run_feedback()
    assert get_metric("precision", version="a") == 1 / 2
    assert get_metric("precision", version="b") == 0
    assert get_metric("recall") == 1 / 3
    assert stateless.history.read_state().manifest is None


def test_expired_days_are_deleted(stateless):
    stateless.send_alert("old", 0)
    stateless.send_report("old", 2)
    assert stateless.run_feedback()("recall") == 1
    key = stateless.history.hasher.hash_texts("journal/feedback/alerts", [str(START // DAY)]).item()
    assert stateless.history.store.read_lists([key]) != [b""]
    stateless.send_report("new", 200)
    assert stateless.run_feedback()("recall") == 0
    assert stateless.history.store.read_lists([key]) == [b""]


def test_the_event_clock_is_capped_by_the_wall_clock(stateless):
    today = (time.time() - START) / DAY
    stateless.send_alert("mature", today - 2.5)
    stateless.send_alert("immature", today - 1.5)
    stateless.send_report("mature", today + 1)
    assert stateless.run_feedback()("evaluated_alerts", version="a") == 1


def test_the_labels_topic_is_created_and_followed_through_changes(stateless, monkeypatch):
    monkeypatch.setattr(topic_reader, "_TOPIC_CHECK_INTERVAL_SECONDS", 0)
    cluster, label = stateless.cluster, {"transaction_id": "t", "is_fraud": True}
    del cluster.topics[stateless.labels]
    stateless.run_feedback()
    stateless.send_labels([label])

    def add_partition():
        cluster.add_partitions(stateless.labels, 2)
        stateless.send_labels([label], partition=1)

    monkeypatch.setattr(cluster.groups["feedback"], "set_members", lambda _: None)
    cluster.inject("poll", add_partition)
    assert stateless.run_feedback()("labels_total", result="applied") == 2
    stateless.send_labels([label] * 3, partition=0)
    cluster.delete_records(stateless.labels, 0, 3)
    assert stateless.run_feedback()("labels_total", result="applied") == 1
    cluster.recreate_topic(stateless.labels)
    stateless.send_labels([label] * 4)
    assert stateless.run_feedback()("labels_total", result="applied") == 4
