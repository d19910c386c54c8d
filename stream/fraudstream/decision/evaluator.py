"""A rule set that is bound to a model's fields, and its evaluation over a batch."""

import copy
import re
from collections.abc import Mapping
from typing import Any, Self

import duckdb
import numpy as np
from numpy.typing import NDArray

from fraudstream.columns.batch import ColumnBatch, Field
from fraudstream.decision.database import connect_database
from fraudstream.decision.inputs import Input, NameResolver
from fraudstream.decision.query import BatchQuery, convert_column
from fraudstream.decision.rule_set import RuleSet, prefix_errors
from fraudstream.decision.syntax import Node, format_expressions, iter_nodes
from fraudstream.decision.translation import bind_names, iter_predicates, suppress_errors
from fraudstream.errors import UserError
from fraudstream.model.session import Scores


class RuleEvaluator:
    """Immutable and thread-safe."""

    def __init__(self, rule_set: RuleSet, known_fields: Mapping[str, Field]) -> None:
        """`known_fields` has the model's features by name. Raises UserError."""
        self.rule_set, self.known_fields = rule_set, dict(known_fields)
        rules, conditions = rule_set.rules, copy.deepcopy(rule_set.conditions)
        # The query needs at least one column.
        self._inputs = {Input("number", name="score"): "input_0"}
        self._sql: list[str] = []
        self.fields_by_rule: dict[str, tuple[Field, ...]] = {}
        with prefix_errors(f"Can't use the rules {rule_set.path}: "), connect_database() as parser:
            resolver = NameResolver(rule_set.list_definitions, self.known_fields)
            for rule, condition in zip(rules, conditions, strict=True):
                with prefix_errors(f"rule '{rule.name}': "):
                    bind_names(condition, "boolean", resolver, self._inputs)
                self.fields_by_rule[rule.name] = self._list_fields(condition)
            self._query = BatchQuery({name: item.type for item, name in self._inputs.items()})
            for rule, condition in zip(rules, conditions, strict=True):
                with prefix_errors(f"rule '{rule.name}': the condition "):
                    self._sql.append(self._compile_condition(parser, condition))
        if rules:
            self._query.prepare_conditions(self._sql)
        self.fields = tuple(dict.fromkeys(item.field for item in self._inputs if item.field))
        """Every column that `evaluate_batch` reads."""
        self.record_fields = tuple(f for f in self.fields if f not in self.known_fields.values())
        """Those that the source must supply in addition to `known_fields`."""
        self.live_indices = {
            action: np.flatnonzero([rule.action == action and not rule.shadow for rule in rules])
            for action in ("allow", "decline", "review")
        }

    def reload_lists(self) -> Self:
        """A copy with the changed list files read again, and the same fields and prepared plan."""
        evaluator = copy.copy(self)
        evaluator.rule_set = self.rule_set.reload_lists()
        return evaluator

    def evaluate_batch(
        self, scores: Scores, risk: NDArray[np.intp], columns: ColumnBatch
    ) -> NDArray[np.bool_]:
        """The matches, indexed by rule and then by row. A row whose score is NaN has none."""
        if not (self._sql and len(scores)):
            return np.zeros((len(self._sql), len(scores)), np.bool_)
        arrays = []
        for sql_type, field, name in self._inputs:
            values: NDArray[Any]
            if field is None:
                values = scores if name == "score" else risk
            elif name:
                categories = columns.columns[field].values.tolist()
                values = self.rule_set.lists[name].match_values(categories)
            else:
                values = columns.columns[field].values
            arrays.append(convert_column(sql_type, values))
        return self._query.match_rows(self._sql, self._query.build_rows(arrays)) & ~np.isnan(scores)

    def _list_fields(self, condition: Node) -> tuple[Field, ...]:
        names = {name for node in iter_nodes(condition) for name in node.get("column_names", [])}
        return tuple(i.field for i, name in self._inputs.items() if i.field and name in names)

    def _compile_condition(self, parser: duckdb.DuckDBPyConnection, condition: Node) -> str:
        """Runs it on probe rows, since errors that no record causes must not be suppressed."""
        try:
            predicates = list(iter_predicates(condition))
            results = self._query.execute_select(
                format_expressions(parser, predicates), self._build_probe_row(False)
            )
            field_columns = [[name] for item, name in self._inputs.items() if item.field]
            for predicate, result in zip(predicates, results, strict=True):
                # A feature of zeros and ones is a number, but score and risk are never flags.
                if result.dtype != np.bool_ and predicate.get("column_names") not in field_columns:
                    raise UserError("has a part that is not true or false. Add a comparison")
            suppress_errors(condition)
            sql = f"CAST({format_expressions(parser, [condition])} AS BOOLEAN)"
            self._query.execute_select(sql, self._build_probe_row(True))
        except duckdb.Error as error:
            names = {name: i.name or (i.field and i.field.name) for i, name in self._inputs.items()}
            cause = re.sub(r"input_\d+", lambda m: names.get(m[0]) or m[0], str(error))
            raise UserError(f"can't be evaluated: {cause.splitlines()[0]}") from None
        return sql

    def _build_probe_row(self, has_values: bool) -> Any:
        number = np.array([1.0 if has_values else np.nan])
        text = np.array(["1" if has_values else None], object)
        arrays = [convert_column(t, text if t == "text" else number) for t, _, _ in self._inputs]
        return self._query.build_rows(arrays)
