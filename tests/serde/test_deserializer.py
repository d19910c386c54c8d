import copy
import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fraudstream.model.features import Feature
from fraudstream.serde import deserializer
from fraudstream.serde.parsing import MAX_DEPTH, MAX_RECORD_BYTES
from tests.faults.traffic import BAD_RECORDS
from tests.serde.invariants import MIXED_FEATURES, SCORERS, RecordScorer, check_batch
from tests.support.models import build_number_feature

NUMBERS, MIXED = SCORERS
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.floats(-9, 9),
    st.floats().map(str),
    st.text(),
    st.sampled_from(["007", ".5", "null", "NULL", "-nan", "5411.0", "yes", "\ud800", 10**400]),
)
ANY_JSON = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)
NEARLY_VALID = st.fixed_dictionaries(
    {"a": SCALARS, "b": st.just(1) | SCALARS, "Amount": st.just(9) | SCALARS, "mcc": SCALARS},
    optional={
        "transaction_id": ANY_JSON,
        "AMOUNT": SCALARS,
        "Pay.Sum": SCALARS,
        "transactionId": SCALARS,
        "pay": st.fixed_dictionaries({"sum": SCALARS}) | ANY_JSON,
    },
)
AS_JSON = (NEARLY_VALID | ANY_JSON).map(lambda document: json.dumps(document).encode())


def encode_records(*records):
    return [json.dumps(record).encode() for record in records]


def get_reasons(scored):
    return {row: error.reason for row, error in scored.predictions.errors.items()}


@settings(max_examples=200)
@given(st.lists(st.none() | st.binary() | AS_JSON, max_size=6))
def test_any_record_has_exactly_one_outcome(values):
    check_batch(values)


@pytest.mark.parametrize(("value", "reason"), BAD_RECORDS, ids=range(len(BAD_RECORDS)))
def test_a_bad_record_gets_its_reason(value, reason):
    assert get_reasons(NUMBERS.score([value])) == {0: reason}


@pytest.mark.parametrize(
    "value",
    [
        b'{"Amount": 7, "b": 0.5, "a": -1}',
        b'{"a": "-1", "b": ".5", "Amount": "007"}',
        b'{"a": " -1 ", "b": "5e-1", "Amount": "+7"}',
        b'\xef\xbb\xbf{"a": -1, "b": 0.5, "Amount": 7}',
        b'{"a": -1, "b": 0.5, "Amount": 7, "unused": NaN, "name": "Jos\xc3\xa9"}',
        b'{"a": -1, "b": 0.5, "Amount": 7, "deep": ' + b"[" * 200 + b"]" * 200 + b"}",
        b'{"A": -1, "B": 0.5, "AMOUNT": 7}',
        b'{"amount": 1, "a": -1, "b": 0.5, "Amount": 7, "AMOUNT": 2}',
    ],
    ids=[
        "order",
        "strings",
        "padded",
        "byte order mark",
        "odd unused fields",
        "200 levels",
        "upper case",
        "the exact name wins",
    ],
)
def test_spellings_of_the_same_record(value):
    encoded = NUMBERS.score([value])
    assert (encoded.matrix.tolist(), get_reasons(encoded)) == ([[-1, 0.5, 7]], {})


def test_categories_missing_values_and_booleans():
    records = [
        {"a": 1, "pay": {"sum": 2}, "mcc": 5411, "b": True},
        {"a": 1, "pay": None, "mcc": "5411.0", "b": "no"},
        {"a": 1, "mcc": "cafe\u0301", "b": 1},
        {"a": 1, "pay": {"sum": None}, "mcc": 7, "b": 0},
    ]
    encoded = MIXED.score(encode_records(*records))
    expected = [[1, 2, 0, 1], [1, math.nan, 0, 0], [1, math.nan, 2, 1], [1, math.nan, -1, 0]]
    np.testing.assert_array_equal(encoded.matrix, expected)
    assert not get_reasons(encoded)


def test_a_category_matches_in_another_letter_case_unless_that_is_known_too():
    scorer = RecordScorer([copy.replace(MIXED_FEATURES[2], vocabulary=("b", "fuel", "B"))])
    records = [{"mcc": category} for category in ("FUEL", "Fuel.", "B", "b", "B.", "fuels")]
    assert scorer.score(encode_records(*records)).matrix[:, 0].tolist() == [1, 1, 2, 0, 0, -1]


def test_the_size_limit_is_exact():
    fits = b'{"a": 1, "b": 1, "Amount": 1}'.ljust(MAX_RECORD_BYTES)
    assert get_reasons(NUMBERS.score([fits, fits + b" "])) == {1: "too_large"}


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"k":', b"}")])
def test_the_depth_limit_is_exact(scorer, opening, closing):
    def build_record(unused):
        return b'{"a": 1, "b": 1, "Amount": 1, "mcc": 1, "unused": ' + unused + b"}"

    depths = (MAX_DEPTH - 1, MAX_DEPTH, 20_000, 300_000)
    values = [build_record(opening * depth + b"0" + closing * depth) for depth in depths]
    values += [
        build_record(b'"\\"' + b"[" * 5000 + b'"'),
        build_record(b"[" + b"[]," * 5000 + b"0]"),
    ]
    assert get_reasons(scorer.score(values)) == dict.fromkeys([1, 2, 3], "too_deep")


@pytest.mark.parametrize("name", ["class", "with space", 'quo"te', "back\\slash", "é", "a.b", "f1"])
def test_any_field_name_works(name):
    scorer = RecordScorer([Feature(name=name, path=(name,), type="number")])
    assert scorer.score(encode_records({name: 3})).matrix == [[3]]


@pytest.mark.parametrize("key", [b"transaction_id", b"mcc", b"unused"])
@pytest.mark.parametrize("template", [b'"%b"', b'["%b"]', b'{"%b": 1}'])
@pytest.mark.parametrize("invalid", [b"Jos\xe9", b"\xed\xa0\x80"])
def test_invalid_utf8_is_malformed_wherever_it_is(key, template, invalid):
    record = b'{"a": 1, "b": 1, "Amount": 1, "%b": %b}'
    values = [record % (key, template % text) for text in ("José".encode(), invalid)]
    assert get_reasons(RecordScorer().score(values)) == {1: "malformed"}


def test_an_optional_feature_is_found_under_a_spelling_that_appears_later():
    scorer = RecordScorer(MIXED_FEATURES)
    record = {"a": 1, "mcc": 1, "b": 1}
    assert math.isnan(scorer.score(encode_records(record)).matrix[0, 1])
    spellings = [{"PAY": {"Sum": 2}}, {"pay.sum": 3}, {"pay": {"sum": 4}}, {"pay": {"SUM": 5}}]
    scored = scorer.score(encode_records(*(record | spelling for spelling in spellings)))
    assert scored.matrix[:, 1].tolist() == [2, 3, 4, 5]


def test_two_inexact_matches_are_an_error():
    scored = NUMBERS.score(encode_records({"a": 1, "b": 1, "amount": 1, "AMOUNT": 2}))
    assert str(scored.predictions.errors[0]).startswith("malformed: Amount matches several fields")


def test_features_that_are_aliases_of_each_other_match_only_exactly():
    scorer = RecordScorer([build_number_feature("a_b"), build_number_feature("AB")])
    scored = scorer.score(encode_records({"AB": 2, "a_b": 1}, {"a_b": 1}))
    assert (scored.matrix[0].tolist(), get_reasons(scored)) == ([1, 2], {1: "missing_feature"})


@pytest.mark.parametrize(
    "record",
    [
        {"a": 1, "mcc": "x", "b": True, "unused": [1]},
        {"A": 1, "MCC": "x", "B": True, "PAY": {"SUM": None}, "TRANSACTION_ID": "t"},
        {"a": 1, "mcc": "x", "b": True, "pay": {"unused": 1}},
        {"a": 1, "A": 2, "mcc": "x", "b": True},
    ],
)
def test_a_known_shape_is_deserialized_once_by_the_typed_decoder(record, monkeypatch):
    scorer = RecordScorer(MIXED_FEATURES)
    scorer.process(encode_records(record))
    monkeypatch.delattr(deserializer, "parse_json")
    assert scorer.process(encode_records(record)).scored.predictions.is_scored.all()


@pytest.mark.parametrize("row", [0, 30])
def test_a_large_first_batch_has_the_results_of_its_single_records(row):
    values = encode_records(*({"a": a, "b": 1, "Amount": 1, "mcc": "x"} for a in range(40)))
    values[row:row] = [None, b"{", *encode_records({"A": 1, "b": 1, "AMOUNT": 2, "mcc": 7})]
    check_batch(values)


@pytest.mark.parametrize(
    ("value", "shape"),
    [(b'"{\\"a\\": 1}"', "a JSON string"), (b'[{"a": 1}]', "an array"), (b"t,1", "not valid JSON")],
)
def test_a_record_of_the_wrong_shape_is_named(value, shape):
    assert shape in NUMBERS.score([value]).predictions.errors[0].detail
