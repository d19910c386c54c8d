"""Keys, looping, resuming and labels, on the in-memory backend and a simulated clock."""

import json
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest

from fraudstream.cli.replay_sources import build_sources
from fraudstream.columns.times import parse_time
from fraudstream.errors import UserError
from fraudstream.tools.replay import rows as rows_module
from fraudstream.tools.replay import sending
from fraudstream.tools.replay.resume import find_start_position
from fraudstream.tools.replay.sending import ReplayOptions, Sender
from tests.support.environment import run_cli
from tests.support.memory_client import MemoryClient
from tests.support.memory_cluster import MemoryCluster

DAY, START = 86_400, 1_735_689_600
HEADER = "transaction_id,timestamp,card_id,merchant,amount,is_fraud\n"
OFFSETS = [0, 60, 60, 3600, DAY, DAY + 60, 2 * DAY + 5]
CARDS = [4111111111111111, 5500005555555559]
LINES = [
    f"t{n},{np.datetime64(START + offset, 's')},{CARDS[n % 2]},m{n},1.5,{int(n in (1, 6))}\n"
    for n, offset in enumerate(OFFSETS)
]


class Simulation:
    """Serves as the clock, the shutdown event and the producer."""

    def __init__(self):
        self.now, self.events = START + 1000.0 * DAY, []
        self.cluster = MemoryCluster()
        self.client = MemoryClient(self.cluster)
        for topic in ("transactions", "labels"):
            self.cluster.create_topic(topic, 3)

    def time(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def is_set(self):
        return False

    monotonic, wait = time, sleep

    def send(self, records):
        for record in records:
            self.cluster.append(*record)
            self.events.append((record[0], json.loads(record[2]), self.now))

    def flush(self):
        self.events.append(("flush", None, self.now))

    def replay(self, table, limit=None, rate=None, loop=False, **options):
        source, labels = build_sources(table, loop=loop, **options)
        start = 0
        if loop:
            consumer = self.client.create_consumer("transactions", None)
            start = find_start_position(consumer, range(3), source.timeline, self.now)
        settings = ReplayOptions(
            topic="transactions", labels_topic="labels", rate=rate, limit=limit, loop=loop
        )
        return Sender(self, settings, self).send_rows(source, labels, start)

    def get_values(self, field, topic="transactions"):
        return [value[field] for name, value, _ in self.events if name == topic]

    def get_times(self, time_format="s"):
        return [parse_time(value, time_format) for value in self.get_values("timestamp")]


@pytest.fixture
def simulation(monkeypatch):
    monkeypatch.setattr(sending, "time", simulation := Simulation())
    return simulation


@pytest.fixture
def table(open_table):
    return open_table(HEADER + "".join(LINES))


def test_a_card_has_one_short_key_in_every_format(simulation, table, open_table):
    simulation.replay(table)
    documents = [json.dumps({"card_id": card}) for card in [*CARDS, None]]
    simulation.replay(open_table("\n".join(documents), "a.jsonl"))
    messages = simulation.cluster.read("transactions")
    keys = {(json.loads(m.value())["card_id"], m.key()) for m in messages}
    assert len(keys) == len({key for _, key in keys}) == 3
    assert {len(key) for card, key in keys if card} == {4}
    assert (None, None) in keys
    assert not any(message.headers() for message in messages)


def test_the_key_column_can_be_named_or_absent(simulation, table, open_table):
    simulation.replay(open_table("amount\n1.5\n", "a.csv"))
    assert [message.key() for message in simulation.cluster.read("transactions")] == [None]
    simulation.replay(table, key="merchant")
    assert len({message.key() for message in simulation.cluster.read("transactions")}) == 8


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize("limit", [1, 2, 7, 10])
def test_restarts_continue_the_same_sequence(simulation, open_table, monkeypatch, limit, is_sorted):
    monkeypatch.setattr(rows_module, "_SORTED_BATCH_ROWS", 3)
    table = open_table(HEADER + "".join(LINES if is_sorted else LINES[4:] + LINES[:4]))
    for _ in range(20 // limit + 1):
        assert simulation.replay(table, limit, loop=True, label_delay_seconds=4 * DAY) == limit
        simulation.cluster.send(
            "transactions", [b"?"] * 300, headers=[("fraudstream.replay", b"x")]
        )
    ids = [f"t{n}{suffix}" for suffix in ("", "~1", "~2") for n in range(7)]
    assert simulation.get_values("transaction_id")[:21] == ids
    times = [START + 3 * DAY * index + offset for index in range(3) for offset in OFFSETS]
    assert simulation.get_times()[:21] == times
    assert simulation.get_values("transaction_id", "labels")[:3] == ["t1", "t6", "t1~1"]


@pytest.mark.parametrize(
    ("cells", "time_format"),
    [
        (["1735689600", "1735689610"], "s"),
        (["1735689600250", "1735689610250"], "ms"),
        (["1735689600000000001", "1735689610000000001"], "ns"),
        (["45658.25", "45659.5"], "spreadsheet"),
        (["20250101", "20250103"], "%Y%m%d"),
        (["01/30/2025 10:00", "01/31/2025 11:00"], "month-first"),
        (["2025-01-01T10:00:00.25+02:00", "2025-01-01T10:00:09.5+02:00"], "day-first"),
    ],
)
def test_shifted_times_keep_their_intervals_in_the_files_format(
    simulation, open_table, cells, time_format
):
    table = open_table("timestamp,card_id\n" + "".join(f"{cell},c\n" for cell in cells))
    simulation.replay(table, 4, loop=True)
    first, second, third, fourth = simulation.get_times(time_format)
    assert second < third <= second + DAY
    assert fourth - third == second - first
    assert simulation.get_values("transaction_id") == ["0", "1", "2", "3"]


def test_a_date_with_a_separate_clock_shifts_by_days(simulation, open_table):
    table = open_table("trans_num,date,time,card_id\na,2025-01-01,10:00,c\nb,2025-01-01,11:00,c\n")
    simulation.replay(table, 3, loop=True)
    assert [parse_time(date, "s") for date in simulation.get_values("date")][1:] == [
        START,
        START + DAY,
    ]
    assert simulation.get_values("trans_num") == ["a", "b", "a~1"]


def test_no_row_or_label_is_sent_before_its_time(simulation, table, caplog):
    simulation.now = START + DAY
    simulation.replay(table, 12, rate=200, loop=True, label_delay_seconds=DAY)
    for topic, field in (("transactions", "timestamp"), ("labels", "reported_at")):
        delays = [now - parse_time(v[field], "s") for t, v, now in simulation.events if t == topic]
        assert min(delays) >= 0
    assert simulation.now == pytest.approx(START + 4 * DAY, abs=1)
    assert caplog.text.count("ahead of the clock") == 1


def test_a_shutdown_ends_a_wait_for_the_clock(simulation, table):
    simulation.now = START - DAY
    simulation.is_set = lambda: True
    assert simulation.replay(table, loop=True) == 0


def test_a_loop_resumes_at_the_clock_after_retention_emptied_the_topic(simulation, table):
    simulation.now = START + 10 * DAY - 1
    simulation.replay(table, 9, loop=True)
    for partition, log in enumerate(simulation.cluster.topics["transactions"].logs):
        simulation.cluster.delete_records("transactions", partition, len(log.entries))
    simulation.replay(table, 1, loop=True)
    assert simulation.get_times()[-1] == START + 10 * DAY


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("amount\n1.5\n2.5\n", "0 1 2 3 4 5"),
        ("transaction_id,amount\na,1.5\nb,2.5\n", "a b a~1 b~1 a~2 b~2"),
    ],
)
def test_a_loop_without_cards_repeats_no_id(simulation, open_table, text, expected):
    table = open_table(text)
    for _ in range(2):
        simulation.replay(table, 3, loop=True)
    assert simulation.get_values("transaction_id") == expected.split()
    for _ in range(2):
        for partition, log in enumerate(simulation.cluster.topics["transactions"].logs):
            simulation.cluster.delete_records("transactions", partition, len(log.entries))
        simulation.sleep(1)
        simulation.replay(table, 3, loop=True)
        simulation.replay(table, 3, loop=True)
    assert len(set(simulation.get_values("transaction_id"))) == 18


def test_a_loop_ignores_later_records_without_a_time(simulation, table, open_table):
    simulation.replay(table, 9, loop=True)
    simulation.replay(open_table("amount\n1.5\n", "other.csv"), 600, loop=True)
    simulation.replay(table, 1, loop=True)
    assert simulation.get_values("transaction_id")[-1] == "t2~1"


def test_a_loop_over_another_file_starts_after_the_latest_time(simulation, table, open_table):
    simulation.replay(table, 9, loop=True)
    simulation.replay(open_table(HEADER + LINES[0] + LINES[4], "other.csv"), 1, loop=True)
    assert simulation.get_times()[-2:] == [START + 3 * DAY + 60, START + 4 * DAY]


@pytest.mark.parametrize(
    ("delay", "limit", "expected"),
    [
        (DAY, None, "t0 t1 t2 t3 t4 [t1] t5 t6 [t6]"),
        (0, None, "t0 t1 [t1] t2 t3 t4 t5 t6 [t6]"),
        (30 * DAY, None, "t0 t1 t2 t3 t4 t5 t6 [t1] [t6]"),
        (DAY, 3, "t0 t1 t2 [t1]"),
    ],
)
def test_labels_are_flushed_before_later_transactions(simulation, table, delay, limit, expected):
    simulation.replay(table, limit, label_delay_seconds=delay)
    templates = {"transactions": "{transaction_id}", "labels": "[{transaction_id}]"}
    sequence = [templates[topic].format(**value) for topic, value, _ in simulation.events if value]
    assert " ".join(sequence) == expected
    topics = [topic for topic, _, _ in simulation.events]
    assert ("labels", "transactions") not in pairwise(topics)


def test_a_label_has_the_fields_of_its_transaction(simulation, table):
    simulation.replay(table, 14, loop=True, label_delay_seconds=DAY)
    assert [value for topic, value, _ in simulation.events if topic == "labels"][-1] == {
        "transaction_id": "t1~1",
        "timestamp": "2025-01-04T00:01:00Z",
        "card_id": str(CARDS[1]),
        "merchant": "m1",
        "is_fraud": True,
        "reported_at": "2025-01-05T00:01:00Z",
    }


def test_a_loop_without_frauds_sends_no_label(simulation, open_table):
    table = open_table(HEADER + LINES[0] + LINES[2])
    assert simulation.replay(table, 5, loop=True, label_delay_seconds=0) == 5
    assert simulation.cluster.read("labels") == []


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("amount,is_fraud\n1.5,1\n", {"label_delay_seconds": 1}, "needs a label column and a time"),
        (HEADER + LINES[0] + "t9,,c,m,1.5,0\n", {"loop": True}, "Row 2 has no time"),
        (HEADER + LINES[0], {"key": "is_fraud"}, "can't be a key"),
        (HEADER + LINES[0], {"key": "pan"}, "no column 'pan'"),
        (HEADER, {"loop": True}, "has no rows"),
    ],
)
def test_unusable_files_are_rejected(open_table, text, options, message):
    with pytest.raises(UserError, match=message):
        build_sources(open_table(text), **options)


@pytest.mark.parametrize(
    ("option", "message"),
    [("--label-delay=1d", "need --labels-topic"), ("--labels-topic=transactions", "must differ")],
)
def test_invalid_options_fail_before_connecting(table, option, message):
    assert message in run_cli("replay", table.path, option, status=2).stderr


def test_replay_needs_no_module_of_the_train_extra(table):
    script = """
import sys
from pathlib import Path
class Blocker:
    def find_spec(name, *_):
        if name in ("pandas", "sklearn", "scipy", "tensorflow", "onnx", "lightgbm", "matplotlib"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Blocker)
from fraudstream.cli.replay_sources import Table, build_sources
source, labels = build_sources(Table(Path(sys.argv[1])), label_delay_seconds=1)
print(len(list(labels.iter_labels("labels", 0, False))))
"""
    assert subprocess.check_output([sys.executable, "-c", script, table.path]) == b"2\n"
