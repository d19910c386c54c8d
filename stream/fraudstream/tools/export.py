"""Writes a time range of a topic to a table file."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from fraudstream.columns.batch import Field
from fraudstream.columns.documents import DocumentReader, build_shape_error
from fraudstream.columns.errors import SKIPPED, RecordError, RejectReason
from fraudstream.columns.names import format_names
from fraudstream.errors import UserError
from fraudstream.kafka.protocols import EARLIEST, LATEST, Consumer, Offsets, RecordBatch
from fraudstream.kafka.reading import find_start_offsets, iter_batches
from fraudstream.serde.deserializer import FramedReader
from fraudstream.serde.envelopes import Envelope, detect_envelope, unwrap_record
from fraudstream.serde.framing import apply_schema_headers
from fraudstream.serde.parsing import parse_json
from fraudstream.tools.record_spool import RecordSpool

log = logging.getLogger(__name__)

_EPOCH = datetime.fromtimestamp(0, UTC)
_NO_REGISTRY = RecordError(
    RejectReason.UNKNOWN_SCHEMA, "the record starts with a zero byte: set --schema-registry"
)
_LABEL, _REPORTED_AT = (Field(name, (name,), "raw") for name in ("is_fraud", "reported_at"))


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    start: int = EARLIEST
    """Inclusive: EARLIEST, or a timestamp in milliseconds."""
    end: int = LATEST
    """Exclusive: LATEST, or a timestamp in milliseconds."""
    read_framed: FramedReader | None = None
    envelope: Envelope | None = None


def export_topic(consumer: Consumer, partitions: range, path: Path, options: ExportOptions) -> int:
    """Returns the number of rows written, and logs the counts of the records that were not."""
    end_offsets = consumer.list_offsets(partitions, LATEST)
    start_offsets = find_start_offsets(consumer, partitions, options.start)
    decoder = _RecordDecoder(options)
    # Beside the output, because the system's temporary directory may be in memory.
    with TemporaryFile(dir=path.parent) as file:
        spool = RecordSpool(file)
        # Timestamps need not rise with offsets, so no offset ends the range early.
        for batch in iter_batches(consumer, start_offsets, end_offsets):
            spool.append(decoder.decode(_select_records(batch, end_offsets, options)))
        decoder.log_counts()
        if not spool.row_count:
            raise UserError(f"The range has no readable record, so {path} was not written")
        if names := spool.write(path):
            log.warning(
                "Lists, objects or bytes were written as text in %s. The scorer rejects them as "
                "features, so pass these columns to train's --drop",
                format_names(names),
            )
    return spool.row_count


def _select_records(
    batch: RecordBatch, end_offsets: Offsets, options: ExportOptions
) -> list[tuple[bytes | None, int]]:
    """The value and timestamp of each record in the range."""
    values = apply_schema_headers(batch) if options.read_framed else batch.values
    return [
        (value, timestamp)
        for value, timestamp, (partition, offset) in zip(
            values, batch.timestamps, batch.offsets(), strict=True
        )
        if offset < end_offsets[partition]
        and timestamp >= options.start
        and (options.end == LATEST or timestamp < options.end)
    ]


class _RecordDecoder:
    """Decodes whole documents, where the scorer's deserializer reads only the requested fields."""

    def __init__(self, options: ExportOptions) -> None:
        self._read_framed, self._envelope = options.read_framed, options.envelope
        self._error_counts: Counter[RecordError] = Counter()
        self._envelope_counts: Counter[str] = Counter()
        self._label_reader = DocumentReader([_LABEL])
        self._report_time_reader = DocumentReader([_REPORTED_AT])

    def decode(self, records: list[tuple[bytes | None, int]]) -> Iterator[dict[str, Any]]:
        values = [value for value, _ in records]
        contents = self._read_framed(values) if self._read_framed else values
        for content, (value, timestamp) in zip(contents, records, strict=True):
            if value and value[0] == 0 and not self._read_framed:
                content = _NO_REGISTRY
            elif self._envelope:
                content = unwrap_record(self._envelope, content)
            document = parse_json(content) if isinstance(content, bytes | None) else content
            if not isinstance(document, dict):
                self._error_counts[build_shape_error(document)] += 1
                continue
            if hint := detect_envelope(document):
                self._envelope_counts[hint.detail] += 1
            if timestamp >= 0 and self._label_reader.has_any_field(document):
                self._fill_report_time(document, timestamp)
            yield document

    def _fill_report_time(self, document: dict[str, Any], timestamp: int) -> None:
        """A label's `reported_at` defaults to the record's timestamp, which a file would lose."""
        if self._report_time_reader.read([document]).columns[_REPORTED_AT].values[0] is None:
            with suppress(OverflowError):
                document[_REPORTED_AT.name] = (
                    _EPOCH + timedelta(milliseconds=timestamp)
                ).isoformat()

    def log_counts(self) -> None:
        for error, count in self._error_counts.most_common():
            if error is SKIPPED:
                log.info("Skipped %d change events that are not inserts", count)
            else:
                log.warning("Left out %d unreadable records (%s)", count, error)
        for detail, count in self._envelope_counts.items():
            log.warning("Exported %d records with their envelope (%s)", count, detail)
