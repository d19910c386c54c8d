"""`fraudstream train`: fits a model to a table."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from fraudstream.cli import options
from fraudstream.cli.options import DateFormat, DecimalMark, Separator, TableFile


def _build_option(panel: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


def _build_column_option(help: str) -> Any:
    return _build_option("Columns", help, "COLUMN")


Label = Annotated[str | None, _build_column_option("The label: 1 for fraud, 0 for legitimate.")]
BlankLabel = Annotated[
    Literal["legit", "unknown"] | None, _build_option("Columns", "What an empty label means.")
]
Report = Annotated[Path | None, typer.Option(help="Write an HTML report here.")]


def run_command(
    file: TableFile,
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    force: Annotated[bool, typer.Option("--force", help="Replace an existing model.")] = False,
    if_missing: Annotated[
        bool, typer.Option("--if-missing", help="Leave an existing model as it is, and succeed.")
    ] = False,
    skip_checks: Annotated[
        bool, typer.Option("--skip-checks", help="Write a model that fails the quality gate.")
    ] = False,
    report: Report = None,
    held_out: Annotated[Path | None, typer.Option(help="Write the held-out rows here.")] = None,
    kind: Annotated[
        Literal["auto", "autoencoder", "hybrid", "trees", "classifier"] | None,
        _build_option(
            "Model", "auto, the default, selects the kind that does best on validation rows."
        ),
    ] = None,
    recipe: Annotated[
        str | None,
        _build_option(
            "Model",
            "classic, sparse-hybrid, small-classifier, two-d, two-d-deep, or a TOML file.",
            "NAME|FILE",
        ),
    ] = None,
    test_share: Annotated[
        float | None, _build_option("Model", "The fraction of rows to hold out; 0.2 by default.")
    ] = None,
    seed: Annotated[
        int | None, _build_option("Model", "The same seed gives the same model.")
    ] = None,
    logdir: Annotated[Path | None, _build_option("Model", "Write TensorBoard events here.")] = None,
    label: Label = None,
    blank_label: BlankLabel = None,
    keep_immature_labels: Annotated[
        bool,
        typer.Option("--keep-immature-labels", help="Keep a last period with almost no frauds."),
    ] = False,
    time: Annotated[
        str | None, _build_column_option("The time, by which the latest rows are held out.")
    ] = None,
    id: Annotated[str | None, _build_column_option("The transaction's identifier.")] = None,
    card: Annotated[str | None, _build_column_option("The card or the customer.")] = None,
    merchant: Annotated[str | None, _build_column_option("The merchant or the terminal.")] = None,
    amount: Annotated[str | None, _build_column_option("The transaction amount.")] = None,
    entity: Annotated[
        list[str] | None, _build_column_option("Another entity with a history, such as the device.")
    ] = None,
    no_history: Annotated[
        bool, typer.Option("--no-history", help="Build no card or merchant history features.")
    ] = False,
    history: options.HistoryFile = None,
    labels: options.LabelsFile = None,
    label_time: options.LabelTime = None,
    label_delay: options.LabelDelay = None,
    allow_column: Annotated[
        list[str] | None, _build_column_option("Add an ignored column to the features.")
    ] = None,
    feature: Annotated[
        list[str] | None, _build_column_option("Use only these columns as features.")
    ] = None,
    drop: Annotated[list[str] | None, _build_column_option("Exclude this column.")] = None,
    categorical: Annotated[
        list[str] | None, _build_column_option("Treat this numeric column as categorical.")
    ] = None,
    alert_rate: Annotated[
        float | None,
        _build_option("Threshold", "Alert on this fraction of legitimate rows; 0.002 by default."),
    ] = None,
    recall: Annotated[
        float | None, _build_option("Threshold", "Detect this fraction of frauds.")
    ] = None,
    threshold: Annotated[
        float | None, _build_option("Threshold", "Alert above this score.")
    ] = None,
    separator: Separator = None,
    decimal: DecimalMark = None,
    date_format: DateFormat = None,
) -> None:
    """Fit a model to a table of transactions, and write it as one ONNX file."""
    from fraudstream.errors import UserError, require_extra
    from fraudstream_trainer.outputs import OutputPaths
    from fraudstream_trainer.progress import log_progress

    if force and if_missing:
        raise UserError("Give only one of --force and --if-missing.")
    outputs = OutputPaths(out, report, held_out, logdir, overwrite=force)
    if if_missing and out.is_file() and (held_out is None or held_out.is_file()):
        log_progress(f"{out} already exists.")
        return
    require_extra("train", "train")

    from fraudstream.cli.training import run_training
    from fraudstream.tables.table import Table
    from fraudstream_trainer.data.roles import RoleOptions
    from fraudstream_trainer.recipe import load_recipe

    threshold_options = {"alert_rate": alert_rate, "recall": recall, "threshold": threshold}
    settings = load_recipe(
        recipe,
        kind=kind,
        seed=seed,
        test_share=test_share,
        keep_immature_labels=keep_immature_labels or None,
        **threshold_options,
    )
    keep_model = if_missing and out.is_file()
    outputs.validate(list(filter(None, [file, history, labels])), keep_model=keep_model)
    table = Table(file, separator, decimal, date_format)
    # A recipe serves many tables, so it may name a column that this one lacks or --drop excludes.
    dropped = set(map(table.find, drop or ()))
    recipe_columns = [
        name for name in settings.allow_column if table.find(name) not in {None, *dropped}
    ]
    role_options = RoleOptions(
        label=label,
        time=time,
        id=id,
        card=card,
        merchant=merchant,
        amount=amount,
        entities=entity or (),
        label_time=label_time,
        use_history=not (no_history or feature),
        allow=[*recipe_columns, *(allow_column or ())],
        features=feature or (),
        drop=drop or (),
        categorical=categorical or (),
    )
    run_training(
        table,
        role_options,
        blank_label,
        options.build_history_options(table, history, False, labels, label_time, label_delay),
        settings,
        outputs,
        keep_model=keep_model,
        skip_checks=skip_checks,
    )
