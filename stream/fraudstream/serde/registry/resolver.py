"""Caches schemas, and decides when "not found" is evidence of a bad record.

A registry also reports "not found" while it lags or loads, and Karapace does so when it denies
access. An id is therefore rejected only if it stays unknown while another id resolves.
"""

import logging
import time
from collections import deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from cachetools import TTLCache

from fraudstream.columns.errors import RecordError, RejectReason
from fraudstream.errors import UserError
from fraudstream.serde.parsing import RegistryUnavailableError
from fraudstream.serde.registry.avro import build_avro_codec
from fraudstream.serde.registry.client import (
    RegistryClient,
    SchemaKey,
    SchemaNotFoundError,
    WriterSchema,
)
from fraudstream.serde.registry.columns import Codec
from fraudstream.serde.registry.protobuf import build_protobuf_codecs

log = logging.getLogger(__name__)

RETRY_SECONDS, BURST_RETRY_SECONDS, RETRY_INTERVAL_SECONDS = 15.0, 1.0, 0.5
RECHECK_SECONDS = 10.0
_HISTORY_SECONDS = 600
_MAX_FULL_RETRIES = 3  # Per _HISTORY_SECONDS, which bounds the delay that bogus ids can cause.
_MAX_REJECTED_IDS, _UNKNOWN_ID_BURST = 10_000, 20
_MAX_ISOLATED_RECORDS = 100

NOT_FOUND = RecordError(
    RejectReason.UNKNOWN_SCHEMA, "the registry does not have the record's schema"
)
_INVALID_SCHEMA = RecordError(RejectReason.UNKNOWN_SCHEMA, "the record's schema cannot be parsed")


class CompiledSchema(NamedTuple):
    schema_type: str
    codecs: Mapping[tuple[int, ...], Codec]
    """By Protobuf message indexes. Avro and JSON have one codec, under the empty tuple."""


class SchemaResolver:
    def __init__(self, client: RegistryClient) -> None:
        self._client = client
        self._schemas: dict[SchemaKey, CompiledSchema | RecordError] = {}
        self._rejected_at: TTLCache[SchemaKey, float] = TTLCache(
            _MAX_REJECTED_IDS, _HISTORY_SECONDS
        )
        self._retry_expiry_times = deque([-float("inf")] * _MAX_FULL_RETRIES, _MAX_FULL_RETRIES)

    def get_schema(self, key: SchemaKey) -> CompiledSchema | RecordError:
        """Return the result of an earlier `resolve`."""
        return self._schemas.get(key, NOT_FOUND)

    def resolve(self, record_counts: Mapping[SchemaKey, int]) -> None:
        """Fetch the uncached schemas, and block for up to RETRY_SECONDS to retry unknown ones."""
        started = time.monotonic()
        is_burst = started - self._retry_expiry_times[0] < _HISTORY_SECONDS
        deadline = started + (BURST_RETRY_SECONDS if is_burst else RETRY_SECONDS)
        missing: list[SchemaKey] = list(record_counts)
        while missing := self._fetch_schemas(missing):
            self._require_working_registry(missing[0], sum(map(record_counts.__getitem__, missing)))
            if all(key in self._rejected_at for key in missing):
                break
            if time.monotonic() >= deadline:
                self._retry_expiry_times.append(time.monotonic())
                break
            time.sleep(RETRY_INTERVAL_SECONDS)
        self._rejected_at.update(dict.fromkeys(missing, time.monotonic()))

    def _fetch_schemas(self, keys: Iterable[SchemaKey]) -> list[SchemaKey]:
        """Return the keys that the registry reported as not found."""
        missing: list[SchemaKey] = []
        for key in keys:
            if self._should_fetch(key, len(missing) + len(self._rejected_at)):
                try:
                    self._schemas[key] = _compile_schema(key, self._client.fetch_schema(key))
                except SchemaNotFoundError:
                    missing.append(key)
        return missing

    def _should_fetch(self, key: SchemaKey, unknown_id_count: int) -> bool:
        rejected_at = self._rejected_at.get(key, -float("inf"))
        if key in self._schemas or time.monotonic() - rejected_at < RECHECK_SECONDS:
            return False
        # Each unframed binary record that starts with a zero byte yields a new, large id.
        id_limit = 2**31 if unknown_id_count < _UNKNOWN_ID_BURST else 2**24
        return not isinstance(key.schema_id, int) or key.schema_id < id_limit

    def _require_working_registry(self, key: SchemaKey, record_count: int) -> None:
        if self._schemas and self._client.has_schema(next(reversed(self._schemas))):
            return
        if self._client.has_latest_schema(key.subject):
            return
        # Access may be denied for this subject only, so another subject is weak evidence.
        if record_count <= _MAX_ISOLATED_RECORDS and self._client.has_latest_schema(None):
            return
        raise RegistryUnavailableError(
            f"The schema registry has neither schema {key.schema_id} nor another schema of "
            f"subject {key.subject}. It may be loading, denying access, or the wrong registry"
        )


def _compile_schema(key: SchemaKey, schema: WriterSchema) -> CompiledSchema | RecordError:
    try:
        match schema.schema_type:
            case "JSON":
                return CompiledSchema("JSON", {(): Codec(bytes)})
            case "AVRO":
                codec = build_avro_codec(schema.text, schema.references)
                return CompiledSchema("AVRO", {(): codec})
            case "PROTOBUF":
                codecs = build_protobuf_codecs(schema.text, schema.references)
                return CompiledSchema("PROTOBUF", codecs)
        raise ValueError(f"unsupported schema type {schema.schema_type}")
    except UserError:
        raise
    except Exception as error:
        log.warning("Cannot parse schema %s (%.200r)", key.schema_id, error)
        return _INVALID_SCHEMA
