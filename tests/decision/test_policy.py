"""Decisions, against a row-by-row reference."""

import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fraudstream.decision.policy import DecisionPolicy


def get_amount(record):
    try:
        return float(record["amt"])
    except KeyError, TypeError, ValueError:
        return math.nan


RULES = [
    ("trusted", "allow", False, lambda r, _: r.get("card") in (1, "1")),
    ("amt > 100 AND risk >= 250", "decline", False, lambda r, s: get_amount(r) > 100 and s >= 0.25),
    ("sqrt(amt) < 2", "review", False, lambda r, _: 0 <= get_amount(r) < 4),
    ("country <> 'FR'", "review", False, lambda r, _: r.get("country") in ("US", 3)),
    ("score < 0.3", "decline", True, lambda _, s: s < 0.3),
    ("NOT amt > 0", "allow", True, lambda r, _: get_amount(r) <= 0),
]
AMOUNTS = st.integers(-3, 5) | st.floats(-200, 200)
RECORDS = st.fixed_dictionaries(
    {},
    optional={
        "amt": AMOUNTS | AMOUNTS.map(str) | st.sampled_from([None, "abc", "nan", []]),
        "card": st.sampled_from([1, "1", 2, None]),
        "country": st.sampled_from(["FR", "US", 3, "", {}]),
    },
)


@pytest.fixture(scope="module")
def evaluator(shared_rules):
    rules = [
        {"when": when, "action": action, "shadow": shadow} for when, action, shadow, _ in RULES
    ]
    return shared_rules.build_evaluator(*rules, lists={"trusted": ("card", "1\n")})


def decide_row(record, score):
    if math.isnan(score):
        return None, ()
    indices = [index for index, (*_, predicate) in enumerate(RULES) if predicate(record, score)]
    actions = {RULES[index][1] for index in indices if not RULES[index][2]}
    names = tuple(f"r{index}" for index in indices)
    if "allow" in actions:
        return "approve", names
    if "decline" in actions:
        return "decline", names
    return "review" if actions or score > 0.5 else "approve", names


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(RECORDS, st.sampled_from([0, 0.25, 0.5, 0.75, math.nan]))))
def test_batch_agrees_with_the_reference(shared_rules, evaluator, rows):
    batch = shared_rules.decide_records(
        evaluator, [row[0] for row in rows], [row[1] for row in rows]
    )
    expected = [decide_row(*row) for row in rows]
    assert list(zip(batch.list_decisions(), batch.list_rule_names(), strict=True)) == expected
    assert batch.alerts.tolist() == [decision in ("review", "decline") for decision, _ in expected]
    assert batch.model_alerts.tolist() == [score > 0.5 for _, score in rows]


def test_threads_share_a_policy_on_batches_of_several_vectors(shared_rules, evaluator):
    def compare_batch(seed):
        amounts = np.random.default_rng(seed).integers(-2, 150, 5000 + seed).tolist()
        records = [{"amt": amount} for amount in amounts]
        decisions = shared_rules.decide_records(
            evaluator, records, [0.5] * len(records)
        ).list_decisions()
        return decisions == [decide_row(record, 0.5)[0] for record in records]

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(compare_batch, range(8)))


def test_policy_without_rules():
    batch = DecisionPolicy(0.5).decide(np.array([0.5, 0.6, np.nan], np.float32))
    assert batch.list_decisions() == ["approve", "review", None]
    assert batch.list_rule_names() == [(), (), ()]


def test_rules_are_never_skipped_silently(evaluator):
    with pytest.raises(TypeError, match="risk and columns"):
        DecisionPolicy(0.5, evaluator).decide(np.zeros(1, np.float32))


def test_only_rules_import_duckdb_and_nothing_imports_pandas(rules):
    rules.load_rules(
        "listed AND y > 1 AND hour(t) = 0 AND z = 'a'", lists={"listed": ("x", "a\né")}
    )
    program = f"""if True:
        import sys, pathlib, numpy as np
        from fraudstream.decision.policy import DecisionPolicy
        scores = np.zeros(1, np.float32)
        DecisionPolicy(0.5).decide(scores).list_decisions()
        print(sorted({{"duckdb", "pyarrow"}} & set(sys.modules)))
        from fraudstream.columns.documents import DocumentReader
        from fraudstream.decision.evaluator import RuleEvaluator, RuleSet
        rules = RuleEvaluator(RuleSet.load_file(pathlib.Path({str(rules.path)!r})), {{}})
        columns = DocumentReader(rules.fields).read([dict(x="a", y=2, t=0, z="a")])
        print(rules.evaluate_batch(scores, scores, columns).all(), "pandas" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\nTrue False\n"
