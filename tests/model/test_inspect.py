import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from fraudstream import Scorer
from fraudstream.model.features import Feature
from fraudstream.tools.replay.rows import RowSource
from tests.support.environment import run_cli
from tests.support.models import build_number_feature, write_model

FEATURES = (
    build_number_feature("pay.amount", typical=12.5),
    build_number_feature("extra.age", optional=True),
    Feature(name="chip", path=("chip",), type="boolean"),
    Feature(name="shop", path=("shop",), type="text", vocabulary=("\x1b[2J[bold]", "b")),
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("inspect") / "model.onnx", FEATURES)


@pytest.fixture(scope="module")
def scorer(model):
    return Scorer(model)


@pytest.fixture(scope="module")
def validator(model):
    schema = json.loads(run_cli("inspect", model, "--schema").stdout)
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_view_and_the_json_agree(model):
    metadata = json.loads(run_cli("inspect", model, "--json").stdout)
    assert (metadata["kind"], metadata["threshold"]) == ("autoencoder", 25)
    assert [feature["name"] for feature in metadata["features"]] == [f.name for f in FEATURES]
    view = run_cli("inspect", model).stdout
    lines = [line.split() for line in view.splitlines()]
    assert ["version", metadata["version"]] in lines
    assert ["pay.amount", "number", "rejected", "12.5"] in lines
    assert r"\x1b[2J[bold]" in view


def test_the_schema_names_its_dialect(validator):
    assert validator.schema["$schema"] == "https://json-schema.org/draft/2020-12/schema"


def test_another_file_is_rejected():
    assert "Can't use the model" in run_cli("inspect", __file__, status=2).stderr


def test_replayed_rows_fit_the_schema(validator, open_table):
    record = {"pay": {"amount": "1.5"}, "extra": {"age": None}, "chip": "yes", "shop": 5411}
    source = RowSource(open_table(json.dumps(record), "a.jsonl"))
    [chunk] = source.iter_records("topic", 0, loop=False)
    [(_, _, row, _)] = chunk.records
    validator.validate(json.loads(row))


EDGE_VALUES = [None, 0, 1, 2, -1.5, 1e39, True, "", " ", "1.5", "1e3", "No", "x", [], {}]


@given(st.sampled_from(["pay", "amount", "extra", "age", "chip", "shop"]), st.data())
def test_the_schema_accepts_what_the_scorer_accepts(validator, scorer, key, data):
    record = {"pay": {"amount": 1}, "extra": {"age": 2}, "chip": True, "shop": "b"}
    parent = {"amount": record["pay"], "age": record["extra"]}.get(key, record)
    choices = [None, {}] if key == "extra" else EDGE_VALUES
    if data.draw(st.booleans()):
        parent[key] = data.draw(st.sampled_from(choices))
    else:
        del parent[key]
    assert validator.is_valid(record) == (scorer.score(record).error is None)
