"""Converts transactions to events: fixed-size records without any value in clear text."""

import hashlib
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fraudstream.columns.batch import Column, ColumnBatch
from fraudstream.columns.errors import RecordError, RejectReason, RowErrors
from fraudstream.columns.times import (
    MIN_UNIX_SECONDS,
    SECONDS_PER_DAY,
    combine_times,
    normalize_unix_times,
)
from fraudstream.columns.values import fold_category, remove_card_separators
from fraudstream.history.definition import CARD, MERCHANT, EventSchema

type Integers = NDArray[np.int64]
type Events = NDArray[np.void]

EVENT = np.dtype(
    [("time", "<i8"), ("id", "<i8"), ("amount", "<i8"), ("merchant", "<u4"), ("category", "<u4")]
)
"""Times are milliseconds. Amounts are integers, so that a sum does not depend on its order."""
LABEL = np.dtype([("time", "<i8"), ("id", "<i8"), ("reported_at", "<i8"), ("is_fraud", "<i8")])
AMOUNT_SCALE = 10_000
MAX_TIME = 1 << 43
MILLISECONDS_PER_DAY = 1000 * SECONDS_PER_DAY
NO_KEY = 0

_MAX_AMOUNT = 1e12
_MAX_HASH = (1 << 63) - 1
# Card tokens may differ only in letter case. Merchant names are typed by people.
_NORMALIZERS = {CARD: remove_card_separators, MERCHANT: fold_category}


class Hasher:
    """Keyed, because card numbers are few enough to enumerate."""

    def __init__(self, secret: bytes = b"") -> None:
        self._key = hashlib.blake2b(secret).digest()

    def hash_texts(self, domain: str, texts: Iterable[str]) -> Integers:
        """Non-negative 63-bit hashes."""
        copy = hashlib.blake2b(f"{domain}\0".encode(), key=self._key, digest_size=8).copy
        digests = bytearray()
        for text in texts:
            state = copy()
            state.update(text.encode("utf-8", "surrogatepass"))
            digests += state.digest()
        return np.asarray(np.frombuffer(digests, "<i8") & _MAX_HASH)

    def hash_column(self, domain: str, column: Column, normalize: Callable[[str], str]) -> Integers:
        """A missing value gives NO_KEY."""
        values = column.values.tolist()
        texts = list(filter(None, dict.fromkeys(values)))
        hashes = self.hash_texts(domain, map(normalize, texts))
        keys = dict(zip(texts, hashes.tolist(), strict=True)) | {None: NO_KEY}
        return np.fromiter(map(keys.__getitem__, values), np.int64, len(values))


@dataclass(frozen=True, slots=True)
class EventBatch:
    """One event per row. A row in `errors` has NO_KEY for every entity, and is never stored."""

    events: Events
    keys: dict[str, Integers]
    errors: RowErrors

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        starts = np.cumsum([0, *(len(batch.events) for batch in batches)]).tolist()
        return cls(
            np.concatenate([batch.events for batch in batches]),
            {
                name: np.concatenate([each.keys[name] for each in batches])
                for name in batches[0].keys
            },
            {
                start + row: error
                for start, batch in zip(starts, batches, strict=False)
                for row, error in batch.errors.items()
            },
        )

    @property
    def is_valid(self) -> NDArray[np.bool_]:
        is_valid = np.ones(len(self.events), np.bool_)
        is_valid[list(self.errors)] = False
        return is_valid

    @property
    def earliest_time(self) -> int | None:
        times = self.events["time"][self.is_valid]
        return int(times.min()) if len(times) else None

    def select_rows(self, mask: NDArray[np.bool_]) -> Self:
        """`mask` selects no row in `errors`."""
        return type(self)(self.events[mask], {k: keys[mask] for k, keys in self.keys.items()}, {})


def build_events(
    schema: EventSchema, batch: ColumnBatch, hasher: Hasher, check_clock: bool = False
) -> EventBatch:
    """With `check_clock`, a time more than a day ahead is an error, as it would expire history."""
    columns = {field: batch.columns[field.to_field()] for field in schema.inputs.values()}
    errors = dict(batch.errors)
    for field, column in columns.items():
        errors = column.errors | errors
        if not field.optional:
            _add_errors(errors, ~column.is_valid, *field.to_field().build_missing_error())

    events = np.zeros(batch.row_count, EVENT)
    parts = {part: columns[field].values for part, field in schema.time.items()}
    events["time"] = _convert_times(schema, combine_times(parts), errors, check_clock)
    if schema.amount:
        amounts, is_present, _ = columns[schema.amount]
        is_in_range = np.abs(amounts) <= _MAX_AMOUNT
        detail = f"{schema.amount.name} is not a number within {_MAX_AMOUNT:g} of zero"
        is_invalid = np.abs(amounts) > _MAX_AMOUNT
        if not schema.amount.optional:
            is_invalid |= is_present & ~is_in_range
        _add_errors(errors, is_invalid, RejectReason.OUT_OF_RANGE, detail)
        events["amount"] = np.rint(np.where(is_in_range, amounts, 0) * AMOUNT_SCALE)
    keys = {
        name: hasher.hash_column(name, columns[field], _NORMALIZERS.get(name, str))
        for name, field in schema.entities.items()
    }
    events["merchant"] = keys.get(MERCHANT, NO_KEY)
    if schema.category:
        events["category"] = hasher.hash_column("category", columns[schema.category], fold_category)
    identifiers = columns[schema.identifier] if schema.identifier else None
    events["id"] = _compute_ids(events, keys[CARD], identifiers, hasher)
    for entity_keys in keys.values() if errors else ():
        entity_keys[list(errors)] = NO_KEY
    return EventBatch(events, keys, errors)


def convert_to_milliseconds(seconds: Any) -> Any:
    """Rounds to microseconds first, where every source's floating-point error vanishes."""
    return np.rint(seconds * 1e6).astype(np.int64) // 1000


def _convert_times(
    schema: EventSchema, seconds: NDArray[np.float64], errors: RowErrors, check_clock: bool
) -> Integers:
    name, minimum = next(iter(schema.time.values())).name, 0.0
    if schema.is_unix_time:
        # A topic may count in another unit than the training file.
        minimum = MIN_UNIX_SECONDS
        seconds = normalize_unix_times(seconds)
    is_valid = (seconds >= minimum) & (seconds < MAX_TIME / 1000)
    _add_errors(errors, ~is_valid, RejectReason.OUT_OF_RANGE, f"{name} is not a plausible time")
    if check_clock:
        detail = f"{name} is more than a day ahead of the clock"
        _add_errors(
            errors, seconds > time.time() + SECONDS_PER_DAY, RejectReason.OUT_OF_RANGE, detail
        )
    milliseconds: Integers = convert_to_milliseconds(np.where(is_valid, seconds, 0))
    return milliseconds


def _compute_ids(events: Events, cards: Integers, ids: Column | None, hasher: Hasher) -> Integers:
    """Copies of one transaction have the same time and id. Without an identifier, the id stands
    for the card, the merchant and the amount."""
    fallback = cards ^ events["merchant"] ^ (events["amount"] * 0x5851F42D4C957F2D)
    hashes: Integers = fallback & _MAX_HASH
    if ids:
        hashes[ids.is_valid] = hasher.hash_texts("id", ids.values[ids.is_valid].tolist())
    return hashes


def _add_errors(
    errors: RowErrors, mask: NDArray[np.bool_], reason: RejectReason, detail: str
) -> None:
    for row in mask.nonzero()[0].tolist():
        errors.setdefault(row, RecordError(reason, detail))
