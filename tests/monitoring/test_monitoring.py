import json
import logging
import os
import pty
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import Histogram

from fraudstream.columns.errors import RecordError, RejectReason
from fraudstream.model.baseline import PSI_DRIFT_THRESHOLD
from fraudstream.model.features import FeatureMatrix
from fraudstream.monitoring.drift import DriftWindow
from fraudstream.monitoring.health import Health
from fraudstream.monitoring.histogram import BatchHistogram
from fraudstream.monitoring.metrics import Metrics
from fraudstream.monitoring.reject_log import RejectLog
from tests.serde.invariants import SCORERS


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@given(st.lists(st.lists(st.integers(0, 12), max_size=20), max_size=5))
def test_a_batch_histogram_equals_the_library_histogram(batches):
    batch_histogram = BatchHistogram("h", "", [1, 5, 10])
    reference = Histogram("h", "", buckets=[1, 5, 10], registry=None)
    for batch in batches:
        batch_histogram.observe(np.array(batch))
        for value in batch:
            reference.observe(value)
    actual, expected = (next(iter(each.collect())).samples for each in (batch_histogram, reference))
    assert actual == [sample for sample in expected if sample.name != "h_created"]


def test_liveness_fails_only_without_a_heartbeat():
    clock = Clock()
    health = Health(clock)
    assert (health.is_alive(), health.is_ready()) == (True, False)
    clock.now = 1000
    health.record_heartbeat(ready=True)
    clock.now += 59
    assert (health.is_alive(), health.is_ready()) == (True, True)
    clock.now += 2
    assert (health.is_alive(), health.is_ready()) == (False, False)


def test_rejects_are_logged_once_a_minute(caplog):
    clock = Clock()
    reject_log = RejectLog(clock)
    for clock.now in range(130):
        reject_log.add(10, [RecordError(RejectReason.MISSING_FEATURE, "Amount is absent")] * 9)
    assert [record.levelno for record in caplog.records] == [logging.ERROR] * 3
    assert "540 of 600 records: missing_feature: Amount is absent" in caplog.messages[1]


def test_drift_needs_a_minimum_sample_and_expires_old_rows():
    clock, model, rng = Clock(), SCORERS[0].model.model, np.random.default_rng(1)
    window = DriftWindow(model.metadata, clock)

    def detect_drift(rows, amount_factor):
        for _ in range(rows // 100):
            matrix = np.float32(rng.normal(size=(3, 100)).T * [1, 1, amount_factor])
            window.add(matrix, model.predict(FeatureMatrix(matrix, {})).risk)
        drift = window.measure_drift()
        return drift and [index > PSI_DRIFT_THRESHOLD for index in (*drift.features, drift.risk)]

    assert detect_drift(900, 100) is None
    assert detect_drift(3000, 100) == [False, False, True, True]
    assert detect_drift(170_000, 1) == [False] * 4
    clock.now = 4000
    assert window.measure_drift() is None


def test_missing_and_unseen_values_are_counted_for_scored_records_only():
    metrics, model = Metrics("in"), SCORERS[1].model.metadata
    metrics.set_model("live", model)
    values = [b'{"a": 1, "b": 1, "mcc": "new"}', b'{"a": 1, "b": 1, "mcc": 5411}', b'{"mcc": "x"}']
    in_the_future = int(time.time() + 60) * 1000
    metrics.record_predictions([-1, in_the_future, -1], SCORERS[1].score(values))
    sample = metrics.registry.get_sample_value
    assert sample("fraudstream_filled_total", {"feature": "pay.sum"}) == 2
    assert sample("fraudstream_unseen_total", {"feature": "mcc"}) == 1
    assert [sample(f"fraudstream_latency_seconds_{part}") for part in ("count", "sum")] == [1, 0]


@pytest.mark.parametrize("record_count", [1, 1000, 1001, 4007, 8000])
def test_latency_counts_every_record_of_a_batch_of_any_size(record_count):
    metrics, now = Metrics("in"), int(time.time() * 1000)
    late_count = record_count // 4
    timestamps = [now - 3_600_000] * late_count + [now + 3_600_000] * (record_count - late_count)
    metrics.record_predictions(timestamps, SCORERS[1].score([b"{}"]))
    sample = metrics.registry.get_sample_value
    assert sample("fraudstream_latency_seconds_count") == record_count
    prompt_count = sample("fraudstream_latency_seconds_bucket", {"le": "1.0"})
    assert record_count - prompt_count == pytest.approx(late_count, abs=8 * (record_count > 1000))


@pytest.mark.parametrize("on_terminal", [True, False])
def test_logs_are_text_on_a_terminal_and_json_elsewhere(on_terminal):
    program = (
        "import logging, fraudstream.monitoring.logs as logs; logs.configure_logging();"
        r"logging.getLogger('fraudstream').info('a\x1b[2J\nb')"
    )
    reader, writer = pty.openpty() if on_terminal else os.pipe()
    subprocess.run([sys.executable, "-c", program], stderr=writer, check=True)
    (line,) = os.read(reader, 1000).decode().splitlines()
    for end in (reader, writer):
        os.close(end)
    if on_terminal:
        assert line.endswith(r" INFO    a\x1b[2J\nb")
    else:
        assert json.loads(line)["message"] == "a\x1b[2J\nb"


def test_an_exception_is_logged_with_its_frames_but_without_its_message():
    program = (
        "import sys, fraudstream.monitoring.logs as logs; logs.configure_logging()\n"
        "def parse(value):\n"
        "    try: float(value)\n"
        "    except ValueError as error: raise KeyError(value) from error\n"
        "parse(sys.argv[1])"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, "hunter2"], capture_output=True, text=True
    )
    entry = json.loads(result.stderr)
    assert (result.returncode, entry["level"]) == (1, "critical")
    assert all(text in entry["exc_info"] for text in ("in parse", "ValueError", "KeyError"))
    assert "hunter2" not in result.stderr
