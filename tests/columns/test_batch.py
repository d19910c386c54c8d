"""The vectorized paths of `parse_column` give exactly the results of the per-value parsers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fraudstream.columns import batch
from fraudstream.columns.batch import Field, parse_column, stack_arrays
from fraudstream.columns.times import NAMED_FORMATS

ISO_TIMES = st.builds(
    "{}{}{}".format,
    st.builds(
        lambda time, mark: time.isoformat(mark, "seconds"), st.datetimes(), st.sampled_from("T ")
    ),
    st.just("") | st.text("0123456789", min_size=1, max_size=10).map(".{}".format),
    st.sampled_from(["", "Z", "+00:00", "-03:30", "+0545", "-11", "+99:99", "-01:"]),
)
UNUSUAL_TIMES = [
    *("0000-01-01T00:00:00", "2023-02-29T00:00:00", "2024-13-01T00:00:00", "2024-01-01T24:00:00"),
    *("2024-01-01T00:60:00", "2024-01-01T23:59:60", "2024-01-01T23:59:61", "2024-01-01", ""),
    *("2024-01-01T00:00:00\n2024-01-01T00:00:00", "2024-01-01T00:00:00\0", "20240101", "\ud800"),
]
NUMBERS = st.integers() | st.floats(-1e19, 1e19) | st.sampled_from([float("nan"), 10**400])
TEXTS = st.text("a01.- \n\x1c\xa0e\u0301é") | st.sampled_from(
    ["5.0", "\ud800", "x" * 256, "x" * 257]
)


def assert_same_as_parser(field, values):
    actual, expected = parse_column(field, values), batch._parse_each(field, values)
    assert actual.values.dtype == expected.values.dtype
    assert repr(actual.values.tolist()) == repr(expected.values.tolist())
    assert actual.is_valid.tolist() == expected.is_valid.tolist()
    assert actual.errors == expected.errors


@settings(max_examples=300)
@given(
    st.lists(ISO_TIMES | st.none(), max_size=4) | st.lists(NUMBERS | st.none(), max_size=4),
    st.sampled_from([*NAMED_FORMATS, "%Y"]),
    st.sampled_from([None, ".", ","]),
)
def test_times(values, time_format, decimal_mark):
    field = Field("x", ("x",), "time", time_format=time_format, decimal_mark=decimal_mark)
    assert_same_as_parser(field, values * 20)


@pytest.mark.parametrize("value", UNUSUAL_TIMES, ids=ascii)
def test_an_unusual_time_among_iso_times(value):
    assert_same_as_parser(Field("x", ("x",), "time"), ["2024-01-01T00:00:00"] * 20 + [value])


@pytest.mark.parametrize("value_type", ["text", "identifier", "number"])
@settings(max_examples=200)
@given(
    values=st.lists(TEXTS | st.none(), max_size=3)
    | st.lists(TEXTS | NUMBERS | st.booleans() | st.none(), max_size=3)
)
def test_other_types(value_type, values):
    assert_same_as_parser(Field("x", ("x",), value_type), values)


@pytest.mark.parametrize(
    ("value_type", "values"),
    [
        ("time", ["2024-01-01T00:00:00Z", "2024-01-01 00:00:00.123+01:00", None]),
        ("time", [1_700_000_000, 1.5]),
        ("text", ["Café Rouge", "007", 5411, None]),
        ("identifier", ["card-1", 4111111111111111]),
    ],
)
def test_canonical_values_need_no_per_value_parser(value_type, values, monkeypatch):
    monkeypatch.delattr(batch, "_parse_each")
    column = parse_column(Field("x", ("x",), value_type), values * 20)
    assert column.is_valid.tolist() == [value is not None for value in values] * 20


@pytest.mark.parametrize("row_count", [0, 1, 3000])
@given(indices=st.lists(st.integers(0, 9), min_size=1, max_size=8))
def test_stacked_arrays_equal_their_columns_in_any_order_and_layout(row_count, indices):
    buffer = np.random.default_rng(0).normal(size=(row_count, 6))
    candidates = [*buffer.T, *buffer.astype(np.float32).T[:2], buffer[::-1, 1], buffer[:, 2].copy()]
    arrays = [candidates[index] for index in (1, 2, *indices)]
    matrix = stack_arrays(arrays)
    assert matrix.flags.c_contiguous
    np.testing.assert_array_equal(matrix, np.stack(arrays, 1).astype(np.float32), strict=True)
