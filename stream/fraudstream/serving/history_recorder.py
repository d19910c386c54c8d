"""Appends each batch of a topic to the history store, and returns its history features."""

import logging
import time
from collections.abc import Callable, Iterable

from fraudstream.columns.batch import ColumnBatch
from fraudstream.errors import UnavailableError, UserError
from fraudstream.history.blocks import HistoryColumns
from fraudstream.history.definition import EventSchema, HistoryDefinition
from fraudstream.history.events import MILLISECONDS_PER_DAY, EventBatch, build_events
from fraudstream.history.markers import Progress
from fraudstream.history.online import HistoryResult
from fraudstream.history.state import MANIFEST, StoreIdentity, StoreState
from fraudstream.kafka.protocols import Client, RecordBatch
from fraudstream.monitoring.metrics import Metrics
from fraudstream.serving.history_repair import repair_history
from fraudstream.serving.model_loader import ModelLoader

log = logging.getLogger(__name__)

_MARKER_RENEWAL_SECONDS = 10.0
_MAX_LABEL_AGE_SECONDS, _LABEL_TIMEOUT_SECONDS = 60.0, 300.0


class HistoryRecorder:
    def __init__(
        self, loader: ModelLoader, connect: Callable[[], Client], metrics: Metrics
    ) -> None:
        self._loader, self._access = loader, loader.history_access
        self._connect, self._metrics = connect, metrics
        self._checked: tuple[bytes | None, list[HistoryDefinition]] | None = None
        self._recorded: tuple[dict[int, int], float] = ({}, 0.0)
        self._label_deadline: float | None = time.monotonic() + _LABEL_TIMEOUT_SECONDS
        self._resumed_time = 0
        self.identity: StoreIdentity | None = None
        """Of the most recently loaded store that the group is known to use."""

    def observe_stores(self, identities: Iterable[StoreIdentity | None]) -> None:
        known = filter(None, [self.identity, *identities])
        self.identity = max(known, key=lambda identity: identity.loaded_at, default=None)

    def is_due(self, batch: RecordBatch, progress: Progress) -> bool:
        """Markers also follow offsets without records, and are renewed while the topic is idle."""
        offsets, recorded_at = self._recorded
        is_current = offsets == progress.offsets | batch.next_offsets
        is_recent = time.monotonic() - recorded_at < _MARKER_RENEWAL_SECONDS
        return bool(batch.values or (progress.offsets and not (is_current and is_recent)))

    def synchronize(self, definitions: list[HistoryDefinition], progress: Progress) -> StoreState:
        """Returns a state in which the store has every record before `progress.offsets`."""
        while progress.find_stale_markers(state := self._read_state(definitions)):
            self._repair_store(state, definitions, progress)
        self._wait_for_labels(state, definitions[0])
        return state

    def _repair_store(
        self, state: StoreState, definitions: list[HistoryDefinition], progress: Progress
    ) -> None:
        schema = self.build_schema(state, definitions[0])
        deserializer = self._loader.create_deserializer(schema.fields)

        def record_batch(batch: RecordBatch, replayed: Progress) -> bool:
            columns = deserializer.deserialize_batch(self._loader.extract_values(batch))
            events = self._build_events(schema, columns)
            current = self._read_state(definitions)
            if replayed.find_stale_markers(current) or current.manifest != state.manifest:
                return False
            self._check_continuity(current, replayed, events, definitions[0])
            return bool(self._update(current, [], events, batch, replayed))

        repair_history(self._connect, state, progress, self._access.allow_empty, record_batch)

    def build_schema(self, state: StoreState, definition: HistoryDefinition) -> EventSchema:
        assert state.manifest
        return self._loader.field_map.map_schema(state.manifest.extend_schema(definition.schema))

    def record(
        self,
        state: StoreState,
        definitions: list[HistoryDefinition],
        batch: RecordBatch,
        columns: ColumnBatch,
        progress: Progress,
    ) -> list[HistoryColumns] | None:
        """None if the store has changed since `state`, which is then to be synchronized again."""
        events = self._build_events(self.build_schema(state, definitions[0]), columns)
        self._check_continuity(state, progress, events, definitions[0])
        if not (result := self._update(state, definitions, events, batch, progress)):
            return None
        self._recorded = progress.offsets | batch.next_offsets, time.monotonic()
        start = max(state.start or events.earliest_time or 0, self._resumed_time)
        warm_time = start + 1000 * definitions[0].lookback
        cold_count = int((events.events["time"][events.is_valid] < warm_time).sum())
        self._metrics.record_history(result.late_counts, result.miss_counts, cold_count)
        return [
            HistoryColumns(definition, values, events.errors, events.events["time"])
            for definition, values in zip(definitions, result.values, strict=True)
        ]

    def _build_events(self, schema: EventSchema, columns: ColumnBatch) -> EventBatch:
        return build_events(schema, columns, self._access.history.hasher, check_clock=True)

    def _update(
        self,
        state: StoreState,
        definitions: list[HistoryDefinition],
        events: EventBatch,
        batch: RecordBatch,
        progress: Progress,
    ) -> HistoryResult | None:
        markers = progress.advance_markers(state, batch.next_offsets, events.earliest_time)
        return self._access.history.update(state, definitions, events, markers)

    def _read_state(self, definitions: list[HistoryDefinition]) -> StoreState:
        history = self._access.history
        state = history.read_state()
        if self._checked != (state.entries.get(MANIFEST), definitions):
            for definition in definitions:
                state = history.prepare(definition, self._access.allow_empty)
            self._checked = state.entries.get(MANIFEST), definitions
        assert state.manifest
        self.observe_stores([state.manifest.identity])
        if self.identity and self.identity.id != state.manifest.identity.id:
            raise UserError(
                f"The group uses another history store than {history.store.name}, which was "
                "loaded later. Give every scorer of the group the same --history-store, or run "
                "`fraudstream backfill` on this one to move the group to it"
            )
        return state

    def _check_continuity(
        self,
        state: StoreState,
        progress: Progress,
        events: EventBatch,
        definition: HistoryDefinition,
    ) -> None:
        """A group's first events must follow on from the backfill."""
        markers = filter(None, progress.find_markers(state).values())
        start, end = events.earliest_time, state.end
        if start is None or end is None or any(m.pending or m.committed_time for m in markers):
            return
        days = (start - end) / MILLISECONDS_PER_DAY
        message = f"The history store ends {days:,.0f} days before the topic's transactions start"
        if state.is_stale_at(start, definition) and not self._access.allow_empty:
            raise UserError(
                f"{message}. Load that period with `fraudstream backfill`, or pass "
                "--allow-empty-history to score without it"
            )
        if days > 1:
            self._resumed_time = start
            log.warning("%s. `fraudstream backfill` can load that period", message)

    def _wait_for_labels(self, state: StoreState, definition: HistoryDefinition) -> None:
        """Only at start-up: later, stale labels are better than no scores."""
        if not definition.uses_labels:
            return
        age = state.label_age
        self._metrics.set_label_age(age)
        if self._label_deadline is None or self._access.allow_empty:
            return
        if age is None or (
            age > _MAX_LABEL_AGE_SECONDS and time.monotonic() < self._label_deadline
        ):
            raise UnavailableError(
                "The model has label features, and `fraudstream feedback` has not reached the end "
                "of the labels topic. Start it, or pass --allow-empty-history"
            )
        self._label_deadline = None
