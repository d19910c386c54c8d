"""A history model in the stream processor, on the in-memory Kafka backend."""

import numpy as np
import pytest
from msgspec.structs import replace

from fraudstream.errors import UserError
from fraudstream.history.definition import HistoryFeature
from fraudstream.history.events import EVENT
from fraudstream.history.online import History
from fraudstream.history.state import LABELS_READ_AT
from fraudstream.history.stores.embedded import EmbeddedStore
from fraudstream.history.stores.protocol import StoreUnavailableError
from fraudstream.kafka.protocols import RetriableKafkaError
from fraudstream.serving import recent_sample
from fraudstream.serving.history_access import HistoryAccess
from fraudstream.serving.topics import Topics
from tests.support.history import (
    CARD_FEATURES,
    DAY,
    SCHEMA,
    START,
    backfill,
    build_input,
    build_transaction,
    generate_transactions,
    score_offline,
    write_history_model,
)
from tests.support.memory_deployment import MemoryDeployment
from tests.support.models import build_number_feature, write_model
from tests.support.rules import write_rules_file

ROWS = generate_transactions(900)


class HistoryDeployment(MemoryDeployment):
    def __init__(self, directory):
        super().__init__(directory)
        self.directory, self.location = directory, directory / "store"
        self.model = write_history_model(directory / "model.onnx")

    def run_scorer(self, allow_empty=False, **settings):
        self.history_access = HistoryAccess(str(self.location), allow_empty)
        topics = Topics(self.input, self.alerts, self.dead_letters, self.scores)
        return self.run_until_idle(topics=topics, **settings)

    def send_rows(self, rows):
        for row in rows:
            self.send([row], key=str(row.get("card")).encode())

    def assert_offline_scores(self, rows, start):
        """Each of `rows[start:]` has one score record, with the score of `score`."""
        expected = score_offline(self.model, rows)
        actual = [
            (r["transaction_id"], np.float32(r["score"]))
            for r in self.cluster.read_json(self.scores)
        ]
        ids = [row["transaction_id"] for row in rows[start:]]
        assert sorted(actual) == sorted((name, expected[name]) for name in ids)

    def copy_store(self, name):
        """Returns the location of a snapshot."""
        store = History.open(str(self.location), create=False).store
        (self.directory / name).mkdir()
        store._environment.copy(str(self.directory / name))
        (self.directory / name / "secret").write_bytes(store.get_secret())
        return self.directory / name


@pytest.fixture
def deployment(tmp_path):
    deployment = HistoryDeployment(tmp_path)
    backfill(deployment.model, ROWS[:300], deployment.location)
    return deployment


def test_alerts_describe_history_and_no_card_number_is_stored(deployment):
    rows = [*ROWS[:320], build_transaction("large", 11 * DAY, ROWS[319]["card"], amount=900)]
    deployment.model = write_history_model(
        deployment.model, features=CARD_FEATURES[1:4], threshold=1e5
    )
    deployment.send_rows(rows[300:])
    get_metric = deployment.run_scorer()
    deployment.assert_offline_scores(rows, 300)
    [alert] = deployment.cluster.read_json(deployment.alerts)
    assert alert["transaction_time"] == "2025-01-12T00:00:00.000Z"
    amount, ratio, *_ = alert["reasons"]
    assert (amount["feature"], "description" in amount) == ("amount", False)
    assert ratio["feature"] == "card_amount_to_mean_7d"
    assert ratio["description"] == f"amount {ratio['value']:.0f} times this card's mean"
    assert (
        get_metric("history_incomplete_total")
        == get_metric("history_misses_total", entity="card")
        == 0
    )
    content = (deployment.location / "data.mdb").read_bytes()
    for card in {row["card"] for row in rows}:
        assert card.encode() not in content
        assert int(card).to_bytes(8, "little") not in content


def test_failed_commits_and_restarts_change_no_score(deployment):
    for start in range(300, 900, 100):
        deployment.send_rows(ROWS[start : start + 100])
        deployment.cluster.inject("commit", lambda: None, RetriableKafkaError("injected"))
        deployment.run_scorer()
    deployment.assert_offline_scores(ROWS, 300)


def test_a_topic_may_overlap_the_backfill_and_repeat_transactions(deployment):
    backfill(deployment.model, ROWS[:400], deployment.location)
    rows = [*ROWS[:500], *ROWS[490:600]]
    deployment.send_rows(rows[250:])
    deployment.run_scorer()
    deployment.assert_offline_scores(rows, 250)


def test_lost_writes_are_repaired_from_the_topic(deployment):
    deployment.send_rows(ROWS[300:400])
    deployment.run_scorer()
    snapshot = deployment.copy_store("snapshot")
    deployment.send_rows(ROWS[400:600])
    deployment.run_scorer()
    deployment.location = snapshot
    deployment.send_rows(ROWS[600:])
    deployment.run_scorer()
    deployment.assert_offline_scores(ROWS, 300)


def test_lost_writes_that_retention_deleted_need_a_backfill(deployment):
    deployment.send_rows(ROWS[300:400])
    deployment.run_scorer()
    snapshot = deployment.copy_store("snapshot")
    deployment.send_rows(ROWS[400:600])
    deployment.run_scorer()
    for partition, offset in deployment.get_committed_offsets().items():
        deployment.cluster.delete_records(deployment.input, partition, offset)
    deployment.location = snapshot
    deployment.send_rows(ROWS[600:])
    with pytest.raises(UserError, match=r"retention has deleted.*backfill"):
        deployment.run_scorer()
    backfill(deployment.model, ROWS[:600], snapshot)
    deployment.run_scorer()
    deployment.assert_offline_scores(ROWS, 300)


def test_a_group_that_ran_without_history_adopts_the_store(deployment):
    write_model(deployment.model, [build_number_feature("amount")], threshold=1e9)
    deployment.send_rows(ROWS[300:600])
    deployment.run_until_idle()
    write_history_model(deployment.model)
    deployment.send_rows(ROWS[600:])
    deployment.run_scorer(skip_checks=True)
    deployment.assert_offline_scores(ROWS, 600)


@pytest.fixture
def backlog(deployment):
    """A card with one transaction a minute, of which the store has none."""
    deployment.send_rows(ROWS[300:301])
    deployment.run_scorer()
    deployment.send_rows(
        build_transaction(f"b-{index}", 11 * DAY + 60 * index, card="5555555555554444")
        for index in range(400)
    )
    return deployment


def test_a_new_model_is_validated_with_the_backlog_as_history(backlog, monkeypatch):
    monkeypatch.setattr(recent_sample, "SAMPLE_SIZE", 60)
    feature = HistoryFeature("card_count_7d", "count", "card", 7 * DAY)
    # Only a count above 150 alerts, which no sample of 60 records reaches alone.
    write_history_model(backlog.model, 150.0**2 / 2, features=(feature,))
    with pytest.raises(UserError, match="would alert on 60 of 60"):
        backlog.run_scorer()


def test_a_new_rule_is_validated_with_the_backlog_as_history(backlog, monkeypatch):
    monkeypatch.setattr(recent_sample, "SAMPLE_SIZE", 60)
    rule = {"name": "velocity", "when": "card_count_7d > 150", "action": "review"}
    backlog.rules = write_rules_file(backlog.directory, rule)
    with pytest.raises(UserError, match="velocity"):
        backlog.run_scorer()


def test_a_new_entity_needs_a_backfill_and_is_then_recorded_from_the_topic(deployment):
    deployment.send_rows(ROWS[300:600])
    deployment.history_access = HistoryAccess(str(deployment.location))
    deployment.run_until_idle()
    schema = replace(SCHEMA, entities=SCHEMA.entities | {"sector": build_input("category")})
    feature = HistoryFeature("sector_count_7d", "count", "sector", 7 * DAY)
    write_history_model(deployment.model, 1e9, schema=schema, features=(feature,))
    with pytest.raises(UserError, match="no entity sector"):
        deployment.run_scorer()
    backfill(deployment.model, ROWS[:300], deployment.location)
    deployment.send_rows(ROWS[600:601])
    deployment.run_scorer()
    deployment.assert_offline_scores(ROWS[:601], 600)


def test_an_unavailable_store_pauses_the_stream(deployment, monkeypatch):
    failures, write = [StoreUnavailableError("injected")] * 3, EmbeddedStore.write

    def write_and_fail(store, expected, changes, appends, ttl_seconds):
        result = write(store, expected, changes, appends, ttl_seconds)
        if failures and (appends or len(failures) < 3):
            raise failures.pop()
        return result

    monkeypatch.setattr(EmbeddedStore, "write", write_and_fail)
    deployment.send_rows(ROWS[300:])
    deployment.run_scorer()
    assert len(deployment.shutdown.timeouts) == 3
    deployment.assert_offline_scores(ROWS, 300)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (None, "no history store"),
        (ROWS[250:300], r"covers 1\.\d+ days, and the model needs 7"),
        (ROWS[:280], r"ends \d+ days before"),
    ],
)
def test_a_missing_short_or_stale_store_yields_no_score(tmp_path, rows, message):
    deployment = HistoryDeployment(tmp_path)
    if rows:
        backfill(deployment.model, rows, deployment.location)
    deployment.send_rows(ROWS[600:] if "ends" in message else ROWS[300:])
    for _ in range(2):
        with pytest.raises(UserError, match=f"{message}.*backfill.*--allow-empty-history"):
            deployment.run_scorer()
    assert not deployment.cluster.read(deployment.scores)
    get_metric = deployment.run_scorer(allow_empty=True)
    assert deployment.cluster.read(deployment.scores)
    assert get_metric("history_incomplete_total") > 0


def test_a_store_for_other_data_or_another_secret_is_rejected(deployment, monkeypatch):
    deployment.send_rows(ROWS[300:])
    schema = replace(SCHEMA, entities={"card": build_input("merchant")})
    write_history_model(deployment.model, schema=schema)
    with pytest.raises(UserError, match=r"other data.*'merchant'.*'card'"):
        deployment.run_scorer(allow_empty=True)
    monkeypatch.setenv("FRAUDSTREAM_HISTORY_SECRET", "another long secret")
    with pytest.raises(UserError, match="another secret"):
        deployment.run_scorer(allow_empty=True)


def test_a_group_moves_to_a_later_store_and_not_back(deployment):
    first = deployment.location
    deployment.send_rows(ROWS[300:500])
    deployment.run_scorer()
    deployment.location = deployment.directory / "second"
    backfill(deployment.model, ROWS[:300], deployment.location)
    deployment.send_rows(ROWS[500:700])
    deployment.run_scorer()
    deployment.location = first
    deployment.send_rows(ROWS[700:])
    with pytest.raises(UserError, match="another history store"):
        deployment.run_scorer()
    deployment.assert_offline_scores(ROWS[:700], 300)


def test_a_lagging_group_holds_back_trimming(deployment):
    def count_events_before(day):
        store = History.open(str(deployment.location), create=False).store
        with store._begin() as transaction:
            events = np.frombuffer(b"".join(data for _, data in transaction.cursor()), EVENT)
        return (events["time"] < 1000 * (START + day * DAY)).sum()

    def run_in_steps(rows, **settings):
        for start in range(0, len(rows), 50):
            deployment.send_rows(rows[start : start + 50])
            deployment.run_scorer(**settings)

    run_in_steps(ROWS[300:350], group="slow")
    run_in_steps(ROWS[350:])
    deployment.cluster.create_topic(deployment.scores)
    deployment.run_scorer(group="slow")
    deployment.assert_offline_scores(ROWS, 350)
    old_count, recent_count = count_events_before(20), count_events_before(30)
    assert recent_count == 2 * len(ROWS)
    recent_count -= count_events_before(26)
    for step in range(4):
        deployment.send_rows(row | {"time": f"2025-02-0{step + 1}T00:00:00Z"} for row in ROWS[:60])
        deployment.run_scorer()
        deployment.run_scorer(group="slow")
    assert count_events_before(20) < old_count / 4
    assert count_events_before(30) - count_events_before(26) == recent_count


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"card": None}, "missing_feature"),
        ({"time": None}, "missing_feature"),
        ({"time": "yesterday"}, "wrong_type"),
        ({"time": "01/02/2025 10:00"}, "wrong_type"),
        ({"time": 12}, "out_of_range"),
        ({"time": "2200-01-01T00:00:00Z"}, "out_of_range"),
        ({"amount": 1e13}, "out_of_range"),
    ],
)
def test_a_record_without_an_event_is_a_dead_letter_and_leaves_no_history(
    deployment, change, reason
):
    deployment.send_rows([ROWS[300] | {"transaction_id": "bad"} | change, *ROWS[300:400]])
    deployment.run_scorer()
    [dead_letter] = deployment.cluster.read(deployment.dead_letters)
    assert dict(dead_letter.headers())["error.reason"] == reason.encode()
    deployment.assert_offline_scores(ROWS[:400], 300)


def test_a_topic_may_spell_fields_and_times_differently(deployment):
    def convert_spelling(row, scale):
        seconds = int(np.datetime64(row["time"][:19]).astype(int))
        changes = {
            "time": seconds * scale,
            "card": int(row["card"]),
            "category": row["category"].upper(),
        }
        return {name.upper(): value for name, value in (row | changes).items()}

    for row, scale in zip(ROWS[300:400], [1, 1000, 10**6, 10**9] * 25, strict=True):
        deployment.send([convert_spelling(row, scale)], key=row["card"].encode())
    deployment.run_scorer()
    deployment.assert_offline_scores(ROWS[:400], 300)


def test_a_shadow_model_shares_the_events(deployment):
    deployment.shadow_model = write_history_model(
        deployment.directory / "shadow.onnx", features=CARD_FEATURES[:3]
    )
    for is_live_stateless, rows in ((False, ROWS[300:400]), (True, ROWS[400:500])):
        if is_live_stateless:
            write_model(deployment.model, [build_number_feature("amount")], threshold=1e9)
        deployment.send_rows(rows)
        deployment.run_scorer()
    records = deployment.cluster.read_json(deployment.scores)
    actual = {r["transaction_id"]: np.float32(r["shadow"]["score"]) for r in records}
    assert len(actual) == 200
    assert actual.items() <= score_offline(deployment.shadow_model, ROWS).items()


def test_a_shadow_model_without_its_store_does_not_stop_the_live_model(tmp_path):
    deployment = HistoryDeployment(tmp_path)
    deployment.shadow_model = write_history_model(tmp_path / "shadow.onnx")
    write_model(deployment.model, [build_number_feature("amount")])
    deployment.send_rows(ROWS[:50])
    get_metric = deployment.run_scorer()
    assert len(deployment.cluster.read(deployment.scores)) == 50
    assert get_metric("model_file_ok", role="shadow") == 0


def test_a_model_with_label_features_waits_for_feedback(tmp_path):
    deployment = HistoryDeployment(tmp_path)
    feature = HistoryFeature("card_fraud_count_1d", "fraud_count", "card", DAY)
    write_history_model(deployment.model, features=(feature,), label_delay=DAY)
    rows = [row | {"is_fraud": int(280 < index < 300)} for index, row in enumerate(ROWS[:400])]
    backfill(deployment.model, rows[:300], deployment.location)
    deployment.send_rows(ROWS[300:400])

    def finish_feedback(timeout):
        assert not deployment.cluster.read(deployment.scores)
        store = History.open(str(deployment.location), create=False).store
        store.write({}, {LABELS_READ_AT: b"%d" % 2**32}, {}, 0)
        deployment.shutdown.timeouts.append(timeout)

    deployment.shutdown.wait = finish_feedback
    deployment.run_scorer()
    assert len(deployment.shutdown.timeouts) == 1
    deployment.assert_offline_scores(rows, 300)
