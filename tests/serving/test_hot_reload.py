"""Replacing the live model, and running a challenger beside it."""

import json
import random
import threading
from unittest import mock

import pytest

from fraudstream.model.file import FORMAT
from fraudstream.model.model import Model
from tests.faults.audit import drain_and_audit, wait_for_progress
from tests.faults.traffic import Traffic
from tests.support.history import DEFINITION
from tests.support.models import FEATURES, build_model_bytes, build_number_feature
from tests.support.scorer import Deployment, build_fraud, build_legitimate


@pytest.fixture
def deployment(kafka, tmp_path):
    with Deployment(kafka.bootstrap, tmp_path) as made:
        yield made


def replace_by_rename(path, content):
    path.with_name("temporary").write_bytes(content)
    path.with_name("temporary").replace(path)


def replace_by_slow_copy(path, content):
    path.unlink()
    with path.open("wb", buffering=0) as file:
        for start in range(0, len(content), len(content) // 4):
            file.write(content[start : start + len(content) // 4])
            threading.Event().wait(0.1)  # The slowness itself, not a wait for anything.


def replace_by_symlink(path, content):
    target = path.with_name(f"version-{random.getrandbits(32)}")
    target.write_bytes(content)
    path.with_name("link").symlink_to(target)
    path.with_name("link").replace(path)


def build_future_model():
    with mock.patch("fraudstream.model.file.FORMAT", FORMAT + 1):
        return build_model_bytes(history=DEFINITION)


def get_version(content):
    return Model(content).metadata.version


def get_served_versions(scorer, role):
    return [
        info.labels["version"] for info in scorer.get_samples("fraudstream_model_info", role=role)
    ]


def test_twenty_swaps_under_load_with_bad_files_among_them(deployment):
    original = deployment.model.read_bytes()
    flipped = bytearray(build_model_bytes(scale=3))
    flipped[flipped.index(b"scale") + 8] ^= 1
    bad = {
        3: (original[: len(original) // 2], "not a complete ONNX file"),
        6: (bytes(flipped), "Can't use the model"),
        9: (build_future_model(), "upgrade fraudstream"),
        12: (build_model_bytes((*FEATURES, build_number_feature("absent"))), "would reject"),
        15: (
            build_model_bytes(
                threshold=1, calibration=Model(build_model_bytes(scale=0.01)).metadata.calibration
            ),
            "would alert on",
        ),
    }
    scales = {get_version(original): 1}
    with Traffic(deployment):
        scorer = deployment.start("--scores-topic", deployment.scores)
        scorer.wait_for_metric("transactions_total", 300)
        joins = scorer.get_metric("rebalances_total")
        for swap in range(20):
            before, scale = get_served_versions(scorer, "live"), swap + 2
            good = original if swap == 19 else build_model_bytes(scale=scale, threshold=25 * scale)
            content, complaint = bad.get(swap, (good, None))
            (replace_by_rename, replace_by_slow_copy, replace_by_symlink)[swap % 4 % 3](
                deployment.model, content
            )
            if complaint:
                scorer.wait_for_log(f"Refused the new live model.*{complaint}")
                scorer.wait(
                    lambda: scorer.get_metric("model_file_ok", role="live") == 0, "the metric"
                )
                assert get_served_versions(scorer, "live") == before
            else:
                version = get_version(content)
                scales.setdefault(version, scale)
                scorer.wait(
                    lambda v=version: get_served_versions(scorer, "live") == [v], "the swap"
                )
                assert scorer.get_metric("model_file_ok", role="live") == 1
            wait_for_progress(scorer)
    drain_and_audit(deployment)
    assert scorer.get_metric("rebalances_total") == joins
    assert scorer.get_metric("model_reloads_total", result="failed") >= len(bad)
    alerts = deployment.cluster.read_json(deployment.alerts)
    assert {(alert["model"], alert["score"]) for alert in alerts} == {
        (version, 95.25 * scale) for version, scale in scales.items()
    }


def test_a_shadow_model_scores_but_never_alerts(deployment):
    shadow = deployment.directory / "shadow.onnx"
    scorer = deployment.start("--shadow-model", shadow, "--scores-topic", deployment.scores)
    scorer.wait_until_ready()
    replace_by_rename(shadow, b"not a model")
    scorer.wait_for_metric("model_reloads_total", 1, role="shadow", result="failed")
    challenger = build_model_bytes(
        (build_number_feature("a"), build_number_feature("extra")), threshold=10
    )
    replace_by_rename(shadow, challenger)
    scorer.wait(
        lambda: get_served_versions(scorer, "shadow") == [get_version(challenger)], "the shadow"
    )

    records = [
        build_legitimate("only shadow") | {"extra": 4},
        build_fraud("only live") | {"extra": 0},
    ]
    deployment.send([*records, build_legitimate("shadow rejects")], partition=0)
    scorer.wait_for_metric("transactions_total", 3)
    assert deployment.read_alerted_ids() == ["only live"]
    assert deployment.cluster.read(deployment.dead_letters) == []
    scores = [
        json.loads(m.value()).get("shadow") for m in deployment.cluster.read(deployment.scores)
    ]
    assert [each and (each["score"], each["alert"]) for each in scores] == [
        (16.25, True),
        (1, False),
        None,
    ]
    for outcome in ("ok", "alert", "rejected"):
        assert scorer.get_metric("shadow_transactions_total", outcome=outcome) == 1
    for role in ("live", "shadow"):
        assert scorer.get_metric("shadow_disagreements_total", alerted_by=role) == 1

    shadow.unlink()
    scorer.wait(lambda: not get_served_versions(scorer, "shadow"), "the shadow to go")
