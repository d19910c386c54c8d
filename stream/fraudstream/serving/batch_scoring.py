"""Scores a file into a file, one batch at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fraudstream.columns.batch import Field
from fraudstream.columns.names import FieldPath
from fraudstream.decision.scored_batch import ScoredBatch
from fraudstream.errors import UserError
from fraudstream.history.blocks import HistoryColumns
from fraudstream.model.features import UNSEEN
from fraudstream.serving.served_model import ServedModel
from fraudstream.serving.table_scoring import iter_scored_batches
from fraudstream.tables.table import Table
from fraudstream.tables.writer import OutputType, write_table

_OUTPUT_TYPES: dict[FieldPath, OutputType] = {
    ("score",): "float32",
    ("risk",): "int32",
    ("alert",): "bool",
    ("reasons",): "string",
    ("error",): "string",
}
_RULE_OUTPUT_TYPES: dict[FieldPath, OutputType] = {("decision",): "string", ("rules",): "string"}


@dataclass
class ScoringSummary:
    row_count: int = 0
    alert_count: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    unseen_counts: Counter[str] = field(default_factory=Counter)
    """For each text feature, the rows whose value is not in its vocabulary."""

    def add(self, scored: ScoredBatch, model: ServedModel) -> None:
        self.row_count += len(scored.matrix)
        self.alert_count += int(scored.decisions.alerts.sum())
        self.errors.update(map(str, scored.predictions.errors.values()))
        for feature, values in zip(model.metadata.features, scored.matrix.T, strict=True):
            if feature.type == "text":
                is_unseen = (values == UNSEEN) & scored.predictions.is_scored
                self.unseen_counts += Counter({feature.name: int(is_unseen.sum())})


def score_table(
    table: Table,
    model: ServedModel,
    identifier: Field | None,
    output_path: Path,
    history: HistoryColumns | None = None,
    explain_all: bool = False,
) -> ScoringSummary:
    summary, id_fields = ScoringSummary(), [identifier] if identifier else []
    output_types = _OUTPUT_TYPES | (_RULE_OUTPUT_TYPES if model.policy.rules else {})

    def score_batches() -> Iterator[list[list[Any]]]:
        for columns, scored in iter_scored_batches(table, model, history, id_fields):
            summary.add(scored, model)
            ids = [columns.columns[id_field].values.tolist() for id_field in id_fields]
            *results, reasons, errors = model.list_results(scored, explain_all)
            texts = ["; ".join(r.format(digits=7) for r in row) if row else None for row in reasons]
            outputs = [*ids, *results, texts, errors]
            if model.policy.rules:
                names = ["; ".join(row) or None for row in scored.decisions.list_rule_names()]
                outputs += [scored.decisions.list_decisions(), names]
            yield outputs
        if summary.errors and summary.errors.total() == summary.row_count:
            cause, count = summary.errors.most_common(1)[0]
            raise UserError(
                f"No row of {table.path} could be scored. In {count:,} of them: {cause}"
            )

    id_types: dict[FieldPath, OutputType] = {
        ("id" if (f.name.lower(),) in output_types else f.name,): "string" for f in id_fields
    }
    write_table(output_path, id_types | output_types, score_batches(), escape_formulas=True)
    return summary
