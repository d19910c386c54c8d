"""`fraudstream replay`"""

from typing import Annotated

import typer

from fraudstream.cli.options import (
    BootstrapServers,
    ClientConfigFile,
    ClientName,
    DateFormat,
    DecimalMark,
    Separator,
    TableFile,
)
from fraudstream.errors import UserError

_LABEL_DELAY = "7d"


def run_command(
    file: TableFile,
    topic: Annotated[str, typer.Option(help="Created if it is missing.")] = "transactions",
    rate: Annotated[
        float | None, typer.Option(min=0.001, help="Rows a second.", show_default="unlimited")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Stop after this many rows.")] = None,
    loop: Annotated[
        bool,
        typer.Option(
            "--loop", help="Repeat with new ids, and later times for card data. Resumable."
        ),
    ] = False,
    label: Annotated[
        str | None, typer.Option(help="The label column, never sent, if its name is unusual.")
    ] = None,
    key: Annotated[
        str | None,
        typer.Option(help="The column whose hash is the record key.", show_default="the card"),
    ] = None,
    labels_topic: Annotated[
        str | None, typer.Option(help="Send a label record for each fraud to this topic.")
    ] = None,
    label_delay: Annotated[
        str | None,
        typer.Option(help="Transaction time from a fraud to its label.", show_default=_LABEL_DELAY),
    ] = None,
    entity: Annotated[
        list[str] | None, typer.Option(help="Another column to copy into label records.")
    ] = None,
    partitions: Annotated[int, typer.Option(min=1, help="For a topic that is created.")] = 6,
    separator: Separator = None,
    decimal: DecimalMark = None,
    date_format: DateFormat = None,
    bootstrap_servers: BootstrapServers = None,
    client: ClientName = "kafka-python",
    client_config: ClientConfigFile = None,
) -> None:
    """Send a file's rows to a topic as JSON, without their label."""
    import logging
    import time
    from contextlib import closing

    from fraudstream.cli.replay_sources import build_sources
    from fraudstream.durations import parse_duration
    from fraudstream.kafka.clients import connect
    from fraudstream.kafka.config import ClientConfig, check_topic_name
    from fraudstream.kafka.topics import compute_batch_bytes, ensure_topic, list_partitions
    from fraudstream.monitoring.logs import configure_logging
    from fraudstream.runtime.shutdown import Shutdown
    from fraudstream.tables.table import Table
    from fraudstream.tools.replay.resume import find_start_position
    from fraudstream.tools.replay.sending import ReplayOptions, Sender

    configure_logging()
    log = logging.getLogger(__name__)
    topics = [topic] if labels_topic is None else [topic, labels_topic]
    for name in topics:
        check_topic_name(name)
    if labels_topic == topic:
        raise UserError("--labels-topic must differ from --topic")
    if labels_topic is None and (label_delay or entity):
        raise UserError("--label-delay and --entity need --labels-topic")
    config = ClientConfig.from_options(bootstrap_servers, client, client_config)
    source, labels = build_sources(
        Table(file, separator, decimal, date_format),
        label=label,
        key=key,
        entities=entity or (),
        loop=loop,
        label_delay_seconds=parse_duration(label_delay or _LABEL_DELAY) if labels_topic else None,
    )
    options = ReplayOptions(
        topic=topic, labels_topic=labels_topic, rate=rate, limit=limit, loop=loop
    )
    shutdown = Shutdown()
    with closing(connect(config)) as cluster:
        is_resumable = loop and cluster.get_partition_count(topic)
        max_message_bytes = min(ensure_topic(cluster, name, partitions) for name in topics)
        batch_bytes = compute_batch_bytes(max_message_bytes)
        start = 0
        if is_resumable:
            with closing(cluster.create_consumer(topic, None)) as consumer:
                indices = list_partitions(cluster, topic)
                start = find_start_position(consumer, indices, source.timeline, time.time())
            pass_index, row = divmod(start, source.table.row_count)
            log.info("Starting at row %d of pass %d", row + 1, pass_index + 1)
        with closing(
            cluster.create_producer(None, batch_bytes, config.transaction_timeout_seconds)
        ) as producer:
            shutdown.install_signal_handlers()
            sent_count = Sender(producer, options, shutdown).send_rows(source, labels, start)
    log.info("Sent %d rows to %s", sent_count, topic)
