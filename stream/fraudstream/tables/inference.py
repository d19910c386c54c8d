"""Infers each column's type and format from all its cells."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudstream.columns import values
from fraudstream.columns.batch import ValueType
from fraudstream.columns.names import FieldPath, format_path
from fraudstream.columns.times import CLOCK_PATTERN
from fraudstream.tables.cells import (
    CURRENCY_PATTERN,
    cast_to_numbers,
    cast_to_text,
    detect_currency,
    match_cells,
)


class Kind(Enum):
    """What one cell looks like."""

    MISSING = auto()
    ZERO = auto()
    ONE = auto()
    INTEGER = auto()
    LONG = auto()
    CODE = auto()
    FRACTION = auto()
    UNIT = auto()
    TRUE = auto()
    FALSE = auto()
    T = auto()
    F = auto()
    Y = auto()
    N = auto()
    LABEL = auto()
    DATE = auto()
    CLOCK = auto()
    PLACEHOLDER = auto()
    LIST = auto()
    WORD = auto()


_MAX_PENDING_VALUES = 20_000
_BITS = {Kind.ZERO, Kind.ONE}
_INTEGERS = {*_BITS, Kind.INTEGER, Kind.LONG}
_NUMBERS = {*_INTEGERS, Kind.CODE, Kind.FRACTION}
# F beside N is two categories, not two spellings of false.
_BOOLEAN_SPELLINGS = [
    ({Kind.ONE, Kind.TRUE, true}, {Kind.ZERO, Kind.FALSE, false})
    for true, false in ((Kind.T, Kind.F), (Kind.Y, Kind.N))
]
_MINUS = "[-+\N{MINUS SIGN}]?"
_DIGITS = rf"(?:\d(?:[\d.,]|[{values.GROUP_SEPARATORS}]\d{{3}})*|[.,]\d+)"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_ZEROS = r"(?:[.,]0{0,2}|[.,]0{4,})?"
# The first that matches wins. Those of high-cardinality columns come early.
_PATTERNS = [
    (Kind.INTEGER, rf"(?:[2-9]|[1-9]\d{{1,11}}|-[1-9]\d{{0,11}}){_ZEROS}"),
    (Kind.WORD, r"[a-z][-\w]*\d[-\w]*"),
    (
        Kind.DATE,
        rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d? \d\d? \d{{4}}"
        rf"|(?:\d\d?[-/.]\d\d?[-/.]|\d\d?[ -]{_MONTH}[ -]"
        rf"|{_MONTH} \d\d?,? )(?:\d{{4}}|\d\d))(?:(?:T|,? +)\d\d?:\d\d.*)?",
    ),
    (Kind.ZERO, f"0{_ZEROS}"),
    (Kind.ONE, f"1{_ZEROS}"),
    (Kind.CODE, r"\+?0\d+|[-+]?\d{16,}"),
    (Kind.LONG, rf"\d{{13,}}{_ZEROS}"),
    (Kind.INTEGER, rf"[-+]?\d+{_ZEROS}"),
    (
        Kind.FRACTION,
        rf"{_MINUS}(?:\d*[.,]?\d+(?:e[-+]?\d\d?\d?)?"
        rf"|[1-9]\d{{0,2}}(?:[.,{values.GROUP_SEPARATORS}]\d{{3}})+(?:[.,]\d+)?)",
    ),
    (Kind.MISSING, "|".join(map(re.escape, values.NULL_WORDS))),
    (Kind.TRUE, "true|yes"),
    (Kind.FALSE, "false|no"),
    *((kind, kind.name) for kind in (Kind.T, Kind.F, Kind.Y, Kind.N)),
    (Kind.LABEL, f"'?(?:{values.FRAUD_PATTERN}|{values.LEGITIMATE_PATTERN})'?|'[01]'"),
    (Kind.CLOCK, CLOCK_PATTERN),
    (
        Kind.FRACTION,
        rf"{_MINUS}(?:{CURRENCY_PATTERN} ?{_MINUS}{_DIGITS}|{_DIGITS}[ \xa0]?{CURRENCY_PATTERN})",
    ),
    # A number with a unit or an accountant's minus: not a valid number, but no category either.
    (
        Kind.UNIT,
        rf"{_MINUS}(?:inf|infinity|{_DIGITS} ?%|\({CURRENCY_PATTERN}?{_DIGITS}\)|{_DIGITS}-"
        rf"|(?-i:[A-Z]{{3}}) {_DIGITS}|{_DIGITS}[ \xa0][a-z]{{1,3}}|\d+[.,]\d+ ?[a-z]+)",
    ),
    (Kind.PLACEHOLDER, r"[-?.*\x{2013}\x{2014}]+|missing|unknown|#[\w/]+[!?]"),
]


@dataclass(frozen=True, slots=True)
class ColumnInfo:
    path: FieldPath
    type: ValueType
    """Never inferred to be a label or an identifier: those are only ways to read a column."""
    has_missing: bool = False
    has_invalid: bool = False
    """Whether some cells are not of its type, such as a word among numbers."""
    is_empty: bool = False
    is_integer: bool = False
    is_binary: bool = False
    """Whether it holds both 0 and 1, or both true and false, and otherwise only missing values."""
    has_label_words: bool = False
    is_code: bool = False
    """Whether it holds digits that a number would corrupt, such as 007. Its type is then text."""
    has_long_digits: bool = False
    """Whether some integer in it has as many digits as a card number."""
    is_list: bool = False
    is_clock: bool = False
    """Whether it holds times of day. Read as a time, they are seconds since midnight."""
    currency: str = ""

    @property
    def name(self) -> str:
        return format_path(self.path)

    def as_type(self, value_type: ValueType) -> Self:
        return replace(self, type=value_type)


@dataclass(slots=True)
class ColumnProfile:
    counts: Counter[Kind] = field(default_factory=Counter)
    currency: str = ""
    pending: list[pa.RecordBatch] = field(default_factory=list)

    def add(self, cells: pa.Array) -> None:
        self.counts[Kind.MISSING] += cells.null_count
        cells = cells.drop_null()
        if cells.type == pa.binary():
            self.counts[Kind.LIST] += len(cells)
            return
        with suppress(pa.ArrowInvalid):  # The fast path: finite numbers, some of them fractions.
            numbers = cast_to_numbers(cells)
            if np.isfinite(numbers).all() and (numbers != numbers.round()).any():
                self.counts[Kind.FRACTION] += len(numbers)
                return
        self._add_text(cast_to_text(cells))

    def _add_text(self, text: pa.Array) -> None:
        self.currency = self.currency or detect_currency(text)
        self.pending.append(pa.RecordBatch.from_struct_array(pc.value_counts(text)))
        if sum(map(len, self.pending)) > _MAX_PENDING_VALUES:
            self._classify_pending()

    def _classify_pending(self) -> None:
        """Several batches at once, since each call compiles the patterns anew."""
        if not self.pending:
            return
        groups = pa.Table.from_batches(self.pending).group_by("values", use_threads=False)
        distinct, self.pending = groups.aggregate([("counts", "sum")]), []
        for kind, pattern in [*_PATTERNS, (Kind.WORD, "(?s).*")]:
            if not len(distinct):
                return
            is_match = match_cells(distinct["values"], pattern)
            self.counts[kind] += pc.sum(distinct["counts_sum"].filter(is_match)).as_py() or 0
            distinct = distinct.filter(pc.invert(is_match))

    def describe(self, path: FieldPath) -> ColumnInfo:
        self._classify_pending()
        counts = +self.counts
        missing_count = counts.pop(Kind.MISSING, 0)
        kinds = set(counts)
        spellings = [(true, false) for true, false in _BOOLEAN_SPELLINGS if kinds <= true | false]
        is_code = Kind.CODE in kinds and Kind.FRACTION not in kinds
        value_type: ValueType = "text"
        if spellings and not kinds <= _BITS:
            value_type = "boolean"
        elif 2 * (counts[Kind.DATE] + counts[Kind.CLOCK]) > counts.total():
            value_type = "time"
        elif not is_code and _is_numeric(counts):
            value_type = "number"
        return ColumnInfo(
            path,
            value_type,
            has_missing=missing_count > 0,
            has_invalid=value_type == "number" and not kinds <= _NUMBERS,
            is_empty=not kinds,
            is_integer=value_type == "number" and kinds & _NUMBERS <= _INTEGERS,
            is_binary=any(kinds & true and kinds & false for true, false in spellings),
            has_label_words=Kind.LABEL in kinds,
            is_code=is_code,
            has_long_digits=bool(kinds & {Kind.LONG, Kind.CODE}),
            is_list=Kind.LIST in kinds,
            is_clock=value_type == "time" and counts[Kind.CLOCK] > counts[Kind.DATE],
            currency=self.currency if value_type == "number" else "",
        )


def _is_numeric(counts: Counter[Kind]) -> bool:
    """Some of a column's categories may be integers, but hardly ever fractions."""
    number_count = sum(counts[kind] for kind in (*_NUMBERS, Kind.UNIT))
    if counts and not number_count:
        return False
    known_count = counts.total() - counts[Kind.PLACEHOLDER]
    return 2 * number_count >= known_count or 10 * counts[Kind.FRACTION] >= known_count
