"""Labels in files: a column of the transactions, or a file of their own."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fraudstream.columns.times import SECONDS_PER_DAY
from fraudstream.errors import UserError
from fraudstream.history.events import Hasher, Integers
from fraudstream.history.timeline import expand_ranges
from fraudstream.tables.inference import ColumnInfo
from fraudstream.tables.table import Table

_LABEL_NAMES = ("is_fraud", "label", "fraud", "class")


class RowLabels(NamedTuple):
    """Any number of labels for each row of a table of transactions."""

    rows: Integers
    is_fraud: NDArray[np.bool_]
    reported_at: NDArray[np.float64]
    """Seconds, or NaN where unknown."""

    def find_final_labels(self, row_count: int) -> NDArray[np.float64]:
        """Each row's last reported label. A row without one is legitimate."""
        labels = np.zeros(row_count)
        order = np.argsort(np.nan_to_num(self.reported_at, nan=-np.inf), kind="stable")[::-1]
        rows, latest = np.unique(self.rows[order], return_index=True)
        labels[rows] = self.is_fraud[order[latest]]
        return labels


def read_label_column(table: Table, label: str, time: str | None) -> RowLabels | None:
    """The frauds in `table`. None if it has no column `label`."""
    if not (path := table.name_index.find((label,))):
        return None
    [labels] = table.read([ColumnInfo(path, "label")])
    rows = np.flatnonzero(labels == 1)
    return RowLabels(rows, labels[rows] == 1, _read_report_times(table, time, len(labels))[rows])


@dataclass(frozen=True)
class LabelFile:
    """`--labels`: one row per report, which names its transaction by identifier."""

    table: Table
    column: ColumnInfo
    ids: list[str]
    is_fraud: NDArray[np.bool_]
    reported_at: NDArray[np.float64]

    @classmethod
    def read(cls, table: Table, id_name: str | None, label: str | None, time: str | None) -> Self:
        if id_name is None:
            raise UserError("--labels needs transaction identifiers. Name their column with --id")
        identifier = _find_column(table, (id_name, "transaction_id")).as_type("identifier")
        column = _find_column(table, (label or "is_fraud", *_LABEL_NAMES)).as_type("label")
        ids, labels = table.read([identifier, column])
        is_known = ~np.isnan(labels)
        for row in np.flatnonzero(is_known & np.equal(ids.astype(object), np.array(None)))[:1]:
            raise UserError(f"Row {row + 1:,} of {table.path} has no '{identifier.name}'.")
        time = time if time and table.find(time) else "reported_at"
        times = _read_report_times(table, time, len(labels))
        return cls(table, column, ids[is_known].tolist(), labels[is_known] == 1, times[is_known])

    def join(self, id_hashes: Integers, hasher: Hasher) -> RowLabels:
        """`id_hashes` has one element for each transaction."""
        own, order = hasher.hash_texts("id", self.ids), np.argsort(id_hashes)
        ordered = id_hashes[order]
        matches, labels = expand_ranges(
            ordered.searchsorted(own), ordered.searchsorted(own, "right")
        )
        if len(own) and not len(matches):
            raise UserError(f"No identifier in {self.table.path} matches a transaction.")
        return RowLabels(order[matches], self.is_fraud[labels], self.reported_at[labels])

    def find_final_labels(self, ids: NDArray[Any]) -> NDArray[np.float64]:
        hasher = Hasher()
        hashes = hasher.hash_texts("id", (each or "" for each in ids))
        return self.join(hashes, hasher).find_final_labels(len(ids))


def _find_column(table: Table, names: tuple[str, ...]) -> ColumnInfo:
    return next(filter(None, map(table.find, names)), None) or table.get_column(
        names[0], "--labels"
    )


def _read_report_times(table: Table, name: str | None, row_count: int) -> NDArray[np.float64]:
    if not (name and (column := table.find(name))):
        return np.full(row_count, np.nan)
    [times] = table.read([column.as_type("time")])
    is_date_only = not np.nansum(times % SECONDS_PER_DAY)
    return np.asarray(times + (SECONDS_PER_DAY - 0.001 if is_date_only else 0))
