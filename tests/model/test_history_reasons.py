"""Which history features an alert gives as reasons."""

import numpy as np
import pytest
from msgspec.structs import replace

from fraudstream.history.definition import HistoryFeature
from fraudstream.model.attribution import compute_reasons
from fraudstream.model.features import Feature
from fraudstream.model.model import Model
from tests.support.history import DAY, DEFINITION, HOUR
from tests.support.models import build_model_bytes, build_number_feature

COUNT = HistoryFeature("card_count_1h", "count", "card", HOUR)
SUM = HistoryFeature("card_amount_sum_1d", "amount_sum", "card", DAY)


def build_model(typical_sum, **metadata):
    features = [
        build_number_feature("amount"),
        Feature(name=COUNT.name, path=(), type="number"),
        Feature(name=SUM.name, path=(), type="number", typical=typical_sum),
    ]
    history = replace(DEFINITION, features=(COUNT, SUM))
    return Model(build_model_bytes(features, history=history, **metadata))


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ([30, 1, 0], ["amount", "card_count_1h"]),
        ([30, 0, 1], ["amount"]),
        ([30, 10, 20], ["amount", "card_amount_sum_1d", "card_count_1h"]),
    ],
)
def test_only_an_amount_sum_needs_a_minimum_share(row, expected):
    [reasons] = build_model(typical_sum=0).explain(np.float32([row]))
    assert [reason.feature for reason in reasons] == expected


@pytest.mark.parametrize(
    ("kind", "count", "expected"),
    [
        ("autoencoder", 20, ["20 earlier payments with this card in the last hour"]),
        ("autoencoder", 0, ["5 already spent with this card in the last day"]),
        (
            "trees",
            20,
            [
                "20 earlier payments with this card in the last hour",
                "5 already spent with this card in the last day",
            ],
        ),
    ],
)
def test_an_autoencoder_gives_low_spending_only_as_the_main_reason(kind, count, expected):
    class DistanceSession:
        outputs = ("score",)

        def run(self, matrix, _):
            return np.square(matrix - [0, 0, 15]).sum(axis=1)

    metadata = build_model(typical_sum=15, kind=kind).metadata
    [reasons] = compute_reasons(DistanceSession(), metadata, np.float32([[0, count, 5]]))
    assert [reason.description for reason in reasons] == expected
