"""Serializes the alerts and score records of a scored batch."""

import hashlib
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import compress, repeat, starmap
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from fraudstream.columns.batch import ColumnBatch, Field, parse_column
from fraudstream.columns.values import parse_identifier
from fraudstream.decision.scored_batch import ScoredBatch
from fraudstream.kafka.protocols import ProducerRecord, RecordBatch
from fraudstream.model.attribution import Reason
from fraudstream.serde.messages import Alert, Score, ShadowScore, Source
from fraudstream.serde.parsing import encode_json

MAX_COPIED_BYTES = 1024
"""A larger key or included field is omitted, so that no input can make an alert unsendable."""

_EPOCH = datetime.fromtimestamp(0, UTC)


class OutputFields(NamedTuple):
    """What the outputs copy from the input record."""

    identifier: Field
    included: tuple[Field, ...]


class OutputBuilder(NamedTuple):
    batch: RecordBatch
    columns: ColumnBatch
    fields: OutputFields
    scored: ScoredBatch
    transaction_times: NDArray[np.int64] | None = None
    """In milliseconds, from a model with history features."""

    def build_alerts(
        self, reasons: Mapping[int, list[Reason]], topic: str, keep_key: bool
    ) -> list[ProducerRecord]:
        """One for each row in `reasons`."""
        batch, columns, predictions = self.batch, self.columns.columns, self.scored.predictions
        scored_at = _format_time(time.time_ns() // 1_000_000) or ""
        outputs: list[ProducerRecord] = []
        decisions = self.scored.decisions.select_rows(list(reasons))
        for (row, row_reasons), decision, rules in zip(
            reasons.items(), decisions.list_decisions(), decisions.list_rule_names(), strict=True
        ):
            record = batch.get_record(row)
            transaction_id = parse_identifier(columns[self.fields.identifier].values[row])
            identity = f"{batch.topic}/{record.partition}/{record.offset}/{record.timestamp}"
            alert = Alert(
                alert_id=hashlib.blake2b(identity.encode(), digest_size=8).hexdigest(),
                transaction_id=transaction_id,
                score=predictions.scores.item(row),
                threshold=self.scored.threshold,
                risk=predictions.risk.item(row),
                reasons=row_reasons,
                model=self.scored.model_version,
                source=Source(batch.topic, record.partition, record.offset),
                event_time=_format_time(record.timestamp),
                scored_at=scored_at,
                fields={f.name: _copy_value(columns[f].values[row]) for f in self.fields.included},
                decision=decision or UNSET,
                rules=rules,
            )
            if self.transaction_times is not None:
                alert.transaction_time = _format_time(self.transaction_times.item(row))
            key = transaction_id.encode() if transaction_id else None
            if keep_key and len(record.key or b"") <= MAX_COPIED_BYTES:
                key = record.key
            outputs.append((topic, key, encode_json(alert), None))
        return outputs

    def build_score_records(self, shadow: ScoredBatch | None, topic: str) -> list[ProducerRecord]:
        """Built column by column, so that no Python code runs per record."""
        field = self.fields.identifier
        raw_ids = self.columns.columns[field].values.tolist()
        ids = parse_column(field._replace(type="identifier"), raw_ids).values.tolist()
        sources = starmap(partial(Source, self.batch.topic), self.batch.offsets())
        records = map(
            Score,
            ids,
            *_list_result_columns(self.scored),
            sources,
            self.scored.decisions.list_decisions(),
            self.scored.decisions.list_rule_names(),
            _list_shadow_scores(shadow) if shadow else repeat(None),
            strict=False,
        )
        keys = [name and name.encode() for name in ids]
        outputs = zip(repeat(topic), keys, map(encode_json, records), repeat(None))
        return list(compress(outputs, self.scored.predictions.is_scored.tolist()))


def _list_result_columns(scored: ScoredBatch) -> list[Iterable[Any]]:
    """The score, risk, alert and model version."""
    arrays = scored.predictions.scores, scored.predictions.risk, scored.decisions.alerts
    return [*(array.tolist() for array in arrays), repeat(scored.model_version)]


def _list_shadow_scores(shadow: ScoredBatch) -> list[ShadowScore | None]:
    scores: list[ShadowScore | None] = list(
        map(ShadowScore, *_list_result_columns(shadow), strict=False)
    )
    for row in shadow.predictions.errors:
        scores[row] = None
    return scores


def _copy_value(value: object) -> msgspec.Raw | None:
    try:
        encoded = encode_json(value)
    except TypeError, ValueError, RecursionError:
        return None
    return msgspec.Raw(encoded) if len(encoded) <= MAX_COPIED_BYTES else None


def _format_time(milliseconds: int) -> str | None:
    try:
        moment = _EPOCH + timedelta(milliseconds=milliseconds)
    except OverflowError:
        return None
    return moment.isoformat(timespec="milliseconds")[:-6] + "Z" if milliseconds >= 0 else None
