"""Loading and reloading rules and lists, and checking them on a sample."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fraudstream.columns.batch import Field
from fraudstream.columns.values import parse_category
from fraudstream.decision import text_files
from fraudstream.decision.checks import check_fields, check_match_rates
from fraudstream.decision.evaluator import RuleEvaluator
from fraudstream.decision.lists import MAX_ENTRIES, EntryList
from fraudstream.decision.rule_set import RuleSet
from fraudstream.errors import UserError
from tests.support.environment import ROOT

RULE = '[[rules]]\nname = "a"\nwhen = "true"\naction = "review"\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "may be incomplete"),
        ("[lists]\n", "may be incomplete"),
        (RULE[:-4], "not valid TOML"),
        (RULE[:-18], "rule 'a': .*missing required field `action`"),
        (RULE + "\0\0", "NUL bytes"),
        (RULE + "shadwo = true", "rule 'a': .*unknown field `shadwo`"),
        (RULE + "max_match_rate = 5", "rule 'a': .*max_match_rate"),
        (RULE.replace("review", "block"), "rule 'a': .*action"),
        (RULE.replace('name = "a"', ""), "rule 1: .*`name`"),
        (RULE.replace('"a"', '"a b"'), "rule 'a b': a name has"),
        (RULE * 2, "rule 'a': another rule"),
        (RULE.replace("rules", "rule"), "unknown field `rule`"),
        (RULE + '[lists]\nx = {field = "m", file = "absent"}', "list 'x': can't read"),
        (RULE + '[lists]\nx = {field = "m", file = "."}', "list 'x': .*not a regular file"),
        (RULE + '[lists]\nx = {field = "m"}', "list 'x': .*`file`"),
        (RULE + '[lists]\nRisk = {field = "m", file = "x"}', "list 'Risk': the name is already"),
        (RULE + '[lists]\na-b = {field = "m", file = "x"}', "list 'a-b': a name has"),
    ],
)
def test_invalid_file_is_rejected(rules, text, cause):
    rules.path.write_text(text)
    with pytest.raises(UserError, match=cause):
        RuleSet.load_file(rules.path)


def test_empty_rule_set_leaves_decisions_to_the_model(rules):
    rules.path.write_text("\ufeffrules = []\r\n")
    evaluator = RuleEvaluator(RuleSet.load_file(rules.path), {"a": Field("a", ("a",), "number")})
    assert rules.decide_records(evaluator, [{}, {}], [0, 1]).list_decisions() == [
        "approve",
        "review",
    ]


def test_file_that_changes_during_the_read_is_rejected(rules):
    rules.path.write_text("a\n")
    chunks = text_files.read_chunks(rules.path, 100)
    next(chunks)
    rules.path.write_text("")
    with pytest.raises(UserError, match="changed while"):
        list(chunks)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_list_as_users_save_it(rules, encoding):
    content = "4111 1111-1111 1111\r\n\r\n  Acme Ltd \r\nCafe\u0301\r5411.0\n007\n5500000000000004"
    listed = [4111111111111111, "5500 0000 0000 0004", "ACME LTD", "CAFÉ", 5411, "007"]
    other = [7, "Acme", "54 11", "", None, {}]
    lists = {"listed": ("x", content.encode(encoding))}
    records = [{"x": value} for value in listed + other]
    assert rules.match_records("listed", records, lists=lists) == [True] * 6 + [False] * 6


def test_missing_value_is_in_no_list(rules):
    assert rules.match_records("NOT listed", [{}], lists={"listed": ("x", "a")}) == [True]


def test_allow_list_is_case_sensitive_by_default(rules):
    rule, records = {"when": "trusted", "action": "allow"}, [{"x": "aB3"}, {"x": "ab3"}]
    assert rules.match_records(rule, records, lists={"trusted": ("x", "aB3")}) == [True, False]
    rules.path.write_text(rules.path.read_text().replace(" }", ", ignore_case = true }"))
    evaluator = RuleEvaluator(RuleSet.load_file(rules.path), {})
    assert rules.decide_records(evaluator, records).matches.all()


def test_shadow_rule_keeps_an_allow_list_case_sensitive(rules):
    allow, shadow = {"when": "trusted", "action": "allow"}, {"when": "trusted", "shadow": True}
    evaluator = rules.build_evaluator(allow, shadow, lists={"trusted": ("x", "aB3")})
    batch = rules.decide_records(evaluator, [{"x": "aB3"}, {"x": "ab3"}], [1, 1])
    assert batch.list_decisions() == ["approve", "review"]


def test_sql_in_a_merchant_name_is_data(rules):
    name = "x'); DROP TABLE batch; --"
    evaluator = rules.build_evaluator(
        "blocked", "merchant = 'x'", lists={"blocked": ("merchant", name)}
    )
    for _ in range(2):
        decisions = rules.decide_records(evaluator, [{"merchant": name}, {"merchant": "y"}])
        assert decisions.list_decisions() == ["decline", "approve"]
        assert decisions.list_rule_names() == [("r0",), ()]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.text("01aB .-\t\x1cé\xa0") | st.from_regex(r"\A([0-9][ -]?){12}\Z")), st.booleans()
)
def test_every_entry_matches_itself(shared_rules, entries, ignore_case):
    shared_rules.path.write_text("\n".join(entries))
    categories = list(map(parse_category, entries))
    matches = EntryList.load_file(shared_rules.path, ignore_case).match_values(categories)
    assert matches.tolist() == [category is not None for category in categories]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"4111\n4.11111E+15", "spreadsheet"), (b"4111\nCaf\xc3", "truncated or not UTF-8")],
)
def test_corrupt_list_is_rejected_without_quoting_it(rules, content, cause):
    with pytest.raises(UserError, match=f"list 'cards': .*{cause}") as error:
        rules.load_rules("cards", lists={"cards": ("card", content)})
    assert "111" not in str(error.value).replace(str(rules.directory), "")


def test_list_size_limit(rules):
    rule_set = rules.load_rules("x", lists={"x": ("x", "a\n\n" * MAX_ENTRIES)})
    assert rule_set.lists["x"].entry_count == MAX_ENTRIES
    with pytest.raises(UserError, match="more than 1,000,000 entries"):
        rules.load_rules("x", lists={"x": ("x", "a\n" * (MAX_ENTRIES + 1))})


def test_reload_reads_only_changed_lists(rules):
    old = rules.build_evaluator("a OR b", lists={"a": ("x", ""), "b": ("x", "2")})
    assert [path.name for path in old.rule_set.files] == ["rules.toml", "a.txt", "b.txt"]
    (rules.directory / "a.txt").write_text("1")
    new = old.reload_lists()
    assert new.rule_set.lists["b"] is old.rule_set.lists["b"]
    assert [rules.decide_records(e, [{"x": 1}]).alerts[0] for e in (old, new)] == [False, True]
    assert RuleSet.load_file(rules.path).version == old.rule_set.version


def test_condition_hash_ignores_formatting(rules):
    first, second = rules.load_rules("a > 1", "b > 1"), rules.load_rules("(a>1)", "b > 2")
    assert first.version != second.version
    assert first.condition_hashes["r0"] == second.condition_hashes["r0"]
    assert first.condition_hashes["r1"] != second.condition_hashes["r1"]


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("contry = 'FR'", "no sampled record has the field 'contry'. Did you mean 'country'"),
        ("blockd", "Did you mean 'blocked'"),
        ("country > 1", "country is not a number"),
    ],
)
def test_misspelt_or_mistyped_field_is_found(rules, condition, cause):
    evaluator = rules.build_evaluator(
        "note = 'a' OR blocked", condition, lists={"blocked": ("country", "")}
    )
    paths = [("country",), ("note",)]
    check_fields(evaluator, rules.read_sample(evaluator, [])[2], paths)
    sample = rules.read_sample(evaluator, [{"country": "FR", "note": None}, {}])[2]
    with pytest.raises(UserError, match=f"rule 'r1': .*{cause}"):
        check_fields(evaluator, sample, paths)


def test_match_rate_applies_to_changed_live_conditions(rules):
    def check_rule(rule, accepted=()):
        evaluator = rules.build_evaluator(rule)
        sample = rules.read_sample(evaluator, [{"amt": amt} for amt in range(100)])
        check_match_rates(evaluator, *sample, accepted)
        return evaluator.rule_set.live_condition_hashes

    narrow = check_rule("amt < 5")
    shadow = check_rule({"when": "amt < 6", "shadow": True})
    check_rule("amt < 6", check_rule({"when": "amt < 6", "max_match_rate": 0.06}))
    for accepted in (narrow, shadow):
        with pytest.raises(UserError, match="rule 'r0': it matches 6 of 100"):
            check_rule("amt < 6", accepted)


def test_documented_recipes_load(rules):
    recipes = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/rules.md").read_text(), re.S)
    assert len(recipes) >= 3
    for recipe in recipes:
        for name in re.findall(r'file = "(.*?)"', recipe):
            (rules.directory / name).touch()
        rules.path.write_text(recipe)
        assert RuleEvaluator(RuleSet.load_file(rules.path), {}).fields
