"""Detects how a column spells its numbers and times. Raises where the cells leave it ambiguous."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudstream.columns import times
from fraudstream.columns.batch import Field
from fraudstream.columns.names import FieldPath, format_path
from fraudstream.columns.values import DecimalMark
from fraudstream.tables.cells import (
    CURRENCY_PATTERN,
    cast_to_text,
    contains_any,
    detect_currency,
    find_matches,
    match_cells,
)

_CURRENCY = rf"(?:[ \xa0]?{CURRENCY_PATTERN} ?)?"
# Numbers that are invalid if `mark` groups thousands.
_PROOF_OF_MARK = {
    mark: rf"(?:0?|\d{{4,}})[{mark}]\d+|\d+[{mark}](?:\d\d?|\d{{4,}}|\d+e[-+]?\d+)"
    rf"|\d{{1,3}}(?:[{other} \xa0]\d{{3}})+[{mark}]\d+|\d{{1,3}}(?:[{other}]\d{{3}}){{2,}}"
    for mark, other in (".,", ",.")
}
_OVER_12, _UP_TO_12, _YEAR = r"(?:1[3-9]|[23]\d)", "(?:0?[1-9]|1[012])", r"[-/. ]\d\d.*"
_DATE_ORDERS = {
    times.DAY_FIRST: rf"{_OVER_12}[-/. ]\d\d?{_YEAR}",
    times.MONTH_FIRST: rf"\d\d?[-/. ]{_OVER_12}{_YEAR}",
    "dotted": rf"\d\d?\.\d\d?{_YEAR}",
    "unknown": f"{_UP_TO_12}[-/ ]{_UP_TO_12}{_YEAR}",
    "symmetric": "|".join(f"0?{number}[-/ ]0?{number}{_YEAR}" for number in range(1, 13)),
}
_COMPACT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_COMPACT_DATE = r"(?:19[7-9]|20\d)\d(?:0[1-9]|1[012])(?:0[1-9]|[12]\d|3[01])"
_SERIAL_DATES = (32_874, 54_789)  # 1990 to 2050


type ColumnReader = Callable[[FieldPath], Iterable[pa.Array]]


class AmbiguousCellError(Exception):
    def __init__(self, path: FieldPath, row: int, cause: str) -> None:
        super().__init__(f"in column '{format_path(path)}', row {row + 1:,}, {cause}")


class NumberFormats:
    """The decimal mark and currency sign of each column of a CSV file, from its first proof."""

    def __init__(
        self, delimiter: str, decimal_mark: DecimalMark, read_column: ColumnReader
    ) -> None:
        self._delimiter, self._chosen_mark, self._read_column = delimiter, decimal_mark, read_column
        # Only where semicolons separate the cells may 1.234 be over a thousand.
        self._ambiguous = _pad(rf"[1-9]\d{{0,2}}[{'.,' if delimiter == ';' else ','}]\d{{3}}")
        self._marks: dict[FieldPath, DecimalMark] = {}
        self._currencies: dict[FieldPath, str] = {}

    def localize(self, field: Field, path: FieldPath, numbers: dict[FieldPath, pa.Array]) -> Field:
        """`numbers` holds the cells of one batch for all the columns that are read as numbers."""
        currency = self._currencies.get(path) or field.currency or detect_currency(numbers[path])
        self._currencies[path] = currency
        mark = self._chosen_mark or self._marks.get(path) or self._detect_mark(path, numbers)
        return field._replace(decimal_mark=mark, currency=currency)

    def _detect_mark(self, path: FieldPath, numbers: dict[FieldPath, pa.Array]) -> DecimalMark:
        text = numbers[path]
        if not contains_any(text, b".,"):
            return "."
        mark = _prove_mark(text)
        if not mark and _count(text, self._ambiguous):
            others = set(map(_prove_mark, numbers.values())) - {None}
            # In a comma-separated file, "1,2" in another column may be a list.
            is_unambiguous = len(others) == 1 and others != {self._delimiter}
            mark = others.pop() if is_unambiguous else self._scan_for_mark(path)
        self._marks[path] = mark
        return mark or "."

    def _scan_for_mark(self, path: FieldPath) -> DecimalMark:
        start, rows = 0, []
        for text in self._read_column(path):
            if mark := _prove_mark(text):
                return mark
            rows += [start + row for row in find_matches(text, f"^(?:{self._ambiguous})$")[:1]]
            start += len(text)
        cause = "the mark could group thousands or start the decimals"
        raise AmbiguousCellError(path, rows[0], f"{cause}. Name it with --decimal . or --decimal ,")


def _prove_mark(text: pa.Array) -> DecimalMark:
    points, commas = (_count(text, _pad(proof)) for proof in _PROOF_OF_MARK.values())
    return "," if commas > points else "." if points else None


def detect_time_format(path: FieldPath, batches: Iterable[pa.Array]) -> str:
    counts: Counter[str] = Counter()
    bounds: list[tuple[float, int]] = []
    start, first_row = 0, None
    for cells in batches:
        text = cast_to_text(cells)
        is_number = match_cells(text, r"-?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?")
        if len(rows := pc.indices_nonzero(is_number).to_numpy()):
            digits = pc.replace_substring(pc.utf8_trim_whitespace(text.take(rows)), ",", ".")
            numbers = digits.cast(pa.float64()).to_numpy()
            bounds += [(numbers[i], start + rows[i]) for i in (numbers.argmin(), numbers.argmax())]
            counts["number"] += len(numbers)
            counts["fraction"] += int((numbers % 1 != 0).sum())
            for width in _COMPACT_FORMATS:
                counts[str(width)] += _count(text, rf"{_COMPACT_DATE}\d{{{width - 8}}}(?:\.0+)?")
        if _count(text, r"\d\d?[-/. ]\d\d?[-/. ].*"):
            matches = {order: match_cells(text, pattern) for order, pattern in _DATE_ORDERS.items()}
            counts.update({order: found.true_count for order, found in matches.items()})
            row = pc.index(pc.and_not(matches["unknown"], matches["symmetric"]), True).as_py()
            first_row = start + row if first_row is None and row >= 0 else first_row
        start += len(text)
    for order in (times.DAY_FIRST, times.MONTH_FIRST):
        if counts[order]:
            return order
    if first_row is not None:
        raise AmbiguousCellError(
            path,
            first_row,
            "either the day or the month could come first. Name the order with "
            "--date-format day-first or --date-format month-first",
        )
    return _detect_unit(path, counts, min(bounds), max(bounds)) if bounds else "s"


def _detect_unit(
    path: FieldPath, counts: Counter[str], lowest: tuple[float, int], highest: tuple[float, int]
) -> str:
    for width, pattern in _COMPACT_FORMATS.items():
        if counts[str(width)] == counts["number"]:
            return pattern
    if _SERIAL_DATES[0] <= lowest[0] and highest[0] <= _SERIAL_DATES[1]:
        if counts["fraction"] or re.search("(?i)date", path[-1]):
            return times.SPREADSHEET
        raise AmbiguousCellError(
            path,
            lowest[1],
            "the number could be a spreadsheet's serial date or a count of seconds. Name it with "
            "--date-format spreadsheet or --date-format s",
        )
    # In the next larger unit, each of these limits is past the year 5000.
    low, high = np.searchsorted([1e11, 1e14, 1e17], [lowest[0], highest[0]])
    if low != high and lowest[0] > 1e8:
        cause = (
            "the time has another unit than the rest. Correct it, or name one with --date-format"
        )
        raise AmbiguousCellError(path, lowest[1], cause)
    return list(times.UNITS_PER_SECOND)[int(high)]


def _pad(number: str) -> str:
    return rf"[-\x{{2212}}]?{_CURRENCY}-?(?:{number}){_CURRENCY}"


def _count(text: pa.Array, pattern: str) -> int:
    return int(match_cells(text, pattern).true_count)
