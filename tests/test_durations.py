import pytest

from fraudstream.durations import format_duration, parse_duration
from fraudstream.errors import UserError


@pytest.mark.parametrize(
    ("text", "seconds"), [("0s", 0), ("61s", 61), ("90m", 5400), ("1h", 3600), ("7d", 604_800)]
)
def test_durations_round_trip(text, seconds):
    assert parse_duration(text) == seconds
    assert format_duration(seconds) == text


def test_weeks_are_formatted_as_days():
    assert format_duration(parse_duration("2w")) == "14d"


@pytest.mark.parametrize("text", ["", "7", "d", "-1d", "1.5h", "1y", "1M", "1h30m", "9" * 99 + "s"])
def test_invalid_durations_are_rejected(text):
    with pytest.raises(UserError, match="not a duration"):
        parse_duration(text)
