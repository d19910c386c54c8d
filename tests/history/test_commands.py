"""`score`, `backfill`, `inspect` and the Python API with a history model."""

import json
import textwrap

import jsonschema
import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from fraudstream import Scorer, UserError
from fraudstream.history.definition import HistoryFeature
from fraudstream.history.online import History
from fraudstream.model.model import Model
from tests.support.environment import run_cli
from tests.support.history import (
    DAY,
    SCHEMA,
    backfill,
    build_input,
    build_transaction,
    format_time,
    generate_transactions,
    score_offline,
    write_csv,
    write_history_model,
)
from tests.support.models import write_model

ROWS = generate_transactions(600)
LABEL_FEATURE = HistoryFeature("merchant_fraud_count_7d", "fraud_count", "merchant", 7 * DAY)


@pytest.fixture
def model(tmp_path):
    return write_history_model(tmp_path / "model.onnx")


@pytest.fixture
def run_score(tmp_path):
    def run_score(model, rows, *options, status=0):
        path, output_path = write_csv(tmp_path / "rows.csv", rows), tmp_path / "scores.parquet"
        result = run_cli(
            "score", path, "--model", model, "--out", output_path, *options, status=status
        )
        return result.stderr if status else pd.read_parquet(output_path)["score"].tolist()

    return run_score


def list_expected_scores(model, start):
    return list(score_offline(model, ROWS).values())[start:]


def test_only_a_history_model_has_format_2(model, tmp_path):
    assert Model.load(model).metadata.format == 2
    assert Model.load(write_model(tmp_path / "plain.onnx")).metadata.format == 1


def test_the_input_schema_has_the_fields_that_history_needs(model):
    schema = json.loads(run_cli("inspect", model, "--schema").stdout)
    assert set(schema["required"]) == {"time", "card", "category", "amount"}
    jsonschema.validate(ROWS[0], schema)
    assert "card_count_1h" in run_cli("inspect", model).stdout


@pytest.mark.parametrize("history_end", [400, 500, 600])
def test_a_history_file_may_overlap_the_scored_file(model, run_score, tmp_path, history_end):
    history = tmp_path / "history.parquet"
    frame = pd.DataFrame(ROWS[:history_end]).astype({"card": int})
    frame.assign(time=pd.to_datetime(frame["time"])).rename(columns=str.upper).to_parquet(history)
    assert run_score(model, ROWS[400:], "--history", history) == list_expected_scores(model, 400)


def test_a_card_number_is_the_same_with_separators(model, run_score, tmp_path):
    rows = [row | {"card": " ".join(textwrap.wrap(row["card"], 4))} for row in ROWS[:400]]
    history = write_csv(tmp_path / "history.csv", rows)
    assert run_score(model, ROWS[400:], "--history", history) == list_expected_scores(model, 400)
    history.write_text(",".join(ROWS[0]) + "\n")
    assert "it is empty" in run_score(model, ROWS, "--history", history, status=2)


def test_rows_keep_their_order_and_are_scored_in_time_order(model, run_score):
    rows = sorted(ROWS, key=lambda row: row["time"], reverse=True)
    expected = score_offline(model, ROWS)
    actual = run_score(model, rows, "--allow-empty-history")
    assert actual == [expected[row["transaction_id"]] for row in rows]


def test_score_needs_history(model, run_score):
    message = run_score(model, ROWS, status=2)
    assert "--history" in message
    assert "--allow-empty-history" in message


def test_labels_count_from_when_they_are_reported(tmp_path, run_score):
    model = write_history_model(tmp_path / "model.onnx", features=(LABEL_FEATURE,), label_delay=DAY)
    times = [0, 2 * DAY, 3 * DAY - 1, 3 * DAY, 5 * DAY, 8 * DAY]
    rows = [build_transaction(f"t{i}", seconds, amount=0) for i, seconds in enumerate(times)]
    options = ("--history", tmp_path / "rows.csv")
    assert "--labels" in run_score(model, rows, *options, status=2)
    labelled = [row | {"is_fraud": int(row is rows[0])} for row in rows]
    assert run_score(model, labelled, *options) == [0, 1, 1, 1, 1, 0]
    assert run_score(model, labelled, *options, "--label-delay", "3d") == [0, 0, 0, 1, 1, 0]
    dated = [row | {"charged_back": "2025-01-03" if row["is_fraud"] else ""} for row in labelled]
    assert run_score(model, dated, *options, "--label-time", "charged_back") == [0, 0, 0, 1, 1, 0]
    reports = [("t0", 1, "2025-01-02T00:00Z"), ("t0", 0, "2025-01-05T12:00Z"), ("other", 1, "")]
    names = ("transaction_id", "is_fraud", "reported_at")
    labels = write_csv(tmp_path / "labels.csv", [dict(zip(names, r, strict=True)) for r in reports])
    assert run_score(model, rows, *options, "--labels", labels) == [0, 1, 1, 1, 0, 0]


def test_the_api_reads_the_store_and_writes_only_on_request(model, tmp_path):
    with pytest.raises(UserError, match="history_store"):
        Scorer(model)
    with pytest.raises(UserError, match="backfill"):
        Scorer(model, history_store=tmp_path / "store")
    path = write_csv(tmp_path / "all.csv", ROWS)
    until = ROWS[400]["time"]
    run_cli(
        "backfill", path, "--model", model, "--until", until, "--history-store", tmp_path / "store"
    )
    start = next(index for index, row in enumerate(ROWS) if row["time"] == until)
    scorer, expected = (
        Scorer(model, history_store=tmp_path / "store"),
        list_expected_scores(model, start),
    )
    last = scorer.score(ROWS[-1])
    assert scorer.score_frame(pd.DataFrame(ROWS[start:]))["score"].tolist() == expected
    assert scorer.score(ROWS[-1]) == last
    assert last.score != expected[-1]
    assert [scorer.score(row, update_history=True).score for row in ROWS[start:]] == expected
    assert scorer.score_many([]) == []
    assert scorer.score({}).error


def test_a_repeated_backfill_adds_nothing_and_reports_bad_rows(model, tmp_path):
    rows = [*ROWS, ROWS[0] | {"card": ""}, ROWS[1] | {"time": format_time(2**32)}]
    sizes = []
    for _ in range(2):
        lines = backfill(model, rows, tmp_path / "store")
        history = History.open(str(tmp_path / "store"), create=False)
        keys = history.hasher.hash_texts("card", {row["card"] for row in ROWS}).tolist()
        sizes.append(sum(map(len, history.store.read_lists(keys))))
    assert sizes == [32 * len(ROWS)] * 2
    assert sum(line.startswith("Not loaded (1)") for line in lines) == 2


def test_backfill_rejects_a_store_for_other_data_before_it_reads_the_file(model, tmp_path):
    backfill(model, ROWS, tmp_path / "store")
    schema = replace(SCHEMA, entities={"card": build_input("merchant")})
    other_model = write_history_model(tmp_path / "other.onnx", schema=schema)
    with pytest.raises(UserError, match="other data"):
        backfill(other_model, [ROWS[0] | {"time": ""}], tmp_path / "store")


def test_stores_with_different_secrets_share_no_key_or_hash(model, tmp_path):
    contents = []
    for name in ("first", "second"):
        backfill(model, ROWS, tmp_path / name)
        with History.open(str(tmp_path / name), create=False).store._begin() as transaction:
            keys, lists = zip(*transaction.cursor(), strict=True)
        hashes = np.frombuffer(b"".join(lists), np.int64).reshape(-1, 4)[:, [1, 3]]
        contents.append({*keys, *hashes.ravel().tolist()})
    assert contents[0].isdisjoint(contents[1])


def test_backfill_summarizes_a_busy_card(model, tmp_path):
    rows = [build_transaction(f"t{index}", 100 * index) for index in range(10_000)]
    for _ in range(2):
        backfill(model, rows[:-1], tmp_path / "store")
    history = History.open(str(tmp_path / "store"), create=False)
    [data] = history.store.read_lists(history.hasher.hash_texts("card", [rows[0]["card"]]).tolist())
    assert len(data) < 32 * 1000
    result = Scorer(model, history_store=tmp_path / "store").score(rows[-1])
    assert result.score == score_offline(model, rows)["t9999"]
