"""A consumer group's progress through a topic, as it is recorded in the store."""

import time
from typing import NamedTuple

import msgspec

from fraudstream.history.state import MARKER_PREFIX, Marker, StoreState
from fraudstream.kafka.protocols import Offsets


class Progress(NamedTuple):
    """Of one consumer, for its assigned partitions."""

    group: str
    topic: str
    topic_id: str | None
    offsets: Offsets
    """The records before these have been processed."""
    committed: Offsets
    lag: Offsets

    def get_marker_name(self, partition: int) -> str:
        return f"{MARKER_PREFIX}{self.group}/{self.topic}/{self.topic_id}/{partition}"

    def find_markers(self, state: StoreState) -> dict[int, Marker | None]:
        return {index: state.markers.get(self.get_marker_name(index)) for index in self.offsets}

    def find_stale_markers(self, state: StoreState) -> dict[int, Marker | None]:
        """The partitions of which the store lacks processed records."""
        return {
            index: marker
            for index, marker in self.find_markers(state).items()
            if (marker.offset if marker else 0) < self.offsets[index]
        }

    def advance_markers(
        self, state: StoreState, next_offsets: Offsets, event_time: int | None
    ) -> dict[str, bytes]:
        """The markers after a batch that ends at `next_offsets`, and starts at `event_time`."""
        entries, now = {}, time.time()
        for index, marker in self.find_markers(state).items():
            marker, committed = marker or Marker(0), self.committed.get(index, 0)
            offset = next_offsets.get(index, self.offsets[index])
            committed_time, pending = marker.committed_time, marker.pending
            if pending and pending[0] <= committed:
                committed_time, pending = pending[1], None
            if not pending and event_time is not None and offset > self.offsets[index]:
                pending = offset, event_time
            is_idle = self.lag.get(index) == 0 and offset == committed
            entries[self.get_marker_name(index)] = msgspec.json.encode(
                Marker(max(offset, marker.offset), now, is_idle, committed_time, pending)
            )
        return entries
