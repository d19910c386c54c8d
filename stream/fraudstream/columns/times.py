"""The parser of times, which gives seconds. A date without a zone is in UTC."""

import calendar
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fraudstream.columns.values import NULL_WORDS, DecimalMark, parse_category, parse_number

SECONDS_PER_DAY = 86_400
MIN_UNIX_SECONDS = 1e8
UNITS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
SPREADSHEET, DAY_FIRST, MONTH_FIRST = "spreadsheet", "day-first", "month-first"
NAMED_FORMATS = (DAY_FIRST, MONTH_FIRST, SPREADSHEET, *UNITS_PER_SECOND)
"""Any other time format is a `strptime` pattern."""

CLOCK_PATTERN = r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?"
SECONDS_PER_PART = {"clock": 1, "hour": 3600, "minute": 60, "second": 1}
_SPREADSHEET_EPOCH_DAYS = 25_569
_MONTHS = {month.name[:3].lower(): month.value for month in calendar.Month}
_TIME = re.compile(
    r"(?:([a-z]+|\d+)[-/. ]+([a-z]+|\d+),?[-/. ]+(\d+)(?:t|,? +|\Z))?"
    rf"(?:{CLOCK_PATTERN} ?(?:z|utc|gmt)?(?:([-+])(\d\d):?(\d\d)?)?)?"
)


def parse_time(value: object, time_format: str, decimal_mark: DecimalMark = None) -> float | None:
    """A time of day alone is seconds since midnight. Raises ValueError.

    >>> parse_time("2/1/70 1:00 PM", DAY_FIRST), parse_time(1500, "ms"), parse_time("0:30", "s")
    (133200.0, 1.5, 1800.0)
    """
    text = parse_category(value)
    if text is None or text.lower() in NULL_WORDS:
        return None
    if "%" in time_format:
        with suppress(ValueError):
            moment = datetime.strptime(text, time_format)  # noqa: DTZ007
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        # A topic may have ISO 8601 where the training file had a pattern.
        if not re.match(r"\d{4}-\d\d-\d\dT", text):
            raise ValueError
    if match := _TIME.fullmatch(text.lower()):
        first, second, third, *clock = match.groups("")
        return _parse_date(first, second, third, time_format) + _parse_clock(*clock)
    count = parse_number(text, decimal_mark)
    return None if count is None else float(convert_to_seconds(count, time_format))


def is_unix_time(seconds: float) -> bool:
    """Smaller times are offsets from the start of a recording."""
    return MIN_UNIX_SECONDS < seconds < 1e10


def normalize_unix_times(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Seconds, from counts of any unit: from 1973 on, the ranges of the units are disjoint."""
    return np.asarray(counts / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], counts))


def format_time(seconds: float) -> str:
    if is_unix_time(seconds):
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}"
    return f"time {seconds:,.10g}"


def convert_to_seconds(count: Any, time_format: str) -> Any:
    """`count` is a number or an array of them."""
    if time_format == SPREADSHEET:
        return np.round((count - _SPREADSHEET_EPOCH_DAYS) * SECONDS_PER_DAY, 3)
    return count / UNITS_PER_SECOND.get(time_format, 1)


def combine_times(parts: Mapping[str, NDArray[Any]]) -> NDArray[np.float64]:
    """`parts` has `date`, or `year`, `month` and `day`; then `clock`, or `hour` and so on. A row
    without a valid date gets NaN."""
    numbers = {part: convert_time_part(values) for part, values in parts.items()}
    if "date" in numbers:
        seconds = numbers["date"]
    else:
        days = numbers.get("day", np.ones(len(numbers["year"])))
        seconds = _combine_date_parts(numbers["year"], numbers["month"], days)
    if clock_parts := [part for part in SECONDS_PER_PART if part in numbers]:
        clock = sum(SECONDS_PER_PART[part] * np.nan_to_num(numbers[part]) for part in clock_parts)
        # A date may have its own time of day.
        seconds = np.where(seconds % SECONDS_PER_DAY, seconds, seconds + clock)
    return seconds


def convert_time_part(values: NDArray[Any]) -> NDArray[np.float64]:
    """A part is text if it has leading zeros or month names."""
    if values.dtype != object:
        return values

    def convert(text: str | None) -> float:
        digits = (text or "").removesuffix(".0")
        return float(digits) if digits.isdecimal() else _MONTHS.get(digits[:3].lower(), np.nan)

    numbers = {text: convert(text) for text in set(values.tolist())}
    return np.array([numbers[text] for text in values.tolist()], float)


def _combine_date_parts(
    years: NDArray[np.float64], months: NDArray[np.float64], days: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Seconds at the start of each date, or NaN where the parts are missing or form no date."""
    parts, inverse = np.unique(np.stack([years, months, days], 1), axis=0, return_inverse=True)
    seconds = np.full(len(parts), np.nan)
    for index, (year, month, day) in enumerate(parts.tolist()):
        try:
            seconds[index] = _parse_date(f"{day:g}", f"{month:g}", f"{year:02g}", DAY_FIRST)
        except ValueError:
            continue
    return seconds[inverse]


def _parse_date(first: str, second: str, third: str, time_format: str) -> float:
    if not first:
        return 0.0
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif first.isalpha() or (time_format == MONTH_FIRST and second.isdigit()):
        month, day, year = first, second, third
    elif time_format == DAY_FIRST or not second.isdigit() or int(first) == int(second):
        day, month, year = first, second, third
    else:
        raise ValueError  # Either the day or the month could come first.
    # POSIX's pivot for two-digit years.
    century = 0 if len(year) > 2 else 1900 if int(year) >= 69 else 2000
    try:
        parsed = date(century + int(year), _MONTHS.get(month[:3]) or int(month), int(day))
    except OverflowError:
        raise ValueError from None
    return float((parsed - date(1970, 1, 1)).days * SECONDS_PER_DAY)


def _parse_clock(*parts: str) -> float:
    hour, minute, second, meridiem, sign, offset_hours, offset_minutes = parts
    hours, minutes, seconds = int(hour or 0), int(minute or 0), float(second or 0)
    if hours > (12 if meridiem else 24) or minutes > 59 or seconds >= 61:
        raise ValueError
    if meridiem:
        hours = hours % 12 + (12 if meridiem == "pm" else 0)
    offset = 3600 * int(offset_hours or 0) + 60 * int(offset_minutes or 0)
    return 3600 * hours + 60 * minutes + seconds + (offset if sign == "-" else -offset)
