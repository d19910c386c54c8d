"""Vectorized parsing of ISO 8601 date-times, bit-identical to `parse_time`."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fraudstream.columns.times import SECONDS_PER_DAY

# A value's layout is its text with every digit replaced by 0.
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_LAYOUT = re.compile(rb"0000-00-00[T ]00:00:(00)(?:\.(0{1,9}))?(?:Z|[-+](00):?(00)?)?")
_MINUTE_PREFIX = f"S{len('0000-00-00T00:00')}"
_MIN_MINUTE = np.datetime64("0001-01-01T00:00")


def parse_iso_times(values: Sequence[str]) -> NDArray[np.float64]:
    """Seconds since the epoch. Raises ValueError if any value needs `parse_time`.

    >>> parse_iso_times(["1970-01-02 00:00:01.5", "1970-01-01T02:00:00+01:00"]).tolist()
    [86401.5, 3600.0]
    """
    layouts = "\n".join(values).encode().translate(_DIGITS_TO_ZERO).split(b"\n")
    matches = list(map(_LAYOUT.fullmatch, set(layouts)))
    if len(layouts) != len(values) or not all(matches):
        raise ValueError
    texts = np.array(values, np.bytes_)
    minutes = texts.astype(_MINUTE_PREFIX).astype("datetime64[m]")
    characters = texts.view(np.uint8).reshape(len(texts), -1)
    seconds, offsets = np.empty((2, len(texts)))
    layout_array = np.array(layouts) if len(matches) > 1 else None
    for match in filter(None, matches):
        rows = slice(None) if layout_array is None else layout_array == match.string
        seconds[rows], offsets[rows] = _parse_seconds_and_offsets(characters[rows], match)
    if minutes.min() < _MIN_MINUTE or seconds.max() >= 60:
        raise ValueError
    days, day_seconds = np.divmod(60 * minutes.view(np.int64), SECONDS_PER_DAY)
    # In the order of `parse_time`, because each addition rounds.
    return np.asarray(days * SECONDS_PER_DAY + (day_seconds + seconds - offsets))


def _parse_seconds_and_offsets(
    characters: NDArray[np.uint8], layout: re.Match[bytes]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The seconds within the minute, and the UTC offsets in seconds. An absent group is 0."""
    whole, fraction, hours, minutes = (
        (characters[:, start:stop] - ord("0")) @ 10 ** np.arange(stop - start)[::-1]
        for start, stop in map(layout.span, range(1, 5))
    )
    scale = 10 ** len(layout[2] or b"")
    sign = -1.0 if layout.string.count(b"-") > 2 else 1.0
    return (whole * scale + fraction) / scale, sign * (3600 * hours + 60 * minutes)
