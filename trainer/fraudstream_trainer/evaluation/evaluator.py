"""Scores a matrix or a table with a model file, for evaluation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fraudstream.columns.errors import RowErrors
from fraudstream.decision.scored_batch import ScoredBatch
from fraudstream.errors import UserError
from fraudstream.history.blocks import HistoryColumns
from fraudstream.history.definition import CARD
from fraudstream.model.features import FeatureMatrix, Matrix
from fraudstream.model.model import Model, PredictionBatch
from fraudstream.serving.label_files import LabelFile
from fraudstream.serving.served_model import ServedModel
from fraudstream.serving.table_scoring import iter_scored_batches
from fraudstream.tables.table import Table
from fraudstream_trainer.data.dataset import Dataset
from fraudstream_trainer.data.names import CARDS, find_by_name
from fraudstream_trainer.data.roles import RoleOptions, Roles, assign_roles
from fraudstream_trainer.data.rows import BlankLabel, RowMetadata, get_metadata_columns
from fraudstream_trainer.evaluation.backtest import Backtest, compute_backtest
from fraudstream_trainer.evaluation.metrics import Evaluation
from fraudstream_trainer.progress import log_progress


def build_evaluation(
    model: Model, matrix: Matrix, predictions: PredictionBatch, row_metadata: RowMetadata
) -> Evaluation:
    evaluation = Evaluation(model, matrix, row_metadata, predictions.scores, predictions.risk, 0)
    if not (errors := predictions.errors):
        return evaluation
    row = min(errors)
    first_error = f"In row {row_metadata.row_numbers[row]:,}, {errors[row].detail}."
    if not predictions.is_scored.any():
        raise UserError(f"No row could be scored. {first_error}")
    log_progress(f"Rejected rows, excluded from the metrics: {len(errors):,}. {first_error}")
    return evaluation.select_rows(predictions.is_scored)


def evaluate_held_out(model: Model, dataset: Dataset) -> Evaluation:
    """Evaluate on the test rows, or on the training rows if the test set is empty."""
    split = dataset.split
    rows = split.test if len(split.test) else split.training
    # In a file that is in time order, the test rows are contiguous and need no copy.
    is_contiguous = len(rows) and (np.diff(rows) == 1).all()
    matrix = dataset.matrix[rows[0] : rows[-1] + 1] if is_contiguous else dataset.matrix[rows]
    predictions = model.predict(FeatureMatrix(matrix, {}))
    return build_evaluation(model, matrix, predictions, dataset.row_metadata.select_rows(rows))


def assign_evaluation_roles(model: Model, table: Table, label: str | None) -> Roles:
    """The label, time, identifier and card default to the columns that training used."""
    training = model.metadata.training

    def find_name(name: str | None) -> str | None:
        return name if name and table.find(name) else None

    label, time = label or find_name(training.label_column), find_name(training.time_column)
    identifier = find_name(".".join(model.metadata.id_path or ()))
    named = {table.find(name) for name in (label, time, identifier) if name}
    features = [
        c.name for f in model.metadata.features if (c := table.find(f.name)) and c not in named
    ]
    amount = table.find(training.amount_column or "")
    amount_name = (
        amount.name if amount and amount.type == "number" and not amount.has_invalid else None
    )
    history = model.metadata.history
    card = table.find(history.schema.entities[CARD].name) if history else None
    # Named explicitly, since `assign_roles` takes no dropped column for the card.
    card = card or find_by_name((c for c in table.columns if c.name in features), CARDS)
    options = RoleOptions(
        label=label,
        time=time,
        id=identifier,
        card=card.name if card else None,
        amount=amount_name,
        drop=features,
    )
    return assign_roles(table, options)


def evaluate_table(
    served: ServedModel,
    table: Table,
    roles: Roles,
    blank_label: BlankLabel | None,
    label_file: LabelFile | None,
    history: HistoryColumns | None,
) -> tuple[Evaluation, Backtest | None]:
    """The backtest is None unless `served` has rules."""
    fields = {name: table.get_field(c) for name, c in get_metadata_columns(roles).items()}
    errors: RowErrors = {}
    batches: list[ScoredBatch] = []
    parts: dict[str, list[NDArray[Any]]] = {name: [] for name in fields}
    row_count = 0
    for columns, scored in iter_scored_batches(table, served, history, list(fields.values())):
        table.check_cells(columns, row_count, list(fields.values()))
        errors |= {row_count + row: error for row, error in scored.predictions.errors.items()}
        batches.append(scored)
        for name, field in fields.items():
            parts[name].append(columns.columns[field].values)
        row_count += columns.row_count
    if not row_count:
        raise UserError(f"{table.path} has no rows.")
    values = {name: np.concatenate(arrays) for name, arrays in parts.items()}
    row_metadata = RowMetadata.from_columns(row_count, values, roles, blank_label, label_file)
    predictions = PredictionBatch(
        scores=np.concatenate([batch.predictions.scores for batch in batches]),
        risk=np.concatenate([batch.predictions.risk for batch in batches]),
        errors=errors,
    )
    matrix = np.concatenate([batch.matrix for batch in batches])
    evaluation = build_evaluation(served.model, matrix, predictions, row_metadata)
    if not served.policy.rules:
        return evaluation, None
    rows, is_scored = evaluation.row_metadata, predictions.is_scored
    return evaluation, compute_backtest(
        served.evaluator.rule_set.rules,
        np.hstack([batch.decisions.matches for batch in batches])[:, is_scored],
        np.concatenate([batch.decisions.model_alerts for batch in batches])[is_scored],
        rows.labels,
        rows.amounts,
    )
