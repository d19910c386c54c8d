"""Rows keep their meaning when they are sent as JSON or written to another file."""

import json

import numpy as np
import pytest

from fraudstream.errors import UserError
from fraudstream.tables.rows import copy_rows
from fraudstream.tables.table import Table
from fraudstream.tools.replay.rows import RowSource

RECORDS = [
    {"transaction_id": "007", "pay": {"amount": 1.5, "chip": True}, "it's": 'a "b"\n', "n": 1},
    {"transaction_id": "008", "pay": {"amount": None, "chip": None}, "it's": None, "n": 2},
    {"transaction_id": "009", "pay": {"amount": -1e-7, "chip": False}, "it's": "=é", "n": 3},
]


def read_documents(table, **options):
    chunks = RowSource(table, **options).iter_records("topic", 0, loop=False)
    return [json.loads(value) for chunk in chunks for _, _, value, _ in chunk.records]


@pytest.fixture
def nested(open_table):
    return open_table("\n".join(map(json.dumps, RECORDS)), "a.jsonl")


def test_nesting_types_and_nulls_are_restored(nested):
    assert read_documents(nested) == RECORDS


def test_numbers_as_typed_become_json_numbers(open_column):
    table = open_column(["1,5", "1.234", "+2", ",5", "n/a", "oops", "inf"], ";")
    assert [row["x"] for row in read_documents(table)] == [1.5, 1234, 2, 0.5, None, "oops", "inf"]


@pytest.mark.parametrize(
    ("cell", "sent"),
    [("+2", 2), (".5", 0.5), ("02.5", 2.5), ("1,234", 1234), ("NaN", None), ("inf", "inf")],
)
def test_one_unusual_spelling_among_plain_numbers(open_column, cell, sent):
    assert [row["x"] for row in read_documents(open_column(["1.5", cell]))] == [1.5, sent]


def test_rows_are_numbered_across_batches(open_column):
    rows = read_documents(open_column(range(200_000)), excluded=[("n",)])
    assert rows == [{"transaction_id": str(n), "x": n} for n in range(200_000)]


@pytest.mark.parametrize("name", ["transaction_id", "TRANSACTION_ID"])
def test_a_file_keeps_its_own_ids(open_table, name):
    assert read_documents(open_table(f"{name}\nt1\n")) == [{name: "t1"}]


def test_a_malformed_row_is_not_sent(open_table):
    with pytest.raises(UserError, match="row 2 has more or fewer cells"):
        read_documents(open_table("a,b\n1,2\n3\n4,5\n"))


@pytest.mark.parametrize("name", ["out.parquet", "out.jsonl.gz"])
def test_chosen_rows_are_copied_in_order(nested, tmp_path, name):
    copy_rows(nested, np.array([2, 0]), tmp_path / name)
    assert read_documents(Table(tmp_path / name)) == [RECORDS[0], RECORDS[2]]


def test_a_copy_as_csv_has_plain_numbers_and_keeps_invalid_cells(open_table, tmp_path):
    table = open_table("a;b;c\n1.234,5;1;1\n2,5;2;x\n3;3;3\n")
    copy_rows(table, np.array([0, 1]), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "a,b,c\n1234.5,1,1\n2.5,2,x\n"


def test_a_parquet_copy_keeps_a_cell_in_another_currency_as_text(open_table, tmp_path):
    copy_rows(open_table("a\n$1.5\n$2\n€3\n"), np.array([0, 2]), tmp_path / "out.parquet")
    [batch] = Table(tmp_path / "out.parquet").read_cells([("a",)])
    assert batch.arrays[0].to_pylist() == ["1.5", "€3"]
