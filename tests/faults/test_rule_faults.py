"""Decisions through SIGKILL, on Apache Kafka."""

import json

from tests.faults.kills import kill_repeatedly
from tests.support.rules import write_rules_file
from tests.support.scorer import Deployment


def test_no_decision_is_lost_or_repeated(kafka, tmp_path):
    rules = write_rules_file(
        tmp_path,
        "Amount > 9 AND transaction_id LIKE '%1'",
        {"when": "transaction_id LIKE '%2'", "shadow": True},
    )
    with Deployment(kafka.bootstrap, tmp_path, "librdkafka") as deployment:
        audit, _ = kill_repeatedly(deployment, kills=2, seed=1, options=("--rules", rules))
    audit.check()
    for topic in (deployment.alerts, deployment.scores):
        outputs = [json.loads(m.value()) for m in deployment.cluster.iter_records(topic)]
        assert {"review", "decline"} <= {output["decision"] for output in outputs}
        for output in outputs:
            is_fraud, digit = output["score"] > 25, output["transaction_id"][-1]
            expected = "review" if is_fraud else "approve", ["r1"] if digit == "2" else []
            if is_fraud and digit == "1":
                expected = "decline", ["r0"]
            assert (output["decision"], output["rules"]) == expected
