"""`fraudstream score`: scores a file."""

from pathlib import Path
from typing import Annotated

import typer

from fraudstream.cli import options
from fraudstream.cli.options import DateFormat, DecimalMark, ModelFile, Separator, TableFile


def run_command(
    file: TableFile,
    model: ModelFile,
    out: Annotated[Path, typer.Option(help="Where to write: .csv, .tsv, .parquet or .jsonl.")],
    alert_rate: options.AlertRate = None,
    rules: options.RulesFile = None,
    explain_all: Annotated[
        bool, typer.Option("--explain-all", help="Give reasons for every row, not only alerts.")
    ] = False,
    history: options.HistoryFile = None,
    allow_empty_history: options.AllowEmptyHistory = False,
    labels: options.LabelsFile = None,
    label_time: options.LabelTime = None,
    label_delay: options.LabelDelay = None,
    separator: Separator = None,
    decimal: DecimalMark = None,
    date_format: DateFormat = None,
) -> None:
    """Score every row of a file: score, risk, alert, reasons and error, in the file's order."""
    from fraudstream.model.model import Model
    from fraudstream.serving.batch_scoring import score_table
    from fraudstream.serving.file_history import compute_file_history
    from fraudstream.serving.served_model import ServedModel
    from fraudstream.serving.table_scoring import check_rule_fields
    from fraudstream.tables.table import Table
    from fraudstream.tables.writer import check_output_path
    from fraudstream.text import escape_control_characters
    from fraudstream_trainer.data.roles import select_output_identifier
    from fraudstream_trainer.progress import log_progress

    check_output_path(out, *filter(None, [file, model, history, labels, rules]))
    table, served = (
        Table(file, separator, decimal, date_format),
        ServedModel(Model.load(model), alert_rate).load_rules(rules),
    )
    if rules:
        check_rule_fields(table, served)
    identifier = select_output_identifier(table, served.metadata.id_path)
    history_options = options.build_history_options(
        table, history, allow_empty_history, labels, label_time, label_delay
    )
    file_history = compute_file_history(table, served, history_options)
    summary = score_table(
        table, served, identifier, out, file_history and file_history.columns, explain_all
    )
    for note in file_history.list_notes() if file_history else ():
        log_progress(note)
    for feature, count in summary.unseen_counts.most_common(5):
        log_progress(f"Scored with a value that the model doesn't know ({count:,}): {feature}")
    for error, count in summary.errors.most_common(5):
        log_progress(f"Not scored ({count:,}): {error}")
    counts = f"rows {summary.row_count:,}, alerts {summary.alert_count:,}"
    print(escape_control_characters(f"Wrote {out}: {counts}, errors {summary.errors.total():,}"))
