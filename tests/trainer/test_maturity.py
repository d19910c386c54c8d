import numpy as np
import pytest

from fraudstream_trainer.data.maturity import find_immature_rows
from fraudstream_trainer.data.rows import RowMetadata
from fraudstream_trainer.recipe import load_recipe
from tests.trainer.datasets import build_dataset, generate_export

ROW_COUNT = 40_000
POSITION = np.linspace(0, 1, ROW_COUNT)


def measure_immature_fraction(relative_rate, seed, burst_size=1, times=POSITION):
    rates = np.broadcast_to(0.02 * relative_rate, ROW_COUNT)[::burst_size]
    labels = (np.random.default_rng(seed).random(len(rates)) < rates).repeat(burst_size)
    metadata = RowMetadata(labels.astype(float), np.arange(ROW_COUNT), times)
    return len(find_immature_rows(metadata)) / ROW_COUNT


@pytest.mark.parametrize("seed", range(10))
def test_a_final_drop_in_the_fraud_rate_is_found(seed):
    assert measure_immature_fraction(POSITION < 0.6, seed) == pytest.approx(0.4, abs=0.02)
    assert measure_immature_fraction(POSITION < 0.95, seed) == pytest.approx(0.05, abs=0.02)
    gradual = np.clip((1 - POSITION) / 0.4, 0, 1)
    assert 0.15 < measure_immature_fraction(gradual, seed) < 0.5


@pytest.mark.parametrize("seed", range(10))
def test_bursts_past_attacks_and_volume_peaks_are_not_immaturity(seed):
    assert not measure_immature_fraction(1, seed)
    assert not measure_immature_fraction(1, seed, burst_size=20)
    assert not measure_immature_fraction(np.where(abs(POSITION - 0.3) < 0.03, 20, 1), seed)
    relative_rate = np.where(POSITION < 0.7, 1, 0.2)
    assert not measure_immature_fraction(relative_rate, seed, times=relative_rate.cumsum())


def test_a_lower_rate_of_bursty_frauds_is_not_immaturity():
    labels = np.zeros(ROW_COUNT)
    labels[: ROW_COUNT // 4 : 125] = 1
    for start in range(13_000, 32_000, 4_500):
        labels[start : start + 10] = 1
    assert not len(find_immature_rows(RowMetadata(labels, np.arange(ROW_COUNT), POSITION)))


@pytest.mark.parametrize("label", [0, np.nan])
def test_immature_rows_are_in_no_set_unless_kept(tmp_path, label):
    frame = generate_export().astype({"is_fraud": float})
    frame.loc[2000:, "is_fraud"] = label
    split = build_dataset(frame, tmp_path, recipe=load_recipe()).split
    assert 1900 < split.test.max() < 2000
    assert split.training.max() < split.test.min()
    recipe = load_recipe(keep_immature_labels=True)
    assert build_dataset(frame, tmp_path, recipe=recipe).split.test.max() == 2999
