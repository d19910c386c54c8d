"""`fraudstream feedback` as a process, on Apache Kafka."""

from contextlib import ExitStack
from itertools import batched

import numpy as np
import pytest

from fraudstream.model.model import Model
from tests.feedback.scenario import (
    BACKFILL_COUNT,
    ROWS,
    STREAMED_ROWS,
    build_labels,
    count_outcomes,
    write_label_model,
)
from tests.support.environment import FRAUDSTREAM, run_cli
from tests.support.history import backfill, score_offline
from tests.support.models import write_model
from tests.support.scorer import ScorerProcess


def test_kills_lose_no_label_and_quality_equals_that_of_the_files(deployment):
    store, cluster = deployment.directory / "store", deployment.cluster
    backfill(write_label_model(deployment.model), ROWS[:BACKFILL_COUNT], store)
    topic = cluster.create_topic(f"{deployment.group}-labels", 2)
    arguments = [
        *("feedback", "--model", deployment.model, "--history-store", store),
        *("--labels-topic", topic, "--alerts-topic", deployment.alerts, "--group", topic),
        *("--bootstrap-servers", deployment.bootstrap, "--client", deployment.client),
        *("--metrics", "127.0.0.1:0"),
    ]
    with ExitStack() as running:

        def start_feedback():
            process = ScorerProcess([*FRAUDSTREAM, *arguments], deployment.directory / "log")
            running.callback(process.kill)
            return process

        cluster.send(topic, [b"{"])
        for labels in batched(build_labels(STREAMED_ROWS), 40, strict=False):
            feedback = start_feedback()
            cluster.send(topic, labels[:1])
            feedback.wait_for_metric("labels_total", 1, result="applied")
            feedback.wait(lambda: cluster.read(f"{topic}-dead-letter"), "the dead letter")
            cluster.send(topic, labels[1:])
            feedback.kill()
        run_cli(*arguments, "--until-idle", 0)

        feedback = start_feedback().wait_until_ready()
        deployment.send(STREAMED_ROWS, partition=0)
        scorer = deployment.start("--history-store", store, "--scores-topic", deployment.scores)
        scorer.wait_for_metric("transactions_total", len(STREAMED_ROWS))
        assert scorer.get_samples("fraudstream_label_lag_seconds")

        expected = score_offline(deployment.model, ROWS)
        records = cluster.read_json(deployment.scores)
        actual = {record["transaction_id"]: np.float32(record["score"]) for record in records}
        assert actual == {r["transaction_id"]: expected[r["transaction_id"]] for r in STREAMED_ROWS}
        matched, alerts, frauds = count_outcomes(expected)
        version = Model.load(deployment.model).metadata.version
        feedback.wait_for_metric("evaluated_alerts", alerts)
        assert feedback.get_metric("precision", version=version) == matched / alerts
        assert feedback.get_metric("recall") == matched / frauds
        feedback.stop()
    assert f"({matched} of {frauds} frauds)" in run_cli(*arguments, "--until-idle", 0).stdout
    assert len(cluster.read(f"{topic}-dead-letter")) == 1


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--labels-topic=fraud-alerts", "must differ"),
        ("--label-delay=soon", "not a duration"),
        ("--quality-window=0d", "--quality-window"),
        ("--group=", "--group"),
    ],
)
def test_invalid_options_are_named(tmp_path, option, message):
    model = write_model(tmp_path / "model.onnx")
    assert message in run_cli("feedback", "--model", model, option, status=2, cwd=tmp_path).stderr
