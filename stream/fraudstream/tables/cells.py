"""Operations on an Arrow array of cells."""

from contextlib import suppress
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudstream.columns.batch import Column, Field, parse_column
from fraudstream.columns.times import convert_to_seconds
from fraudstream.columns.values import MAX_IDENTIFIER_LENGTH

CURRENCY_PATTERN = "[$\xa2-\xa5\u20a0-\u20bf]"
_PROBE_CELL_COUNT = 16


def contains_any(text: pa.Array, characters: bytes) -> bool:
    """Searches the whole data buffer, which is far faster than a test of each cell."""
    data = bytes(text.buffers()[2] or b"")
    return any(character in data for character in characters)


def cast_to_text(cells: pa.Array) -> pa.Array:
    """Integers that are stored as floats, such as card numbers, get no exponent."""
    if pa.types.is_floating(cells.type):
        with suppress(pa.ArrowInvalid):
            cells = pc.if_else(pc.is_nan(cells), None, cells).cast(pa.int64())
    return cells.cast(pa.string())


def cast_to_numbers(cells: pa.Array) -> np.typing.NDArray[np.float64]:
    """Raises ArrowInvalid. Arrow builds a message for every invalid cell, so a few go first."""
    cells[:_PROBE_CELL_COUNT].cast(pa.float64(), safe=False)
    numbers = cells.cast(pa.float64(), safe=False)
    return np.asarray(numbers.to_numpy(zero_copy_only=False, writable=True))


def match_cells(text: pa.Array, pattern: str) -> pa.Array:
    """Whole cells, regardless of letter case and surrounding spaces."""
    return pc.match_substring_regex(text, rf"(?i)^\s*(?:{pattern})\s*$")


def find_matches(text: pa.Array, pattern: str) -> list[int]:
    return list(pc.indices_nonzero(pc.match_substring_regex(text, pattern)).to_pylist())


def detect_currency(text: pa.Array) -> str:
    """The most frequent sign, or none. A cell with another one is then not a number."""
    if not contains_any(text, b"$\xc2\xe2"):  # The first bytes of the signs in UTF-8.
        return ""
    signs = pc.extract_regex(text, f"(?P<sign>{CURRENCY_PATTERN})").drop_null().field(0)
    return str(mode(signs.to_pylist() or [""]))


def convert_cells(field: Field, cells: pa.Array) -> Column:
    """Arrow casts the plain spellings, and the value parsers read all others."""
    with suppress(pa.ArrowInvalid):
        if (values := _cast(field, cells)) is not None:
            return Column(values, cells.is_valid().to_numpy(zero_copy_only=False), {})
    encoded = cells.dictionary_encode(null_encoding="encode")
    return parse_column(field, encoded.dictionary.to_pylist()).take(encoded.indices.to_numpy())


def _cast(field: Field, cells: pa.Array) -> np.typing.NDArray[np.generic] | None:
    is_text = cells.type == pa.string()
    if field.type == "identifier" and is_text:
        lengths = pc.min_max(pc.binary_length(cells)).as_py()
        is_usable = lengths["min"] and lengths["max"] <= MAX_IDENTIFIER_LENGTH
        return np.array(cells.to_pylist(), object) if is_usable else None
    if (
        field.type not in ("number", "time")
        or "%" in field.time_format
        or cells.type == pa.binary()
    ):
        return None
    if field.type == "time" and is_text and contains_any(cells, b":"):
        zone = "UTC" if contains_any(cells, b"Z+") else None
        microseconds = cells.cast(pa.timestamp("us", zone)).cast(pa.int64())
        return np.asarray(microseconds.to_numpy(zero_copy_only=False) / 1e6)
    if is_text and field.decimal_mark == ",":
        if contains_any(cells, b"."):
            return None
        cells = pc.replace_substring(cells, ",", ".")
    return np.asarray(convert_to_seconds(cast_to_numbers(cells), field.time_format))
