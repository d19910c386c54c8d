"""The window function against a DuckDB query, and against itself on other splits of the input."""

from typing import get_args

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fraudstream.columns.documents import DocumentReader
from fraudstream.history.definition import HistoryDefinition, HistoryFeature, Statistic
from fraudstream.history.events import EVENT, Hasher, build_events
from fraudstream.history.labels import NO_LABELS, LabelBatch
from fraudstream.history.offline import fill_file_features
from fraudstream.history.online import History, serialize_appends
from fraudstream.history.stores.memory import MemoryStore
from fraudstream.history.timeline import EXACT_EVENTS
from tests.support.history import DAY, HOUR, SCHEMA, START

WINDOWS, DELAY = (HOUR, DAY, 7 * DAY), 2 * DAY
STATISTICS = get_args(Statistic.__value__)
CALENDAR = ("hour_of_day", "day_of_week")
DEFINITION = HistoryDefinition(
    schema=SCHEMA,
    label_delay=DELAY,
    features=(
        *(HistoryFeature(name, name) for name in CALENDAR),
        *(
            HistoryFeature(f"{entity}_{name}_{window}", name, entity, window)
            for entity in SCHEMA.entities
            for name in STATISTICS
            if name not in CALENDAR
            for window in WINDOWS
        ),
    ),
)

# Steps that put events on, just before and just after each window boundary.
STEPS = [0, 0, 1, HOUR - 1, HOUR, 5 * HOUR, DAY - 1, DAY, DELAY, 7 * DAY, 40 * DAY]
REPORTS = st.lists(
    st.tuples(st.sampled_from([0, 1, DAY, DELAY, 4 * DAY]), st.booleans()), max_size=3
)
ROWS = st.lists(
    st.fixed_dictionaries(
        {
            "step": st.sampled_from(STEPS),
            "card": st.sampled_from("ab"),
            "merchant": st.sampled_from(["x", "y", None]),
            "category": st.sampled_from("pq"),
            "amount": st.integers(-500, 5000).map(lambda cents: cents / 4),
            "reports": REPORTS,
            "is_duplicate": st.sampled_from([False] * 5 + [True]),
        }
    ),
    min_size=1,
    max_size=40,
)


def build_rows(templates):
    rows, seconds = [], START
    for index, template in enumerate(templates):
        if template["is_duplicate"] and rows:
            rows.append(rows[index * 7 % len(rows)] | {"reports": []})
        else:
            seconds += template["step"]
            rows.append(template | {"transaction_id": f"t-{index}", "time": seconds})
    return rows


def convert_rows(rows, hasher):
    batch = build_events(SCHEMA, DocumentReader(SCHEMA.fields).read(rows), hasher)
    reports = [
        (index, is_fraud, 1000 * (row["time"] + delay))
        for index, row in enumerate(rows)
        for delay, is_fraud in row.get("reports", ())
    ]
    labels = LabelBatch.from_events(batch, *np.array(reports).T) if reports else NO_LABELS
    return batch, labels


def compute_offline(rows):
    values = np.empty((len(rows), len(DEFINITION.features)), np.float32)
    fill_file_features(DEFINITION, *convert_rows(rows, Hasher()), values)
    return values


class OnlineHistory(History):
    def __init__(self, rows=()):
        """The labels of `rows` are stored at once, however late they are reported."""
        super().__init__(MemoryStore())
        self.prepare(DEFINITION, allow_empty=True)
        labels = convert_rows(rows, self.hasher)[1]
        self.store.write({}, {}, serialize_appends(labels.labels, labels.keys), 0)

    def append_rows(self, rows):
        batch = convert_rows(rows, self.hasher)[0]
        return self.update(self.read_state(), [DEFINITION], batch, {}).values[0]


RATIO = "coalesce(abs({} / nullif({}, 0)), 1)"
MEAN = "avg(amount) OVER w"
NIGHT_COUNT = f"count(*) FILTER (time % {DAY} // {HOUR} NOT BETWEEN 6 AND 21) OVER w"
EVENT_QUERIES = {
    "count": "count(*) OVER w",
    "amount_sum": "coalesce(sum(amount) OVER w, 0)",
    "amount_mean": f"coalesce({MEAN}, 0)",
    "amount_max": "coalesce(max(amount) OVER w, 0)",
    "seconds_since_previous": "coalesce(time - max(time) OVER w, {window})",
    "previous_amount": "coalesce(last(amount) OVER w, 0)",
    "amount_to_mean": RATIO.format("amount", MEAN),
    "amount_to_max": RATIO.format("amount", "max(amount) OVER w"),
    "amount_trend": RATIO.format(
        "(coalesce(sum(amount) OVER w, 0) + amount) / (count(*) OVER w + 1)",
        "avg(amount) OVER longest",
    ),
    "night_count": NIGHT_COUNT,
    "night_share": f"{NIGHT_COUNT} / greatest(count(*) OVER w, 1)",
    "merchant_count": "count(*) OVER by_merchant",
    "category_share": "count(*) OVER by_category / greatest(count(*) OVER w, 1)",
    "amount_to_category_mean": RATIO.format(
        "amount", f"coalesce(avg(amount) OVER by_category, {MEAN})"
    ),
}
# `k` orders by time, then by row, so a RANGE frame on it must be open by almost one second.
FRAME = "ORDER BY k RANGE BETWEEN {} * 1000 - 1000 + position PRECEDING AND 1 PRECEDING"
OLDER = "FROM e o WHERE o.entity = e.entity AND o.time > e.time - {delay} - {window}"
IS_REPORTED = """(SELECT arg_max(is_fraud, (r.time, r.position)) FROM reports r
    WHERE r.id = o.transaction_id AND r.time <= e.time AND o.time < e.time)"""
MATURE = "o.time <= e.time - {delay}"
FRAUDS = f"(SELECT count(*) {OLDER} AND {MATURE} AND {IS_REPORTED})"
FIRST, LAST = (f"(SELECT {name}(o.time) {OLDER} AND {IS_REPORTED})" for name in ("min", "max"))
ALL_FRAUDS = f"(SELECT count(*) {OLDER} AND {IS_REPORTED})"
LABEL_QUERIES = {
    "fraud_count": FRAUDS,
    "fraud_rate": f"{FRAUDS} / greatest((SELECT count(*) {OLDER} AND {MATURE}), 1)",
    "first_fraud_age": f"coalesce(time - {FIRST}, {{delay}} + {{window}}) / {DAY}",
    "last_fraud_age": f"coalesce(time - {LAST}, {{delay}} + {{window}}) / {DAY}",
    "count_since_fraud": "(SELECT count(*) "
    + OLDER
    + f" AND {MATURE} AND o.time > coalesce(last_time, 0))",
    "fraud_rate_since_first": f"{ALL_FRAUDS} / greatest({ALL_FRAUDS}, 1, "
    f"(SELECT count(*) {OLDER} AND {MATURE} AND o.time >= first_time))",
}


def query_features(rows, entity, window):
    """One row per transaction id."""
    events = pd.DataFrame(rows).drop(columns="reports").drop_duplicates("transaction_id")
    events["position"] = range(len(events))
    labels = [(r["transaction_id"], r["time"] + d, f) for r in rows for d, f in r["reports"]]
    reports = pd.DataFrame([("", 0, False), *labels], columns=["id", "time", "is_fraud"])
    reports["position"] = range(len(reports))
    columns = ", ".join(f"{sql} AS {name}" for name, sql in (EVENT_QUERIES | LABEL_QUERIES).items())
    query = f"""
        WITH e AS (SELECT *, time * 1000 + position AS k,
                   coalesce({entity}::VARCHAR, transaction_id) AS entity FROM events),
        extended AS (SELECT *, {FIRST} AS first_time, {LAST} AS last_time FROM e)
        SELECT transaction_id, {columns} FROM extended e
        WINDOW w AS (PARTITION BY entity {FRAME.format(window)}),
            longest AS (PARTITION BY entity {FRAME.format(WINDOWS[-1])}),
            by_merchant AS (PARTITION BY entity, merchant {FRAME.format(window)}),
            by_category AS (PARTITION BY entity, category {FRAME.format(window)})"""
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("events", events).register("reports", reports)
        return (
            connection.sql(query.format(window=window, delay=DELAY))
            .df()
            .set_index("transaction_id")
        )


@settings(max_examples=40)
@given(ROWS, st.sampled_from(list(SCHEMA.entities)), st.sampled_from(WINDOWS))
def test_windows_equal_a_window_query(templates, entity, window):
    rows = build_rows(templates)
    actual = pd.DataFrame(compute_offline(rows), columns=[f.name for f in DEFINITION.features])
    expected = query_features(rows, entity, window).loc[[row["transaction_id"] for row in rows]]
    assert set(expected) == set(STATISTICS) - set(CALENDAR)
    for name in expected:
        np.testing.assert_allclose(
            actual[f"{entity}_{name}_{window}"], expected[name], 1e-6, err_msg=name
        )
    times = pd.to_datetime([row["time"] for row in rows], unit="s")
    assert actual["hour_of_day"].tolist() == list(times.hour)
    assert actual["day_of_week"].tolist() == list(times.day_of_week + 1)


@settings(max_examples=50)
@given(ROWS, st.data())
def test_later_rows_change_no_feature(templates, data):
    rows = build_rows(templates)
    count = data.draw(st.integers(1, len(rows)))
    np.testing.assert_array_equal(compute_offline(rows[:count]), compute_offline(rows)[:count])


@settings(max_examples=50)
@given(ROWS, st.data())
def test_labels_that_are_not_yet_reported_change_no_feature(templates, data):
    rows = build_rows(templates)
    now = data.draw(st.sampled_from([row["time"] for row in rows]))
    flipped = [
        row | {"reports": [(d, f ^ (row["time"] + d > now)) for d, f in row["reports"]]}
        for row in rows
    ]
    is_past = [row["time"] <= now for row in rows]
    np.testing.assert_array_equal(compute_offline(flipped)[is_past], compute_offline(rows)[is_past])


@settings(max_examples=50)
@given(ROWS, st.integers(1, 12))
def test_a_store_gives_the_offline_features_for_any_batch_size(templates, size):
    rows = sorted(build_rows(templates), key=lambda row: row["time"])
    history = OnlineHistory(rows)
    for start in range(0, len(rows), size):
        batch = rows[start : start + size]
        for _ in range(2):  # The second is a redelivery.
            np.testing.assert_array_equal(
                history.append_rows(batch), compute_offline(rows)[start : start + size]
            )


@settings(max_examples=50)
@given(ROWS, st.randoms())
def test_a_redelivery_has_the_features_of_its_first_copy_after_late_events(templates, rng):
    # Within one day, so that nothing is trimmed.
    rows = build_rows([template | {"step": template["step"] % 1000} for template in templates])
    rng.shuffle(rows)
    history = OnlineHistory(rows)
    first = np.concatenate([history.append_rows([row]) for row in rows])
    np.testing.assert_array_equal(history.append_rows(rows), first)


@pytest.mark.parametrize(("days", "resolution"), [(30, 1), (0.05, 1), (12, DAY)])
def test_a_busy_entity_stays_short_and_has_the_offline_features(days, resolution):
    rng = np.random.default_rng(0)
    times = np.sort(rng.integers(days * DAY, size=30_000)) // resolution * resolution
    rows = [
        {
            "transaction_id": f"t-{index}",
            "time": START + int(seconds),
            "card": "card",
            "merchant": f"shop {min(rng.poisson(0.3), 2)}",
            "category": "pq"[index % 2],
            "amount": int(rng.integers(10_000)) / 100,
            "reports": [(int(rng.integers(3 * DAY)), True)] if rng.random() < 0.01 else [],
        }
        for index, seconds in enumerate(times)
    ]
    history, expected = OnlineHistory(rows), compute_offline(rows)
    for start in range(0, len(rows), 700):
        batch = rows[start : start + 700]
        for _ in range(1 + start % 3 // 2):
            np.testing.assert_array_equal(history.append_rows(batch), expected[start : start + 700])

    key = convert_rows(rows[:1], history.hasher)[0].keys["card"].item()
    max_tie_count = np.unique(times, return_counts=True)[1].max()
    stored_count = len(history.store.read_lists([key])[0]) // EVENT.itemsize
    assert stored_count < 8 * EXACT_EVENTS + 3 * max_tie_count

    # Rounding moves a window's start back by less than one bucket.
    counts = expected[:, [f.name for f in DEFINITION.features].index(f"card_count_{DAY}")]
    exact, widest = (
        np.arange(len(times)) - times.searchsorted(times - age, "right")
        for age in (DAY, DAY + HOUR)
    )
    assert ((exact <= counts) & (counts <= widest)).all()


def test_an_event_that_a_summary_includes_is_not_counted_again():
    rows = [
        {"transaction_id": f"t-{i}", "time": START + i, "card": "a", "category": "p", "amount": 1}
        for i in range(4000)
    ]
    history = OnlineHistory()
    for batch in (rows[:3000], rows[3000:3500], rows[:100]):
        history.append_rows(batch)
    np.testing.assert_array_equal(history.append_rows(rows[3500:]), compute_offline(rows)[3500:])
