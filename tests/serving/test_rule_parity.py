"""The same decisions from a topic, a file and the Python API."""

import json
import random

import pandas as pd
import pytest

from fraudstream import Scorer, UserError
from fraudstream.cli.score import run_command as score_file
from fraudstream.serving.history_access import HistoryAccess
from fraudstream.serving.topics import Topics
from tests.support.history import generate_transactions, write_csv, write_history_model
from tests.support.memory_deployment import MemoryDeployment
from tests.support.models import write_model
from tests.support.rules import write_rules_file
from tests.support.scorer import build_fraud, build_legitimate

INJECTION = "x'); DROP TABLE batch; --"
CONDITIONS = [
    "cards",
    "amount > 20",
    "risk > 990",
    "score < 200",
    "card_count_7d > 4",
    "card_count_2d >= 2",
    "Card_Amount_Sum_1D > 15",
    "hour(time) < 6",
    "category IN ('fuel', 'food')",
    "country <> 'FR'",
    "country IS NULL",
    "attempts / (attempts - 1) > 1.4",
    "is_online",
]


def generate_case(directory, seed):
    rng, rows = random.Random(seed), generate_transactions(300, seed=seed)
    for row in rows:
        row["country"] = rng.choice(["FR", "US", " FR ", None, 250])
        row["attempts"] = rng.choice([1, 2, "3", 4.5, "many", None])
        row["is_online"] = rng.choice([True, False, "yes", 0, "maybe", None])
    for row in rng.sample(rows, 5):
        row["amount"] = "invalid"
    rows[7] |= {"merchant": INJECTION, "amount": 1.0}
    rules = [
        {
            "when": rng.choice([" AND ", " AND NOT "]).join(
                f"({c})" for c in rng.sample(CONDITIONS, 2)
            ),
            "action": action,
            "shadow": index > 3 and rng.random() < 0.5,
        }
        for index, action in enumerate(["review", "decline", "allow", "review"] * 2)
    ]
    lists = {"cards": ("card", [r["card"] for r in rows[:5]]), "shops": ("merchant", [INJECTION])}
    shadow_rules = ({"when": condition, "shadow": True} for condition in CONDITIONS)
    return rows, write_rules_file(directory, "shops", *rules, *shadow_rules, **lists)


def score_topic(memory, rows, rules, store):
    memory.rules, memory.history_access = rules, HistoryAccess(str(store), allow_empty=True)
    memory.send(rows, partition=0)
    topics = Topics(memory.input, memory.alerts, memory.dead_letters, memory.scores)
    memory.run_until_idle(topics=topics)
    scores, alerts = (
        {
            r["transaction_id"]: (r["decision"], tuple(r["rules"]))
            for r in memory.cluster.read_json(t)
        }
        for t in (memory.scores, memory.alerts)
    )
    assert alerts == {name: result for name, result in scores.items() if result[0] != "approve"}
    return [scores.get(row["transaction_id"], (None, ())) for row in rows]


def score_rows(path, model, **options):
    output_path = path.with_name("scored.jsonl")
    score_file(path, model, output_path, **options)
    return list(map(json.loads, output_path.read_text().splitlines()))


@pytest.mark.parametrize("seed", range(6))
def test_every_interface_gives_the_same_decisions(tmp_path, seed):
    rows, rules = generate_case(tmp_path, seed)
    memory = MemoryDeployment(tmp_path)
    model = write_history_model(memory.model, threshold=1200.0)
    expected = score_topic(memory, rows, rules, tmp_path / "store")
    assert {decision for decision, _ in expected} == {"approve", "review", "decline", None}
    assert [index for index, (_, names) in enumerate(expected) if "r0" in names] == [7]
    matched_names = {name for _, names in expected for name in names}
    assert matched_names >= {f"r{9 + index}" for index in range(len(CONDITIONS))}

    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for path in (tmp_path / "rows.jsonl", write_csv(tmp_path / "rows.csv", rows)):
        scored = score_rows(path, model, rules=rules, history=path)
        names = [tuple(row["rules"].split("; ")) if row.get("rules") else () for row in scored]
        assert list(zip([row.get("decision") for row in scored], names, strict=True)) == expected

    scorer = Scorer(model, history_store=tmp_path / "api", allow_empty_history=True, rules=rules)
    frame = scorer.score_frame(pd.DataFrame(rows))
    decisions = frame["decision"].to_numpy(object, na_value=None)
    assert list(zip(decisions, frame["rules"], strict=True)) == expected
    results = [scorer.score(row, update_history=True) for row in rows[:40]]
    results += scorer.score_many(rows[40:])
    assert [(result.decision, result.rules) for result in results] == expected


def test_a_history_feature_that_the_model_lacks(tmp_path):
    rows, model = generate_transactions(200, days=5), write_history_model(tmp_path / "model.onnx")
    rules, path = write_rules_file(tmp_path, "merchant_count_2h >= 1"), tmp_path / "rows.csv"
    times = pd.to_datetime([row["time"] for row in rows])
    expected = [
        any(
            earlier["merchant"] == row["merchant"] and times[i] - times[j] < pd.Timedelta("2h")
            for j, earlier in enumerate(rows[:i])
        )
        for i, row in enumerate(rows)
    ]
    scored = score_rows(write_csv(path, rows), model, rules=rules, history=path)
    assert [row["decision"] == "decline" for row in scored] == expected
    assert [r["score"] for r in scored] == [
        r["score"] for r in score_rows(path, model, history=path)
    ]


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("card_count_30d > 1", "longest, 7d"),
        ("merchant_fraud_count_1d > 1", "label features"),
        ("card_count_1h LIKE '1%'", "is a number"),
        ("device_count_1h > 1", "has the field 'device_count_1h'"),
        ("merchnt = 'x'", "Did you mean 'merchant'"),
    ],
)
def test_an_unavailable_name_is_an_error(tmp_path, condition, cause):
    rows, model = generate_transactions(5), write_history_model(tmp_path / "model.onnx")
    rules, path = write_rules_file(tmp_path, condition), write_csv(tmp_path / "rows.csv", rows)
    with pytest.raises(UserError, match=f"rule 'r0'.*{cause}"):
        score_rows(path, model, rules=rules, history=path)
    options = {"history_store": tmp_path / "store", "allow_empty_history": True, "rules": rules}
    with pytest.raises(UserError, match=f"rule 'r0'.*{cause}"):
        Scorer(model, **options).score_frame(pd.DataFrame(rows))


def test_the_api_warns_once_of_a_field_that_no_record_has(tmp_path, recwarn):
    rules = write_rules_file(tmp_path, "amont > 1", "transaction_id = 'x'")
    scorer = Scorer(write_model(tmp_path / "model.onnx"), rules=rules)
    for _ in range(5):
        scorer.score_many([build_legitimate()] * 100)
    [warning] = recwarn
    assert "name 'amont', for" in str(warning.message)


def test_results_without_rules_keep_their_shape(tmp_path):
    model, rows = write_model(tmp_path / "model.onnx"), [build_legitimate(), build_fraud()]
    results = Scorer(model).score_many(rows)
    assert [(len(r), r.decision, r.rules) for r in results] == [
        (5, "approve", ()),
        (5, "review", ()),
    ]
    scored = score_rows(write_csv(tmp_path / "rows.csv", rows), model, explain_all=True)
    assert [("decision" in row, bool(row["reasons"])) for row in scored] == [(False, True)] * 2
