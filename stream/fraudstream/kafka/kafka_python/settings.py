"""Translates librdkafka's property names into kafka-python's arguments."""

import ssl
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fraudstream.kafka.config import (
    CONNECT_TIMEOUT_SECONDS,
    FILE_PROPERTIES,
    REQUEST_TIMEOUT_SECONDS,
    ClientConfig,
)
from fraudstream.kafka.keystores import PEM_PROPERTIES, write_pem_files
from fraudstream.kafka.protocols import FatalKafkaError


def _create_enum_parser(*choices: str) -> Callable[[str], str]:
    def parse_choice(value: str) -> str:
        for choice in choices:
            if choice.lower() == value.lower():
                return choice
        raise ValueError(f"expected one of {', '.join(choices)}")

    return parse_choice


_CODEC = _create_enum_parser("none", "gzip", "snappy", "lz4", "zstd")
_ARGUMENTS: dict[str, tuple[str, Callable[[str], object]]] = {
    "client.id": ("client_id", str),
    "client.rack": ("client_rack", str),
    "security.protocol": (
        "security_protocol",
        _create_enum_parser("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    ),
    "sasl.mechanism": (
        "sasl_mechanism",
        _create_enum_parser("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"),
    ),
    "sasl.username": ("sasl_plain_username", str),
    "sasl.password": ("sasl_plain_password", str),
    "broker.version.fallback": ("api_version", lambda text: tuple(map(int, text.split(".")[:2]))),
    "session.timeout.ms": ("session_timeout_ms", int),
    "heartbeat.interval.ms": ("heartbeat_interval_ms", int),
    "max.poll.interval.ms": ("max_poll_interval_ms", int),
    "transaction.timeout.ms": ("transaction_timeout_ms", int),
    "retry.backoff.ms": ("retry_backoff_ms", int),
    "reconnect.backoff.ms": ("reconnect_backoff_ms", int),
    "reconnect.backoff.max.ms": ("reconnect_backoff_max_ms", int),
    "connections.max.idle.ms": ("connections_max_idle_ms", int),
    "topic.metadata.refresh.interval.ms": ("metadata_max_age_ms", int),
    "fetch.wait.max.ms": ("fetch_max_wait_ms", int),
    "fetch.min.bytes": ("fetch_min_bytes", int),
    "fetch.max.bytes": ("fetch_max_bytes", int),
    "max.partition.fetch.bytes": ("max_partition_fetch_bytes", int),
    "linger.ms": ("linger_ms", int),
    "compression.type": (
        "compression_type",
        lambda text: None if _CODEC(text) == "none" else _CODEC(text),
    ),
}
_TLS_PROPERTIES = {
    *FILE_PROPERTIES,
    "ssl.key.password",
    "ssl.endpoint.identification.algorithm",
    *PEM_PROPERTIES,
}
# With larger responses, resident memory grows during a long backlog.
_FETCH_BYTES = 3 * 1024 * 1024


def find_property_errors(properties: Mapping[str, str]) -> Iterator[str]:
    for name, value in properties.items():
        if name in _ARGUMENTS:
            try:
                _ARGUMENTS[name][1](value)
            except ValueError as error:
                yield f"Invalid {name} for kafka-python: {error}"
        elif name not in _TLS_PROPERTIES:
            yield f"kafka-python has no {name}; try --client librdkafka"
    protocol = properties.get("security.protocol", "").upper()
    if "SASL" in protocol and "sasl.mechanism" not in properties:
        yield "SASL needs sasl.mechanism and credentials"


class Arguments:
    def __init__(self, config: ClientConfig) -> None:
        properties = config.properties
        self._arguments: dict[str, Any] = {
            "bootstrap_servers": config.servers.split(","),
            "bootstrap_timeout_ms": int(CONNECT_TIMEOUT_SECONDS * 1000),
            "request_timeout_ms": int(REQUEST_TIMEOUT_SECONDS * 1000),
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
            "linger_ms": 5,
            "fetch_max_bytes": _FETCH_BYTES,
            # A busy partition is not refetched while a fetch of idle partitions is pending.
            "max_partition_fetch_bytes": _FETCH_BYTES,
        }
        for name in properties.keys() - _TLS_PROPERTIES:
            argument, convert = _ARGUMENTS[name]
            self._arguments[argument] = convert(properties[name])
        if "SSL" in self._arguments.get("security_protocol", ""):
            with write_pem_files(properties) as file_properties:
                self._arguments["ssl_context"] = _create_tls_context(file_properties)

    def create(self, client_class: Any, **overrides: Any) -> Any:
        names = self._arguments.keys() & client_class.DEFAULT_CONFIG.keys()
        return client_class(**{name: self._arguments[name] for name in names} | overrides)


def _create_tls_context(properties: dict[str, str]) -> ssl.SSLContext:
    """Built here because the client would report an unreadable file as a timeout."""
    property_names, ca_location = "ssl.ca.location", properties.get("ssl.ca.location")
    try:
        if ca_location and Path(ca_location).is_dir():
            context = ssl.create_default_context(capath=ca_location)
        else:
            context = ssl.create_default_context(cafile=ca_location)
        if certificate := properties.get("ssl.certificate.location"):
            property_names = "ssl.certificate.location with ssl.key.location and ssl.key.password"
            key, password = properties.get("ssl.key.location"), properties.get("ssl.key.password")
            context.load_cert_chain(certificate, key, password or "")
    except OSError as error:
        raise FatalKafkaError(f"Can't load {property_names}: {error}") from error
    # Strict mode rejects a CA without a key usage extension, which librdkafka and Java accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = properties.get("ssl.endpoint.identification.algorithm") != "none"
    return context
