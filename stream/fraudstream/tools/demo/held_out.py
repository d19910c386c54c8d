"""Finds the time at which the backfill ends and the replay of the held-out rows starts.

docker-compose.yml runs this module with the model file and the held-out file as its arguments.
"""

import sys
from pathlib import Path

import numpy as np

from fraudstream.history.events import MAX_TIME, Integers
from fraudstream.model.file import Metadata
from fraudstream.model.model import Model
from fraudstream.serving.file_history import read_events
from fraudstream.tables.table import Table


def read_event_times(table: Table, metadata: Metadata) -> Integers:
    """In milliseconds. A row without an event gets MAX_TIME."""
    if metadata.history is None:
        return np.full(table.row_count, MAX_TIME)
    batch = read_events([table], metadata.history.schema).batch
    return np.where(batch.is_valid, batch.events["time"], MAX_TIME)


def format_until_option(times: Integers) -> str:
    """Includes the first held-out time, which training rows may share. The store counts a
    transaction that is both backfilled and replayed once."""
    return f"--until={(times.min() + 0.5) / 1000:.4f}"


if __name__ == "__main__":
    model, held_out = map(Path, sys.argv[1:])
    print(format_until_option(read_event_times(Table(held_out), Model.load(model).metadata)))
