"""Validates the times of label and alert records."""

import time

import numpy as np

from fraudstream.columns.batch import Column
from fraudstream.columns.times import MIN_UNIX_SECONDS, SECONDS_PER_DAY, normalize_unix_times
from fraudstream.history.events import Integers, convert_to_milliseconds

NO_TIME = -1
# The end of today is more than a day ahead in some time zones.
_MAX_SECONDS_AHEAD = 2 * SECONDS_PER_DAY


def convert_times(column: Column, min_seconds: float = MIN_UNIX_SECONDS) -> Integers:
    """Milliseconds, or NO_TIME for a missing or implausible time. A count's unit follows from its
    magnitude."""
    seconds = normalize_unix_times(column.values)
    is_valid = (seconds >= min_seconds) & (seconds <= time.time() + _MAX_SECONDS_AHEAD)
    return np.where(is_valid, convert_to_milliseconds(np.where(is_valid, seconds, 0)), NO_TIME)
