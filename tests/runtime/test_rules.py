"""Hot reload and start-up validation of rules, on the in-memory backend."""

import logging
import time

import pytest

from fraudstream.errors import UserError
from fraudstream.serving import model_manager, rules_watcher
from fraudstream.serving.history_access import HistoryAccess
from tests.support.history import build_transaction, write_history_model
from tests.support.memory_deployment import NonBlockingEvent
from tests.support.models import build_model_bytes, build_number_feature
from tests.support.rules import write_rules_file
from tests.support.scorer import build_fraud, build_legitimate

CARD = "4111111111111111"
INVALID_RULES = {"max_match_rate": "Amount > 0", "Did you mean|no sampled": "merchnt = 'x'"}


class ScriptedShutdown(NonBlockingEvent):
    """Advances a generator between two batches. It yields conditions to wait for."""

    def __init__(self, script):
        super().__init__()
        self._script, self._condition, self._deadline = script, lambda: True, time.monotonic() + 60

    def is_set(self):
        assert time.monotonic() < self._deadline, "The script timed out"
        if self._condition and self._condition():
            self._condition = next(self._script, None)
        return self._condition is None


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(rules_watcher, "_POLL_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(rules_watcher, "_STABLE_SECONDS", 0.02)
    monkeypatch.setattr(model_manager, "_CHECK_INTERVAL_SECONDS", 0)


@pytest.fixture
def memory(memory, tmp_path):
    memory.rules = write_rules(tmp_path)
    return memory


def write_rules(directory, *rules, entries=(CARD,)):
    return write_rules_file(directory, "blocked", *rules, blocked=("card", entries))


def build_payment(card="other", **fields):
    return build_legitimate() | {"card": card, "merchant": "shop"} | fields


def run_script(memory, script):
    memory.shutdown = ScriptedShutdown(script)
    memory.run_until_idle(until_idle=None)
    memory.shutdown = NonBlockingEvent()


def get_metric(memory, name, **labels):
    return memory.metrics.registry.get_sample_value(f"fraudstream_{name}", labels)


def send_records(memory, records):
    """A script step that returns the rules of each new alert."""
    alert_count = len(memory.cluster.read(memory.alerts))

    def count_committed():
        return sum(get_metric(memory, "transactions_total", outcome=o) for o in ("ok", "alert"))

    expected_count = count_committed() + len(records)
    memory.send(records)
    yield lambda: count_committed() >= expected_count
    return [alert["rules"] for alert in memory.cluster.read_json(memory.alerts)[alert_count:]]


def wait_for_match(memory, record, rules):
    while (yield from send_records(memory, [record])) != [rules]:
        pass


def wait_for_file_ok(memory, expected):
    yield lambda: get_metric(memory, "rules_file_ok") == expected


def start_with_traffic(memory):
    yield lambda: memory.metrics.health.is_ready()
    yield from send_records(memory, [build_payment()] * 150)
    yield from send_records(memory, [build_payment()] * 150)


def test_outputs_and_metrics(memory, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    write_rules(tmp_path, {"when": "merchant = 'trusted'", "action": "allow"})
    frauds = [build_fraud("model"), build_fraud() | {"merchant": "trusted"}] * 2
    memory.send([build_payment(CARD, transaction_id="listed"), build_payment(), *frauds, {}])
    read_metric = memory.run_until_idle()
    alerts = memory.cluster.read_json(memory.alerts)
    assert sorted((a["transaction_id"], a["decision"], a["rules"]) for a in alerts) == [
        ("listed", "decline", ["r0"]),
        *[("model", "review", [])] * 2,
    ]
    decisions = ("approve", "review", "decline")
    assert [read_metric("decisions_total", decision=name) for name in decisions] == [3, 2, 1]
    assert read_metric("rule_matches_total", rule="r1", action="allow") == 2
    assert (read_metric("model_alerts_total"), read_metric("rules_file_ok")) == (4, 1)
    assert read_metric("stage_seconds_count", stage="rules") > 0
    assert CARD not in f"{alerts}{caplog.text}{list(memory.metrics.registry.collect())}"


def test_a_list_edit_is_never_rejected_for_its_rate(memory, tmp_path):
    def generate_steps():
        yield from start_with_traffic(memory)
        (tmp_path / "blocked.txt").write_text("other")
        yield from wait_for_match(memory, build_payment(), ["r0"])
        assert (yield from send_records(memory, [build_payment(CARD)])) == []

    run_script(memory, generate_steps())
    assert memory.run_until_idle()("rules_file_ok") == 1


def test_a_configmap_swap_replaces_rules_and_lists(memory, tmp_path):
    mount = tmp_path / "mount"

    def publish(version, *rules, **options):
        (mount / version).mkdir(parents=True)
        write_rules(mount / version, *rules, **options)
        (mount / "..data_tmp").symlink_to(version)
        (mount / "..data_tmp").replace(mount / "..data")

    publish("..1")
    for name in ("rules.toml", "blocked.txt"):
        (mount / name).symlink_to(f"..data/{name}")
    memory.rules = mount / "rules.toml"

    def generate_steps():
        yield from start_with_traffic(memory)
        publish("..2", "merchant = 'new'", entries=["second"])
        yield from wait_for_match(memory, build_payment("second", merchant="new"), ["r0", "r1"])

    run_script(memory, generate_steps())


@pytest.mark.parametrize(
    "break_file",
    [
        lambda path: path.write_text(""),
        lambda path: path.write_text(path.read_text()[:-4]),
        lambda path: path.unlink(),
        lambda path: path.write_text(path.read_text().replace('"blocked"', '"Amount > 0"')),
        lambda path: path.write_text(path.read_text().replace('"blocked"', '"amont > 9"')),
    ],
    ids=["empty", "half-written", "deleted", "match-rate", "misspelt"],
)
def test_a_broken_file_leaves_the_rules_in_force_and_lists_editable(memory, tmp_path, break_file):
    def generate_steps():
        yield from start_with_traffic(memory)
        original = memory.rules.read_text()
        break_file(memory.rules)
        yield from wait_for_file_ok(memory, 0)
        assert (yield from send_records(memory, [build_payment(CARD), build_payment()])) == [["r0"]]
        (tmp_path / "blocked.txt").write_text("second")
        yield from wait_for_match(memory, build_payment("second"), ["r0"])
        assert get_metric(memory, "rules_file_ok") == 0
        memory.rules.write_text(original)
        yield from wait_for_file_ok(memory, 1)

    run_script(memory, generate_steps())


def test_a_rejected_file_loads_once_its_new_list_is_complete(memory, tmp_path):
    def generate_steps():
        yield from start_with_traffic(memory)
        write_rules_file(tmp_path, "shops", shops=("merchant", ["\0\0"]))
        yield from wait_for_file_ok(memory, 0)
        assert (yield from send_records(memory, [build_payment(CARD)])) == [["r0"]]
        (tmp_path / "shops.txt").write_text("new")
        yield from wait_for_match(memory, build_payment(merchant="new"), ["r0"])

    run_script(memory, generate_steps())


def test_a_change_is_reported_only_when_the_files_are_stable(tmp_path, monkeypatch):
    watcher = rules_watcher.RulesWatcher(write_rules(tmp_path))
    for entries in ("1", "1\n2", "1\n2\n3"):
        (tmp_path / "blocked.txt").write_text(entries)
        assert watcher.poll_changes([]) is None
    monkeypatch.setattr(rules_watcher, "_STABLE_SECONDS", 0)
    assert [bool(watcher.poll_changes([])) for _ in range(2)] == [True, False]


@pytest.mark.parametrize("cause", INVALID_RULES)
@pytest.mark.parametrize("has_lost_offsets", [False, True])
def test_a_restart_with_a_rejected_file_exits_before_any_output(
    memory, tmp_path, cause, has_lost_offsets
):
    memory.send([build_payment()] * 300 + [build_payment(CARD)])
    memory.run_until_idle()
    if has_lost_offsets:
        memory.cluster.groups.clear()
    write_rules(tmp_path, INVALID_RULES[cause])
    memory.send([build_payment(CARD)])
    for _ in range(2):
        with pytest.raises(UserError, match=f"rule 'r1'.*({cause}).*--skip-checks"):
            memory.run_until_idle()
    assert len(memory.cluster.read(memory.alerts)) == 1
    memory.run_until_idle(skip_checks=True)
    memory.run_until_idle()
    assert len(memory.cluster.read(memory.alerts)) == 2


def test_an_accepted_condition_starts_during_an_attack(memory, tmp_path):
    memory.send([build_payment()] * 10)
    memory.run_until_idle()
    memory.send([build_payment(CARD)] * 300)
    write_rules(tmp_path, "merchant = 'new'")
    assert memory.run_until_idle()("decisions_total", decision="decline") == 300


@pytest.mark.parametrize("cause", INVALID_RULES)
def test_a_restart_on_an_empty_topic_validates_on_the_first_records(memory, tmp_path, cause):
    memory.run_until_idle()
    write_rules(tmp_path, INVALID_RULES[cause])

    def generate_steps():
        yield lambda: memory.metrics.health.is_ready()
        yield from send_records(memory, [build_payment(CARD)] * 30)

    with pytest.raises(UserError, match=cause):
        run_script(memory, generate_steps())
    assert memory.cluster.read(memory.alerts) == []


def test_a_new_group_waits_for_an_optional_field(memory):
    def generate_steps():
        yield lambda: memory.metrics.health.is_ready()
        yield from send_records(memory, [build_legitimate()])
        assert get_metric(memory, "rules_file_ok") == 0
        assert (yield from send_records(memory, [build_payment(CARD)])) == [["r0"]]
        assert get_metric(memory, "rules_file_ok") == 1

    run_script(memory, generate_steps())


def test_an_edit_on_an_empty_topic_is_reverted_if_the_first_records_fail(memory, tmp_path):
    def generate_steps():
        yield lambda: memory.metrics.health.is_ready()
        write_rules(tmp_path, "Amount > 0")
        yield lambda: get_metric(memory, "rule_matches_total", rule="r1", action="decline") == 0
        yield from send_records(memory, [build_payment()] * 900)
        assert (yield from send_records(memory, [build_payment(CARD), build_payment()])) == [["r0"]]
        assert get_metric(memory, "rules_file_ok") == 0

    run_script(memory, generate_steps())


def test_the_largest_rule_set_fits_in_the_commit_metadata(memory, tmp_path):
    write_rules_file(tmp_path, *(f"Amount > {100 + index}" for index in range(500)))
    memory.send([build_payment()])
    memory.run_until_idle()
    [group] = memory.cluster.groups.values()
    # Leaves room for nine more versions of the model and the rules, and the store's identity.
    assert 3000 < max(len(text) for _, text in group.offsets[memory.input].values()) < 4096 - 400


def test_rules_follow_a_new_model_unless_it_lacks_their_features(memory, tmp_path):
    write_history_model(memory.model)
    memory.history_access = HistoryAccess(str(tmp_path / "store"), allow_empty=True)
    write_rules_file(tmp_path, "merchant_amount_sum_1d > 25")

    def wait_for_reload(result):
        yield lambda: get_metric(memory, "model_reloads_total", role="live", result=result)

    def generate_steps():
        yield lambda: memory.metrics.health.is_ready()
        yield from send_records(memory, [build_transaction(f"t{i}", i) for i in range(3)])
        memory.model.write_bytes(build_model_bytes([build_number_feature("amount")], 1000))
        yield from wait_for_reload("failed")
        write_history_model(memory.model, threshold=7000.0)
        yield from wait_for_reload("ok")
        assert (yield from send_records(memory, [build_transaction("t3", 3)])) == [["r0"]]

    run_script(memory, generate_steps())
