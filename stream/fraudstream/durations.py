"""Durations as the options and feature names spell them: 90s, 1h, 7d."""

import re

from fraudstream.errors import UserError

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(r"([0-9]{1,12})([smhdw])")


def parse_duration(text: str) -> int:
    """In seconds.

    >>> parse_duration("90s"), parse_duration("1w")
    (90, 604800)
    """
    if not (match := _DURATION.fullmatch(text.strip())):
        raise UserError(
            f"'{text}' is not a duration. Use an integer and a unit (s, m, h, d or w), such as 7d"
        )
    return int(match[1]) * _UNIT_SECONDS[match[2]]


def format_duration(seconds: int) -> str:
    """In the largest unit up to days that divides `seconds`.

    >>> format_duration(5400), format_duration(604_800)
    ('90m', '7d')
    """
    unit = next((unit for unit in "dhm" if seconds and seconds % _UNIT_SECONDS[unit] == 0), "s")
    return f"{seconds // _UNIT_SECONDS[unit]}{unit}"
