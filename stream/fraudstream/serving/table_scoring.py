"""Reads and scores a table one batch at a time, for `score` and the backtest."""

from collections.abc import Iterator, Sequence

from fraudstream.columns.batch import ColumnBatch, Field
from fraudstream.decision.scored_batch import ScoredBatch
from fraudstream.history.blocks import HistoryColumns
from fraudstream.serving.served_model import ServedModel
from fraudstream.tables.table import Table


def check_rule_fields(table: Table, model: ServedModel) -> None:
    """Raises UserError for a field that the header lacks, or that has the wrong type throughout
    the first batch."""
    from fraudstream.decision.checks import check_fields, check_header

    check_header(model.evaluator, list(table.paths))
    fields = model.evaluator.record_fields
    if fields and (sample := next(table.read_batches(fields), None)):
        check_fields(model.evaluator, sample, table.paths)


def iter_scored_batches(
    table: Table, model: ServedModel, history: HistoryColumns | None, fields: Sequence[Field] = ()
) -> Iterator[tuple[ColumnBatch, ScoredBatch]]:
    """Each batch also has the columns of `fields`."""
    # Each file has its own spelling of the model's time field.
    localized = {
        field: field._replace(time_format=table.detect_time_format(field.path))
        for field in model.rule_fields
        if field.type == "time" and field not in model.evaluator.record_fields
    }
    requested = [*model.feature_fields, *(localized.get(f, f) for f in model.rule_fields), *fields]
    start = 0
    for batch in table.read_batches(list(dict.fromkeys(requested))):
        batch.columns.update({field: batch.columns[local] for field, local in localized.items()})
        stop = start + batch.row_count
        yield batch, model.score(batch, history and history.slice_rows(start, stop))
        start = stop
