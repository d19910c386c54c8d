"""`fraudstream export`"""

from pathlib import Path
from typing import Annotated

import typer

from fraudstream.cli.options import (
    BootstrapServers,
    ClientConfigFile,
    ClientName,
    Envelope,
    SchemaRegistry,
)
from fraudstream.errors import UserError, require_extra


def run_command(
    topic: Annotated[str, typer.Option(help="The topic to read.")],
    out: Annotated[Path, typer.Option(help="Output file: .parquet, .csv, .tsv or .jsonl.")],
    start: Annotated[
        str, typer.Option(help="Inclusive Kafka timestamp: earliest or an ISO time.")
    ] = "earliest",
    end: Annotated[
        str, typer.Option(help="Exclusive Kafka timestamp: latest or an ISO time.")
    ] = "latest",
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    schema_registry: SchemaRegistry = None,
    envelope: Envelope = None,
    bootstrap_servers: BootstrapServers = None,
    client: ClientName = "kafka-python",
    client_config: ClientConfigFile = None,
) -> None:
    """Write a time range of a topic's committed records to a file. Joins no group."""
    import signal
    import sys

    from fraudstream.kafka.config import ClientConfig, check_topic_name
    from fraudstream.kafka.reading import open_reader
    from fraudstream.monitoring.logs import configure_logging
    from fraudstream.tables.writer import check_output_path
    from fraudstream.text import escape_control_characters
    from fraudstream.tools.export import ExportOptions, export_topic

    configure_logging()
    check_topic_name(topic)
    start_time, end_time = _parse_range(start, end)
    check_output_path(out)
    if out.exists() and not force:
        raise UserError(f"{out} exists. Pass --force to replace it")
    config = ClientConfig.from_options(bootstrap_servers, client, client_config)
    read_framed = None
    if schema_registry:
        require_extra("--schema-registry", "registry")
        from fraudstream.serde.registry.reader import RegistryReader

        read_framed = RegistryReader(schema_registry, config.registry, topic).read_batch
    options = ExportOptions(
        start=start_time, end=end_time, read_framed=read_framed, envelope=envelope
    )
    # Unwinding the stack removes the temporary file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with open_reader(config, topic) as (consumer, partitions):
        row_count = export_topic(consumer, partitions, out, options)
    print(escape_control_characters(f"Wrote {row_count:,} records of {topic} to {out}"))


def _parse_range(start: str, end: str) -> tuple[int, int]:
    from fraudstream.kafka.protocols import EARLIEST, LATEST
    from fraudstream.runtime.settings import parse_start

    start_time = parse_start(start)
    try:
        end_time = parse_start(end)
    except UserError:
        raise UserError(
            f"--end takes latest or a time such as 2027-01-04T10:00Z, not '{end}'"
        ) from None
    if start_time == LATEST or end_time == EARLIEST or 0 <= end_time <= start_time:
        raise UserError(f"--start {start} must be before --end {end}")
    return start_time, end_time
