import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from fraudstream.tables.table import Table
from fraudstream.tools.datasets.raw_synthetic import write_raw_synthetic
from fraudstream_trainer.data.roles import assign_roles
from tests.support.environment import run_cli


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("raw") / "raw.parquet"
    run_cli("data", "synth", "--raw", "--out", path)
    return path


@pytest.fixture(scope="module")
def payments(path):
    return pd.read_parquet(path)


def test_every_column_has_its_role(path):
    roles = assign_roles(Table(path))
    role_names = ("identifier", "time", "card", "merchant", "amount", "label")
    expected = ["transaction_id", "timestamp", "card_id", "merchant", "amount", "is_fraud"]
    assert [roles.get_column(role).name for role in role_names] == expected


@pytest.mark.parametrize("row_count", [1, 119, 5000, 240_001])
def test_cards_scale_with_the_rows_over_a_fixed_period(tmp_path, row_count):
    write_raw_synthetic(tmp_path / "raw.parquet", row_count, 1)
    payments = pd.read_parquet(tmp_path / "raw.parquet")
    assert len(payments) == payments.transaction_id.nunique() == row_count
    assert payments.timestamp.is_monotonic_increasing
    assert str(payments.timestamp.min().date()) == "2025-01-01"
    assert payments.card_id.nunique() == pytest.approx(row_count / 240, abs=1)
    if row_count >= 120:
        assert str(payments.timestamp.max().date()) == "2025-04-30"


def test_merchant_popularity_is_heavy_tailed(payments):
    counts = payments.merchant.value_counts()
    assert counts.max() > 20 * counts.median()


def test_frauds_stand_out_against_history_only(payments):
    assert 0.004 < payments.is_fraud.mean() < 0.006
    cards = payments.groupby("card_id")
    ratios = payments.amount / cards.amount.transform("median")
    is_burst = cards.timestamp.diff(2) < pd.Timedelta("30min")
    scores = is_burst * (ratios + 1 / ratios)
    assert 0.35 < average_precision_score(payments.is_fraud, scores) < 0.8
    for sign in (1, -1):
        assert average_precision_score(payments.is_fraud, sign * payments.amount) < 0.25


def test_a_compromised_merchant_has_only_frauds_for_days(payments):
    weeks = payments.groupby(["merchant", pd.Grouper(key="timestamp", freq="W")]).is_fraud
    assert ((weeks.mean() == 1) & (weeks.size() >= 3)).sum() >= 5


def test_seed_determines_the_rows(tmp_path):
    def generate_text(seed):
        write_raw_synthetic(tmp_path / "raw.csv", 500, seed)
        return (tmp_path / "raw.csv").read_text()

    assert generate_text(1) == generate_text(1) != generate_text(2)
