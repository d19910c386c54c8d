"""`run --dry-run` with a history model, on Apache Kafka."""

import json

import pytest

from tests.support.environment import run_cli
from tests.support.history import (
    backfill,
    generate_transactions,
    score_offline,
    write_history_model,
)
from tests.support.kafka import Cluster, make_unique_name

ROWS = generate_transactions(900)


@pytest.fixture
def run_dry_run(kafka, tmp_path):
    def run_dry_run(topic_rows, threshold=6000.0):
        model, store = write_history_model(tmp_path / "model.onnx", threshold), tmp_path / "store"
        backfill(model, ROWS[:300], store)
        cluster = Cluster(kafka.bootstrap)
        topic, producer = cluster.create_topic(make_unique_name("raw")), cluster.create_producer()
        for row in topic_rows:
            producer.produce(topic, json.dumps(row))
        assert producer.flush(30) == 0
        options = ("--bootstrap-servers", kafka.bootstrap, "--input-topic", topic, "--dry-run", 40)
        return run_cli("run", "--model", model, "--history-store", store, *options).stdout

    return run_dry_run


def test_records_between_the_backfill_and_the_sample_count_as_history(run_dry_run, tmp_path):
    model = write_history_model(tmp_path / "offline.onnx")
    scores = sorted(list(score_offline(model, ROWS).values())[-40:])
    report = run_dry_run(ROWS[300:], threshold=float(scores[19] + scores[20]) / 2)
    assert "Alerts: 20 of 40 scored" in report
    assert "History features lack" not in report


def test_a_period_that_neither_the_store_nor_the_topic_has_is_reported(run_dry_run):
    assert "History features lack" in run_dry_run(ROWS[400:])
