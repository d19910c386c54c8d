"""Finds where an earlier `replay --loop` stopped, from a header on each of its records."""

import math
from collections.abc import Iterator
from contextlib import suppress

from fraudstream.kafka.protocols import EARLIEST, LATEST, Consumer, ConsumerHeaders, Headers
from fraudstream.kafka.reading import iter_batches
from fraudstream.tools.replay.timeline import MAX_POSITION, Timeline

type _Checkpoint = tuple[float, int]
"""A record's transaction time and position."""

_HEADER = "fraudstream.replay"
_NO_TIME = -math.inf
_FIRST_SCAN_RECORDS = 64
_MAX_ROWS_PER_SECOND = 1_000_000


def build_headers(positions: range, timeline: Timeline | None) -> Iterator[Headers]:
    times = timeline.get_times(positions).tolist() if timeline else [_NO_TIME] * len(positions)
    return (
        [(_HEADER, b"%.6f %d" % checkpoint)] for checkpoint in zip(times, positions, strict=True)
    )


def find_start_position(
    consumer: Consumer, partitions: range, timeline: Timeline | None, now: float
) -> int:
    checkpoints = _read_checkpoints(consumer, partitions, needs_time=timeline is not None)
    if not checkpoints:
        if not any(consumer.list_offsets(partitions, EARLIEST).values()):
            return 0
        # Retention may have deleted replayed records, so `now` gives the only upper bound.
        return timeline.find_first_after(now) if timeline else int(now * _MAX_ROWS_PER_SECOND)
    if timeline is None:
        return max(position for _, position in checkpoints) + 1
    time, position = max(checkpoints)
    is_same_file = abs(timeline.get_time(position) - time) < 1e-6
    return position + 1 if is_same_file else timeline.find_first_after(time)


def _read_checkpoints(consumer: Consumer, partitions: range, needs_time: bool) -> list[_Checkpoint]:
    """The last one of each partition that has any."""
    earliest, end = (consumer.list_offsets(partitions, time) for time in (EARLIEST, LATEST))
    latest: dict[int, _Checkpoint] = {}
    depth = _FIRST_SCAN_RECORDS
    # Scans backwards, since other producers' records may follow the latest replayed one.
    while pending := [p for p in partitions if p not in latest and end[p] > earliest[p]]:
        start = {index: max(earliest[index], end[index] - depth) for index in pending}
        for batch in iter_batches(consumer, start, end):
            for record in map(batch.get_record, range(len(batch.values))):
                checkpoint = _parse_header(record.headers)
                if checkpoint and not (needs_time and checkpoint[0] == _NO_TIME):
                    latest[record.partition] = checkpoint
        end, depth = end | start, depth * 4
    return list(latest.values())


def _parse_header(headers: ConsumerHeaders) -> _Checkpoint | None:
    with suppress(ValueError):
        time, position = (dict(headers).get(_HEADER) or b"").split()
        if float(time) < math.inf and 0 <= int(position) < MAX_POSITION:
            return float(time), int(position)
    return None
