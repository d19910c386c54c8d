"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from fraudstream.serving.file_history import HistoryOptions
    from fraudstream.tables.table import Table

DEFAULT_HISTORY_STORE = "fraudstream-history"


def build_env_option(name: str, help: str, **settings: Any) -> Any:
    """An option that FRAUDSTREAM_<NAME> can set too."""
    variable = "FRAUDSTREAM_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, show_envvar=False, help=help, **settings)


TableFile = Annotated[
    Path, typer.Argument(metavar="FILE", help="CSV, TSV, Parquet or JSON Lines; may be compressed.")
]
Separator = Annotated[
    str | None, typer.Option(help="The delimiter, where the file leaves it ambiguous.")
]
DecimalMark = Annotated[
    Literal[".", ","] | None,
    typer.Option("--decimal", help="The decimal mark, where the file leaves it ambiguous."),
]
DateFormat = Annotated[
    str | None,
    typer.Option(
        help="The format of the times, where the file leaves it ambiguous: day-first, month-first, "
        "spreadsheet, s, ms, us, ns, or a pattern such as %d/%m/%Y."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ModelFile = Annotated[Path, build_env_option("model", "The model file.")]

AlertRate = Annotated[
    float | None, typer.Option(help="Alert on this fraction of legitimate traffic.")
]
RulesFile = Annotated[
    Path | None, build_env_option("rules", "A TOML file of rules and lists.", metavar="FILE")
]
HistoryFile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Earlier transactions, used only as history. May overlap FILE."
    ),
]
AllowEmptyHistory = Annotated[
    bool, build_env_option("allow-empty-history", "Score even without earlier transactions.")
]
HistoryStore = Annotated[
    str,
    build_env_option("history-store", "A directory, or a valkey://, redis:// or rediss:// URL."),
]
LabelsFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Labels by transaction identifier. Others are legitimate."),
]
LabelTime = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="When each label was reported.")
]
LabelDelay = Annotated[
    str | None,
    typer.Option(metavar="DURATION", help="How long after a transaction its label arrives: 7d."),
]

BootstrapServers = Annotated[
    str | None,
    build_env_option(
        "bootstrap-servers",
        "Kafka brokers, as host:port,host:port.",
        show_default="bootstrap.servers in --client-config, or localhost:9092",
    ),
]
ClientName = Annotated[
    Literal["kafka-python", "librdkafka"], build_env_option("client", "The Kafka client to use.")
]
ClientConfigFile = Annotated[
    Path | None,
    build_env_option("client-config", "A Java or librdkafka .properties file: TLS, SASL."),
]
IdField = Annotated[str | None, build_env_option("id-field", "The field with the identifier.")]
SchemaRegistry = Annotated[
    str | None,
    build_env_option("schema-registry", "URL, for Avro, Protobuf or JSON Schema records."),
]
Envelope = Annotated[
    Literal["connect", "debezium"] | None,
    build_env_option("envelope", "Unwrap Kafka Connect records or Debezium change events."),
]
MetricsAddress = Annotated[
    str, build_env_option("metrics", "host:port for /metrics, /healthz and /readyz.")
]
UntilIdle = Annotated[
    float | None,
    build_env_option("until-idle", "Exit after this many seconds without lag or records.", min=0),
]


def build_history_options(
    table: Table,
    history: Path | None,
    allow_empty: bool,
    labels: Path | None,
    label_time: str | None,
    label_delay: str | None,
) -> HistoryOptions:
    from fraudstream.durations import parse_duration
    from fraudstream.serving.file_history import HistoryOptions

    return HistoryOptions(
        table.open_similar(history) if history else None,
        allow_empty,
        table.open_similar(labels) if labels else None,
        label_time,
        None if label_delay is None else parse_duration(label_delay),
    )
