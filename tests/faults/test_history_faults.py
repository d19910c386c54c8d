"""The short version of `make history-faults`."""

import pytest

from tests.faults.history_run import run_history_faults
from tests.support.scorer import Deployment


@pytest.mark.parametrize(
    ("store", "client"), [("embedded", "kafka-python"), ("valkey", "librdkafka")]
)
def test_scores_equal_those_of_a_file_through_faults(kafka, tmp_path, request, store, client):
    valkey = request.getfixturevalue("valkey") if store == "valkey" else None
    with Deployment(kafka.bootstrap, tmp_path, client) as deployment:
        counts = run_history_faults(deployment, valkey, kill_count=2, seed=0)
    assert counts["records"] > 0
    assert counts["mismatches"] == 0
