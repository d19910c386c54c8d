"""Decodes alerts into the records of the journal."""

import numpy as np

from fraudstream.columns.batch import Field
from fraudstream.feedback.journal import ALERT_RECORD
from fraudstream.feedback.times import NO_TIME, convert_times
from fraudstream.history.events import Events, Hasher
from fraudstream.kafka.protocols import RecordBatch
from fraudstream.serde.deserializer import Deserializer

_FIELDS = (
    Field("transaction_id", ("transaction_id",), "identifier"),
    Field("model", ("model",), "identifier"),
    Field("score", ("score",), "number"),
    Field("threshold", ("threshold",), "number"),
    Field("transaction_time", ("transaction_time",), "time"),
    Field("event_time", ("event_time",), "time"),
)


class AlertDecoder:
    def __init__(self, hasher: Hasher) -> None:
        self._hasher, self._deserializer = hasher, Deserializer(_FIELDS)

    def decode_batch(self, batch: RecordBatch) -> Events:
        """Omits alerts that only a rule raised, and those without an identifier or a time."""
        columns = self._deserializer.deserialize_batch(batch.values).columns
        ids, versions, scores, thresholds, transaction_times, timestamps = (
            columns[field] for field in _FIELDS
        )
        times = np.where(
            transaction_times.is_valid,
            convert_times(transaction_times, min_seconds=0),
            convert_times(timestamps),
        )
        mask = ids.is_valid & versions.is_valid & (times != NO_TIME)
        mask &= scores.values > thresholds.values
        records = np.zeros(mask.sum(), ALERT_RECORD)
        records["time"] = times[mask]
        records["id"] = self._hasher.hash_texts("id", ids.values[mask].tolist())
        records["version"] = [version.encode() for version in versions.values[mask]]
        return records
