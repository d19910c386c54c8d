"""Configuration and error classification shared by all librdkafka handles."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from fraudstream.kafka.config import ClientConfig
from fraudstream.kafka.protocols import (
    FatalKafkaError,
    OffsetOutOfRangeError,
    RecordTooLargeError,
    RetriableKafkaError,
    is_tls_handshake_failure,
)

_FATAL_ERRORS = {
    "_AUTHENTICATION",
    "_INVALID_ARG",
    "_UNSUPPORTED_FEATURE",
    "_BAD_COMPRESSION",
    "_BAD_MSG",
    "_NOT_IMPLEMENTED",
    "SASL_AUTHENTICATION_FAILED",
    "UNSUPPORTED_SASL_MECHANISM",
    "INVALID_SESSION_TIMEOUT",
    "INVALID_TRANSACTION_TIMEOUT",
    "INCONSISTENT_GROUP_PROTOCOL",
    "INVALID_RECORD",
    "INVALID_REPLICATION_FACTOR",
    "POLICY_VIOLATION",
}
_ERROR_TYPES: dict[str, type[RetriableKafkaError]] = {
    "_AUTO_OFFSET_RESET": OffsetOutOfRangeError,
    "MSG_SIZE_TOO_LARGE": RecordTooLargeError,
    "RECORD_LIST_TOO_LARGE": RecordTooLargeError,
}
# Even at log_level 0, librdkafka writes fatal errors to stderr. They are also raised.
_client_log = logging.getLogger("librdkafka")
_client_log.disabled = True


def translate_error(error: KafkaError, action: str) -> FatalKafkaError | RetriableKafkaError:
    name, message = error.name(), f"Can't {action}: {error.str()}"
    is_fatal = name in _FATAL_ERRORS or name.endswith("AUTHORIZATION_FAILED")
    # A disconnect during the SASL exchange is also reported as _AUTHENTICATION.
    is_disconnect = name == "_AUTHENTICATION" and "transport failure" in message
    if (is_fatal and not is_disconnect) or is_tls_handshake_failure(error.str()):
        return FatalKafkaError(message)
    return _ERROR_TYPES.get(name, RetriableKafkaError)(message)


class Handle:
    def __init__(self, config: ClientConfig) -> None:
        self._config = config
        self._connection_error: KafkaError | None = None

    def _build_settings(self, **overrides: Any) -> dict[str, Any]:
        properties = self._config.properties
        properties.pop("broker.version.fallback", None)  # librdkafka uses ApiVersions.
        return {
            "socket.nagle.disable": True,
            "linger.ms": 5,
            "fetch.wait.max.ms": 250,
            "queued.max.messages.kbytes": 16 * 1024,
            "fetch.queue.backoff.ms": 10,
            # Bounds the delay after a failover. The client rejects a maximum below the minimum.
            "retry.backoff.max.ms": max(200, int(properties["retry.backoff.ms"])),
            **properties,
            "bootstrap.servers": self._config.servers,
            "allow.auto.create.topics": False,
            "log_level": 0,
            "logger": _client_log,
            "error_cb": self._on_error,
            **{name.replace("_", "."): value for name, value in overrides.items()},
        }

    def _on_error(self, error: KafkaError) -> None:
        if error.name() != "_ALL_BROKERS_DOWN":
            self._connection_error = error

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise translate_error(error.args[0], action) from error
        except SystemError as error:
            # The binding calls the remaining callbacks while a fatal error's exception is set.
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            if not isinstance(cause, KafkaException):
                raise
            raise translate_error(cause.args[0], action) from error
