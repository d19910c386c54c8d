"""The commands of docs/feedback.md, in order, on Apache Kafka."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fraudstream.model.model import Model
from tests.support.environment import ROOT
from tests.support.kafka import Cluster


@pytest.mark.tensorflow
def test_the_loop_ends_with_live_precision_for_the_promoted_model(new_kafka, tmp_path):
    blocks = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/feedback.md").read_text())
    with new_kafka() as broker:
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "FRAUDSTREAM_BOOTSTRAP_SERVERS": broker.bootstrap,
            "FRAUDSTREAM_METRICS": "127.0.0.1:0",
        }
        for block in blocks:
            result = subprocess.run(
                ["sh", "-ec", block], cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            assert result.returncode == 0, block + result.stdout + result.stderr
        cluster = Cluster(broker.bootstrap)
        scores = cluster.read_json("scores")
        assert not cluster.read("fraud-labels-dead-letter")
        assert not cluster.read("transactions-dead-letter")

    previous, promoted = (
        Model.load(tmp_path / name).metadata for name in ("previous.onnx", "model.onnx")
    )
    assert promoted.history.uses_labels
    assert [score["shadow"]["model"] for score in scores] == [promoted.version] * 2000
    precisions = dict(re.findall(r"Precision of (\w+): ([\d.]+)", result.stdout))
    assert precisions.keys() == {previous.version, promoted.version}
    assert all(float(precision) > 0 for precision in precisions.values())
