"""A rules file and its lists, loaded and validated."""

import hashlib
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec

from fraudstream.columns.names import format_path, normalize_name
from fraudstream.decision.conditions import parse_condition
from fraudstream.decision.database import connect_database
from fraudstream.decision.lists import EntryList
from fraudstream.decision.syntax import Node, iter_nodes
from fraudstream.decision.text_files import read_chunks
from fraudstream.errors import UserError
from fraudstream.files import read_signature
from fraudstream.text import escape_control_characters

type Action = Literal["allow", "decline", "review"]

PREDICTION_NAMES = ("score", "risk")
MAX_RULES = 500
_MAX_FILE_BYTES = 1 << 20
_RULE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_LIST_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    when: str
    action: Action
    shadow: bool = False
    max_match_rate: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.05


class ListDefinition(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    field: Annotated[str, msgspec.Meta(min_length=1)]
    file: Annotated[str, msgspec.Meta(min_length=1)]
    ignore_case: bool | None = None


class _Document(msgspec.Struct, forbid_unknown_fields=True):
    """Its items are converted one at a time, so that an error can name the rule or list."""

    rules: Annotated[list[dict[str, Any]], msgspec.Meta(max_length=MAX_RULES)]
    lists: dict[str, Any] = {}


@dataclass(frozen=True, slots=True, eq=False)
class RuleSet:
    path: Path
    rules: tuple[Rule, ...]
    conditions: tuple[Node, ...]
    """The parsed form of each rule's `when`."""
    list_definitions: Mapping[str, ListDefinition]
    lists: Mapping[str, EntryList]
    version: str
    """A hash of the rules and list definitions, but not of comments or list entries."""
    condition_hashes: Mapping[str, str]
    """By rule name. Covers the parsed condition and the definitions of the lists that it names."""

    @classmethod
    def load_file(cls, path: Path) -> Self:
        with prefix_errors(f"Can't use the rules {path}: "):
            document = _read_document(path)
            rules, definitions = _convert_rules(document), _convert_lists(document)
            conditions = _parse_conditions(rules)
            lists, hashes = {}, {}
            rules_by_list: dict[str, list[Rule]] = {name: [] for name in definitions}
            for rule, condition in zip(rules, conditions, strict=True):
                names = collect_names(condition)
                used = {n: d for n, d in definitions.items() if normalize_name(n) in names}
                hashes[rule.name] = _compute_hash([condition, used])
                for name in used:
                    rules_by_list[name].append(rule)
            for name, definition in definitions.items():
                ignore_case = _resolve_ignore_case(definition, rules_by_list[name])
                with prefix_errors(f"list '{name}': "):
                    lists[name] = EntryList.load_file(path.parent / definition.file, ignore_case)
        version = _compute_hash([rules, definitions])
        return cls(path, rules, conditions, definitions, lists, version, hashes)

    @property
    def files(self) -> tuple[Path, ...]:
        """The rules file first. Symbolic links are not resolved, since their targets change."""
        return tuple(dict.fromkeys([self.path, *(entries.path for entries in self.lists.values())]))

    @property
    def live_condition_hashes(self) -> frozenset[str]:
        return frozenset(self.condition_hashes[rule.name] for rule in self.rules if not rule.shadow)

    def reload_lists(self) -> Self:
        """A copy in which only the list files that changed were read again."""
        lists = dict(self.lists)
        for name, entries in self.lists.items():
            with prefix_errors(f"Can't use the rules {self.path}: list '{name}': "):
                if read_signature(entries.path) != entries.signature:
                    lists[name] = EntryList.load_file(entries.path, entries.ignore_case)
        return replace(self, lists=lists)


def read_list_paths(path: Path) -> list[Path]:
    """The list files that the rules file at `path` names. Empty if it can't be parsed."""
    try:
        definitions = _convert_lists(_read_document(path))
    except UserError, msgspec.ValidationError:
        return []
    return [path.parent / definition.file for definition in definitions.values()]


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except (UserError, msgspec.ValidationError) as error:
        raise UserError(escape_control_characters(f"{prefix}{error}")) from None


def _read_document(path: Path) -> _Document:
    try:
        table = tomllib.loads("".join(read_chunks(path, _MAX_FILE_BYTES)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"it is incomplete or not valid TOML: {error}") from None
    if table.keys() <= {"lists"}:
        raise UserError("it has no [[rules]], so it may be incomplete. For none, write rules = []")
    return msgspec.convert(table, _Document)


def _convert_rules(document: _Document) -> tuple[Rule, ...]:
    rules: dict[str, Rule] = {}
    for number, table in enumerate(document.rules, 1):
        with prefix_errors(f"rule {table.get('name', number)!r}: "):
            rule = msgspec.convert(table, Rule)
            if not _RULE_NAME.fullmatch(rule.name):
                raise UserError(
                    "a name has 1 to 64 ASCII letters, digits, '_', '.' and '-', "
                    "and starts with a letter or a digit"
                )
            if rules.setdefault(rule.name, rule) is not rule:
                raise UserError("another rule has the same name")
    return tuple(rules.values())


def _convert_lists(document: _Document) -> dict[str, ListDefinition]:
    definitions, used_names = {}, set(PREDICTION_NAMES)
    for name, table in document.lists.items():
        with prefix_errors(f"list '{name}': "):
            if not _LIST_NAME.fullmatch(name):
                raise UserError(
                    "a name has 1 to 64 ASCII letters, digits and '_', and no digit first"
                )
            if normalize_name(name) in used_names:
                raise UserError("the name is already that of score, risk or another list")
            used_names.add(normalize_name(name))
            definitions[name] = msgspec.convert(table, ListDefinition)
    return definitions


def _parse_conditions(rules: tuple[Rule, ...]) -> tuple[Node, ...]:
    conditions = []
    with connect_database() as connection:
        for rule in rules:
            with prefix_errors(f"rule '{rule.name}': the condition "):
                conditions.append(parse_condition(connection, rule.when))
    return tuple(conditions)


def _resolve_ignore_case(definition: ListDefinition, rules: list[Rule]) -> bool:
    """An allow list is case-sensitive, since `aB3` and `ab3` may be different customers."""
    if definition.ignore_case is not None:
        return definition.ignore_case
    # A shadow rule must not change what a live rule matches.
    live_rules = [rule for rule in rules if not rule.shadow]
    return {rule.action for rule in live_rules or rules} != {"allow"}


def collect_names(condition: Node) -> set[str]:
    """Normalized."""
    paths = (node["column_names"] for node in iter_nodes(condition) if "column_names" in node)
    return {normalize_name(format_path(path)) for path in paths}


def _compute_hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:12]
