"""DuckDB's parsed form of an expression, as `json_serialize_sql` gives it."""

import json
from collections.abc import Iterator
from typing import Any

import duckdb

from fraudstream.errors import UserError

type Node = dict[str, Any]

_NOT_ONE_EXPRESSION = "must be one expression, with no alias, comma, FROM or other clause"


def parse_expression(connection: duckdb.DuckDBPyConnection, text: str) -> Node:
    """Runs nothing of `text`. Raises UserError."""
    parsed = _parse_select(connection, text)
    if parsed["error"] and parsed["error_type"] == "parser":
        # DuckDB may go on to advise a SET, which a rules file can't run.
        cause = parsed["error_message"].splitlines()[0].partition('. Use "SET')[0]
        raise UserError(f"is not valid SQL: {cause}")
    if parsed["error"] or len(parsed["statements"]) > 1:
        raise UserError("has a second statement")
    select = parsed["statements"][0]["node"]
    bare_select = _parse_select(connection, "1")["statements"][0]["node"]
    expressions = select.get("select_list", [])
    if len(expressions) != 1 or select | {"select_list": []} != bare_select | {"select_list": []}:
        raise UserError(_NOT_ONE_EXPRESSION)
    if expressions[0]["alias"]:
        raise UserError(f"{_NOT_ONE_EXPRESSION}. Is an operator missing before its last word?")
    return dict(expressions[0])


def format_expressions(connection: duckdb.DuckDBPyConnection, nodes: list[Node]) -> str:
    """SQL text, with commas between the expressions."""
    parsed = _parse_select(connection, "1")
    parsed["statements"][0]["node"]["select_list"] = nodes
    [(sql,)] = connection.execute("SELECT json_deserialize_sql(?)", [json.dumps(parsed)]).fetchall()
    return str(sql).removeprefix("SELECT ")


def _parse_select(connection: duckdb.DuckDBPyConnection, text: str) -> Node:
    [(serialized,)] = connection.execute(
        "SELECT json_serialize_sql(?)", [f"SELECT {text}"]
    ).fetchall()
    return dict(json.loads(serialized, object_hook=_drop_locations))


def _drop_locations(node: Node) -> Node:
    return {key: value for key, value in node.items() if not key.startswith("query_location")}


def list_children(node: Node) -> list[Node]:
    """The operands, for the classes that a condition may have."""
    match node["class"]:
        case "FUNCTION":
            return [argument["expression"] for argument in node["arguments"]]
        case "CASE":
            checks = node["case_checks"]
            branches = [check[key] for check in checks for key in ("when_expr", "then_expr")]
            return [*branches, node["else_expr"]]
    operands = [node[k] for k in ("left", "right", "input", "lower", "upper", "child") if k in node]
    return [*operands, *node.get("children", [])]


def iter_nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in list_children(node):
        yield from iter_nodes(child)


def get_function_name(node: Node) -> str:
    """Empty for any other class of node."""
    return str(node.get("function_name", "")).lower()


def get_string_literal(node: Node) -> str | None:
    literal = node.get("literal", {})
    return literal["text"] if literal.get("kind") == "STRING" else None


def build_operator(operator: str, child: Node) -> Node:
    return {"class": "OPERATOR", "type": f"OPERATOR_{operator}", "children": [child]}
