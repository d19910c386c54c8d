"""Validates that a condition is one deterministic scalar expression of bounded cost."""

import re

import duckdb

from fraudstream.decision.sql_functions import CAST_TYPES, FUNCTIONS
from fraudstream.decision.syntax import (
    Node,
    get_function_name,
    get_string_literal,
    list_children,
    parse_expression,
)
from fraudstream.errors import UserError

MAX_CONDITION_LENGTH = 4000
_MAX_NODE_COUNT = 2000
_MAX_DEPTH = 40
_MAX_EXACT_INTEGER = 2**53
_TOO_COMPLEX = "is too complex. Split it into several rules, or use a list"

_ALLOWED_CLASSES = {"BETWEEN", "CASE", "COMPARISON", "CONJUNCTION"}
_ALLOWED_OPERATORS = {"COMPARE_IN", "COMPARE_NOT_IN"} | {
    f"OPERATOR_{name}" for name in ("NOT", "IS_NULL", "IS_NOT_NULL", "COALESCE", "TRY")
}
_CLASS_DESCRIPTIONS = {
    "SUBQUERY": "a subquery",
    "WINDOW": "a window function",
    "PARAMETER": "a parameter",
    "STAR": "* or COLUMNS",
    "COLLATE": "COLLATE; use lower()",
}
# SQL calls these without parentheses, so they parse as column names.
_KEYWORD_FUNCTIONS = re.compile(
    r"current_(date|time|timestamp|user|role|schema|catalog)|localtime(stamp)?|session_user"
)
# Only for the message: any function that is not in `FUNCTIONS` is rejected.
_FUNCTION_DESCRIPTIONS = {
    r"now|today|age|ago|(get_)?current_(local)?(date|time|timestamp)|localtime(stamp)?"
    r"|transaction_timestamp": "reads the clock",
    r"random|setseed|uuid(v\d)?|gen_random_uuid": "uses random numbers",
    r"getvariable": "reads a variable",
    r"current_\w+|session_user|getenv|version": "reads a setting or the environment",
    r"read_\w+|glob|\w+_scan": "reads files or the network",
    r"repeat|[lr]pad|range|generate_series|printf|format|sleep_ms|regexp_replace|levenshtein": (
        "can take unbounded time or memory"
    ),
    r"to_(year|month|week|day|hour|minute|second)s": "builds an INTERVAL; use date_diff or epoch",
    r"//": "does not truncate floating-point numbers; write floor(a / b)",
}


def parse_condition(connection: duckdb.DuckDBPyConnection, text: str) -> Node:
    """Raises UserError, whose message completes "the condition ..."."""
    if not text.strip():
        raise UserError("is empty")
    if "\0" in text:
        raise UserError("has a NUL character")
    if len(text) > MAX_CONDITION_LENGTH:
        raise UserError(f"is longer than {MAX_CONDITION_LENGTH:,} characters. Use a list")
    # The parser itself copies the operand of `CASE x` for each WHEN, so nesting is exponential.
    operand_count = len(re.findall(r"(?i)(?<![a-z_])case\b(?!\s+when\b)", text))
    if text.lower().count("when") ** operand_count > 10 * _MAX_NODE_COUNT:
        raise UserError(_TOO_COMPLEX)
    try:
        root = parse_expression(connection, text)
    except RecursionError:
        raise UserError(_TOO_COMPLEX) from None
    _check_tree(connection, root, 0)
    return root


def _check_tree(connection: duckdb.DuckDBPyConnection, node: Node, depth: int) -> int:
    """Returns an upper bound on the number of nodes after DuckDB has expanded `node`."""
    _check_node(connection, node)
    if depth > _MAX_DEPTH:
        raise UserError(_TOO_COMPLEX)
    node_count = 1 + sum(_check_tree(connection, c, depth + 1) for c in list_children(node))
    if node["class"] == "BETWEEN" or get_function_name(node) == "nullif":
        node_count *= 2
    if node_count > _MAX_NODE_COUNT:
        raise UserError(_TOO_COMPLEX)
    return node_count


def _check_node(connection: duckdb.DuckDBPyConnection, node: Node) -> None:
    match node["class"]:
        case "FUNCTION":
            _check_function(connection, node)
        case "COLUMN_REF":
            if _KEYWORD_FUNCTIONS.fullmatch(name := ".".join(node["column_names"]).lower()):
                raise UserError(f"has {name}, which {_describe_function(connection, name)}")
        case "CAST":
            if (name := node["type_expr"]["type_name"].lower()) not in CAST_TYPES:
                raise UserError(f"casts to {name}, which is not a supported type")
        case "CONSTANT":
            digits = node["literal"]["text"].lstrip("-").replace("_", "")
            is_integer = node["literal"]["kind"] == "INTEGER" and digits.isdigit()
            if is_integer and int(digits) > _MAX_EXACT_INTEGER:
                raise UserError("has an integer too long to compare exactly. Put it in quotes")
        case kind if kind not in _ALLOWED_CLASSES and node["type"] not in _ALLOWED_OPERATORS:
            unsupported = f"the unsupported construct {node['type']}"
            raise UserError(f"has {_CLASS_DESCRIPTIONS.get(kind, unsupported)}")


def _check_function(connection: duckdb.DuckDBPyConnection, node: Node) -> None:
    name, arguments = get_function_name(node), list_children(node)
    if name not in FUNCTIONS:
        raise UserError(f"calls {name}, which {_describe_function(connection, name)}")
    has_modifier = node["filter"] or node["distinct"] or node["order_bys"]["orders"]
    is_qualified = node["catalog"] or node["schema"] not in ("", "main")
    if has_modifier or is_qualified or any(argument["name"] for argument in node["arguments"]):
        raise UserError(f"must call {name} as {name}(a, b), with only positional arguments")
    literals = [get_string_literal(argument) for argument in arguments]
    for index in FUNCTIONS[name].literal_indices:
        if index < len(literals) and literals[index] is None:
            operation = "LIKE" if "~~" in name else name
            raise UserError(f"needs a string literal as argument {index + 1} of {operation}")
    lengths = [len((literal or "").encode()) for literal in literals]
    if name == "replace" and lengths[2:3] > lengths[1:2]:
        raise UserError("replaces text with longer text, which can take unbounded memory")


def _describe_function(connection: duckdb.DuckDBPyConnection, name: str) -> str:
    for pattern, description in _FUNCTION_DESCRIPTIONS.items():
        if re.fullmatch(pattern, name):
            return description
    query = "SELECT function_type FROM duckdb_functions() WHERE function_name = ?"
    if ("aggregate",) in connection.execute(query, [name]).fetchall():
        return "is an aggregate; use a history feature"
    return "is not among the supported functions"
