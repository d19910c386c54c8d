import numpy as np
import pytest

from fraudstream.columns.documents import DocumentReader
from fraudstream.decision.evaluator import RuleEvaluator
from fraudstream.decision.policy import DecisionPolicy
from fraudstream.decision.rule_set import RuleSet
from tests.support.rules import write_rules_file


class RulesDirectory:
    """Writes a rules file, and applies it to records with a threshold of 0.5."""

    def __init__(self, directory):
        self.directory, self.path = directory, directory / "rules.toml"

    def load_rules(self, *rules, lists=None):
        """A rule is a condition or a dict of keys. A list is a field and its file's content."""
        lists = lists or {}
        write_rules_file(self.directory, *rules, **{n: (f, ()) for n, (f, _) in lists.items()})
        for name, (_, content) in lists.items():
            data = content.encode() if isinstance(content, str) else content
            (self.directory / f"{name}.txt").write_bytes(data)
        return RuleSet.load_file(self.path)

    def build_evaluator(self, *rules, lists=None, known=()):
        return RuleEvaluator(self.load_rules(*rules, lists=lists), {f.name: f for f in known})

    @staticmethod
    def read_sample(evaluator, records, scores=None):
        scores = np.array(scores or [0.0] * len(records), np.float32)
        risk = (np.nan_to_num(scores) * 1000).astype(np.intp)
        fields = [*evaluator.known_fields.values(), *evaluator.record_fields]
        return scores, risk, DocumentReader(fields).read(records)

    def decide_records(self, evaluator, records, scores=None):
        return DecisionPolicy(0.5, evaluator).decide(*self.read_sample(evaluator, records, scores))

    def match_records(self, rule, records, **options):
        return (
            self.decide_records(self.build_evaluator(rule, **options), records).matches[0].tolist()
        )


@pytest.fixture
def rules(tmp_path):
    return RulesDirectory(tmp_path)


@pytest.fixture(scope="module")
def shared_rules(tmp_path_factory):
    return RulesDirectory(tmp_path_factory.mktemp("rules"))
