"""Runs conditions over a batch, with a plan that is prepared once.

DuckDB plans a query over a table or a registered object again on each execution, which takes
several times as long as running it. So the batch is the result of a function instead.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from duckdb.func import PythonUDFType
from numpy.typing import NDArray

from fraudstream.decision.arrow_arrays import build_array, build_text_array, pack_bits
from fraudstream.decision.database import connect_database
from fraudstream.decision.sql_functions import SqlType
from fraudstream.errors import FraudstreamError

_DUCKDB_TYPES = {"number": "DOUBLE", "boolean": "BOOLEAN", "text": "VARCHAR", "time": "TIMESTAMP"}
_SOURCE = "(SELECT unnest(get_batch(0), recursive := true))"
_MAX_LIST_SELECT_ROWS = 32
_MAX_SECONDS = 253_402_300_800  # The year 10000.


def convert_column(sql_type: SqlType, values: NDArray[Any]) -> pa.Array:
    """`values` is as `Column.values`. NaN becomes NULL: in DuckDB it exceeds every number."""
    if sql_type == "text":
        is_valid = values.astype(np.bool_)
        return build_text_array(np.where(is_valid, values, "").tolist(), is_valid)
    if sql_type == "boolean":
        return build_array(pa.bool_(), len(values), np.isfinite(values), pack_bits(values == 1))
    if sql_type == "time":
        is_valid = np.abs(values) < _MAX_SECONDS
        microseconds = (np.where(is_valid, values, 0) * 1e6).round().astype(np.int64)
        return build_array(pa.timestamp("us"), len(values), is_valid, microseconds)
    numbers = np.ascontiguousarray(values, np.float64)
    return build_array(pa.float64(), len(values), np.isfinite(numbers), numbers)


def _format_column_select(conditions: Sequence[str]) -> str:
    return ", ".join(f"({sql}) IS TRUE AS rule_{index}" for index, sql in enumerate(conditions))


def _format_list_select(conditions: Sequence[str]) -> str:
    """One list per row, which has a lower cost per batch and a higher cost per row."""
    return f"[{', '.join(conditions)}] AS matches"


class BatchQuery:
    """Thread-safe: a lock serializes executions."""

    def __init__(self, column_types: Mapping[str, SqlType]) -> None:
        self._column_names = list(column_types)
        self._lock = threading.Lock()
        self._statements: dict[str, duckdb.Statement] = {}
        # The function must not refer to `self`: the collector can't see a cycle through DuckDB.
        pending: list[pa.Array] = []
        self._pending = pending
        self._connection = connect_database()
        columns = ", ".join(f"{name} {_DUCKDB_TYPES[t]}" for name, t in column_types.items())
        self._connection.create_function(
            "get_batch",
            lambda _: pending[0],
            [duckdb.sqltype("INTEGER")],
            duckdb.sqltype(f"STRUCT({columns})[]"),
            type=PythonUDFType.ARROW,
            side_effects=True,
        )

    def build_rows(self, arrays: Sequence[pa.Array]) -> pa.StructArray:
        return pa.StructArray.from_arrays(arrays, self._column_names)

    def execute_select(self, select_list: str, rows: pa.StructArray) -> list[NDArray[Any]]:
        """One array per expression, masked where NULL. A `duckdb.Error` may quote a value."""
        with self._open_result(select_list, rows) as result:
            columns: dict[str, Any] = result.fetchnumpy()
        return list(columns.values())

    def prepare_conditions(self, conditions: Sequence[str]) -> None:
        """Prepares the plans of `match_rows`, so that no batch waits for the planner."""
        with self._lock:
            for select_list in _format_list_select(conditions), _format_column_select(conditions):
                if select_list not in self._statements:
                    self._prepare_statement(select_list)

    @contextmanager
    def _open_result(self, select_list: str, rows: pa.StructArray) -> Iterator[Any]:
        offsets = build_array(pa.int32(), 2, None, np.array([0, len(rows)], np.int32))
        with self._lock:
            self._pending.append(pa.ListArray.from_arrays(offsets, rows))
            try:
                statement = self._statements.get(select_list)
                yield self._connection.execute(statement or self._prepare_statement(select_list))
            finally:
                self._pending.clear()

    def _prepare_statement(self, select_list: str) -> duckdb.Statement:
        name = f"query_{len(self._statements)}"
        self._connection.execute(f"PREPARE {name} AS SELECT {select_list} FROM {_SOURCE}")
        [self._statements[select_list]] = self._connection.extract_statements(f"EXECUTE {name}")
        return self._statements[select_list]

    def match_rows(self, conditions: Sequence[str], rows: pa.StructArray) -> NDArray[np.bool_]:
        """Indexed by condition, then by row. Bisects to isolate an error that TRY doesn't catch."""
        try:
            if len(rows) > _MAX_LIST_SELECT_ROWS:
                columns = self.execute_select(_format_column_select(conditions), rows)
                return np.array(columns, np.bool_)
            with self._open_result(_format_list_select(conditions), rows) as result:
                return np.array(result.fetchall(), np.bool_)[:, 0].T
        except (duckdb.FatalException, duckdb.InternalException) as error:
            # No later query can succeed. Only the type, because the message might quote a value.
            raise FraudstreamError(f"Rule evaluation failed with {type(error).__name__}") from None
        except duckdb.Error:
            if len(conditions) > 1:
                return np.vstack([self.match_rows([condition], rows) for condition in conditions])
            if len(rows) == 1:
                return np.zeros((1, 1), np.bool_)
            halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
            return np.hstack([self.match_rows(conditions, half) for half in halves])
