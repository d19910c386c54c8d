"""Loads past events and labels into a store, and extends its manifest."""

import time
from collections.abc import Callable
from itertools import batched

import msgspec
import numpy as np
from msgspec.structs import replace

from fraudstream.history.compaction import LATENESS_MILLISECONDS, compact_list
from fraudstream.history.definition import HistoryDefinition
from fraudstream.history.events import EVENT, MILLISECONDS_PER_DAY, EventBatch
from fraudstream.history.labels import LabelBatch
from fraudstream.history.offline import find_period_starts
from fraudstream.history.online import History, serialize_appends
from fraudstream.history.state import MANIFEST, TRIMMED, Manifest, StoreState
from fraudstream.history.timeline import EXACT_EVENTS

_LISTS_PER_WRITE = 2000
# A shorter list stays exact, so that a topic may overlap the file.
_MAX_EXACT_BYTES = 8 * EXACT_EVENTS * EVENT.itemsize


def backfill_store(
    history: History,
    definition: HistoryDefinition,
    batch: EventBatch,
    labels: LabelBatch,
    on_progress: Callable[[int, int], object],
) -> None:
    """`batch` has only valid rows. The period counts as covered only once all of it is loaded, and
    a repeated backfill adds nothing."""
    times = batch.events["time"]
    start, end = int(find_period_starts(times, definition.lookback)[-1]), int(times.max())
    state = history.read_state()
    manifest = state.manifest or history.build_manifest(definition)
    history.check_schema(manifest, definition)
    # First, so that running scorers don't trim what is loaded.
    while state.manifest and state.manifest.retention < definition.lookback:
        manifest = replace(state.manifest, retention=definition.lookback)
        _write_manifest(history, state, manifest, {})
        state = history.read_state()

    appends = serialize_appends(batch.events, batch.keys)
    appends |= serialize_appends(labels.labels, labels.keys)
    safe_time = state.find_safe_time(end) - LATENESS_MILLISECONDS
    for index, keys in enumerate(batched(appends, _LISTS_PER_WRITE, strict=False)):
        _load_lists(history, {key: appends[key] for key in keys}, manifest, safe_time)
        on_progress(index * _LISTS_PER_WRITE + len(keys), len(appends))

    while True:
        state = history.read_state()
        manifest = state.manifest or manifest
        entities = definition.schema.entities | manifest.schema.entities
        has_new_entity = len(entities) > len(manifest.schema.entities)
        period = (start, end) if has_new_entity else _merge_periods(state, start, end)
        manifest = replace(
            manifest,
            identity=replace(manifest.identity, loaded_at=time.time()),
            schema=replace(manifest.schema, entities=entities),
            start=period[0],
            end=period[1],
        )
        # Without its markers, a scorer records the topic again, now with the new entity.
        deleted = [TRIMMED, *(state.markers if has_new_entity else ())]
        if _write_manifest(history, state, manifest, dict.fromkeys(deleted, b"")):
            return


def _merge_periods(state: StoreState, start: int, end: int) -> tuple[int, int]:
    """The start of the latest period without a gap, and the latest backfilled time."""
    stored_start, stored_end = state.start, state.end
    if stored_start is None or stored_end is None or start > stored_end + MILLISECONDS_PER_DAY:
        return start, end
    assert state.manifest
    is_adjacent = end >= stored_start - MILLISECONDS_PER_DAY
    return min(start, stored_start) if is_adjacent else stored_start, max(
        end, state.manifest.end or 0
    )


def _write_manifest(
    history: History, state: StoreState, manifest: Manifest, changes: dict[str, bytes]
) -> bool:
    expected = {MANIFEST: state.entries.get(MANIFEST, b"")}
    changes = changes | {MANIFEST: msgspec.json.encode(manifest)}
    return history.store.write(expected, changes, {}, manifest.ttl_seconds)


def _load_lists(
    history: History, lists: dict[int, bytes], manifest: Manifest, safe_time: int
) -> None:
    stored = dict(zip(lists, history.store.read_lists(list(lists)), strict=True))
    appends = {key: _remove_known(data, stored[key]) for key, data in lists.items()}
    history.store.write({}, {}, appends, manifest.ttl_seconds)
    replacements = {
        key: (data, compact_list(np.frombuffer(data, EVENT), safe_time, expiry=0).tobytes())
        for key in lists
        if key > 0 and len(data := stored[key] + appends[key]) > _MAX_EXACT_BYTES
    }
    if replacements:
        history.store.replace_prefixes(replacements)


def _remove_known(data: bytes, stored: bytes) -> bytes:
    if not stored:
        return data
    added, known = (np.frombuffer(each, f"V{EVENT.itemsize}").tolist() for each in (data, stored))
    known = set(known)
    return b"".join(record for record in added if record not in known)
