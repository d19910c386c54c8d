"""Client configuration: the defaults, overridden by the user's validated properties."""

import re
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Self

from fraudstream.errors import UserError, require_extra
from fraudstream.kafka.keystores import convert_stores
from fraudstream.kafka.properties import read_properties

DEFAULT_SERVERS = "localhost:9092"
CONNECT_TIMEOUT_SECONDS = 3.0
REQUEST_TIMEOUT_SECONDS = 10.0

_DEFAULTS = {
    "client.id": "fraudstream",
    # These bound how long a killed scorer keeps its partitions and blocks read_committed readers.
    "session.timeout.ms": "6000",
    "transaction.timeout.ms": "10000",
    "heartbeat.interval.ms": "1000",
    # Consecutive transactions retry on CONCURRENT_TRANSACTIONS, which adds to alert latency.
    "retry.backoff.ms": "5",
    "reconnect.backoff.max.ms": "500",
    "topic.metadata.refresh.interval.ms": "10000",
}
_RESERVED_PROPERTIES = {
    "group.id": "use --group",
    "auto.offset.reset": "use --start",
    "debug log_level": "the client's log can contain secrets",
    "acks request.required.acks enable.idempotence transactional.id isolation.level "
    "enable.auto.commit auto.commit.enable enable.auto.offset.store group.protocol "
    "partition.assignment.strategy partitioner enable.partition.eof allow.auto.create.topics "
    "delivery.report.only.error message.max.bytes batch.size": "the delivery guarantee needs it",
}
_RESERVED_REASONS = {
    name: reason for names, reason in _RESERVED_PROPERTIES.items() for name in names.split()
}
# Values that fraudstream and the clients use anyway.
_IMPLIED_VALUES = {
    "acks": ("all", "-1"),
    "request.required.acks": ("all", "-1"),
    "enable.idempotence": ("true",),
    "enable.auto.commit": ("false",),
    "isolation.level": ("read_committed",),
    "client.dns.lookup": ("use_all_dns_ips",),
}
FILE_PROPERTIES = ("ssl.ca.location", "ssl.certificate.location", "ssl.key.location")
_REGISTRY_PREFIXES = ("schema.registry.", "basic.auth.", "bearer.auth.")
_LISTENER_PREFIX = re.compile(r"^(SASL_)?(PLAINTEXT|SSL)://", re.IGNORECASE)
_SERVER = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:\d{1,5})?")
_TOPIC = re.compile(r"(?!\.\.?\Z)[A-Za-z0-9._-]{1,249}")


@dataclass(frozen=True)
class ClientConfig:
    servers: str
    client: str = "kafka-python"
    overrides: Mapping[str, str] = field(default_factory=dict, repr=False)
    registry: Mapping[str, str] = field(default_factory=dict, repr=False)
    process_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def from_options(cls, servers: str | None, client: str, file: Path | None) -> Self:
        """`servers` overrides the file's bootstrap.servers. One UserError lists all errors."""
        properties, errors = read_properties(file) if file else ({}, [])
        file_servers = properties.pop("bootstrap.servers", DEFAULT_SERVERS).replace("\\:", ":")
        source = "bootstrap.servers" if servers is None else "--bootstrap-servers"
        addresses = [
            _LISTENER_PREFIX.sub("", address.strip())
            for address in (file_servers if servers is None else servers).split(",")
        ]
        if not all(map(_SERVER.fullmatch, addresses)):
            errors.append(f"{source} takes host:port, or a comma-separated list")
        registry = {
            name.removeprefix("schema.registry."): properties.pop(name)
            for name in list(properties)
            if name.startswith(_REGISTRY_PREFIXES)
        }
        errors += convert_stores(properties) + convert_stores(registry, "schema.registry.")
        errors += _find_security_errors(properties, has_errors=bool(errors))
        overrides = {}
        for name, value in properties.items():
            if value.lower() in _IMPLIED_VALUES.get(name, ()):
                continue
            if error := _find_property_error(name, value):
                errors.append(error)
            else:
                overrides[name] = value
        errors += _find_client_errors(client, overrides) if overrides else ()
        if errors:
            raise UserError("\n  ".join(["Invalid Kafka client configuration:", *errors]))
        return cls(",".join(addresses), client, overrides, registry)

    @property
    def properties(self) -> dict[str, str]:
        return {**_DEFAULTS, **self.overrides}

    @property
    def transaction_timeout_seconds(self) -> float:
        return int(self.properties["transaction.timeout.ms"]) / 1000


def check_topic_name(topic: str) -> None:
    if not _TOPIC.fullmatch(topic):
        raise UserError(f"'{topic}' is not a topic name: use letters, digits, '.', '_' and '-'")


def _find_property_error(name: str, value: str) -> str | None:
    if name in _RESERVED_REASONS:
        return f"--client-config can't set {name}: {_RESERVED_REASONS[name]}"
    if name.endswith((".ms", ".bytes")) and not value.isdecimal():
        return f"{name} must be a non-negative integer"
    if name in FILE_PROPERTIES and not Path(value).exists():
        return f"{name} names {value}, which does not exist"
    return None


def _find_security_errors(properties: Mapping[str, str], has_errors: bool) -> Iterator[str]:
    """`has_errors`: the credentials may be in a property that was already reported."""
    protocol = properties.get("security.protocol", "PLAINTEXT").upper()
    for prefix, required in (("ssl.", "SSL"), ("sasl.", "SASL")):
        if required not in protocol and any(name.startswith(prefix) for name in properties):
            yield f"There are {prefix}* settings, which security.protocol={protocol} would ignore"
    mechanism = properties.get("sasl.mechanism", "").upper()
    has_credentials = properties.get("sasl.username") and properties.get("sasl.password")
    if mechanism.startswith(("PLAIN", "SCRAM-")) and not has_credentials and not has_errors:
        login_module = "plain.Plain" if mechanism == "PLAIN" else "scram.Scram"
        yield (
            f"{mechanism} needs credentials. Add sasl.username and sasl.password, or "
            f"sasl.jaas.config=org.apache.kafka.common.security.{login_module}LoginModule "
            'required username="USER" password="PASSWORD";'
        )


def _find_client_errors(client: str, properties: Mapping[str, str]) -> Iterator[str]:
    if client == "librdkafka":
        require_extra("--client librdkafka", "librdkafka")
    backend = import_module(f"fraudstream.kafka.{client.replace('-', '_')}.settings")
    yield from backend.find_property_errors(properties)
