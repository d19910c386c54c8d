"""Parses one JSON record in full, or says why it is invalid."""

import json
import re
from collections.abc import Sequence

import msgspec
import numpy as np

from fraudstream.columns.errors import RecordError, RejectReason
from fraudstream.errors import UnavailableError

MAX_RECORD_BYTES = 2 * 1024 * 1024
MAX_DEPTH = 1000

encode_json = msgspec.json.Encoder(decimal_format="number").encode

_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_EMPTY = RecordError(RejectReason.EMPTY, "the record has no value")
_TOO_LARGE = RecordError(RejectReason.TOO_LARGE, f"the record is over {MAX_RECORD_BYTES:,} bytes")
TOO_DEEP = RecordError(RejectReason.TOO_DEEP, "the record is nested too deeply")
_NOT_UTF8 = RecordError(RejectReason.MALFORMED, "the record is not valid UTF-8")
_NOT_JSON = RecordError(RejectReason.MALFORMED, "the record is text that is not valid JSON")


class RegistryUnavailableError(UnavailableError):
    """The schema registry did not answer."""


def parse_json(value: bytes | None) -> object:
    """The document, or a RecordError. Accepts a byte order mark, and the NaN that pandas writes."""
    if not value or value.isspace():
        return _EMPTY
    if len(value) > MAX_RECORD_BYTES:
        return _TOO_LARGE
    if len(value) > MAX_DEPTH and _is_too_deep(value):
        return TOO_DEEP
    try:
        return json.loads(value.decode("utf-8-sig"))
    except UnicodeDecodeError:
        return _NOT_UTF8
    except ValueError:
        return _NOT_JSON


def drop_invalid_json(records: Sequence[bytes | None]) -> list[bytes]:
    """Empties the records with the two defects that a decoder misses in the parts that it skips:
    invalid UTF-8, and nesting past the limit."""
    values = [value or b"" for value in records]
    if not all(map(bytes.isascii, values)):
        values = [value if _is_utf8(value) else b"" for value in values]
    # Valid JSON takes two bytes per level.
    if max(map(len, values), default=0) > 2 * MAX_DEPTH:
        ends = np.fromiter(map(len, values), np.intp, len(values)).cumsum()
        openings = np.flatnonzero(_find_brackets(b"".join(values), "{"))
        for row in np.flatnonzero(np.diff(openings.searchsorted(ends), prepend=0) > MAX_DEPTH):
            if _is_too_deep(values[row]):
                values[row] = b""
    return values


def _is_utf8(value: bytes) -> bool:
    try:
        value.decode()
    except UnicodeDecodeError:
        return False
    return True


def _is_too_deep(value: bytes) -> bool:
    if np.count_nonzero(_find_brackets(value, "{")) <= MAX_DEPTH:
        return False
    structure = _JSON_STRING.sub(b"", value)
    steps = _find_brackets(structure, "{").view(np.int8) - _find_brackets(structure, "}")
    return bool(steps.cumsum(dtype=np.int32).max(initial=0) > MAX_DEPTH)


def _find_brackets(text: bytes, brace: str) -> np.typing.NDArray[np.bool_]:
    """In ASCII, each square bracket differs from its brace only in bit 5."""
    return np.asarray(np.frombuffer(text, np.uint8) | 0x20 == ord(brace))
