"""`fraudstream evaluate`: measures a model on a table."""

from pathlib import Path
from typing import Annotated

import typer

from fraudstream.cli import options
from fraudstream.cli.options import AsJson, DateFormat, DecimalMark, ModelFile, Separator, TableFile
from fraudstream.cli.train import BlankLabel, Label, Report


def run_command(
    file: TableFile,
    model: ModelFile,
    against: Annotated[
        Path | None, typer.Option(help="Another model, to compare at the same alert rate.")
    ] = None,
    alert_rate: options.AlertRate = None,
    rules: options.RulesFile = None,
    top_cards: Annotated[
        int, typer.Option(min=1, metavar="K", help="Cards reviewed per day, for card precision.")
    ] = 100,
    report: Report = None,
    as_json: AsJson = False,
    label: Label = None,
    blank_label: BlankLabel = None,
    history: options.HistoryFile = None,
    allow_empty_history: options.AllowEmptyHistory = False,
    labels: options.LabelsFile = None,
    label_time: options.LabelTime = None,
    label_delay: options.LabelDelay = None,
    separator: Separator = None,
    decimal: DecimalMark = None,
    date_format: DateFormat = None,
) -> None:
    """Measure a model on a file: precision, recall, false positives and drift."""
    from fraudstream.errors import require_extra

    require_extra("evaluate", "train")

    from fraudstream.cli.training import run_evaluation
    from fraudstream.files import check_writable
    from fraudstream.model.model import Model
    from fraudstream.tables.table import Table

    paths = [model, against] if against else [model]
    if report:
        check_writable(report, file, *paths, *filter(None, [history, labels, rules]))
    models = [Model.load(path) for path in paths]
    table = Table(file, separator, decimal, date_format)
    history_options = options.build_history_options(
        table, history, allow_empty_history, labels, label_time, label_delay
    )
    run_evaluation(
        table,
        models,
        label,
        blank_label,
        history_options,
        report,
        as_json=as_json,
        top_cards=top_cards,
        alert_rate=alert_rate,
        rules=rules,
    )
