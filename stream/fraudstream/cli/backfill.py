"""`fraudstream backfill`: loads past transactions into a history store."""

from typing import Annotated

import typer

from fraudstream.cli import options
from fraudstream.cli.options import DateFormat, DecimalMark, ModelFile, Separator, TableFile


def run_command(
    file: TableFile,
    model: ModelFile,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Load only what precedes this ISO time.")
    ] = None,
    history_store: options.HistoryStore = options.DEFAULT_HISTORY_STORE,
    labels: options.LabelsFile = None,
    label_time: options.LabelTime = None,
    label_delay: options.LabelDelay = None,
    separator: Separator = None,
    decimal: DecimalMark = None,
    date_format: DateFormat = None,
) -> None:
    """Load past transactions into the history store, for a model with history features."""
    from fraudstream.cli.terminal import open_progress, print_lines
    from fraudstream.model.model import Model
    from fraudstream.tables.table import Table
    from fraudstream.tools.backfill import backfill_file

    metadata, table = Model.load(model).metadata, Table(file, separator, decimal, date_format)
    history = options.build_history_options(table, None, False, labels, label_time, label_delay)
    with open_progress() as progress:
        lines = backfill_file(table, metadata, history, until, history_store, progress)
    print_lines(*lines)
