"""Bounds record batches in uncompressed bytes."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate

from fraudstream.kafka.protocols import MAX_BATCH_BYTES, MAX_BATCH_RECORDS, RecordBatch

# Bounds how far a sudden increase in record size can overshoot MAX_BATCH_BYTES.
_MAX_CHUNK_RECORDS = 200
# Approximately the size of a score record, or of the headers of a dead letter.
_RECORD_OVERHEAD_BYTES = 256


class RecordCollector[Record]:
    """Clients limit a poll by record count only, so a batch is polled in measured chunks."""

    def __init__(
        self,
        poll_chunk: Callable[[int, float], list[Record]],
        add_chunk: Callable[[list[Record]], int],
    ) -> None:
        """`add_chunk` stores a chunk, and returns its size in bytes."""
        self._poll_chunk, self._add_chunk = poll_chunk, add_chunk
        self._chunk_records = 1
        self.size_bytes = 0
        """Of the last batch, with the overhead of each record."""

    def collect(self, timeout: float) -> None:
        record_count = self.size_bytes = chunk_bytes = 0
        # Stops short of the limit, since a batch above it would have to be sliced.
        while (
            record_count < MAX_BATCH_RECORDS and self.size_bytes + 2 * chunk_bytes < MAX_BATCH_BYTES
        ):
            max_count = min(self._chunk_records, MAX_BATCH_RECORDS - record_count)
            chunk = self._poll_chunk(max_count, 0 if record_count else timeout)
            if count := len(chunk):
                record_count += count
                chunk_bytes = max(self._add_chunk(chunk), 0) + _RECORD_OVERHEAD_BYTES * count
                self.size_bytes += chunk_bytes
                records_per_batch = MAX_BATCH_BYTES * count // chunk_bytes
                self._chunk_records = min(records_per_batch + 1, _MAX_CHUNK_RECORDS)
            if count < max_count:
                break


def split_batch(batch: RecordBatch, get_max_bytes: Callable[[], int]) -> Iterator[RecordBatch]:
    """Yield consecutive slices of at least one record, reading the size limit before each."""
    values = batch.values
    if batch.size_bytes <= get_max_bytes() or not values:
        yield batch
        return
    sizes = [len(value or b"") + _RECORD_OVERHEAD_BYTES for value in values]
    boundaries, offsets, start = list(accumulate(sizes, initial=0)), list(batch.offsets()), 0
    while start < len(values):
        stop = max(bisect_right(boundaries, boundaries[start] + get_max_bytes()) - 1, start + 1)
        part = _slice_batch(batch, start, offsets[start:stop])
        if stop == len(values):
            part.next_offsets |= batch.next_offsets
        yield part
        start = stop


def _slice_batch(batch: RecordBatch, start: int, offsets: list[tuple[int, int]]) -> RecordBatch:
    stop = start + len(offsets)
    return RecordBatch(
        batch.topic,
        {partition: offset + 1 for partition, offset in dict(offsets).items()},
        batch.values[start:stop],
        batch.timestamps[start:stop],
        get_record=lambda row: batch.get_record(start + row),
        offsets=offsets.copy,
        read_headers=lambda rows: batch.get_headers([start + row for row in rows]),
    )
