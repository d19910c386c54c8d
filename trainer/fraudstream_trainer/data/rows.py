"""The values of each row other than its features: label, time, amount and identifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from fraudstream.columns.names import format_names
from fraudstream.columns.times import combine_times
from fraudstream.errors import UserError
from fraudstream.serving.file_history import HistoryOptions
from fraudstream.serving.label_files import LabelFile
from fraudstream.tables.inference import ColumnInfo
from fraudstream_trainer.data.roles import Role, Roles

Indexes = NDArray[np.intp]
Numbers = NDArray[np.float64]
Mask = NDArray[np.bool_]
BlankLabel = Literal["legit", "unknown"]


@dataclass(frozen=True)
class RowMetadata:
    labels: Numbers
    """1 for fraud, 0 for legitimate, NaN for unknown."""
    row_numbers: Indexes
    """1-based, in the source file."""
    times: Numbers | None = None
    amounts: Numbers | None = None
    ids: NDArray[Any] | None = None
    cards: Indexes | None = None
    """An ordinal code for each card, never its number."""

    @classmethod
    def from_columns(
        cls,
        row_count: int,
        values: Mapping[str, NDArray[Any]],
        roles: Roles,
        blank_label: BlankLabel | None,
        label_file: LabelFile | None = None,
    ) -> Self:
        """`values` has the keys of `get_metadata_columns(roles)`."""
        labels = values.get("labels", np.full(row_count, np.nan))
        if label_file:
            labels = label_file.find_final_labels(values["ids"])
        elif roles.label:
            labels = _fill_blank_labels(labels, roles.label.name, blank_label)
        times = (
            combine_times({k: values[k] for k in roles.time_columns})
            if roles.time_columns
            else None
        )
        cards = None
        if "cards" in values:
            # Each row without a card is a card of its own.
            codes = encode_ordinal(values["cards"])
            cards = np.where(np.isnan(codes), np.arange(row_count) + row_count + 1, codes).astype(
                np.intp
            )
        row_numbers = np.arange(1, row_count + 1)
        return cls(labels, row_numbers, times, values.get("amounts"), values.get("ids"), cards)

    def select_rows(self, rows: Indexes | Mask) -> Self:
        return type(self)(**{k: v[rows] for k, v in vars(self).items() if v is not None})

    def sort_by_time(self, rows: Indexes) -> Indexes:
        """A stable sort, in which rows without a time come first."""
        if self.times is None:
            return rows
        return rows[np.argsort(np.nan_to_num(self.times[rows], nan=-np.inf), kind="stable")]

    @property
    def period(self) -> tuple[float, float] | None:
        if self.times is None or np.isnan(self.times).all():
            return None
        return float(np.nanmin(self.times)), float(np.nanmax(self.times))

    @property
    def has_time_order(self) -> bool:
        period = self.period
        return period is not None and period[0] < period[1]


def get_metadata_columns(roles: Roles) -> dict[str, ColumnInfo]:
    fields: dict[str, Role] = {
        "labels": "label",
        "amounts": "amount",
        "ids": "identifier",
        "cards": "card",
    }
    columns = {field: roles.get_column(role) for field, role in fields.items()}
    if any(each.role == "label" for each in roles.secondary):
        del columns["labels"]
    return {field: column for field, column in columns.items() if column} | roles.time_columns


def read_label_file(roles: Roles, options: HistoryOptions) -> tuple[Roles, LabelFile | None]:
    if options.labels is None:
        return roles, None
    identifier, label = (
        column.name if column else None for column in (roles.get_column("identifier"), roles.label)
    )
    label_file = LabelFile.read(options.labels, identifier, label, options.label_time)
    return roles.use_label_file(label_file.column), label_file


def encode_ordinal(values: NDArray[Any]) -> Numbers:
    """Number text values in order of first appearance. Numbers stay as they are."""
    if values.dtype != object:
        return values
    codes: dict[str | None, float] = {None: np.nan}
    return np.fromiter((codes.setdefault(value, len(codes)) for value in values), float)


def describe_missing_label(roles: Roles) -> str:
    if candidates := [column.name for column in roles.label_candidates]:
        return (
            f"No label column was found. If it is one of {format_names(candidates)}, use --label."
        )
    return "No label column was found. If there is one, name it with --label."


def _fill_blank_labels(labels: Numbers, name: str, blank_label: BlankLabel | None) -> Numbers:
    is_blank = np.isnan(labels)
    if blank_label is None and is_blank.any() and (labels == 1).any() and not (labels == 0).any():
        raise UserError(
            f"Label '{name}' has only frauds and missing values. Define a missing label with "
            "--blank-label legit or --blank-label unknown."
        )
    return np.where(is_blank, 0.0, labels) if blank_label == "legit" else labels
