import math
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fraudstream.model.attribution import compute_reasons
from fraudstream.model.baseline import PSI_DRIFT_THRESHOLD, Bins
from fraudstream.model.calibration import Calibration
from fraudstream.model.features import FeatureMatrix
from fraudstream.model.file import ModelFileError
from fraudstream.model.model import Model
from fraudstream.serving.served_model import ServedModel
from tests.support.models import build_model_bytes, build_number_feature, write_model

CONTENT = build_model_bytes()
SCORES = st.lists(st.integers(0, 50), min_size=1, max_size=300).map(np.float32)


@given(SCORES, st.integers(-1, 51))
def test_risk_follows_its_formula(legitimate_scores, score):
    share = np.mean(legitimate_scores >= score)
    expected = min(1000, -250 * math.log10(share)) if share else 1000
    risk = np.searchsorted(Calibration.fit(legitimate_scores).get_risk_steps(), score)
    assert expected - 1.001 < risk <= expected + 0.001


@given(SCORES, st.floats(1e-6, 0.99))
def test_a_threshold_never_exceeds_its_alert_rate(legitimate_scores, rate):
    assert (
        np.mean(legitimate_scores > Calibration.fit(legitimate_scores).get_threshold(rate))
        <= rate * 1.000001
    )


def test_an_alert_rate_moves_the_threshold():
    model = ServedModel(Model(CONTENT), alert_rate=0.01)
    assert model.policy.threshold == pytest.approx(11.34, abs=0.3)  # Chi-squared, three degrees.
    assert model.calibrated_alert_rate == pytest.approx(0.01, rel=0.02)


@given(st.integers(0, len(CONTENT) - 1), st.integers(1, 255))
def test_any_damage_to_the_file_is_noticed(position, mask):
    damaged = bytearray(CONTENT)
    damaged[position] ^= mask
    for content in (bytes(damaged), CONTENT[:position]):
        with pytest.raises(ModelFileError):
            Model(content)


def test_predict_does_not_write_to_the_matrix():
    matrix = np.float32([[1, 2, 3], [1e30, 0, 0]])
    matrix.flags.writeable = False
    predictions = Model(CONTENT).predict(FeatureMatrix(matrix, {}))
    assert (predictions.scores[0], predictions.errors[1].reason) == (14, "out_of_range")


def test_the_version_follows_the_content():
    versions = [
        Model(c).metadata.version
        for c in (CONTENT, build_model_bytes(), build_model_bytes(scale=2))
    ]
    assert versions[0] == versions[1] != versions[2]


def test_reasons_on_a_wide_model_name_the_disturbed_feature_of_each_row():
    model = Model(build_model_bytes([build_number_feature(f"x{index}") for index in range(300)]))
    rows = np.eye(300)[:40] * 9
    reasons = model.explain(np.float32(rows))
    assert [(r.feature, r.value, r.share) for row in range(40) for r in reasons[row]] == [
        (f"x{row}", 9, 1) for row in range(40)
    ]


def test_features_that_are_anomalous_only_jointly_are_still_named():
    class MaximumSession:
        outputs = ("score",)

        def run(self, matrix, _):
            return matrix[:, :2].max(axis=1)

    (reasons,) = compute_reasons(MaximumSession(), Model(CONTENT).metadata, np.float32([[5, 5, 1]]))
    assert [(reason.feature, reason.share) for reason in reasons] == [("a", 0.5), ("b", 0.5)]


@pytest.mark.parametrize("moved", [-1.0, 1.0, math.nan])
def test_drift_shows_on_a_constant_column_whichever_way_it_moves(moved):
    bins = Bins.fit(np.zeros(100))
    assert bins.compute_psi(np.zeros(50)) == 0
    assert bins.compute_psi(np.full(50, moved)) > PSI_DRIFT_THRESHOLD


def test_the_runtime_writes_no_telemetry(tmp_path):
    model, home = write_model(tmp_path / "model.onnx"), tmp_path / "home"
    home.mkdir()
    clean = {"HOME": str(home), "TMPDIR": str(home), "PATH": os.environ["PATH"]}
    command = [sys.executable, "-m", "fraudstream", "inspect", model]
    subprocess.run(command, env=clean, check=True, capture_output=True)
    assert list(home.iterdir()) == []
