"""When `train` builds history features, and on which rows."""

import numpy as np
import pandas as pd
import pytest

from fraudstream.errors import UserError
from fraudstream.serving.file_history import HistoryOptions
from fraudstream.tables.table import Table
from fraudstream.tools.datasets.raw_synthetic import write_raw_synthetic
from fraudstream_trainer.data.preparation import prepare_dataset, read_dataset
from fraudstream_trainer.data.roles import RoleOptions
from fraudstream_trainer.recipe import load_recipe

DAY = 86_400


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    path = tmp_path_factory.mktemp("raw") / "raw.parquet"
    write_raw_synthetic(path, 20_000, 0)
    return pd.read_parquet(path)


@pytest.fixture
def save(tmp_path):
    def save_table(frame, name="rows"):
        frame.to_parquet(tmp_path / f"{name}.parquet")
        return Table(tmp_path / f"{name}.parquet")

    return save_table


def prepare(table, roles=None, kind="trees", **options):
    raw = read_dataset(table, RoleOptions(**roles or {}), None, HistoryOptions(**options))
    return prepare_dataset(raw, load_recipe(kind=kind))


def get_days(dataset, rows):
    return (dataset.row_metadata.times[rows] - dataset.row_metadata.times.min()) / DAY


def list_names(dataset):
    return [feature.name for feature in dataset.features]


def test_only_rows_with_a_full_window_are_fitted(frame, save):
    dataset = prepare(save(frame))
    assert {"amount", "card_count_1h", "merchant_count_30d"} <= set(list_names(dataset))
    assert not dataset.history.uses_labels
    assert 30 <= get_days(dataset, dataset.split.training).min() < 31
    assert len(dataset.split.test) == pytest.approx(len(frame) / 5, abs=3)


def test_a_short_file_has_shorter_windows_unless_it_has_a_history_file(frame, save):
    whole, last = save(frame, "whole"), save(frame[-2500:])
    assert read_dataset(last, RoleOptions()).history.definition.longest_window == 3 * DAY
    dataset, expected = (
        prepare(last, kind="autoencoder", history=whole),
        prepare(whole, kind="autoencoder"),
    )
    assert len(dataset.split.training) + len(dataset.split.test) == 2500
    count = len(dataset.history.features)
    np.testing.assert_array_equal(dataset.matrix[:, -count:], expected.matrix[-2500:, -count:])


@pytest.mark.parametrize(("mature_fraction", "test_share"), [(0.35, 0.2), (1, 0.8)])
def test_windows_shorten_so_that_rows_remain_for_training(frame, save, mature_fraction, test_share):
    is_mature = np.arange(len(frame)) < mature_fraction * len(frame)
    is_fraud = (np.arange(len(frame)) % 50 == 0) & is_mature
    table, recipe = (
        save(frame.assign(is_fraud=is_fraud.astype(int))),
        load_recipe(test_share=test_share),
    )
    options = HistoryOptions(label_delay=7 * DAY)
    dataset = prepare_dataset(read_dataset(table, RoleOptions(), None, options, recipe), recipe)
    assert dataset.history.longest_window < 30 * DAY
    assert len(dataset.split.training) > 0.2 * (1 - test_share) * is_mature.sum()


@pytest.mark.parametrize(
    ("day_count", "expected"),
    [
        (120, ["count_1h", "amount_to_mean_30d", "amount_sum_1d", "amount_trend_1d"]),
        (10, ["count_1h", "amount_sum_1d"]),
        (2, ["count_1h", "amount_sum_6h"]),
        (0.5, ["count_1h"]),
    ],
)
def test_the_autoencoder_gets_ratios_only_to_a_mean_of_many_amounts(
    frame, save, day_count, expected
):
    noon = frame["timestamp"].min().floor("D") + pd.Timedelta(hours=12)
    is_selected = frame["timestamp"].between(noon, noon + pd.Timedelta(days=day_count))
    dataset = prepare(save(frame[is_selected]), kind="autoencoder")
    assert [f.name for f in dataset.history.features] == [f"card_{name}" for name in expected]


def test_one_wrong_date_warms_no_row(frame, save):
    times = frame["timestamp"].mask(frame.index == 0, pd.Timestamp("2001-01-01"))
    dataset = prepare(save(frame.assign(timestamp=times)))
    assert dataset.split.training.min() >= len(frame) // 4 - 100


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda frame: frame.assign(card_id=frame["transaction_id"] + "x"), "few cards"),
        (lambda frame: frame.drop(columns="timestamp"), "--time"),
    ],
)
def test_a_table_without_usable_history_says_why(frame, save, change, note):
    dataset = prepare(save(change(frame)))
    assert dataset.history is None
    assert note in dataset.history_note
    with pytest.raises(UserError, match=f"--label-delay.*{note}"):
        prepare(save(change(frame)), label_delay=DAY)


def test_history_can_be_turned_off_or_extended(frame, save):
    table = save(frame.assign(Device=frame["card_id"] + "d", hour_of_day=frame.index % 7 + 0.5))
    assert prepare(table, {"use_history": False}).history is None
    names = list_names(prepare(table, {"entities": ["device"]}))
    assert {"device_count_1h", "hour_of_day", "history_hour_of_day"} <= set(names)
    assert "Device" not in names


@pytest.mark.parametrize(("delay_days", "embargo_count"), [(2, 2), (10, 1), (30, 0)])
def test_splits_are_separated_by_one_label_delay_if_half_the_rows_remain(
    frame, save, delay_days, embargo_count
):
    dataset = prepare(save(frame), label_delay=delay_days * DAY)
    split = dataset.split
    fit, validation, test = (
        get_days(dataset, rows) for rows in (split.fit, split.validation, split.test)
    )
    intervals = [test.min() - max(fit.max(), validation.max()), validation.min() - fit.max()]
    assert split.embargo_count == sum(days >= delay_days for days in intervals) == embargo_count
    assert any(name.startswith("merchant_fraud_rate") for name in list_names(dataset))
    assert "merchant" not in list_names(dataset)


def test_each_source_of_label_times_gives_the_same_features(frame, save):
    reported = (frame["timestamp"] + pd.Timedelta(days=3)).where(frame["is_fraud"] == 1)
    labels = frame.assign(reported_at=reported).dropna()[
        ["transaction_id", "is_fraud", "reported_at"]
    ]
    expected = prepare(save(frame), label_delay=3 * DAY)
    for dataset in (
        prepare(
            save(frame.assign(disputed=reported)), {"label_time": "disputed"}, label_time="disputed"
        ),
        prepare(save(frame.drop(columns="is_fraud")), labels=save(labels, "labels")),
    ):
        assert dataset.history.label_delay == 3 * DAY
        np.testing.assert_array_equal(dataset.row_metadata.labels, expected.row_metadata.labels)
        np.testing.assert_array_equal(dataset.matrix, expected.matrix)
