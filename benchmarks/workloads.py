"""The benchmark's topics and models, built from the credit card data."""

import random
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from benchmarks.results import CACHE
from benchmarks.rule_files import write_rules
from fraudstream import Scorer
from tests.faults.traffic import BAD_RECORDS
from tests.support.environment import run_cli
from tests.support.kafka import make_unique_name
from tests.support.registry import run_local_registry
from tests.support.registry_records import FORMATS, serialize_rows

PARTITION_COUNT = 6
WORKLOADS = (
    *("json", "text-feature", "optional-feature", *FORMATS, "hybrid-model", "shadow-model"),
    *("scores-topic", "rules", "bad-records", "many-alerts", "string-numbers", "unused-fields"),
)
_CATEGORIES = (
    *("grocery", "fuel", "restaurants", "clothing", "electronics", "travel", "digital"),
    *("pharmacy", "home", "entertainment", "transport", "utilities"),
)
_OPTIONAL_FEATURE, _MISSING_FRACTION = "V28", 0.1


@dataclass(frozen=True)
class Workload:
    """A topic with `pass_count` copies of `row_count` rows, and how to score it."""

    topic: str
    model: Path
    options: tuple[str, ...] = ()
    writes_scores: bool = False
    row_count: int = 0
    pass_count: int = 1
    alert_rows: Sequence[int] = ()
    """Ascending. A row's index is its transaction id, and selects its partition."""

    @property
    def record_count(self):
        return self.row_count * self.pass_count


def add_text_feature(frame):
    return frame.assign(category=np.random.default_rng(0).choice(_CATEGORIES, len(frame)))


def make_feature_optional(frame):
    is_missing = np.random.default_rng(0).random(len(frame)) < _MISSING_FRACTION
    return frame.assign(**{_OPTIONAL_FEATURE: frame[_OPTIONAL_FEATURE].mask(is_missing)})


_TRANSFORMS = {"text-feature": add_text_feature, "optional-feature": make_feature_optional}


class WorkloadFactory:
    def __init__(self, cluster, data, row_count, pass_count, exit_stack):
        self.cluster, self.data, self.pass_count = cluster, data, pass_count
        self.directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()))
        self._exit_stack = exit_stack
        self.frame = pd.read_csv(data, nrows=row_count, float_precision="round_trip")
        self.frame.insert(0, "transaction_id", self.frame.index.astype(str))
        del self.frame["Class"]
        self._documents = self.frame.to_dict("records")
        self.json_values = list(map(msgspec.json.encode, self._documents))

    def build(self, name):
        if name in FORMATS:
            values = serialize_rows(self._registry_url, name, self._documents)
            return self._build(values, options=("--schema-registry", self._registry_url))
        if name in _TRANSFORMS:
            documents = _TRANSFORMS[name](self.frame).to_dict("records")
            return self._build(list(map(_encode_with_missing_values, documents)), model_name=name)
        return self._build_json_variant(name)

    def build_backlog(self, pass_count):
        return self._build(self.json_values, pass_count=pass_count)

    def train_model(self, name="autoencoder"):
        """`name` is a model kind, or a workload that needs an autoencoder for its own features."""
        path, data, kind = CACHE / f"{name}.onnx", self.data, name
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            if name in _TRANSFORMS:
                data, kind = self.directory / "training.parquet", "autoencoder"
                _TRANSFORMS[name](pd.read_csv(self.data)).to_parquet(data)
            run_cli("train", data, "--kind", kind, "--out", path)
        return path

    def find_alert_rows(self, model_name="autoencoder", alert_rate=None):
        frame = _TRANSFORMS[model_name](self.frame) if model_name in _TRANSFORMS else self.frame
        results = Scorer(self.train_model(model_name), alert_rate=alert_rate).score_frame(frame)
        return results.index[results["alert"]].tolist()

    def find_alert_rate(self, fraction):
        """Return the --alert-rate at which at least `fraction` of the records alert."""
        rate = fraction
        while len(self.find_alert_rows(alert_rate=rate)) < fraction * len(self.frame):
            rate *= 1.05
        return rate

    def produce(self, topic, values, pass_count):
        producer = self.cluster.create_producer(linger_ms=50, queue_buffering_max_messages=0)
        for _ in range(pass_count):
            for row, value in enumerate(values):
                producer.produce(topic, value, partition=row % PARTITION_COUNT)
            assert producer.flush(120) == 0

    @cached_property
    def _registry_url(self):
        return self._exit_stack.enter_context(run_local_registry())

    @cached_property
    def _json_topic(self):
        return self._create_topic(self.json_values, self.pass_count)

    def _build_json_variant(self, name):
        match name:
            case "json":
                return self._build()
            case "bad-records":  # 1% of the records
                rng = random.Random(0)
                bad_rows = {row for row in range(len(self.frame)) if rng.random() < 0.01}
                values = [
                    rng.choice(BAD_RECORDS)[0] if row in bad_rows else value
                    for row, value in enumerate(self.json_values)
                ]
                return self._build(values, bad_rows=bad_rows)
            case "many-alerts":
                return self._build(alert_rate=self.find_alert_rate(0.05))
            case "string-numbers":
                rows = ({key: str(value) for key, value in row.items()} for row in self._documents)
                return self._build(list(map(msgspec.json.encode, rows)))
            case "unused-fields":
                examples = ("card present", 20270104, 12.5, True)
                unused = {f"field_{index}": examples[index % 4] for index in range(40)}
                return self._build([msgspec.json.encode(row | unused) for row in self._documents])
            case "hybrid-model":
                return self._build(model_name="hybrid")
            case "scores-topic":
                return self._build(writes_scores=True)
            case "shadow-model":
                return self._build(options=("--shadow-model", str(self.train_model())))
            case "rules":
                return self._build(options=("--rules", str(write_rules(self.directory / "rules"))))

    def _create_topic(self, values, pass_count):
        topic = self.cluster.create_topic(make_unique_name("input"), PARTITION_COUNT)
        self.produce(topic, values, pass_count)
        return topic

    def _build(
        self,
        values=None,
        options=(),
        model_name="autoencoder",
        alert_rate=None,
        bad_rows=(),
        pass_count=None,
        writes_scores=False,
    ):
        """`values` has one record per row of the data. The default is the shared JSON topic."""
        pass_count = pass_count or self.pass_count
        topic = self._create_topic(values, pass_count) if values else self._json_topic
        if alert_rate:
            options = (*options, "--alert-rate", str(alert_rate))
        rows = [row for row in self.find_alert_rows(model_name, alert_rate) if row not in bad_rows]
        model = self.train_model(model_name)
        return Workload(topic, model, options, writes_scores, len(self.frame), pass_count, rows)


def _encode_with_missing_values(document):
    """A missing value is null in even rows, and its field is absent in odd rows."""
    if int(document["transaction_id"]) % 2 and np.isnan(document[_OPTIONAL_FEATURE]):
        del document[_OPTIONAL_FEATURE]
    return msgspec.json.encode(document)
