"""Raw synthetic transactions, whose frauds stand out only against card and merchant history."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fraudstream.columns.times import SECONDS_PER_DAY
from fraudstream.tables.writer import OutputType, write_table
from fraudstream.tools.datasets.population import Population
from fraudstream.tools.datasets.synthetic import CATEGORIES, START_TIME, Payments


class _Burst(NamedTuple):
    """A pattern of payments on one card in quick succession."""

    row_fraction: float
    is_fraud: bool
    lengths: range
    mean_interval_seconds: float
    amount_factor: float
    """Relative to the card's spending level."""
    online_rate: float
    categories: tuple[str, ...]


_BURSTS = {
    "card testing": _Burst(0.0017, True, range(5, 12), 70, 0.04, 1, ("digital",)),
    "account takeover": _Burst(0.0017, True, range(3, 8), 420, 13, 0.9, ("electronics", "travel")),
    "in-app purchases": _Burst(0.002, False, range(2, 5), 600, 0.12, 1, ("digital",)),
    "shopping trip": _Burst(0.01, False, range(3, 6), 1200, 1.6, 0.1, ("clothing", "restaurants")),
    "large purchase": _Burst(0.002, False, range(1, 3), 900, 8, 0.6, ("electronics", "travel")),
}
_COMPROMISED_FRACTION, _FIRST_PARTY_FRACTION = 0.001, 0.0003
# Longer than a usual label delay, so that reported frauds predict the later ones.
_COMPROMISE_DAYS = 21
_DAY_COUNT, _PAYMENTS_PER_CARD_PER_DAY = 120, 2
_TYPES: dict[str, OutputType] = {
    "transaction_id": "string",
    "timestamp": "timestamp[s]",
    "card_id": "string",
    "merchant": "string",
    "category": "string",
    "channel": "string",
    "amount": "float64",
    "is_fraud": "int32",
}


def write_raw_synthetic(path: Path, row_count: int, seed: int = 0) -> None:
    write_table(
        path, {(name,): kind for name, kind in _TYPES.items()}, _generate_days(row_count, seed)
    )


def _generate_days(row_count: int, seed: int) -> Iterator[list[list[Any]]]:
    """One batch of columns per day."""
    rng = np.random.default_rng(seed)
    population = Population(rng, -(-row_count // (_DAY_COUNT * _PAYMENTS_PER_CARD_PER_DAY)))
    compromise_days = _schedule_compromises(rng, population)
    card_ids = _build_names("card", rng.permutation(population.card_count))
    merchant_names = _build_names("merchant", rng.permutation(population.merchant_count))
    category_names = np.array(list(CATEGORIES), object)[population.categories]
    for day in range(_DAY_COUNT):
        start, stop = (-(-row_count * index // _DAY_COUNT) for index in (day, day + 1))
        is_compromised = (compromise_days <= day) & (day < compromise_days + _COMPROMISE_DAYS)
        payments = _generate_day(rng, population, stop - start, is_compromised)
        seconds = (day * SECONDS_PER_DAY + payments["second"]).astype("timedelta64[s]")
        columns = [
            _build_names("t", np.arange(start, stop)),
            START_TIME + seconds,
            card_ids[payments["card"]],
            merchant_names[payments["merchant"]],
            category_names[payments["merchant"]],
            np.where(payments["is_online"], "online", "in_store"),
            payments["amount"].round(2).clip(min=0.01),
            payments["is_fraud"].astype(np.int32),
        ]
        yield [column.tolist() for column in columns]


def _build_names(prefix: str, numbers: NDArray[Any]) -> NDArray[Any]:
    return np.array([f"{prefix}-{number}" for number in numbers.tolist()], object)


def _schedule_compromises(rng: Generator, population: Population) -> NDArray[np.float64]:
    """Each merchant's first compromised day, or infinity."""
    total_popularity = _COMPROMISED_FRACTION * (_DAY_COUNT + _COMPROMISE_DAYS) / _COMPROMISE_DAYS
    # One popular merchant would exceed the fraud rate alone.
    is_small = population.popularity <= np.median(population.popularity)
    candidates = rng.permutation(np.flatnonzero(is_small))
    merchants = candidates[population.popularity[candidates].cumsum() <= total_popularity]
    days = np.full(population.merchant_count, np.inf)
    # Evenly spaced, so that each split by time has some.
    fractions = (np.arange(len(merchants)) + rng.random()) / max(len(merchants), 1)
    days[merchants] = fractions * (_DAY_COUNT + _COMPROMISE_DAYS) - _COMPROMISE_DAYS
    return days


def _generate_day(
    rng: Generator, population: Population, row_count: int, is_compromised: NDArray[np.bool_]
) -> Payments:
    parts = [_generate_bursts(rng, population, burst, row_count) for burst in _BURSTS.values()]
    regular = population.sample_payments(row_count)
    regular["is_fraud"] = rng.random(row_count) < _FIRST_PARTY_FRACTION
    payments = {
        name: np.concatenate([part[name] for part in (*parts, regular)])[:row_count]
        for name in regular
    }
    payments["is_fraud"] |= is_compromised[payments["merchant"]]
    order = payments["second"].argsort(stable=True)
    return {name: values[order] for name, values in payments.items()}


def _generate_bursts(
    rng: Generator, population: Population, burst: _Burst, day_row_count: int
) -> Payments:
    # Random rounding has less variance than a Poisson count, which keeps the fraud rate stable.
    burst_count = int(day_row_count * burst.row_fraction / np.mean(burst.lengths) + rng.random())
    lengths = rng.choice(burst.lengths, burst_count)
    first = population.sample_payments(burst_count)
    if burst.is_fraud:  # A fraudster doesn't follow the cardholder's daily rhythm.
        first["second"] = rng.uniform(0, SECONDS_PER_DAY, burst_count)
    intervals = rng.exponential(burst.mean_interval_seconds, (burst_count, burst.lengths.stop))
    seconds = first["second"][:, None] + intervals.cumsum(axis=1)
    seconds -= (seconds[:, -1:] - (SECONDS_PER_DAY - 1)).clip(min=0)  # Ends within the day.
    cards = first["card"].repeat(lengths)
    amounts = population.spending_levels[cards] * burst.amount_factor
    return {
        "second": seconds[np.arange(burst.lengths.stop) < lengths[:, None]],
        "card": cards,
        "merchant": population.sample_merchants(len(cards), *burst.categories),
        "is_online": rng.random(len(cards)) < burst.online_rate,
        "amount": amounts * rng.lognormal(0, 0.4, len(cards)),
        "is_fraud": np.full(len(cards), burst.is_fraud),
    }
