"""What a condition may contain, and what its names and values mean."""

import duckdb
import numpy as np
import pandas as pd
import pytest

from fraudstream.columns.batch import Field
from fraudstream.columns.frames import read_frame
from fraudstream.decision.database import connect_database
from fraudstream.decision.query import BatchQuery, convert_column
from fraudstream.decision.sql_functions import FUNCTIONS
from fraudstream.errors import UserError
from fraudstream.serde.deserializer import Deserializer
from fraudstream.tables.table import Table


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("read_text('other.txt') = ''", "reads files or the network"),
        ("EXISTS (FROM read_csv('other.csv'))", "subquery"),
        ("amt IN (SELECT 1)", "subquery"),
        ("true; SELECT 1", "second statement"),
        ("true; LOAD json", "second statement"),
        ("true FROM 'other.csv'", "one expression"),
        ("true UNION SELECT true", "one expression"),
        ("true WHERE false", "one expression"),
        ("true, false", "one expression"),
        ("amt > 1 is_online", "operator missing"),
        ("true) OR (true", "not valid SQL"),
        ("sum(amt) > 1", "aggregate"),
        ("count(*) > 1", "aggregate"),
        ("lag(amt) OVER () > 1", "window function"),
        ("ts > now()", "clock"),
        ("ts > current_date", "clock"),
        ("CASE WHEN true THEN random() > 0.5 END", "random numbers"),
        ("current_setting('threads') = 1", "setting"),
        ("getvariable('x')", "variable"),
        ("amt > ?", "parameter"),
        ("amt > $limit", "parameter"),
        ("COLUMNS(*) > 1", "COLUMNS"),
        ("repeat(name, 1000000000) = ''", "unbounded"),
        ("replace(name, 'a', 'aa') = ''", "unbounded"),
        ("regexp_matches(name, pattern)", "string literal"),
        ("get_batch(0) IS NULL", "not among the supported"),
        ("name.lower() = 'a'", "positional arguments"),
        ("name::INTEGER[] IS NULL", "supported type"),
        ("mcc // 100 = 54", "floor"),
        ("card = 4111111111111111111", "in quotes"),
        ("nullif(" * 20 + "amt" + ", 1)" * 20 + " = 1", "too complex"),
        ("CASE " * 30 + "a" + " WHEN 1 THEN 1 WHEN 2 THEN 2 END" * 30, "too complex"),
        ("NOT " * 60 + "a OR " + "abs(" * 60 + "a" + ")" * 60, "too complex"),
        ("a OR " * 1000 + "a", "longer than"),
        (" ", "empty"),
        ("a > 1 OR a > 1 OR a + 1", "not true or false"),
        ("amt > 1 AND risk", "not true or false"),
        ("score", "not true or false"),
        ("card = 4_111_111_111_111_111_111", "in quotes"),
        ("ts - opened < INTERVAL 2 DAY", "use date_diff"),
        ("amt + 1", "not true or false"),
        ("false AND score > 'high'", "can't be evaluated"),
        ("ts > DATE '2027-13-01'", "can't be evaluated"),
        ("regexp_matches(name, '(')", "can't be evaluated"),
        ("lower(score) = 'a'", "can't be evaluated"),
    ],
    ids=lambda value: value[:40],
)
def test_forbidden_condition_is_rejected(rules, condition, cause):
    with pytest.raises(UserError, match=f"rule 'r1': the condition .*{cause}"):
        rules.build_evaluator("true", condition)


def test_configuration_is_locked(tmp_path):
    (tmp_path / "a.txt").write_text("a")
    with connect_database() as connection:
        with pytest.raises(duckdb.Error, match="locked"):
            connection.execute("SET threads = 2")
        with pytest.raises(duckdb.PermissionException):
            connection.execute("FROM read_text(?)", [str(tmp_path / "a.txt")])


def test_allowed_functions_are_deterministic():
    # Overloads with a time zone depend on the TimeZone setting, which is locked.
    query = """SELECT function_name FROM duckdb_functions() WHERE stability <> 'CONSISTENT'
        AND NOT regexp_matches(parameter_types::VARCHAR, 'TZ|TIME ZONE')"""
    with connect_database() as connection:
        unstable = {name for (name,) in connection.execute(query).fetchall()}
    assert "random" in unstable
    assert not unstable & FUNCTIONS.keys()


@pytest.mark.parametrize(
    ("condition", "matching", "other"),
    [
        ("x = 'FR'", ["FR", " FR "], ["fr", None, {}, "\ud800", "é"]),
        ("x <> 'FR'", ["NA", 1], ["FR", None, ""]),
        ("x IN (5411, 5812)", [5411, "5812", 5411.0, "5411.0"], [1, "abc", None]),
        ("x IN ('5411', '007')", [5411, 5411.0, "007"], [7]),
        ("x > 100", [101, "1000", "1e3"], ["99", "nan", float("nan"), "abc", True, [200]]),
        ("x = 19.99", [19.99, "19.99"], [19.98]),
        ("x", [True, "yes", 1, "true"], [False, "N", "maybe", None]),
        ("NOT x", [False, 0], [True, None, "maybe"]),
        ("x IS NOT TRUE", [False, None], [True]),
        ("x IS NULL", [None, ""], [0, "a"]),
        ("coalesce(x, 0) < 5", [None, "4"], [10]),
        ("x BETWEEN 2 AND 10", ["9"], ["11"]),
        ("x > y", [10], [8]),
        ("x = y", [9, "9.0"], [8]),
        ("x = 'none' OR x > 5", ["none", 6], [5]),
        ("y / x > 1", [1], [0, 10]),
        ("ln(x) > 0 OR x = -1", [5, -1], [-2, 0]),
        ("CAST(substr(x, 1, 2) AS INTEGER) = 41", [4111, "41a"], ["ab", 5111]),
        ("CASE x WHEN 1 THEN y ELSE 0 END > 5", [1], [2]),
        ("if(x, 1, 0) = 1", [True], [False]),
        ("trim(lower(x)) LIKE '%shop%'", ["A Shop"], ["store"]),
        ("x ILIKE '%a%.%c_'", ["A.bcd"], ["abcd", "a." * 50_000]),
        ("x NOT LIKE '%a%b'", ["ba"], ["ab", None]),
        ("x = 'it''s \\'", ["it's \\"], ["its"]),
        ("hour(x) < 5 -- night", ["2027-01-02T04:00:00Z", 3600], ["2027-01-02 12:00", "?", 1e300]),
        ("extract(year FROM x) = 2027", ["2027-01-02"], ["2026-01-02"]),
        ("x >= DATE '2027-01-02'", ["2027-01-02 00:01"], ["2027-01-01"]),
        ("x >= '2027-01-02'", [1.8e9, "2027-01-01T23:00:00-05:00"], [9e8, "unknown"]),
        ("x BETWEEN '2027-01-02' AND '2027-02-01 12:00'", [1.8e9], [1.7e9, "2027-01-x"]),
        ("x >= 'm'", ["n"], ["a"]),
        ("date_diff('day', x, DATE '2027-01-03') = 1", ["2027-01-02"], ["2027-01-01"]),
    ],
)
def test_field_takes_its_type_from_its_use(rules, condition, matching, other):
    records = [{"x": value, "y": 9} for value in matching + other]
    expected = [True] * len(matching) + [False] * len(other)
    evaluator = rules.build_evaluator(condition)
    # Small and large batches run different statements.
    for repeat_count in (1, 20):
        matches = rules.decide_records(evaluator, records * repeat_count).matches[0]
        assert matches.tolist() == expected * repeat_count


@pytest.mark.parametrize("feature_type", ["number", "text"])
@pytest.mark.parametrize("condition", ["mcc = 5411", "MCC = '5411'", "mcc LIKE '54%'"])
def test_condition_is_independent_of_the_feature_type(rules, condition, feature_type):
    known = [Field("mcc", ("shop", "code"), feature_type)]
    records = [{"shop": {"code": code}} for code in (5411, "5411", 5812)]
    assert rules.match_records(condition, records, known=known) == [True, True, False]


def test_features_are_not_requested_again(rules):
    known = [Field(name, (name,), "number", True) for name in ("card_count_1h", "is_online")]
    evaluator = rules.build_evaluator("card_count_1h >= 5 AND is_online AND a.b = 'c'", known=known)
    assert evaluator.record_fields == (Field("a.b", ("a", "b"), "text"),)
    records = [{"card_count_1h": 5, "is_online": flag, "A": {"B": "c"}} for flag in (1, 0)]
    assert rules.decide_records(evaluator, records).matches.tolist() == [[True, False]]


def test_uncaught_error_affects_one_row_of_one_condition():
    query = BatchQuery({"amt": "number"})
    rows = query.build_rows([convert_column("number", np.array([1.0, -9, 2, 3, -9]))])
    matches = query.match_rows(["sqrt(amt) > 0", "amt < 2"], rows)
    assert matches.astype(int).tolist() == [[1, 0, 1, 1, 0], [1, 1, 0, 0, 1]]


def test_topic_file_and_frame_give_the_same_matches(rules, tmp_path):
    frame = pd.DataFrame(
        {"Country": ["FR", "NA", None], "mcc": [5411, None, 5812], "amt": [5.5, 200, None]}
    ).assign(is_online=[True, False, True])
    conditions = "country = 'NA'", "mcc IN (5411, 5812)", "amt > 100", "is_online", "listed"
    evaluator = rules.build_evaluator(*conditions, lists={"listed": ("mcc", "5812")})
    fields = evaluator.record_fields
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    lines = frame.to_json(orient="records", lines=True).encode().splitlines()
    scores, risk, _ = rules.read_sample(evaluator, [{}] * 3)
    for columns in (
        Deserializer(fields).deserialize_batch(lines),
        *Table(tmp_path / "a.csv").read_batches(fields),
        *Table(tmp_path / "a.parquet").read_batches(fields),
        read_frame(frame, fields),
    ):
        matches = evaluator.evaluate_batch(scores, risk, columns).astype(int).tolist()
        assert matches == [[0, 1, 0], [1, 0, 1], [0, 1, 0], [1, 0, 1], [0, 0, 1]]
