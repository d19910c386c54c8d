"""The parser of each value type. Each returns None for a missing value, or raises ValueError."""

import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Literal

import numpy as np

type DecimalMark = Literal[".", ","] | None
"""None is a point in a format that never groups thousands, such as JSON."""

MAX_IDENTIFIER_LENGTH = 256
NULL_WORDS = frozenset(["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n"])
FRAUD_PATTERN = "fraud|fraudulent"
LEGITIMATE_PATTERN = "legit|legitimate|genuine|normal|(?:not|non|no)[ _-]?fraud"
GROUP_SEPARATORS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"

_BOOLEANS = dict.fromkeys(["true", "yes", "t", "y", "1"], 1.0)
_BOOLEANS |= dict.fromkeys(["false", "no", "f", "n", "0"], 0.0)
_INTEGER_WITH_ZEROS = re.compile(r"-?(?:0|[1-9][0-9]*)(?=\.0+\Z)")
_TRAILING_ZEROS = re.compile(r"\.0+$", re.MULTILINE)
CARD_NUMBER = re.compile(r"[0-9](?:[\s-]*[0-9]){11,18}|[0-9]{1,3}(?:[,.][0-9]{3}){4,6}")
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{other}{GROUP_SEPARATORS}]\d{{3}})+(?:[{mark}]\d+)?")
    for mark, other in (".,", ",.")
}


def parse_number(
    value: object, decimal_mark: DecimalMark = None, currency: str = ""
) -> float | None:
    """
    >>> parse_number("007"), parse_number("1.234,5", ","), parse_number("-$5", currency="$")
    (7.0, 1234.5, -5.0)
    """
    if isinstance(value, str):
        return _parse_number_text(value.strip(), decimal_mark, currency)
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real | Decimal):
        raise ValueError
    try:
        return float(value)
    except OverflowError:
        return math.inf


def _parse_number_text(text: str, decimal_mark: DecimalMark, currency: str) -> float | None:
    if text.lower() in NULL_WORDS:
        return math.nan if text.lower() == "nan" else None
    if currency and currency in text:
        before, _, after = map(str.strip, text.partition(currency))
        if after and before not in ("", "-", "+", "\N{MINUS SIGN}"):
            raise ValueError
        text = before + after
    text = text.replace("\N{MINUS SIGN}", "-")
    if decimal_mark and _GROUPED[decimal_mark].fullmatch(text):
        text = re.sub(rf"[^-\d{decimal_mark}]", "", text)
    # `float` would read 2024_01 as 202401.
    if "_" in text or (decimal_mark == "," and "." in text):
        raise ValueError
    return float(text.replace(",", ".") if decimal_mark == "," else text)


def parse_category(value: object) -> str | None:
    """The canonical spelling. `NA` is a category here: it is also a country code.

    >>> [parse_category(value) for value in (5411, 5411.0, "5411", "5411.0", "007", "")]
    ['5411', '5411', '5411', '5411', '007', None]
    """
    if isinstance(value, str):
        text = unicodedata.normalize("NFC", value.strip())
    elif value is None:
        return None
    elif isinstance(value, bool | np.bool_):
        return str(value).lower()
    elif isinstance(value, Real | Decimal):
        text = "" if value != value else str(value)
    else:
        raise ValueError
    integer = _INTEGER_WITH_ZEROS.match(text)
    return integer.group() if integer else text or None


def are_categories(texts: Sequence[str]) -> bool:
    """True only if `parse_category` returns each of `texts` unchanged."""
    lines = "\n".join(texts)
    return (
        all(texts)
        and "\n".join(map(str.strip, texts)) == lines
        and unicodedata.is_normalized("NFC", lines)
        and not _TRAILING_ZEROS.search(lines)
    )


def fold_category(category: str) -> str:
    """The key under which spellings of one category are equal.

    >>> fold_category("Fuel."), fold_category("\N{FULLWIDTH LATIN SMALL LETTER F}uel")
    ('fuel', 'fuel')
    """
    return unicodedata.normalize("NFKC", category).casefold().removesuffix(".")


def remove_card_separators(category: str) -> str:
    """
    >>> remove_card_separators("4111 1111-1111 1111"), remove_card_separators("12-34")
    ('4111111111111111', '12-34')
    """
    if category.isalnum() or not CARD_NUMBER.fullmatch(category):
        return category
    return re.sub(r"\D", "", category)


def parse_boolean(value: object) -> float | None:
    """
    >>> parse_boolean("Yes"), parse_boolean(False), parse_boolean(1.0), parse_boolean("N/A")
    (1.0, 0.0, 1.0, None)
    """
    word = (parse_category(value) or "").lower()
    if word in NULL_WORDS:
        return None
    if (result := _BOOLEANS.get(re.sub(r",0+\Z", "", word))) is None:
        raise ValueError
    return result


def parse_label(value: object) -> float | None:
    """1 for fraud and 0 for legitimate. Weka's exports quote it.

    >>> parse_label("Fraud"), parse_label("'0'"), parse_label("unknown")
    (1.0, 0.0, None)
    """
    word = (parse_category(value) or "").lower().strip("'")
    if re.fullmatch(FRAUD_PATTERN, word):
        return 1.0
    if re.fullmatch(LEGITIMATE_PATTERN, word):
        return 0.0
    return None if word == "unknown" else parse_boolean(word)


def parse_identifier(value: object) -> str | None:
    """None for anything that is no usable identifier, which never rejects a record."""
    try:
        text = value if isinstance(value, str) else parse_category(value)
    except ValueError:
        return None
    if not text or len(text) > MAX_IDENTIFIER_LENGTH:
        return None
    # JSON can escape half a surrogate pair, which UTF-8 can't encode.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def are_identifiers(texts: Sequence[str]) -> bool:
    """True only if `parse_identifier` returns each of `texts` unchanged."""
    max_length = max(map(len, texts), default=0)
    return all(texts) and max_length <= MAX_IDENTIFIER_LENGTH and "".join(texts).isascii()
