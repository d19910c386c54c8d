"""Rewrites a parsed condition to read typed input columns.

A record field gets its type from each use, never from the data, so that a rule means the same for
every source and every batch.
"""

import re
from collections.abc import Iterator

from fraudstream.decision.inputs import Input, NameResolver
from fraudstream.decision.sql_functions import CAST_TYPES, FUNCTIONS, LIKE_OPERATORS, SqlType
from fraudstream.decision.syntax import (
    Node,
    build_operator,
    get_function_name,
    get_string_literal,
    iter_nodes,
    list_children,
)

_TYPE_PRECEDENCE: tuple[SqlType, ...] = ("time", "boolean", "number", "text")
_LITERAL_TYPES: dict[str, SqlType | None] = {
    "STRING": "text",
    "BOOLEAN": "boolean",
    "NULL_LITERAL": None,
}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d($|[ T]\d\d:)")
_ORDERING = re.compile("LESS|GREATER|BETWEEN|least|greatest")


def bind_names(
    node: Node, expected: SqlType | None, resolver: NameResolver, inputs: dict[Input, str]
) -> None:
    """In place. Adds each new input to `inputs`, with its column name."""
    if node["class"] == "COLUMN_REF":
        resolved = resolver.resolve_name(tuple(node["column_names"]), expected)
        node["column_names"] = [inputs.setdefault(resolved, f"input_{len(inputs)}")]
        return
    result, parameters = _get_signature(node)
    shared = _infer_shared_type(node, resolver) or (None if result else expected)
    if shared in (None, "text") and _ORDERING.search(node["type"] + get_function_name(node)):
        shared = "time" if _compares_fields_with_date(node) else shared or "number"
    for child, parameter in zip(list_children(node), parameters, strict=True):
        bind_names(child, parameter or shared, resolver, inputs)
    if get_function_name(node) in LIKE_OPERATORS:
        _replace_backtracking_like(node)


def _compares_fields_with_date(node: Node) -> bool:
    """As text, `ts > '2027-01-01'` would misorder Unix seconds and times with a UTC offset."""
    operands = [child for child in list_children(node) if child["class"] != "COLUMN_REF"]
    return bool(operands) and all(_ISO_DATE.match(get_string_literal(o) or "") for o in operands)


def _get_signature(node: Node) -> tuple[SqlType | None, list[SqlType | None]]:
    """The type of the result and of each child, with None as in `Signature`."""
    count = len(list_children(node))
    parameters: list[SqlType | None] = [None] * count
    match node["class"], node["type"]:
        case "CONSTANT", _:
            return _LITERAL_TYPES.get(node["literal"]["kind"], "number"), []
        case "CAST", _:
            target = CAST_TYPES[node["type_expr"]["type_name"].lower()]
            return target, [target]
        case "FUNCTION", _:
            result, declared, _ = FUNCTIONS[get_function_name(node)]
            return result, [declared[min(index, len(declared) - 1)] for index in range(count)]
        case "CASE", _:
            parameters[:-1:2] = ["boolean"] * (count // 2)
            return None, parameters
        case ("CONJUNCTION", _) | (_, "OPERATOR_NOT"):
            return "boolean", ["boolean"] * count
        case _, "OPERATOR_COALESCE" | "OPERATOR_TRY":
            return None, parameters
    return "boolean", parameters


def _infer_type(node: Node, resolver: NameResolver) -> SqlType | None:
    if node["class"] == "COLUMN_REF":
        return resolver.get_declared_type(tuple(node["column_names"]))
    return _get_signature(node)[0] or _infer_shared_type(node, resolver)


def _infer_shared_type(node: Node, resolver: NameResolver) -> SqlType | None:
    children = zip(list_children(node), _get_signature(node)[1], strict=True)
    types = {_infer_type(child, resolver) for child, parameter in children if parameter is None}
    return next((sql_type for sql_type in _TYPE_PRECEDENCE if sql_type in types), None)


def _replace_backtracking_like(node: Node) -> None:
    """LIKE can take time polynomial in a value's length, and a regular expression can't."""
    operator, literal = get_function_name(node), list_children(node)[1]["literal"]
    if literal["text"].rstrip("%").count("%") < 2:
        return
    wildcards = {"%": ".*", "_": "."}
    pattern = "".join(wildcards.get(char, rf"\x{{{ord(char):x}}}") for char in literal["text"])
    literal["text"] = ("(?is)" if operator.endswith("*") else "(?s)") + pattern
    name = "regexp_full_match"
    node.update(function_name=name, qualified_name={"path": [name]}, is_operator=False)
    if operator.startswith("!"):
        _wrap_node(node, "NOT")


def iter_predicates(node: Node) -> Iterator[Node]:
    """The operands of the outermost AND, OR and NOT operators."""
    if node["class"] == "CONJUNCTION" or node["type"] == "OPERATOR_NOT":
        for child in list_children(node):
            yield from iter_predicates(child)
    else:
        yield node


def suppress_errors(root: Node) -> None:
    """In place. Makes an operation that fails on a row NULL for that row."""
    for node in reversed(list(iter_nodes(root))):
        if node["class"] == "CAST":
            node["try_cast"] = True  # Far faster than an exception for each row.
        # DuckDB reorders and skips operands adaptively, so that whether a row reaches a failing
        # operand would depend on other rows.
        if node["class"] == "CONJUNCTION":
            for child in filter(_can_fail, node["children"]):
                _wrap_node(child, "TRY")
    if root["class"] != "CONJUNCTION" and _can_fail(root):
        _wrap_node(root, "TRY")


def _can_fail(node: Node) -> bool:
    """Plain comparisons can't, and each TRY adds to the fixed cost of a batch."""
    fallible_types = ("FUNCTION", "OPERATOR_CAST", "CASE_EXPR", "OPERATOR_COALESCE")
    return any(descendant["type"] in fallible_types for descendant in iter_nodes(node))


def _wrap_node(node: Node, operator: str) -> None:
    wrapper = build_operator(operator, dict(node))
    node.clear()
    node.update(wrapper)
