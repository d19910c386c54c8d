"""Scoring from Python, for teams that score inside their own service."""

import warnings
from collections.abc import Iterable, Mapping
from itertools import islice
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fraudstream.columns.batch import ColumnBatch, merge_batches
from fraudstream.columns.documents import DocumentReader
from fraudstream.columns.frames import read_frame
from fraudstream.columns.names import format_names
from fraudstream.decision.policy import Decision
from fraudstream.decision.scored_batch import ScoredBatch
from fraudstream.errors import UserError
from fraudstream.model.attribution import Reason
from fraudstream.model.features import Feature
from fraudstream.model.model import Model
from fraudstream.serving.history_access import HistoryAccess
from fraudstream.serving.served_model import ServedModel

if TYPE_CHECKING:
    from pandas import DataFrame

_FRAME_TYPES = {
    "decision": "string",
    "score": "float32",
    "risk": "Int64",
    "alert": "boolean",
    "error": "string",
}
_UNSEEN_FIELD_RECORDS = 200
_RECORDS_PER_BLOCK = 2000


class _ResultTuple(NamedTuple):
    score: float | None
    risk: int | None
    alert: bool | None
    reasons: tuple[Reason, ...]
    """Up to three features, for an alert."""
    error: str | None


class Result(_ResultTuple):
    """A record that can't be scored has an `error`, and None for its score, risk, alert and
    decision. `decision` and `rules` are not items of the tuple, so it unpacks into five names."""

    decision: Decision | None = None
    rules: tuple[str, ...] = ()
    """The names of the rules that matched."""

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, decision={self.decision!r}, rules={self.rules!r})"


class Scorer:
    """A loaded model. Threads may share one."""

    def __init__(
        self,
        path: str | PathLike[str],
        alert_rate: float | None = None,
        *,
        history_store: str | PathLike[str] | None = None,
        allow_empty_history: bool = False,
        rules: str | PathLike[str] | None = None,
    ) -> None:
        """`alert_rate` moves the threshold, to alert on that fraction of legitimate traffic.
        A model with history features needs `history_store`, a directory or a URL.
        `rules` is a rules file."""
        self._model = ServedModel(Model.load(Path(path)), alert_rate).load_rules(
            None if rules is None else Path(rules)
        )
        if self._model.history and history_store is None:
            raise UserError(f"The model {path} has history features, so it needs history_store")
        self._history = HistoryAccess(fspath(history_store or ""), allow_empty_history)
        self._history.check_model(self._model)
        self._reader = DocumentReader(self._model.fields)
        evaluator = self._model.policy.rules
        self._unseen_fields = list(evaluator.record_fields) if evaluator else []
        self._record_count = 0
        self.version: str = self._model.metadata.version
        self.kind: str = self._model.metadata.kind
        self.threshold: float = self._model.policy.threshold
        self.features: tuple[Feature, ...] = self._model.metadata.features

    def score(self, record: Mapping[str, Any], *, update_history: bool = False) -> Result:
        """With `update_history`, the record is added to the history store."""
        return self.score_many([record], update_history=update_history)[0]

    def score_many(
        self, records: Iterable[Mapping[str, Any]], *, update_history: bool = False
    ) -> list[Result]:
        """One result for each record, in order. An invalid record affects only its own."""
        if isinstance(records, Mapping | str) or hasattr(records, "columns"):
            raise TypeError("Use score for one record, and score_frame for a DataFrame")
        columns = self._read_records(records)
        if self._unseen_fields:
            self._warn_of_unseen_fields(columns)
        scored = self._score_columns(columns, update_history)
        results = list(map(Result, *self._model.list_results(scored), strict=True))
        decisions = scored.decisions.list_decisions(), scored.decisions.list_rule_names()
        for result, decision, rule_names in zip(results, *decisions, strict=True):
            result.decision, result.rules = decision, rule_names
        return results

    def score_frame(self, frame: DataFrame, *, update_history: bool = False) -> DataFrame:
        """A pandas DataFrame with the index of `frame`, and a column for each field of `Result`.
        It has `decision` and `rules` only if the scorer has rules."""
        import pandas as pd

        batch = read_frame(frame, self._model.fields)
        if self._model.policy.rules:
            from fraudstream.decision.checks import check_header

            check_header(self._model.evaluator, [(str(name),) for name in frame.columns])
        scored = self._score_columns(batch, update_history)
        results = dict(zip(Result._fields, self._model.list_results(scored), strict=True))
        if self._model.policy.rules:
            results["decision"] = scored.decisions.list_decisions()
            results["rules"] = scored.decisions.list_rule_names()
        columns = {
            name: pd.Series(values, dtype=_FRAME_TYPES.get(name, object))
            for name, values in results.items()
        }
        return pd.DataFrame(columns).set_axis(frame.index)

    def _read_records(self, records: Iterable[Mapping[str, Any]]) -> ColumnBatch:
        """In blocks, so that the records stay in the CPU cache while each column is parsed."""
        iterator, row_count = iter(records), 0
        parts: list[tuple[range, ColumnBatch]] = []
        while True:
            block = self._reader.read(islice(iterator, _RECORDS_PER_BLOCK))
            if block.row_count or not parts:
                parts.append((range(row_count, row_count + block.row_count), block))
            row_count += block.row_count
            if block.row_count < _RECORDS_PER_BLOCK:
                return merge_batches(parts, row_count)

    def _score_columns(self, columns: ColumnBatch, update_history: bool) -> ScoredBatch:
        history = self._history.compute_columns(self._model, columns, update_history)
        return self._model.score(columns, history)

    def _warn_of_unseen_fields(self, columns: ColumnBatch) -> None:
        """Not an error: without a header, a misspelt field can't be told from a rare one."""
        unseen = [f for f in self._unseen_fields if not columns.columns[f].is_valid.any()]
        self._record_count += columns.row_count
        is_due = self._record_count >= _UNSEEN_FIELD_RECORDS
        self._unseen_fields = [] if is_due else unseen
        if unseen and is_due:
            warnings.warn(
                f"The rules name {format_names(field.name for field in unseen)}, for which none "
                f"of {self._record_count:,} records had a value of the expected type",
                stacklevel=3,
            )
