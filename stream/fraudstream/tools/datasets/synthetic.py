"""Synthetic card payments. Frauds are anomalous in their joint distribution, not in one column."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fraudstream.tables.writer import OutputType, write_table

Payments = dict[str, NDArray[Any]]

FRAUD_RATE = 0.005
_DECIMALS = {
    "amount": 2,
    "usual_amount": 2,
    "km_from_home": 1,
    "km_from_last_payment": 1,
    "minutes_since_last_payment": 1,
    "usual_payments_per_day": 1,
}
TYPES: dict[str, OutputType] = {
    "transaction_id": "string",
    "timestamp": "timestamp[s]",
    "amount": "float64",
    "category": "string",
    "channel": "string",
    "usual_amount": "float64",
    "credit_limit": "int32",
    "km_from_home": "float64",
    "km_from_last_payment": "float64",
    "minutes_since_last_payment": "float64",
    "payments_last_day": "int32",
    "usual_payments_per_day": "float64",
    "card_age_days": "int32",
    "device_age_days": "int32",
    "is_fraud": "int32",
}
# Probability, price relative to the card's usual amount, and fraction paid online.
CATEGORIES = {
    "groceries": (0.30, 0.9, 0.08),
    "restaurants": (0.20, 0.7, 0.15),
    "fuel": (0.12, 1.1, 0.03),
    "clothing": (0.13, 1.4, 0.45),
    "digital": (0.12, 0.5, 0.95),
    "electronics": (0.07, 2.2, 0.60),
    "travel": (0.06, 2.6, 0.80),
}
START_TIME = np.datetime64("2025-01-01T00:00:00", "us")
_INTERVAL_SECONDS = 5
_ROWS_PER_CHUNK = 100_000


def write_synthetic(path: Path, row_count: int, seed: int = 0) -> None:
    chunks = generate_chunks(row_count, seed)
    batches = ([_round_values(name, chunk[name]) for name in TYPES] for chunk in chunks)
    write_table(path, {(name,): output_type for name, output_type in TYPES.items()}, batches)


def _round_values(name: str, values: NDArray[Any]) -> list[Any]:
    if TYPES[name] == "int32":
        values = np.rint(values).astype(np.int32)
    return list((values.round(_DECIMALS[name]) if name in _DECIMALS else values).tolist())


def generate_chunks(row_count: int, seed: int) -> Iterator[Payments]:
    rng = np.random.default_rng(seed)
    for start in range(0, row_count, _ROWS_PER_CHUNK):
        numbers = np.arange(start, min(start + _ROWS_PER_CHUNK, row_count))
        payments = _generate_legitimate(rng, len(numbers))
        frauds = rng.random(len(numbers)) < FRAUD_RATE
        patterns = rng.choice(len(_PATTERNS), len(numbers), p=list(_PATTERNS.values()))
        for index, pattern in enumerate(_PATTERNS):
            mask = frauds & (patterns == index)
            selected = {name: values[mask] for name, values in payments.items()}
            for name, values in pattern(rng, selected).items():
                payments[name][mask] = values
        seconds = numbers * _INTERVAL_SECONDS + rng.integers(_INTERVAL_SECONDS, size=len(numbers))
        yield payments | {
            "transaction_id": np.array([f"t-{number}" for number in numbers.tolist()], object),
            "timestamp": START_TIME + seconds.astype("timedelta64[s]"),
            "amount": payments["amount"].clip(min=0.01),
            "is_fraud": frauds,
        }


def _generate_legitimate(rng: Generator, count: int) -> Payments:
    """Latent wealth, activity, age and travel factors make the columns correlated."""
    probabilities, prices, online_rates = np.array(list(CATEGORIES.values())).T
    category = rng.choice(len(CATEGORIES), count, p=probabilities)
    online = rng.random(count) < online_rates[category]
    usual_amount = rng.lognormal(3.5, 0.9, count)
    daily_rate = rng.lognormal(1.0, 0.7, count)
    minutes = 1440 / daily_rate * rng.lognormal(-0.3, 0.5, count)
    distance_km = rng.lognormal(2.2, 1.3, count)
    card_age = rng.lognormal(6.2, 0.9, count)
    return {
        "amount": usual_amount * prices[category] * rng.lognormal(0, 0.35, count),
        "category": np.array(list(CATEGORIES), object)[category],
        "channel": np.where(online, "online", "in_store").astype(object),
        "usual_amount": usual_amount,
        "credit_limit": (90 * usual_amount * rng.lognormal(0, 0.25, count)).round(-2) + 100,
        "km_from_home": distance_km,
        "km_from_last_payment": distance_km * rng.lognormal(-0.4, 0.4, count),
        "minutes_since_last_payment": minutes,
        "payments_last_day": daily_rate * rng.lognormal(0, 0.25, count),
        "usual_payments_per_day": daily_rate,
        "card_age_days": card_age,
        "device_age_days": card_age * rng.lognormal(-1, 0.35, count).clip(max=1),
    }


def _scale_with_noise(rng: Generator, values: NDArray[Any], factor: float) -> NDArray[Any]:
    scaled: NDArray[Any] = values * factor * rng.lognormal(0, 0.35, len(values))
    return scaled


def _simulate_card_testing(rng: Generator, selected: Payments) -> Payments:
    """A burst of small online payments that tests a stolen card number."""
    return {
        "amount": _scale_with_noise(rng, selected["amount"], 1 / 6),
        "channel": np.full_like(selected["channel"], "online"),
        "minutes_since_last_payment": _scale_with_noise(
            rng, selected["minutes_since_last_payment"], 1 / 5
        ),
        "payments_last_day": _scale_with_noise(rng, selected["payments_last_day"], 3.5),
    }


def _simulate_account_takeover(rng: Generator, selected: Payments) -> Payments:
    """A large purchase from a device that is new to an old card."""
    return {
        "amount": _scale_with_noise(rng, selected["amount"], 6),
        "channel": np.full_like(selected["channel"], "online"),
        "device_age_days": _scale_with_noise(rng, selected["device_age_days"], 1 / 10),
    }


def _simulate_cloned_card(rng: Generator, selected: Payments) -> Payments:
    """An in-store payment at an implausible distance and interval from the previous one."""
    return {
        "amount": _scale_with_noise(rng, selected["amount"], 2),
        "channel": np.full_like(selected["channel"], "in_store"),
        "km_from_last_payment": _scale_with_noise(rng, selected["km_from_last_payment"], 14),
        "minutes_since_last_payment": _scale_with_noise(
            rng, selected["minutes_since_last_payment"], 1 / 4
        ),
    }


def _simulate_false_dispute(rng: Generator, selected: Payments) -> Payments:
    """First-party fraud: the cardholder disputes their own payment. Nearly undetectable."""
    return {"amount": _scale_with_noise(rng, selected["amount"], 1.5)}


_PATTERNS = {
    _simulate_card_testing: 0.3,
    _simulate_account_takeover: 0.3,
    _simulate_cloned_card: 0.28,
    _simulate_false_dispute: 0.12,
}
