import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

import numpy as np
import pandas as pd
import pytest

from fraudstream import Reason, Result, Scorer, UserError
from fraudstream.model.features import Feature
from tests.support.environment import run_cli
from tests.support.models import build_number_feature, write_model

FEATURES = (
    build_number_feature("pay.amount"),
    build_number_feature("age", optional=True),
    Feature(name="shop", path=("shop",), type="text", vocabulary=("a", "b", "5411"), optional=True),
)
RECORDS = [
    {"pay": {"amount": 1.5}, "age": 1, "shop": 5411},
    {"pay": {"amount": "8"}, "age": 6, "shop": "a"},
    {"pay": {"amount": 2}},
    {"pay": {"amount": "oops"}},
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("api") / "model.onnx", FEATURES)


def test_records(model):
    fine, alert, imputed, bad = Scorer(str(model)).score_many(iter(RECORDS))
    assert (fine.score, fine.alert, fine.reasons, fine.error) == (7.25, False, (), None)
    reasons = (Reason("pay.amount", 8, 0.64), Reason("age", 6, 0.36))
    assert alert == Result(100, 1000, True, reasons, None)
    assert imputed.score == 4
    assert bad == Result(None, None, None, (), "not_a_number: pay.amount is not a number")


@pytest.mark.parametrize("build", [pd.DataFrame, pd.json_normalize])
def test_a_frame_scores_as_its_records_do(model, build):
    frame = build(RECORDS).rename(columns={"age": "AGE"}).convert_dtypes().set_axis([9, 7, 7, 1])
    scored = Scorer(model).score_frame(frame)
    assert scored.index.equals(frame.index)
    rows = scored.astype(object).where(scored.notna(), None).itertuples(index=False)
    assert list(map(Result._make, rows)) == Scorer(model).score_many(RECORDS)


def test_it_agrees_with_the_command(model, tmp_path):
    values = np.random.default_rng(0).normal(scale=3, size=(500, 2))
    frame = pd.DataFrame(values, columns=["pay.amount", "age"]).assign(shop="b")
    frame.to_csv(tmp_path / "in.csv", index=False)
    run_cli("score", tmp_path / "in.csv", "--model", model, "--out", tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", dtype={"score": "float32"})
    columns = ["score", "risk", "alert"]
    scored = Scorer(model).score_frame(frame)
    assert scored[columns].to_dict("list") == written[columns].to_dict("list")


def test_threads_share_a_scorer(model):
    scorer = Scorer(model)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(scorer.score, RECORDS * 100)) == scorer.score_many(RECORDS) * 100


@pytest.mark.parametrize("record_count", [1999, 2000, 2001, 4000, 4321])
def test_each_result_of_a_large_batch_belongs_to_its_record(model, record_count):
    scorer, records = Scorer(model), [*RECORDS, "not an object", {"age": 3}, {"PAY.AMOUNT": 4}]
    expected = islice(cycle(map(scorer.score, records)), record_count)
    assert scorer.score_many(islice(cycle(records), record_count)) == list(expected)


def test_the_alert_rate_moves_the_threshold(model):
    assert Scorer(model, alert_rate=0.2).score(RECORDS[0]).alert


def test_nothing_to_score(model):
    assert Scorer(model).score_many([]) == []
    assert Scorer(model).score_frame(pd.DataFrame({"pay.amount": []})).shape == (0, 5)


def test_mistakes_are_named(model, tmp_path):
    with pytest.raises(UserError, match="Can't read the model"):
        Scorer(tmp_path / "none.onnx")
    with pytest.raises(UserError, match=r"needs 'pay\.amount'"):
        Scorer(model).score_frame(pd.DataFrame({"age": [1]}))
    with pytest.raises(TypeError, match="score_frame"):
        Scorer(model).score_many(pd.DataFrame(RECORDS))


def test_imports_wait_until_they_are_needed():
    script = """if True:
        import sys, fraudstream
        assert "numpy" not in sys.modules
        fraudstream.Scorer
        assert not {"pandas", "pyarrow", "kafka"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True)
