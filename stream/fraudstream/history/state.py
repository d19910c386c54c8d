"""A store's manifest and progress markers."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import msgspec
from msgspec.structs import replace

from fraudstream.columns.names import normalize_name
from fraudstream.columns.times import SECONDS_PER_DAY
from fraudstream.errors import UserError
from fraudstream.history.definition import EventSchema, HistoryDefinition
from fraudstream.history.events import MILLISECONDS_PER_DAY
from fraudstream.history.stores.protocol import State

FORMAT = 1
MANIFEST, MARKER_PREFIX = "manifest", "marker/"
TRIMMED = "trimmed"
"""The entry with the event time before which lists may have been trimmed."""
LABELS_READ_AT = "labels_read_at"
"""The entry with the wall-clock time at which `feedback` last reached the end of its topic."""
MARKER_EXPIRY_SECONDS = 7 * SECONDS_PER_DAY
# An idle scorer renews its markers more often than this.
_IDLE_EXPIRY_SECONDS = 60
# A file seldom starts and ends at the exact limits of its period.
_MIN_COVERAGE = 0.9


class StoreIdentity(msgspec.Struct, frozen=True):
    id: str
    loaded_at: float
    """The wall-clock time of the last backfill."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """Event times are in milliseconds, and durations in seconds."""

    format: int = FORMAT
    identity: StoreIdentity
    fingerprint: int
    """Of the secret."""
    schema: EventSchema
    retention: int
    start: int | None = None
    """From this time on, the store has every event. None until it has one."""
    end: int | None = None
    """The latest time that `backfill` has loaded."""

    @property
    def ttl_seconds(self) -> int:
        return self.retention + SECONDS_PER_DAY + MARKER_EXPIRY_SECONDS

    def get_expiry(self, safe_time: int) -> int:
        """The extra day is for late records, and for windows that start at a bucket boundary."""
        return safe_time - 1000 * self.retention - MILLISECONDS_PER_DAY

    def extend_schema(self, schema: EventSchema) -> EventSchema:
        """`schema`, with the entities that the store records for other models."""
        stored = {name: replace(f, optional=True) for name, f in self.schema.entities.items()}
        return replace(schema, entities=stored | schema.entities)

    def iter_conflicts(self, schema: EventSchema) -> Iterator[str]:
        """The fields that mean something else in this store's events than in `schema`."""
        stored, expected = (
            {role: field.name for role, field in each.inputs.items()}
            for each in (self.schema, schema)
        )
        for role, name in expected.items():
            is_new_entity = role.startswith("entity ") and role not in stored
            if not is_new_entity and normalize_name(stored.get(role, "")) != normalize_name(name):
                found = f"'{stored[role]}'" if role in stored else "none"
                yield f"the model's {role} is '{name}', and the store's is {found}"


class Marker(msgspec.Struct, frozen=True):
    """How far one group has recorded one partition."""

    offset: int
    """The store has the events of all earlier offsets."""
    updated_at: float = 0
    is_idle: bool = False
    committed_time: int | None = None
    """The earliest event time of a committed batch. Records that are yet to commit are later."""
    pending: tuple[int, int] | None = None
    """A batch's next offset and earliest event time, until that offset is committed."""


@dataclass(frozen=True)
class StoreState:
    entries: State
    manifest: Manifest | None
    markers: dict[str, Marker]

    @classmethod
    def decode(cls, entries: State) -> Self:
        manifest = None
        if MANIFEST in entries:
            if (found := msgspec.json.decode(entries[MANIFEST])["format"]) > FORMAT:
                raise UserError(
                    f"The history store has format {found} and this release reads up to "
                    f"{FORMAT}: upgrade fraudstream"
                )
            manifest = msgspec.json.decode(entries[MANIFEST], type=Manifest)
        markers = {
            name: _decode_marker(value)
            for name, value in entries.items()
            if name.startswith(MARKER_PREFIX)
        }
        return cls(entries, manifest, markers)

    @property
    def start(self) -> int | None:
        start = self.manifest.start if self.manifest else None
        return start if start is None else max(start, int(self.entries.get(TRIMMED, 0)))

    @property
    def end(self) -> int | None:
        """A time that `backfill`, a scorer or the Python API has reached."""
        times = [self.manifest.end if self.manifest else None]
        times += (marker.committed_time for marker in self.markers.values())
        if self.manifest and TRIMMED in self.entries:
            times.append(int(self.entries[TRIMMED]) - self.manifest.get_expiry(0))
        return max((each for each in times if each is not None), default=None)

    @property
    def label_age(self) -> float | None:
        read_at = self.entries.get(LABELS_READ_AT)
        return time.time() - float(read_at) if read_at else None

    def find_safe_time(self, own_time: int) -> int:
        """No group that is active needs the history of an earlier record."""
        now, times = time.time(), [own_time]
        for marker in self.markers.values():
            age = now - marker.updated_at
            if age < MARKER_EXPIRY_SECONDS and not (marker.is_idle and age < _IDLE_EXPIRY_SECONDS):
                times.append(marker.committed_time or 0)
        return min(times)

    def is_stale_at(self, event_time: int | None, definition: HistoryDefinition) -> bool:
        """Whether no stored event would be in the windows of a record at `event_time`."""
        max_age = max(1000 * definition.longest_window, MILLISECONDS_PER_DAY)
        return event_time is not None and event_time - (self.end or event_time) > max_age

    def describe_shortfall(self, definition: HistoryDefinition) -> str | None:
        """Why the store's period is too short for `definition`."""
        start, end = self.start, self.end
        days = 0 if start is None or end is None else (end - start) / MILLISECONDS_PER_DAY
        if days * SECONDS_PER_DAY >= _MIN_COVERAGE * definition.lookback:
            return None
        needed = definition.lookback / SECONDS_PER_DAY
        return f"covers {max(days, 0):.3g} days, and the model needs {needed:.3g}"


_decode_marker = msgspec.json.Decoder(Marker).decode
