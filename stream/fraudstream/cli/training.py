"""The steps of `train` and `evaluate`. TensorFlow and matplotlib are imported on first use."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from fraudstream.cli import summary
from fraudstream.cli.terminal import print_lines
from fraudstream.errors import UserError
from fraudstream.files import write_atomically
from fraudstream.model.model import Model
from fraudstream.serving.file_history import HistoryOptions, compute_file_history
from fraudstream.serving.served_model import ServedModel
from fraudstream.serving.table_scoring import check_rule_fields
from fraudstream.tables.rows import copy_rows
from fraudstream.tables.table import Table
from fraudstream.tables.writer import check_output_path
from fraudstream_trainer.data.dataset import Dataset
from fraudstream_trainer.data.preparation import prepare_dataset, read_dataset
from fraudstream_trainer.data.roles import RoleOptions
from fraudstream_trainer.data.rows import BlankLabel, describe_missing_label, read_label_file
from fraudstream_trainer.evaluation.backtest import Backtest
from fraudstream_trainer.evaluation.comparison import Comparison, compare_models
from fraudstream_trainer.evaluation.evaluator import assign_evaluation_roles, evaluate_table
from fraudstream_trainer.evaluation.gate import check_quality
from fraudstream_trainer.evaluation.metrics import Evaluation
from fraudstream_trainer.evaluation.periods import PeriodResults, compute_period_results
from fraudstream_trainer.outputs import OutputPaths
from fraudstream_trainer.progress import log_progress
from fraudstream_trainer.recipe import Recipe


def run_training(
    table: Table,
    role_options: RoleOptions,
    blank_label: BlankLabel | None,
    history_options: HistoryOptions,
    recipe: Recipe,
    outputs: OutputPaths,
    *,
    keep_model: bool = False,
    skip_checks: bool = False,
) -> None:
    if outputs.held_out:
        check_output_path(outputs.held_out, table.path)
        if not recipe.test_share:
            raise UserError("--held-out needs a --test-share above 0.")
    log_progress(f"Reading {table.path}")

    def load_dataset(recipe: Recipe) -> Dataset:
        return prepare_dataset(
            read_dataset(table, role_options, blank_label, history_options, recipe), recipe
        )

    dataset = load_dataset(recipe)
    if keep_model and outputs.held_out:
        copy_rows(table, dataset.split.test, outputs.held_out)
        log_progress(f"{outputs.model} already exists. Wrote {outputs.held_out}")
        return
    summary.print_roles(dataset.roles)
    print_lines(*summary.describe_history(dataset))

    log_progress("Starting TensorFlow")
    from fraudstream_trainer.training import train_and_evaluate_model

    result = train_and_evaluate_model(dataset, recipe, outputs.logdir)
    metadata = result.evaluation.model.metadata
    validation_ap = metadata.training.validation_ap
    if validation_ap and metadata.history and metadata.kind == "autoencoder":
        # `auto` compared the kinds on the trees' features, in most of which rare is not suspicious.
        log_progress("Selected the autoencoder, which has its own history features")
        del dataset, result  # Frees the matrix.
        autoencoder = msgspec.structs.replace(recipe, kind="autoencoder")
        dataset = load_dataset(autoencoder)
        print_lines(*summary.describe_history(dataset))
        result = train_and_evaluate_model(dataset, autoencoder, outputs.logdir, validation_ap)
    content, evaluation, validation_scores = result
    source = summary.describe_test_rows(dataset)
    notes = list(summary.iter_training_notes(dataset, recipe, evaluation))
    summary.print_metrics(evaluation, source)
    print_lines(*notes)
    if len(dataset.split.test) and not skip_checks:
        check_quality(validation_scores, evaluation)

    outputs.check_overwrite()
    if outputs.held_out:
        copy_rows(table, dataset.split.test, outputs.held_out)
    with write_atomically(outputs.model) as temporary_path:
        temporary_path.write_bytes(content)
    if outputs.report:
        _write_report(outputs.report, evaluation, f"{table.path.name}: {source}", notes)
    written = filter(None, [outputs.model, outputs.held_out, outputs.report])
    print_lines(f"Wrote {', '.join(map(str, written))}")


def run_evaluation(
    table: Table,
    models: Sequence[Model],
    label: str | None,
    blank_label: BlankLabel | None,
    history_options: HistoryOptions,
    report_path: Path | None,
    *,
    as_json: bool,
    top_cards: int,
    alert_rate: float | None,
    rules: Path | None,
) -> None:
    """`models[1]`, if present, is compared with `models[0]`."""
    definition = models[0].metadata.history
    label_time = history_options.label_time or (
        definition.label_time_column if definition else None
    )
    roles, label_file = read_label_file(
        assign_evaluation_roles(models[0], table, label),
        replace(history_options, label_time=label_time),
    )
    if len(models) > 1 and roles.label is None:
        raise UserError(f"--against needs labels. {describe_missing_label(roles)}")
    first = ServedModel(models[0], alert_rate).load_rules(rules)
    if rules:
        check_rule_fields(table, first)
    evaluations, history_notes, backtest = [], [], None
    for served in (first, *map(ServedModel, models[1:])):
        # The other model may name other columns of the label file.
        history = compute_file_history(
            table, served, history_options, label_file if served is first else None
        )
        columns = history and history.columns
        evaluation, rule_results = evaluate_table(
            served, table, roles, blank_label, label_file, columns
        )
        evaluations.append(replace(evaluation, alert_rate=alert_rate))
        backtest = backtest or rule_results
        history_notes += history.list_notes() if history else []
    evaluation = evaluations[0]
    comparison = compare_models(*evaluations) if len(models) > 1 else None
    notes = [*summary.iter_evaluation_notes(roles, *evaluations), *dict.fromkeys(history_notes)]
    periods = compute_period_results(evaluation, top_cards)
    if as_json:
        print(
            json.dumps(
                summary.build_json_summary(evaluation, comparison, periods, backtest), indent=2
            )
        )
        for note in notes:
            log_progress(note)
    else:
        summary.print_metrics(evaluation, str(table.path))
        summary.print_periods(periods)
        if comparison:
            summary.print_comparison(comparison)
        if backtest:
            summary.print_backtest(backtest)
        print_lines(summary.describe_drift(evaluation), *notes)
    if report_path:
        _write_report(
            report_path, evaluation, table.path.name, notes, comparison, periods, backtest
        )
        log_progress(f"Wrote {report_path}")


def _write_report(
    path: Path,
    evaluation: Evaluation,
    source: str,
    notes: list[str],
    comparison: Comparison | None = None,
    periods: PeriodResults | None = None,
    backtest: Backtest | None = None,
) -> None:
    log_progress("Rendering the report")
    from fraudstream_trainer.report.page import render_report

    page = render_report(evaluation, source, notes, comparison, periods, backtest)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")
