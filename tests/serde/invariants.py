"""What must hold for any batch of bytes, shared by the property tests and the fuzzer."""

import json

import numpy as np

from fraudstream.kafka.protocols import ConsumerRecord, RecordBatch
from fraudstream.model.features import Feature
from fraudstream.model.model import Model
from fraudstream.serde.alerts import OutputBuilder
from fraudstream.serde.deserializer import Deserializer
from fraudstream.serving.field_map import FieldMap
from fraudstream.serving.served_model import ServedModel
from tests.support.models import FEATURES, build_model_bytes, build_number_feature

MIXED_FEATURES = (
    build_number_feature("a"),
    build_number_feature("pay.sum", optional=True),
    Feature(name="mcc", path=("mcc",), type="text", vocabulary=("5411", "007", "café")),
    Feature(name="b", path=("b",), type="boolean"),
)
VALID_RECORD = b'{"transaction_id": "t", "a": 1, "b": 1, "Amount": 1, "mcc": 1, "pay": {"sum": 1}}'


class RecordScorer:
    """The steps of `ScoringProcessor`, with the intermediate results."""

    def __init__(self, features=FEATURES, field_map=None):
        field_map = field_map or FieldMap()
        self.model = ServedModel(Model(build_model_bytes(features)), None, field_map)
        self.output_fields = identifier, included = field_map.get_output_fields(self.model.metadata)
        self.fields = (*self.model.fields, identifier, *included)
        self.deserializer = Deserializer(self.fields)

    def process(self, values, key=None):
        records = [ConsumerRecord(0, offset, 0, key, v, ()) for offset, v in enumerate(values)]
        offsets = [(0, record.offset) for record in records]
        batch = RecordBatch("in", {}, values, [0] * len(values), records.__getitem__, offsets.copy)
        columns = self.deserializer.deserialize_batch(values)
        return OutputBuilder(batch, columns, self.output_fields, self.model.score(columns))

    def score(self, values):
        """Scores twice, since the first batch teaches the typed decoder its keys."""
        first, second = self.process(values).scored, self.process(values).scored
        assert_same_results(first, second)
        return second

    def build_alerts(self, builder, keep_key=False):
        return builder.build_alerts(self.model.explain_alerts(builder.scored), "alerts", keep_key)


def assert_same_results(actual, expected):
    assert actual.predictions.errors == expected.predictions.errors
    np.testing.assert_array_equal(actual.matrix, expected.matrix)
    np.testing.assert_array_equal(actual.predictions.scores, expected.predictions.scores)


SCORERS = [
    RecordScorer(features, FieldMap(included={"mcc": None}))
    for features in (FEATURES, MIXED_FEATURES)
]


def check_batch(values):
    for scorer in SCORERS:
        # A new deserializer has no typed decoder, and so parses each record in full.
        scorer.deserializer = Deserializer(scorer.fields)
        expected = scorer.process(values)
        for previous_batch in ([], [VALID_RECORD] * 2):
            scorer.process(previous_batch)
            builder = scorer.process(values)
            assert_same_results(builder.scored, expected.scored)
            assert _list_ids(builder) == _list_ids(expected)

        predictions, rows = builder.scored.predictions, range(len(values))
        scored_rows = _list_offsets(builder.build_score_records(None, "scores"))
        assert sorted(scored_rows + list(predictions.errors)) == list(rows)
        assert np.isfinite(predictions.scores[scored_rows]).all()
        alert_rows = [row for row in scored_rows if predictions.scores[row] > 25]
        assert _list_offsets(scorer.build_alerts(builder)) == alert_rows
        for row in rows:
            alone = scorer.process([values[row]]).scored.predictions
            assert alone.errors.get(0) == predictions.errors.get(row)
            np.testing.assert_array_equal(alone.scores[0], predictions.scores[row])


def _list_ids(builder):
    return [key for _, key, _, _ in builder.build_score_records(None, "scores")]


def _list_offsets(outputs):
    return [json.loads(value)["source"]["offset"] for _, _, value, _ in outputs]
