"""Replays into the history store the processed records that it lacks. Kafka is its log."""

import logging
import time
from collections.abc import Callable
from contextlib import closing

from fraudstream.errors import UnavailableError, UserError
from fraudstream.history.events import MILLISECONDS_PER_DAY
from fraudstream.history.markers import Progress
from fraudstream.history.state import Marker, StoreState
from fraudstream.kafka.protocols import EARLIEST, Client, Consumer, Offsets, RecordBatch
from fraudstream.kafka.reading import find_start_offsets, iter_batches

log = logging.getLogger(__name__)

# Between two steps, the main loop reports its health and checks for shutdown.
_STEP_SECONDS = 10.0


class HistoryBehindError(UnavailableError):
    """The repair has made progress, and continues at the next attempt."""


def repair_history(
    connect: Callable[[], Client],
    state: StoreState,
    progress: Progress,
    allow_empty: bool,
    record_batch: Callable[[RecordBatch, Progress], bool],
) -> None:
    """`record_batch` returns False if the store has lost writes again."""
    markers, deadline = progress.find_stale_markers(state), time.monotonic() + _STEP_SECONDS
    end = {index: progress.offsets[index] for index in markers}
    with (
        closing(connect()) as client,
        closing(client.create_consumer(progress.topic, progress.group)) as consumer,
    ):
        offsets = _find_replay_offsets(consumer, state, markers, allow_empty)
        offsets = {index: min(offsets[index], end[index]) for index in markers}
        # The markers move to the start of the replay, and then follow it.
        batches = iter_batches(
            consumer, {i: offsets[i] for i in markers if offsets[i] < end[i]}, end
        )
        if count := sum(end.values()) - sum(offsets.values()):
            log.info("Replaying %d records of %s into the history store", count, progress.topic)
        known = {index: marker.offset if marker else 0 for index, marker in markers.items()}
        batch = RecordBatch(progress.topic, offsets)
        while record_batch(batch, progress._replace(offsets=known, lag={})):
            known = known | batch.next_offsets
            if time.monotonic() > deadline or (following := next(batches, None)) is None:
                break
            batch = following
    if any(known[index] < end[index] for index in markers):
        raise HistoryBehindError("The history store is still catching up with the topic")


def _find_replay_offsets(
    consumer: Consumer, state: StoreState, markers: dict[int, Marker | None], allow_empty: bool
) -> Offsets:
    """From each marker. Without a usable one, from the end of the backfill."""
    assert state.manifest
    backfill_end, earliest = state.manifest.end or 0, consumer.list_offsets(markers, EARLIEST)
    # Kafka's timestamps and event times may differ by a time zone.
    start_time = max(
        backfill_end - MILLISECONDS_PER_DAY, state.manifest.get_expiry(state.end or 0), 0
    )
    offsets = find_start_offsets(consumer, markers, start_time)
    for index, marker in markers.items():
        if marker and marker.offset >= earliest[index]:
            offsets[index] = marker.offset
        elif marker and not (allow_empty or state.manifest.identity.loaded_at > marker.updated_at):
            raise UserError(
                f"The history store lacks offsets {marker.offset} to {earliest[index] - 1} of "
                f"partition {index}, which retention has deleted. Load those transactions with "
                "`fraudstream backfill`, or pass --allow-empty-history to score without them"
            )
    return offsets
