"""Quix Streams with its state store, exactly once. State is per record key, so the stream is
repartitioned by merchant between the two entities. Its operators take one record at a time.

For the raw job, it also merges a labels topic into the merchant's state, applies the rules, and
writes a score record per transaction. It computes no risk and no reasons.
"""

import argparse
import json
import operator
import os
import tempfile
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import onnxruntime
from quixstreams import Application
from quixstreams.models import TopicConfig

from benchmarks.contenders.raw_rules import RULES

SERVERS, MODEL, GROUP, INPUT, ALERTS = (
    os.environ[f"FRAUDSTREAM_{name}"]
    for name in ("BOOTSTRAP_SERVERS", "MODEL", "GROUP", "INPUT_TOPIC", "ALERTS_TOPIC")
)
LABELS, SCORES = (os.environ.get(f"FRAUDSTREAM_{name}_TOPIC") for name in ("LABELS", "SCORES"))
parser = argparse.ArgumentParser()
parser.add_argument("--rules", type=Path, help="a rules file; only the lists beside it are read")
RULES_PATH = parser.parse_args().rules
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = options.inter_op_num_threads = 1
session = onnxruntime.InferenceSession(MODEL, options)
metadata = json.loads(session.get_modelmeta().custom_metadata_map["fraudstream"])
schema, derived = metadata["history"]["schema"], metadata["history"]["features"]
TIME, AMOUNT, ID = (
    f["name"] for f in (schema["time"]["date"], schema["amount"], schema["identifier"])
)
CATEGORY = (schema["category"] or {}).get("name")
ENTITY_FIELDS = {entity: field["name"] for entity, field in schema["entities"].items()}
LONGEST = max(feature["window"] for feature in derived)
DELAY, DAY = metadata["history"]["label_delay"], 86_400
INPUTS = [
    (
        f["name"],
        {word: index for index, word in enumerate(f["vocabulary"])}
        if f["type"] == "text"
        else None,
    )
    for f in metadata["features"]
]


def compute_ratio(numerator, denominator):
    return numerator / denominator if denominator else 1.0


def compute_mean(values):
    return sum(values) / len(values) if values else 0.0


def count_nights(times):
    return sum((time + 7200) % DAY < 28_800 for time in times)


def compute_category_mean(row, amounts, categories):
    matching = [a for a, c in zip(amounts, categories, strict=True) if c == row["category_code"]]
    return compute_mean(matching or amounts)


# Each takes the record, then the window's times, amounts and categories.
STATISTICS = {
    "count": lambda row, t, a, c: len(t),
    "night_count": lambda row, t, a, c: count_nights(t),
    "night_share": lambda row, t, a, c: count_nights(t) / max(len(t), 1),
    "amount_sum": lambda row, t, a, c: sum(a),
    "amount_mean": lambda row, t, a, c: compute_mean(a),
    "amount_max": lambda row, t, a, c: max(a, default=0),
    "amount_to_mean": lambda row, t, a, c: compute_ratio(row[AMOUNT], compute_mean(a)),
    "amount_to_max": lambda row, t, a, c: compute_ratio(row[AMOUNT], max(a, default=0)),
    "amount_trend": lambda row, t, a, c: compute_ratio(
        (sum(a) + row[AMOUNT]) / (len(a) + 1), row["mean"]
    ),
    "previous_amount": lambda row, t, a, c: a[-1] if a else 0,
    "seconds_since_previous": lambda row, t, a, c: row["seconds"] - t[-1] if t else LONGEST,
    "category_share": lambda row, t, a, c: c.count(row["category_code"]) / max(len(c), 1),
    "amount_to_category_mean": lambda row, t, a, c: compute_ratio(
        row[AMOUNT], compute_category_mean(row, a, c)
    ),
}


def compute_label_statistics(now, window, times, reports):
    """`reports` has the sorted pairs of each fraud's time and its report's time."""
    start, stop = now - DELAY - window, now - DELAY
    frauds = [time for time, reported_at in reports if time > start and reported_at <= now]
    fraud_count, stop_index = bisect_right(frauds, stop), bisect_right(times, stop)
    first, last = (frauds[0], frauds[-1]) if frauds else (start, start)
    return {
        "fraud_count": fraud_count,
        "fraud_rate": fraud_count / max(stop_index - bisect_right(times, start), fraud_count, 1),
        "first_fraud_age": (now - first) / DAY,
        "last_fraud_age": (now - last) / DAY,
        "count_since_fraud": max(stop_index - bisect_right(times, last), 0),
        "fraud_rate_since_first": len(frauds)
        / max(stop_index - bisect_left(times, first), len(frauds), 1),
    }


def build_history_step(entity):
    features, label_features = defaultdict(list), defaultdict(list)
    for feature in (feature for feature in derived if feature["entity"] == entity):
        name, statistic, window = feature["name"], feature["statistic"], feature["window"]
        if "fraud" in statistic:
            label_features[window].append((name, statistic))
        else:
            features[window].append((name, STATISTICS[statistic]))
    retention = LONGEST + (DELAY if label_features else 0)

    def add_history(row, state):
        """Return `row` with its features, or None if it is a label."""
        *lists, reports = state.get("events", [[], [], [], []])
        now, times = row["seconds"], lists[0]
        if "reported_at" in row:
            insort(reports, [now, row["reported_at"]])
            state.set("events", [*lists, reports])
            return None
        stop = bisect_right(times, now)
        row["mean"] = compute_mean(lists[1][bisect_right(times, now - LONGEST) : stop])
        for window, statistics in features.items():
            first = bisect_right(times, now - window)
            history = [values[first:stop] for values in lists]
            for name, compute in statistics:
                row[name] = compute(row, *history)
        for window, statistics in label_features.items():
            computed = compute_label_statistics(now, window, times, reports)
            for name, statistic in statistics:
                row[name] = computed[statistic]
        expired_count = bisect_right(times, now - retention)
        for values, value in zip(lists, (now, row[AMOUNT], row["category_code"]), strict=True):
            values.insert(stop, value)
            del values[:expired_count]
        del reports[: bisect_left(reports, [now - retention])]
        state.set("events", [*lists, reports])
        return row

    return add_history


KEPT = {
    ID,
    AMOUNT,
    *ENTITY_FIELDS.values(),
    *(f["name"] for f in metadata["features"] if f["path"]),
}
CATEGORY_CODES = dict(INPUTS).get(CATEGORY) or {}
MERCHANT = ENTITY_FIELDS["merchant"]


def parse_seconds(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


def prepare_row(record):
    row = {name: record[name] for name in KEPT}
    row["seconds"] = parse_seconds(record[TIME])
    row["hour_of_day"] = row["seconds"] // 3600 % 24
    row["category_code"] = CATEGORY_CODES.get(record.get(CATEGORY), -1)
    return row


def prepare_label(record):
    return {
        MERCHANT: record[MERCHANT],
        "seconds": parse_seconds(record[TIME]),
        "reported_at": parse_seconds(record["reported_at"]),
    }


def compile_rule(rule):
    comparisons = {"<": operator.lt, ">": operator.gt}
    terms = [
        (AMOUNT if name == "amount" else name, comparisons[symbol], limit)
        for name, symbol, limit in rule.terms
    ]
    if rule.entity_list:
        entries = set(RULES_PATH.with_name(f"{rule.entity_list}_list.txt").read_text().splitlines())
        terms.append(
            (ENTITY_FIELDS[rule.entity_list], lambda value, _: str(value) in entries, None)
        )

    def is_match(row):
        for name, compare, limit in terms:  # noqa: SIM110 (a generator is slower)
            if not compare(row[name], limit):
                return False
        return True

    return is_match


COMPILED_RULES = [(rule, compile_rule(rule)) for rule in RULES] if RULES_PATH else []


def score_row(row):
    values = [codes.get(str(row[name]), -1) if codes else row[name] for name, codes in INPUTS]
    [[score]] = session.run(["score"], {"features": np.array([values], np.float32)})
    row["score"] = score = float(score)
    matched = [rule for rule, is_match in COMPILED_RULES if is_match(row)]
    actions = {rule.action for rule in matched}
    if "allow" in actions:
        decision = "approve"
    elif "decline" in actions:
        decision = "decline"
    else:
        decision = "review" if actions or score > metadata["threshold"] else "approve"
    names = [rule.name for rule in matched]
    return {"transaction_id": str(row[ID]), "score": score, "decision": decision, "rules": names}


app = Application(
    SERVERS,
    consumer_group=GROUP,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=1.0,
    state_dir=tempfile.mkdtemp(dir=os.environ["BENCHMARK_DIRECTORY"]),
    consumer_extra_config={"fetch.queue.backoff.ms": 10, "queued.max.messages.kbytes": 16384},
    loglevel="WARNING",
)
input_topic = app.topic(INPUT)
# `concat` and `group_by` would merge the two streams too, but `concat` turns on the slower consumer
# that aligns topics by timestamp. Reports carry their own time, so they need no alignment.
merchant_topic = app.topic(
    f"repartition__{GROUP}",
    key_serializer="str",
    config=TopicConfig(input_topic.broker_config.num_partitions, replication_factor=1),
)
sources = [
    app.dataframe(input_topic).apply(prepare_row).apply(build_history_step("card"), stateful=True)
]
if LABELS:
    sources.append(app.dataframe(app.topic(LABELS)).apply(prepare_label))
for source in sources:
    source.to_topic(merchant_topic, key=lambda row: str(row[MERCHANT]))
frame = app.dataframe(merchant_topic)
frame = frame.apply(build_history_step("merchant"), stateful=True).filter(bool).apply(score_row)
if SCORES:
    frame = frame.to_topic(app.topic(SCORES), key=lambda result: result["transaction_id"])
frame.filter(lambda result: result["decision"] != "approve").to_topic(app.topic(ALERTS))
app.run()
