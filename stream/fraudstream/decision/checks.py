"""Checks of a rule set against a sample of records. Each raises UserError."""

import difflib
import math
from collections.abc import Collection, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from fraudstream.columns.batch import ColumnBatch, Field
from fraudstream.columns.names import FieldPath, NameIndex, format_path, normalize_name
from fraudstream.decision.evaluator import RuleEvaluator
from fraudstream.decision.rule_set import PREDICTION_NAMES, prefix_errors
from fraudstream.errors import UserError
from fraudstream.model.session import Scores


def check_fields(
    evaluator: RuleEvaluator, sample: ColumnBatch, available_paths: Iterable[FieldPath] = ()
) -> None:
    """Rejects a record field that no record of `sample` has, or has with the expected type.

    `available_paths` is the table's header or the records' keys, where known. A field among them
    may be null throughout `sample`. An empty sample passes.
    """
    if sample.row_count == len(sample.errors):
        return
    paths = list(available_paths)
    available = NameIndex(paths)
    for prefix, field in _iter_record_fields(evaluator):
        _, is_valid, errors = sample.columns[field]
        if is_valid.any():
            continue
        with prefix_errors(prefix):
            if errors:
                detail = next(iter(errors.values())).detail
                raise UserError(f"in every sampled record that has the field, {detail}")
            if not available.match(field.path, field.is_exact):
                raise UserError(_describe_absent_field(evaluator, field, paths))


def check_header(evaluator: RuleEvaluator, paths: list[FieldPath]) -> None:
    """Rejects a record field that is not one of the columns `paths`, nor nested in one."""
    available = NameIndex(paths)
    for prefix, field in _iter_record_fields(evaluator):
        if not (available.match(field.path, field.is_exact) or available.match(field.path[:1])):
            with prefix_errors(prefix):
                raise UserError(_describe_absent_field(evaluator, field, paths))


def _iter_record_fields(evaluator: RuleEvaluator) -> Iterator[tuple[str, Field]]:
    """Each with the prefix of its rule's error messages."""
    for rule_name, fields in evaluator.fields_by_rule.items():
        prefix = f"Can't use the rules {evaluator.rule_set.path}: rule '{rule_name}': "
        yield from ((prefix, field) for field in fields if field in evaluator.record_fields)


def _describe_absent_field(evaluator: RuleEvaluator, field: Field, paths: list[FieldPath]) -> str:
    lists = evaluator.rule_set.lists
    names = [*map(format_path, paths), *evaluator.known_fields, *lists, *PREDICTION_NAMES]
    candidates = {normalize_name(name): name for name in names if name != field.name}
    closest = difflib.get_close_matches(normalize_name(field.name), candidates, n=1)
    suggestion = f". Did you mean '{candidates[closest[0]]}'?" if closest else ""
    return f"no sampled record has the field '{field.name}'{suggestion}"


def check_match_rates(
    evaluator: RuleEvaluator,
    scores: Scores,
    risk: NDArray[np.intp],
    sample: ColumnBatch,
    accepted_hashes: Collection[str] = (),
) -> None:
    """Rejects a changed, non-shadow condition that matches more than its `max_match_rate`.

    `accepted_hashes` is `live_condition_hashes` of the rules in force, so a rule that leaves
    shadow mode counts as changed.
    """
    rule_set, row_count = evaluator.rule_set, int(np.count_nonzero(~np.isnan(scores)))
    match_counts = evaluator.evaluate_batch(scores, risk, sample).sum(axis=1).tolist()
    for rule, match_count in zip(rule_set.rules, match_counts, strict=True):
        if rule.shadow or rule_set.condition_hashes[rule.name] in accepted_hashes:
            continue
        # Rounded up, so that one match in a small sample rejects nothing.
        if match_count > math.ceil(round(rule.max_match_rate * row_count, 6)):
            raise UserError(
                f"Can't use the rules {rule_set.path}: rule '{rule.name}': it matches "
                f"{match_count:,} of {row_count:,} sampled records, above its max_match_rate of "
                f"{rule.max_match_rate:g}. Correct the condition, or raise max_match_rate"
            )
