"""A label record for each fraud, due when the replayed time reaches its `reported_at`."""

from collections.abc import Collection, Iterator
from itertools import compress, count, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fraudstream.columns.names import FieldPath
from fraudstream.kafka.protocols import ProducerRecord
from fraudstream.tables.writer import encode_json_rows
from fraudstream.tools.replay.rows import RowSource, concatenate_columns
from fraudstream.tools.replay.timeline import Timeline, format_times


class Label(NamedTuple):
    position: int
    """Of its transaction."""
    due_position: int
    """Of the first transaction that it must precede."""
    record: ProducerRecord


class LabelSource:
    def __init__(
        self,
        source: RowSource,
        timeline: Timeline,
        labels: NDArray[np.float64],
        paths: Collection[FieldPath],
        delay_seconds: int,
    ) -> None:
        """`labels` is in file order. A record has the identifiers and the fields in `paths`."""
        self._source, self._timeline, self._delay_seconds = source, timeline, delay_seconds
        is_fraud = (labels if timeline.order is None else labels[timeline.order]) == 1
        self._rows: list[int] = np.flatnonzero(is_fraud).tolist()
        batches = []
        for rows, columns in source.read_columns():
            mask = is_fraud[rows.start : rows.stop].tolist()
            batches.append(
                {p: list(compress(columns[p], mask)) for p in (*source.id_paths, *paths)}
            )
        self._columns = concatenate_columns(batches)

    def iter_labels(self, topic: str, start: int, loop: bool) -> Iterator[Label]:
        """Those that a replay from the position `start` has yet to send, in order."""
        if not self._rows:
            return
        timeline, row_count = self._timeline, len(self._timeline.times)
        oldest = timeline.find_first_at(timeline.get_time(max(start - 1, 0)) - self._delay_seconds)
        for pass_index in count(oldest // row_count) if loop else [0]:
            columns = self._source.build_pass(self._columns, self._rows, pass_index)
            times = timeline.times[self._rows] + pass_index * timeline.period_seconds
            times += self._delay_seconds
            values = encode_json_rows(
                {
                    **columns,
                    ("is_fraud",): [True] * len(times),
                    ("reported_at",): format_times(times),
                }
            )
            records = zip(repeat(topic), self._source.build_keys(columns), values, repeat(None))
            for row, time, record in zip(self._rows, times.tolist(), records, strict=True):
                position = pass_index * row_count + row
                due_position = max(timeline.find_first_at(time), position + 1)
                if due_position >= start:
                    yield Label(position, due_position, record)
