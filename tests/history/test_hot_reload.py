"""Replacing a running scorer's model by one with history features."""

import itertools
import json
from types import SimpleNamespace

import pytest

from fraudstream.history.definition import HistoryFeature
from fraudstream.monitoring.metrics import Metrics
from fraudstream.serving import model_manager
from fraudstream.serving.history_access import HistoryAccess
from fraudstream.serving.model_loader import ModelLoader, Sample
from tests.support.history import DAY, backfill, generate_transactions, write_history_model
from tests.support.models import build_number_feature, write_model

ROWS = [row | {"is_fraud": 0} for row in generate_transactions(900)]
LABELS = {"features": (HistoryFeature("frauds", "fraud_count", "card", DAY),), "label_delay": DAY}


@pytest.mark.parametrize(
    ("backfill_count", "changes", "is_accepted"),
    [(800, {}, True), (0, {}, False), (300, {}, False), (800, LABELS, False)],
    ids=["current store", "no store", "stale store", "no feedback"],
)
def test_only_a_model_that_can_score_at_once_is_accepted(
    tmp_path, monkeypatch, backfill_count, changes, is_accepted
):
    monkeypatch.setattr(
        model_manager, "time", SimpleNamespace(monotonic=itertools.count().__next__)
    )
    path = write_model(tmp_path / "model.onnx", [build_number_feature("amount")], threshold=1e9)
    candidate = write_history_model(tmp_path / "candidate.onnx", 1e9, **changes)
    if backfill_count:
        backfill(candidate, ROWS[:backfill_count], tmp_path / "store")
    loader, metrics = (
        ModelLoader(history_access=HistoryAccess(str(tmp_path / "store"))),
        Metrics("t"),
    )
    sample = [json.dumps(row).encode() for row in ROWS[800:]]
    models = model_manager.ModelManager(path, None, loader, metrics, lambda _: Sample(sample))
    models.resume([], skip_checks=False)
    candidate.replace(path)
    for _ in range(2):
        models.refresh()
    assert (models.live.history is not None) == is_accepted
    assert (
        metrics.registry.get_sample_value("fraudstream_model_file_ok", {"role": "live"})
        == is_accepted
    )
