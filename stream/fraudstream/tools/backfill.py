"""The steps of `backfill`."""

from collections import Counter
from contextlib import closing, suppress

import numpy as np
from rich.progress import Progress

from fraudstream.columns.times import format_time, parse_time
from fraudstream.errors import UserError
from fraudstream.history.backfill import backfill_store
from fraudstream.history.events import MAX_TIME
from fraudstream.history.online import History
from fraudstream.model.file import Metadata
from fraudstream.serving.file_history import HistoryOptions, read_events
from fraudstream.tables.table import Table


def backfill_file(
    table: Table,
    metadata: Metadata,
    options: HistoryOptions,
    until: str | None,
    location: str,
    progress: Progress,
) -> list[str]:
    """Returns the lines of a summary."""
    if (definition := metadata.history) is None:
        return ["The model has no history features, so there is nothing to load."]
    end = _parse_until(until)
    history = History.open(location, create=True)
    with closing(history.store):
        if manifest := history.read_state().manifest:  # Before a long read.
            history.check_schema(manifest, definition)
        task = progress.add_task("Reading", total=None)
        events = read_events(
            [table],
            definition.schema,
            history.hasher,
            check_clock=True,
            on_rows=lambda count: progress.advance(task, count),
        )
        label_column = metadata.training.label_column
        if (labels := events.read_model_labels(definition, label_column, options)) is None:
            raise UserError(
                f"The model has label features, and {table.path} has no column "
                f"'{label_column}'. Name a file of labels with --labels."
            )
        errors = Counter(error.detail for error in events.batch.errors.values()).most_common(5)
        batch = events.batch.select_rows(
            events.batch.is_valid & (events.batch.events["time"] < end)
        )
        if not len(batch.events):
            cause = errors[0][0] if errors else "none precedes --until" if until else "it is empty"
            raise UserError(f"No row of {table.path} can be loaded: {cause}.")
        labels = labels.select_rows(labels.labels["reported_at"] < end)
        progress.update(task, description="Loading", completed=0)
        backfill_store(
            history,
            definition,
            batch,
            labels,
            lambda done, total: progress.update(task, completed=done, total=total),
        )
        shortfall = history.read_state().describe_shortfall(definition)
    period = " to ".join(map(format_time, np.quantile(batch.events["time"], [0, 1]) / 1000))
    label_count = f" and {len(labels.labels):,} labels" if definition.uses_labels else ""
    return [
        f"Loaded into {history.store.name}: {len(batch.events):,} transactions{label_count}",
        f"Period: {period}",
        *(f"Not loaded ({count:,}): {detail}" for detail, count in errors),
        *([f"The store {shortfall}. Load earlier transactions too."] if shortfall else []),
    ]


def _parse_until(text: str | None) -> float:
    if text is None:
        return MAX_TIME
    with suppress(ValueError):
        if (seconds := parse_time(text, "s")) is not None:
            return 1000 * seconds
    raise UserError(f"--until takes a time such as 2027-01-04T10:00Z, not '{text}'")
