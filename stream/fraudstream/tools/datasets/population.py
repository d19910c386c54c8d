"""Synthetic cards and merchants, and the legitimate payments between them."""

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fraudstream.columns.times import SECONDS_PER_DAY
from fraudstream.tools.datasets.synthetic import CATEGORIES, Payments

_MIN_MERCHANTS = 10 * len(CATEGORIES)
_FAVOURITE_CATEGORIES, _FAVOURITE_MERCHANTS = 4, 12
_FAVOURITE_RATE = 0.8
_PROBABILITIES, _PRICES, _ONLINE_RATES = np.array(list(CATEGORIES.values())).T


class Population:
    """Cards and merchants are indices into its arrays."""

    def __init__(self, rng: Generator, card_count: int) -> None:
        self._rng, self.card_count = rng, card_count
        self.merchant_count = max(card_count, _MIN_MERCHANTS)
        self.categories = np.arange(self.merchant_count) % len(CATEGORIES)
        # Zipf's law within each category.
        popularity = 1 / (np.arange(self.merchant_count) // len(CATEGORIES) + 2)
        popularity *= (_PROBABILITIES / np.bincount(self.categories, popularity))[self.categories]
        self.popularity: NDArray[np.float64] = popularity
        self.spending_levels = rng.lognormal(3.4, 0.7, card_count)
        activity = rng.lognormal(0, 0.5, card_count)
        self._activity = activity / activity.sum()
        self._peak_hours = rng.normal(14.5, 2.5, card_count)
        self._favourites = self._sample_favourites()

    def sample_payments(self, count: int) -> Payments:
        """Legitimate payments of one day, unordered."""
        rng = self._rng
        cards = rng.choice(self.card_count, count, p=self._activity)
        merchants = np.where(
            rng.random(count) < _FAVOURITE_RATE,
            self._favourites[cards, rng.integers(_FAVOURITE_MERCHANTS, size=count)],
            self.sample_merchants(count),
        )
        categories = self.categories[merchants]
        usual_amounts = self.spending_levels[cards] * _PRICES[categories]
        return {
            "second": rng.normal(self._peak_hours[cards], 3) * 3600 % SECONDS_PER_DAY,
            "card": cards,
            "merchant": merchants,
            "is_online": rng.random(count) < _ONLINE_RATES[categories],
            "amount": usual_amounts * rng.lognormal(0, 0.45, count),
            "is_fraud": np.zeros(count, np.bool_),
        }

    def sample_merchants(self, count: int, *category_names: str) -> NDArray[Any]:
        """By popularity, from the named categories or else from all."""
        indices = [list(CATEGORIES).index(name) for name in category_names or CATEGORIES]
        weights = self.popularity * np.isin(self.categories, indices)
        return self._rng.choice(self.merchant_count, count, p=weights / weights.sum())

    def _sample_favourites(self) -> NDArray[Any]:
        shape = (self.card_count, _FAVOURITE_CATEGORIES)
        categories = self._rng.choice(len(CATEGORIES), shape, p=_PROBABILITIES)
        favourites = categories.repeat(_FAVOURITE_MERCHANTS // _FAVOURITE_CATEGORIES, axis=1)
        for name, mask in [(name, favourites == index) for index, name in enumerate(CATEGORIES)]:
            favourites[mask] = self.sample_merchants(int(mask.sum()), name)
        return favourites
