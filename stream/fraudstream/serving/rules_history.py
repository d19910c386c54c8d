"""The accepted rules, in the form that is stored with committed offsets."""

import hashlib
from collections.abc import Collection
from itertools import batched
from typing import TYPE_CHECKING

import msgspec

from fraudstream.serving.accepted_versions import select_latest_versions

if TYPE_CHECKING:  # These modules import DuckDB.
    from fraudstream.decision.evaluator import RuleEvaluator
    from fraudstream.decision.rule_set import RuleSet

# The prefixes of 500 rules take 3,000 of the 4,096 bytes of commit metadata.
_PREFIX_LENGTH = 6


class RulesHistory(msgspec.Struct, frozen=True, omit_defaults=True):
    versions: tuple[str, ...] = ()
    """Results of `compute_version`, with the latest last."""
    conditions: str = ""
    """The concatenated hash prefixes of the accepted live conditions."""

    def add_versions(self, *versions: str) -> RulesHistory:
        return RulesHistory(select_latest_versions(*self.versions, *versions), self.conditions)

    def replace_conditions(self, rule_set: RuleSet) -> RulesHistory:
        prefixes = sorted(value[:_PREFIX_LENGTH] for value in rule_set.live_condition_hashes)
        return RulesHistory(self.versions, "".join(prefixes))

    def select_accepted_hashes(self, rule_set: RuleSet) -> set[str]:
        prefixes = set(map("".join, batched(self.conditions, _PREFIX_LENGTH, strict=False)))
        return {h for h in rule_set.live_condition_hashes if h[:_PREFIX_LENGTH] in prefixes}


def merge_histories(histories: Collection[RulesHistory]) -> RulesHistory:
    versions = tuple(version for history in histories for version in history.versions)
    return RulesHistory(versions, "".join(history.conditions for history in histories))


def compute_version(evaluator: RuleEvaluator) -> str:
    """Covers the record fields, since another model can turn a history feature into one."""
    paths = [field.path for field in evaluator.record_fields]
    return hashlib.sha256(msgspec.json.encode([evaluator.rule_set.version, paths])).hexdigest()[:12]
