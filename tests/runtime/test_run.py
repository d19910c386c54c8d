"""`fraudstream run` end to end, on Apache Kafka with each client."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from tests.support.environment import find_free_port, run_cli
from tests.support.models import FEATURES, build_number_feature, write_model
from tests.support.scorer import Deployment, build_fraud, build_legitimate

CARD = "4111111111111111"


def test_each_record_becomes_one_outcome_in_the_published_format(deployment):
    headers = [("trace", b"abc"), ("nothing", None)]
    deployment.send([build_legitimate("t-1")], partition=0)
    deployment.send(
        [build_fraud("t-2") | {"card": CARD}], partition=1, key=CARD, timestamp=1799056800120
    )
    deployment.send([{"a": CARD + "x"}], partition=2, key=CARD, headers=headers)
    scorer = deployment.start("--scores-topic", deployment.scores, "--include", "Amount")
    scorer.wait_for_metric("transactions_total", 3)

    (message,) = deployment.cluster.read(deployment.alerts)
    alert = json.loads(message.value())
    (info,) = scorer.get_samples("fraudstream_model_info")
    assert message.key() == b"t-2"
    assert datetime.fromisoformat(alert.pop("scored_at")) <= datetime.now(UTC)
    assert len(alert.pop("alert_id")) == 16
    assert alert == {
        "transaction_id": "t-2",
        "score": 95.25,
        "threshold": 25.0,
        "risk": 1000,
        "reasons": [
            {"feature": "Amount", "value": 9.5, "share": 0.948},
            {"feature": "b", "value": -2.0, "share": 0.042},
            {"feature": "a", "value": 1.0, "share": 0.01},
        ],
        "model": info.labels["version"],
        "source": {"topic": deployment.input, "partition": 1, "offset": 0},
        "event_time": "2027-01-04T10:00:00.120Z",
        "fields": {"Amount": 9.5},
        "decision": "review",
        "rules": [],
    }
    (dead_letter,) = deployment.cluster.read(deployment.dead_letters)
    assert (dead_letter.key(), json.loads(dead_letter.value())) == (
        CARD.encode(),
        {"a": CARD + "x"},
    )
    assert dead_letter.headers()[:-1] == [
        ("trace", b"abc"),
        ("nothing", b""),
        ("error.reason", b"not_a_number"),
        ("error.detail", b"a is not a number"),
        ("error.source", f"{deployment.input}-2-0".encode()),
        ("error.note", b"null, sent as empty: header nothing"),
    ]
    scores = deployment.cluster.read_json(deployment.scores)
    assert sorted((s["transaction_id"], s["score"], s["alert"]) for s in scores) == [
        ("t-1", 5.25, False),
        ("t-2", 95.25, True),
    ]

    for outcome in ("ok", "alert", "rejected"):
        assert scorer.get_metric("transactions_total", outcome=outcome) == 1
    assert scorer.get_metric("rejected_total", reason="not_a_number") == 1
    assert scorer.get_metric("latency_seconds_count") == 3
    assert scorer.get_metric("alert_latency_seconds_count") == 1
    assert scorer.get_metric("risk_count") == 2
    for stage in ("decode", "score", "produce", "commit"):
        assert scorer.get_metric("stage_seconds_count", stage=stage) >= 1
    assert [scorer.get(path)[0] for path in ("/healthz", "/readyz", "/other")] == [200, 200, 404]
    assert CARD not in scorer.get("/metrics")[1] + json.dumps(scores)
    assert CARD not in scorer.stop().log
    assert any("backlog of 3" in message for message in scorer.messages)


def test_every_compression_codec_is_read(deployment):
    codecs = ["gzip", "lz4", "none", "snappy", "zstd"]
    for codec in codecs:
        records = [build_fraud(codec)] + [build_legitimate()] * 50
        deployment.send(records, {"compression_type": codec, "linger_ms": 50}, partition=0)
    deployment.run_until_idle()
    assert deployment.read_alerted_ids() == codecs


def test_sigterm_commits_and_the_next_run_repeats_nothing(deployment):
    scorer = deployment.start().wait_until_ready()
    deployment.send([build_fraud("first")] + [build_legitimate()] * 99)
    scorer.wait_for_metric("latency_seconds_count", 100)
    scorer.stop()
    assert (
        sum(deployment.cluster.get_committed_offsets(deployment.group, deployment.input).values())
        == 100
    )
    deployment.send([build_fraud("second")], key=b"key")
    deployment.run_until_idle("--keep-key")
    assert [m.key() for m in deployment.cluster.read(deployment.alerts)] == [b"first", b"key"]


def test_a_missing_topic_is_waited_for(kafka, tmp_path, client):
    with Deployment(kafka.bootstrap, tmp_path, client, partitions=0) as deployment:
        scorer = deployment.start("--until-idle", "5")
        scorer.wait_for_log(f"The topic {deployment.input} does not exist. Waiting")
        assert (scorer.get("/healthz")[0], scorer.get("/readyz")[0]) == (200, 503)
        deployment.cluster.create_topic(deployment.input)
        deployment.send([build_fraud()])
        scorer.wait_for_metric("transactions_total", 1, outcome="alert")


def test_a_dead_letter_over_the_size_limit_keeps_only_its_headers(deployment):
    deployment.cluster.create_topic(deployment.dead_letters, max_message_bytes=10_000)
    small = [os.urandom(3000) for _ in range(20)]
    deployment.send([b"x" * 50_000, *small, build_fraud()], partition=0)
    deployment.run_until_idle()
    first, *rest = deployment.cluster.read(deployment.dead_letters)
    assert first.value() == b""
    assert dict(first.headers())["error.source"] == f"{deployment.input}-0-0".encode()
    assert [dead_letter.value() for dead_letter in rest] == small
    assert deployment.read_alerted_ids() == ["fraud"]


def test_a_dry_run_reports_drift_and_creates_no_topic_or_group(deployment):
    values = [(n % 41 - 20) / 12 for n in range(1200)]
    deployment.send([{"a": v, "b": -v, "Amount": 100 * v} for v in values] + [b"{"] * 3)
    before = deployment.cluster.list_topics()
    report = run_cli(*deployment.build_arguments("--dry-run", "2000")).stdout
    assert "1,203 records" in report
    assert "3  malformed" in report
    assert [line.split()[0] for line in report.splitlines() if "DIFFERS" in line] == ["Amount"]
    assert not {t for t in deployment.cluster.list_topics() - before if not t.startswith("__")}
    groups = deployment.cluster.admin.list_consumer_groups().result().valid
    assert deployment.group not in [group.group_id for group in groups]


def test_options_come_from_the_environment_and_no_training_library_is_imported(kafka, tmp_path):
    with Deployment(kafka.bootstrap, tmp_path) as deployment:
        deployment.send([build_legitimate("one in five")])
        options = deployment.build_arguments("--until-idle", "0", "--alert-rate", "0.2")[1:]
        variables = {
            "FRAUDSTREAM" + name[1:].upper().replace("-", "_"): str(value)
            for name, value in zip(options[::2], options[1::2], strict=True)
        }
        command = [sys.executable, "-X", "importtime", "-m", "fraudstream", "run"]
        result = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, check=True
        )
        assert deployment.read_alerted_ids() == ["one in five"]
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "onnxruntime" in imported
    assert not imported & {"tensorflow", "pandas", "matplotlib", "duckdb", "confluent_kafka"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--alerts-topic", "transactions"], "--alerts-topic and --input-topic are both"),
        (["--dead-letter-topic", "transactions"], "--dead-letter-topic and --input-topic"),
        (["--scores-topic", "fraud-alerts"], "--scores-topic and --alerts-topic"),
        (["--input-topic", "no spaces"], "is not a topic name"),
        (["--start", "yesterday"], "--start takes"),
        (["--field", "amount=x"], "'amount', which is not a feature"),
        (["--alert-rate", "2"], "between 0 and 1"),
        (["--metrics", "nowhere"], "Can't serve metrics"),
        (["--model", "absent.onnx"], "Can't read the model"),
    ],
)
def test_invalid_options_are_named(tmp_path, options, message):
    model = write_model(tmp_path / "model.onnx")
    unused = ("--bootstrap-servers", f"127.0.0.1:{find_free_port()}")
    assert message in run_cli("run", "--model", model, *unused, *options, status=2).stderr


def test_a_model_that_fails_validation_is_not_served_after_a_restart(deployment):
    deployment.send([build_legitimate()] * 900)
    deployment.run_until_idle()
    write_model(deployment.model, (*FEATURES, build_number_feature("absent")))
    deployment.send([build_legitimate()] * 30)
    assert "would reject 930 of 930" in deployment.start().wait_for_exit(status=2).log
    assert deployment.cluster.read(deployment.dead_letters) == []
    deployment.run_until_idle("--skip-checks")
    assert len(deployment.cluster.read(deployment.dead_letters)) == 30
