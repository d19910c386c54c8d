"""Types come from every row, and a cell is never read as something it isn't."""

from datetime import UTC, datetime
from math import nan

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pyarrow.parquet import write_table

from fraudstream.columns.times import combine_times
from fraudstream.errors import UserError
from fraudstream.tables.table import Table


def read_column(table, type=None):
    column = table.find("x")
    return table.read([column.as_type(type or column.type)])[0]


@pytest.mark.parametrize(
    ("cells", "type", "values"),
    [
        (["1", "", "NA", "1e+05", " .5 "], "number", [1, nan, nan, 1e5, 0.5]),
        (["12", "007"], "text", ["12", "007"]),
        (["1234567890123456789", "5"], "text", ["1234567890123456789", "5"]),
        (["2024_01", "2024_02"], "text", ["2024_01", "2024_02"]),
        (["NA", "DE", "FR", "", "12"], "text", ["NA", "DE", "FR", None, "12"]),
        (["Yes", "no", "", "TRUE", "0"], "boolean", [1, 0, nan, 1, 0]),
        (["F", "N"], "text", ["F", "N"]),
        (["5", "A1", "B2"], "text", ["5", "A1", "B2"]),
    ],
)
def test_types_and_values(open_column, cells, type, values):
    table = open_column(cells)
    assert table.find("x").type == type
    assert_array_equal(read_column(table), values)


def test_the_last_row_counts_as_much_as_the_first(open_column):
    many = ["1"] * 30_000
    assert open_column([*many, "007"]).find("x").type == "text"
    assert read_column(open_column([*many, "2,5"], ";"))[-1] == 2.5
    with pytest.raises(UserError, match=r"column 'x', row 30,001, .*--categorical"):
        read_column(open_column([*many, "oops"]))


@pytest.mark.parametrize(
    "cells",
    [["1", "inf"], ["$4", "€5", "$6"], ["", "5 kg"], ["1", "-", "-", "-"], ["1.5", "a", "b", "c"]],
)
def test_a_number_column_with_invalid_cells_is_not_taken_for_text(open_column, cells):
    with pytest.raises(UserError, match="column 'x', row 2, is not a finite number"):
        read_column(open_column(cells))


def test_a_mark_that_could_be_either_needs_the_option(open_column):
    with pytest.raises(UserError, match=r"column 'x', row 2, .*--decimal"):
        read_column(open_column(["7", "1,234"]))
    assert read_column(open_column(["1,234"], decimal=",")) == [1.234]
    assert read_column(open_column(["1,234"], decimal=".")) == [1234]


@pytest.mark.parametrize("content", ['n,x\n"1,2","1,234"\n', "n;x\n1,2;1.234\n"])
def test_a_column_that_is_not_read_as_a_number_settles_no_mark(open_table, content):
    with pytest.raises(UserError, match="--decimal"):
        read_column(open_table(content))


def test_columns_may_differ_in_their_mark(open_table):
    table = open_table('a,b\n"1,5",2.5\n"1,234",1.234\n')
    assert_array_equal(table.read(table.columns), [[1.5, 1.234], [2.5, 1.234]])


@settings(max_examples=15)
@given(st.lists(st.floats(-1e300, 1e300), min_size=1), st.sampled_from(".,"))
def test_any_number_reads_back_exactly(tmp_path_factory, numbers, mark):
    path = tmp_path_factory.mktemp("numbers") / "a.csv"
    path.write_text("n;x\n" + "".join(f"0.5;{n!r}\n" for n in numbers).replace(".", mark))
    assert read_column(Table(path), "number").tolist() == numbers


def test_labels(open_column):
    cells = ["1", "0.0", "True", "no", "Fraud", "legit", "", "'1'"]
    assert_array_equal(read_column(open_column(cells), "label"), [1, 0, 1, 0, 1, 0, nan, 1])
    with pytest.raises(UserError, match=r"row 2, .*--label"):
        read_column(open_column(["1", "2"]), "label")


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.000Z",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M:%S",
        "%d %m %Y %H:%M",
        "%d-%b-%Y %H:%M",
        "%B %d, %Y %H:%M",
    ],
)
def test_dates(open_column, spelling):
    moments = [datetime(2024, 2, 1, 15, 30, tzinfo=UTC), datetime(2024, 3, 13, tzinfo=UTC)]
    table = open_column([moment.strftime(spelling) for moment in moments])
    assert table.find("x").type == "time"
    assert read_column(table).tolist() == [moment.timestamp() for moment in moments]


@pytest.mark.parametrize(
    "cell",
    [
        "1700000000",
        "1700000000000",
        "1700000000000000",
        "1700000000000000000",
        "2023-11-15T00:13:20+02:00",
        "2023-11-14 17:13:20-0500",
        "20231114221320",
        "45244.92592592592",
    ],
)
def test_counts_and_zones_give_the_same_seconds(open_column, cell):
    assert_array_equal(read_column(open_column([cell, ""]), "time"), [1.7e9, nan])


@pytest.mark.parametrize(
    ("date_format", "cell", "days"),
    [
        ("day-first", "02/01/1970", 1),
        ("month-first", "02/01/1970", 31),
        ("%Y-%j", "1970-003", 2),
        ("spreadsheet", "25571", 2),
        ("s", "43200", 0.5),
    ],
)
def test_the_date_format_option(open_column, date_format, cell, days):
    assert read_column(open_column([cell], date_format=date_format), "time") == [days * 86_400]


def test_date_parts_and_a_time_of_day_add_up(open_column):
    clock = open_column(["01:30", "1:00:05 PM"])
    assert clock.find("x").is_clock
    parts = np.float64([[1970, 1970], [2, 2], [1, 30]])
    dates = combine_times(dict(zip(("year", "month", "day"), parts, strict=True)))
    assert_array_equal(dates + read_column(clock), [31 * 86_400 + 5400, nan])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "01/02/2024"], "row 2, either the day or the month"),
        (["1700000000000", "1700000000"], "row 2, the time has another unit"),
        (["45245", "45244"], "row 2, the number could be a spreadsheet's serial date"),
        (["13/01/2024", "01/13/2024"], "row 2, is not a date"),
        (["31/01/2024", "31/02/2024"], "row 2, is not a date"),
        (["2024-01-31", "2024-02-31"], "row 2, is not a date"),
    ],
)
def test_ambiguous_or_invalid_dates_are_errors(open_column, cells, message):
    with pytest.raises(UserError, match=f"column 'x', {message}.*--date-format"):
        read_column(open_column(cells), "time")


def test_long_integers_stored_as_floats_are_a_code(tmp_path):
    write_table(pa.table({"x": [4111111111111111.0, nan]}), tmp_path / "a.parquet")
    table = Table(tmp_path / "a.parquet")
    assert table.find("x").has_long_digits
    assert read_column(table).tolist() == ["4111111111111111", None]


@pytest.mark.parametrize(
    ("microseconds", "expected"),
    [
        ([60_000_000, None], ["1970-01-01 00:01:00", None]),
        ([60_000_000, 60_250_000], ["1970-01-01 00:01:00", "1970-01-01 00:01:00.250000"]),
    ],
)
def test_parquet_timestamps_are_utc_and_keep_their_fractions(tmp_path, microseconds, expected):
    cells = pa.array(microseconds, pa.timestamp("us", "Europe/Paris"))
    write_table(pa.table({"x": cells}), tmp_path / "a.parquet")
    [batch] = Table(tmp_path / "a.parquet").read_cells([("x",)])
    assert batch.arrays[0].to_pylist() == expected
