"""The allowlist of functions and types in a condition.

Each function is deterministic, and its result is no larger than its arguments.
"""

from typing import Literal, NamedTuple

type SqlType = Literal["number", "boolean", "text", "time"]


class Signature(NamedTuple):
    """None stands for the one type that those parameters and the result share."""

    result: SqlType | None
    parameters: tuple[SqlType | None, ...]
    """The last one repeats."""
    literal_indices: tuple[int, ...] = ()
    """Parameters that a record must not control, such as a pattern."""


LIKE_OPERATORS = ("~~", "!~~", "~~*", "!~~*")

_NAMES_BY_SIGNATURE = {
    Signature("number", ("number",)): "+ - * / % @ abs ceil ceiling floor round trunc sign "
    "sqrt ln log log2 log10 exp sin cos radians",
    Signature("text", ("text",)): "|| concat lower upper trim ltrim rtrim strip_accents reverse",
    Signature("text", ("text", "number")): "left right substr substring",
    Signature("text", ("text", "text", "number"), (1,)): "split_part regexp_extract",
    Signature("text", ("text",), (1, 2)): "replace",
    Signature("number", ("text",)): "length len strpos instr position",
    Signature("boolean", ("text",)): "contains starts_with ends_with prefix suffix ^@",
    Signature("boolean", ("text",), (1, 2)): "regexp_matches regexp_full_match "
    + " ".join(LIKE_OPERATORS),
    Signature("number", ("time",)): "year month day hour minute second dayofweek isodow epoch",
    Signature("number", ("text", "time"), (0,)): "date_part date_diff datediff",
    Signature("time", ("text", "time"), (0,)): "date_trunc",
    Signature(None, (None,)): "greatest least nullif ifnull",
    Signature(None, ("boolean", None)): "if",
}
FUNCTIONS = {
    name: signature for signature, names in _NAMES_BY_SIGNATURE.items() for name in names.split()
}

_NAMES_BY_TYPE: dict[SqlType, str] = {
    "number": "double float real decimal numeric tinyint smallint int integer bigint hugeint",
    "boolean": "boolean bool",
    "text": "varchar text string",
    "time": "timestamp datetime date time",
}
CAST_TYPES = {
    name: sql_type for sql_type, names in _NAMES_BY_TYPE.items() for name in names.split()
}
