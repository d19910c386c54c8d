"""Sends records at a fixed rate or as fast as possible, and labels as they become due."""

import logging
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from threading import Event

from fraudstream.kafka.protocols import Producer
from fraudstream.tools.replay.labels import Label, LabelSource
from fraudstream.tools.replay.rows import RecordChunk, RowSource
from fraudstream.tools.replay.timeline import MAX_POSITION, Timeline

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.002
_ROWS_PER_FLUSH = 10_000
_FLUSH_INTERVAL_SECONDS = 1.0
_MAX_WAIT_SECONDS = 10.0  # The wall clock may be adjusted during a wait.


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    topic: str
    labels_topic: str | None = None
    rate: float | None = None
    limit: int | None = None
    loop: bool = False


class Sender:
    def __init__(self, producer: Producer, options: ReplayOptions, shutdown: Event) -> None:
        self._producer, self._options, self._shutdown = producer, options, shutdown
        self._position = self._flushed_position = 0
        self._flushed_at = time.monotonic()
        self._rate_origin: tuple[float, int] | None = None
        self._labels: Iterator[Label] = iter(())
        self._next_label: Label | None = None
        self._has_reached_clock = False

    def send_rows(self, source: RowSource, labels: LabelSource | None, start: int) -> int:
        """From the position `start`. Returns the number of rows sent, once all are durable."""
        options = self._options
        self._position = self._flushed_position = start
        if labels and options.labels_topic:
            self._labels = labels.iter_labels(options.labels_topic, start, options.loop)
            self._next_label = next(self._labels, None)
        self._send_chunks(
            source.iter_records(options.topic, start, options.loop),
            start + options.limit if options.limit else MAX_POSITION,
            source.timeline if options.loop else None,
        )
        if not options.loop:
            self._send_labels(MAX_POSITION)
        self._flush()
        return self._position - start

    def _send_chunks(
        self, chunks: Iterable[RecordChunk], stop: int, timeline: Timeline | None
    ) -> None:
        for row_count, records in chunks:
            chunk_end = self._position + row_count
            while self._position < chunk_end:
                end = min(
                    chunk_end,
                    stop,
                    self._position + _ROWS_PER_FLUSH,
                    self._wait_for_rate(),
                    self._wait_for_clock(timeline) if timeline else MAX_POSITION,
                )
                if end > self._position:
                    self._send_labels(self._position)
                    end = min(end, self._next_label.due_position if self._next_label else end)
                    self._producer.send(islice(records, end - self._position))
                    self._position = end
                is_overdue = time.monotonic() - self._flushed_at > _FLUSH_INTERVAL_SECONDS
                if self._position - self._flushed_position >= _ROWS_PER_FLUSH or is_overdue:
                    self._flush()
                if self._position == stop or self._shutdown.is_set():
                    return

    def _wait_for_rate(self) -> int:
        """Returns the first position that the rate withholds."""
        if not self._options.rate:
            return MAX_POSITION
        # Schedules from the origin, not from the last send, so that delays don't accumulate.
        self._rate_origin = self._rate_origin or (time.monotonic(), self._position)
        time.sleep(_TICK_SECONDS)
        origin_time, origin_position = self._rate_origin
        return origin_position + math.ceil((time.monotonic() - origin_time) * self._options.rate)

    def _wait_for_clock(self, timeline: Timeline) -> int:
        """Returns the first position whose time is ahead of the clock."""
        if (seconds := timeline.get_time(self._position) - time.time()) > 0:
            if not self._has_reached_clock:
                self._has_reached_clock = True
                log.warning(
                    "The next row's time is %.0f s ahead of the clock. Each row now waits for "
                    "its time, so the rate can fall below --rate",
                    seconds,
                )
            self._flush()
            self._shutdown.wait(min(seconds, _MAX_WAIT_SECONDS))
            self._rate_origin = None  # Or the wait would allow a burst above the rate.
            return self._position
        return timeline.find_first_after(time.time())

    def _send_labels(self, due_position: int) -> None:
        """Those of sent transactions that are due at `due_position`."""
        unflushed_count = 0
        while (label := self._next_label) and (
            label.position < self._position and label.due_position <= due_position
        ):
            self._producer.send([label.record])
            self._next_label = next(self._labels, None)
            if not (unflushed_count := (unflushed_count + 1) % _ROWS_PER_FLUSH):
                self._flush()
        if unflushed_count:
            self._flush()

    def _flush(self) -> None:
        self._producer.flush()
        self._flushed_position, self._flushed_at = self._position, time.monotonic()
