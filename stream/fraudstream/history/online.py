"""History features from a store, for a topic and the Python API."""

import random
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import msgspec
import numpy as np
from msgspec.structs import replace

from fraudstream.errors import UserError
from fraudstream.history.blocks import Block, FeatureValues, fill_features, iter_blocks
from fraudstream.history.compaction import (
    LATENESS_MILLISECONDS,
    compact_list,
    find_compactable_lists,
)
from fraudstream.history.definition import HistoryDefinition
from fraudstream.history.events import EVENT, LABEL, NO_KEY, EventBatch, Events, Hasher, Integers
from fraudstream.history.state import MANIFEST, TRIMMED, Manifest, StoreIdentity, StoreState
from fraudstream.history.stores.locations import open_store
from fraudstream.history.stores.protocol import SECRET_VARIABLE, State, Store
from fraudstream.history.windows import EventLists, Windows

# Bounds the memory of the lists that are fetched together.
_ROWS_PER_BLOCK = 2048
_TRIMMED_STEP_MILLISECONDS = 3_600_000
_LABEL_TRIM_PROBABILITY = 0.02
_SWEEP_INTERVAL_APPENDS, _SWEEP_LISTS = 5000, 500


@dataclass
class HistoryResult:
    values: list[FeatureValues]
    """One for each definition."""
    late_counts: dict[str, int] = field(default_factory=dict)
    miss_counts: dict[str, int] = field(default_factory=dict)
    replacements: dict[int, tuple[bytes, bytes]] = field(default_factory=dict)
    """Of the fetched lists that are worth compacting."""
    new_keys: dict[str, Integers] = field(default_factory=dict)
    """The batch's keys, with NO_KEY where the list has the event already."""


class History:
    def __init__(self, store: Store) -> None:
        self.store, self.hasher = store, Hasher(store.get_secret())
        self._fingerprint = self.hasher.hash_texts("fingerprint", [""]).item()
        self._append_count = 0

    @classmethod
    def open(cls, location: str, create: bool) -> History:
        if (store := open_store(location, create)) is None:
            raise _build_backfill_error(f"There is no history store at {location}")
        return cls(store)

    def read_state(self) -> StoreState:
        state = StoreState.decode(self.store.read_state())
        if state.manifest and state.manifest.fingerprint != self._fingerprint:
            raise UserError(
                f"The history store {self.store.name} was written with another secret. "
                f"Set {SECRET_VARIABLE} to that secret, or backfill a new store"
            )
        return state

    def build_manifest(self, definition: HistoryDefinition) -> Manifest:
        return Manifest(
            identity=StoreIdentity(uuid.uuid4().hex, time.time()),
            fingerprint=self._fingerprint,
            schema=definition.schema,
            retention=definition.lookback,
        )

    def prepare(self, definition: HistoryDefinition, allow_empty: bool) -> StoreState:
        """Raises UserError unless the store can serve `definition`."""
        state, subject = self.read_state(), f"The history store {self.store.name}"
        if state.manifest is None:
            if not allow_empty:
                raise _build_backfill_error(f"{subject} is empty")
            manifest = self.build_manifest(definition)
            changes = {MANIFEST: msgspec.json.encode(manifest)}
            self.store.write({MANIFEST: b""}, changes, {}, manifest.ttl_seconds)
            return self.prepare(definition, allow_empty)
        self.check_schema(state.manifest, definition)
        if missing := definition.schema.entities.keys() - state.manifest.schema.entities.keys():
            raise UserError(f"{subject} has no entity {min(missing)}. {_EXTEND_HINT}")
        if definition.lookback > state.manifest.retention:
            raise UserError(
                f"{subject} keeps a shorter period than the model needs. {_EXTEND_HINT}"
            )
        if not allow_empty and (shortfall := state.describe_shortfall(definition)):
            raise _build_backfill_error(f"{subject} {shortfall}")
        return state

    def check_schema(self, manifest: Manifest, definition: HistoryDefinition) -> None:
        if conflicts := "; ".join(manifest.iter_conflicts(definition.schema)):
            raise UserError(
                f"The history store {self.store.name} is for other data: {conflicts}. "
                "Backfill a new store for this model"
            )

    def compute(
        self,
        definitions: Sequence[HistoryDefinition],
        batch: EventBatch,
        trim_times: tuple[int, int] | None = None,
    ) -> HistoryResult:
        """The records of `batch` count as if they had been appended. Nothing is written."""
        shapes = ((len(batch.events), len(each.features)) for each in definitions)
        result = HistoryResult([np.empty(shape, np.float32) for shape in shapes])
        iter_windows = partial(self._iter_windows, definitions, batch, trim_times, result)
        outputs = list(zip(definitions, result.values, strict=True))
        fill_features(outputs, batch.events["time"], iter_windows)
        # Lists that no feature reads need trimming too.
        for entity in batch.keys.keys() - result.new_keys.keys() if trim_times else ():
            deque(iter_windows(entity), maxlen=0)
        return result

    def update(
        self,
        state: StoreState,
        definitions: Sequence[HistoryDefinition],
        batch: EventBatch,
        markers: State,
    ) -> HistoryResult | None:
        """Computes features, then appends `batch` and sets `markers`. Returns None, with nothing
        written, if the manifest or one of `markers` is no longer as in `state`."""
        assert state.manifest
        manifest, changes = state.manifest, dict(markers)
        earliest_time = batch.earliest_time
        safe_time = state.find_safe_time(earliest_time or 0) - LATENESS_MILLISECONDS
        expiry = manifest.get_expiry(safe_time)
        if expiry > int(state.entries.get(TRIMMED, 0)) + _TRIMMED_STEP_MILLISECONDS:
            changes[TRIMMED] = b"%d" % expiry
        if manifest.start is None and earliest_time is not None:
            changes[MANIFEST] = msgspec.json.encode(replace(manifest, start=earliest_time))
        # Read first: the comparison then proves that no write was lost before the read.
        result = self.compute(definitions, batch, (safe_time, expiry))
        expected = {name: state.entries.get(name, b"") for name in (MANIFEST, *markers)}
        appends = serialize_appends(batch.events, batch.keys | result.new_keys)
        if not self.store.write(expected, changes, appends, manifest.ttl_seconds):
            return None
        if result.replacements:
            self.store.replace_prefixes(result.replacements)
        sweep_count, self._append_count = divmod(
            self._append_count + len(appends), _SWEEP_INTERVAL_APPENDS
        )
        if sweep_count:
            self.store.delete_expired(expiry, sweep_count * _SWEEP_LISTS)
        return result

    def _iter_windows(
        self,
        definitions: Sequence[HistoryDefinition],
        batch: EventBatch,
        trim_times: tuple[int, int] | None,
        result: HistoryResult,
        entity: str,
    ) -> Iterator[tuple[Integers, Windows]]:
        uses_labels = (trim_times and random.random() < _LABEL_TRIM_PROBABILITY) or any(
            feature.entity == entity and feature.uses_labels
            for definition in definitions
            for feature in definition.features
        )
        result.late_counts[entity] = result.miss_counts[entity] = 0
        new_keys = result.new_keys[entity] = batch.keys[entity].copy()
        for block in iter_blocks(batch.keys[entity], batch.events["time"], _ROWS_PER_BLOCK):
            keys, label_keys = block.keys.tolist(), (~block.keys).tolist() if uses_labels else []
            fetched = self.store.read_lists(keys + label_keys)
            stored, labels = fetched[: len(keys)], fetched[len(keys) :]
            source, rows = _merge_lists(stored, labels, block, batch.events)
            windows = Windows(source, rows)
            yield block.rows, windows
            new_keys[block.rows[windows.is_copy]] = NO_KEY
            result.late_counts[entity] += windows.count_late_records()
            is_first = windows.is_first[block.keys.repeat(np.diff(block.bounds)) != NO_KEY]
            result.miss_counts[entity] += int(is_first.sum())
            if trim_times:
                _plan_compaction(keys, stored, source.events, source.lists, trim_times, result)
                _plan_compaction(
                    label_keys, labels, source.labels, source.label_lists, trim_times, result
                )


_EXTEND_HINT = "Extend it by running `fraudstream backfill` with this model"


def serialize_appends(records: Events, keys: dict[str, Integers]) -> dict[int, bytes]:
    """The records for each list, in time order. A label list has the complement of the key."""
    appends: dict[int, bytes] = {}
    for entity_keys in keys.values():
        for block in iter_blocks(entity_keys, records["time"], len(records) or 1):
            list_keys = block.keys if records.dtype == EVENT else ~block.keys
            appends.update(zip(list_keys.tolist(), block.serialize_lists(records), strict=True))
    for key in (NO_KEY, ~NO_KEY):
        appends.pop(key, None)
    return appends


def _merge_lists(
    stored: list[bytes], labels: list[bytes], block: Block, events: Events
) -> tuple[EventLists, Integers]:
    """Each stored list followed by the block's events, and the index of each of those."""
    sizes, label_sizes = (
        np.fromiter(map(len, each), np.int64, len(each)) // EVENT.itemsize
        for each in (stored, labels)
    )
    added_sizes = np.diff(block.bounds)
    parts = zip(stored, block.serialize_lists(events), strict=True)
    source = EventLists(
        np.frombuffer(b"".join(chain.from_iterable(parts)), EVENT),
        np.arange(len(stored)).repeat(sizes + added_sizes),
        np.frombuffer(b"".join(labels), LABEL),
        np.arange(len(labels)).repeat(label_sizes),
    )
    return source, np.arange(len(block.rows)) + sizes.cumsum().repeat(added_sizes)


def _plan_compaction(
    keys: list[int],
    stored: list[bytes],
    records: Events,
    lists: Integers,
    trim_times: tuple[int, int],
    result: HistoryResult,
) -> None:
    for index in find_compactable_lists(records, lists, *trim_times) if len(records) else ():
        old = stored[index]
        new = compact_list(np.frombuffer(old, records.dtype), *trim_times).tobytes()
        if new != old:
            result.replacements[keys[index]] = old, new


def _build_backfill_error(cause: str) -> UserError:
    return UserError(
        f"{cause}. Load recent transactions with `fraudstream backfill`, or pass "
        "--allow-empty-history to score without them"
    )
