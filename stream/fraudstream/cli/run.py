"""`fraudstream run`"""

from pathlib import Path
from typing import Annotated, Literal

from fraudstream.cli import options
from fraudstream.cli.options import BootstrapServers, ClientConfigFile, ClientName, ModelFile
from fraudstream.cli.options import build_env_option as option

_DEAD_LETTERS = "transactions-dead-letter"


def run_command(
    model: ModelFile,
    input_topic: Annotated[
        str, option("input-topic", "The topic of transactions.")
    ] = "transactions",
    alerts_topic: Annotated[str, option("alerts-topic", "The topic for alerts.")] = "fraud-alerts",
    dead_letter_topic: Annotated[
        str | None,
        option("dead-letter-topic", "The topic for rejected records.", show_default=_DEAD_LETTERS),
    ] = None,
    scores_topic: Annotated[
        str | None, option("scores-topic", "The topic for every transaction's score.")
    ] = None,
    group: Annotated[str, option("group", "The consumer group.")] = "fraudstream",
    start: Annotated[
        str, option("start", "A new group's start position: earliest, latest or an ISO time.")
    ] = "earliest",
    new_group: Annotated[
        bool, option("new-group", "Apply --start to a group that has lost its offsets.")
    ] = False,
    id_field: options.IdField = None,
    include: Annotated[
        list[str] | None, option("include", "A field to copy into alerts: PATH or NAME=PATH.")
    ] = None,
    field: Annotated[
        list[str] | None, option("field", "A feature's field: FEATURE=path.in.record.")
    ] = None,
    alert_rate: Annotated[
        float | None, option("alert-rate", "Alert on this fraction of legitimate traffic.")
    ] = None,
    shadow_model: Annotated[
        Path | None, option("shadow-model", "A model that scores but raises no alerts.")
    ] = None,
    rules: options.RulesFile = None,
    history_store: options.HistoryStore = options.DEFAULT_HISTORY_STORE,
    allow_empty_history: options.AllowEmptyHistory = False,
    skip_checks: Annotated[
        bool, option("skip-checks", "Start even if a changed model or rules file fails validation.")
    ] = False,
    keep_key: Annotated[bool, option("keep-key", "Use the input key for alerts.")] = False,
    delivery: Annotated[
        Literal["exactly-once", "at-least-once"],
        option("delivery", "at-least-once is for brokers without transactions."),
    ] = "exactly-once",
    schema_registry: options.SchemaRegistry = None,
    envelope: options.Envelope = None,
    metrics: options.MetricsAddress = "127.0.0.1:8000",
    until_idle: options.UntilIdle = None,
    dry_run: Annotated[
        int | None,
        option("dry-run", "Only report on this many of the latest records.", min=1, max=1_000_000),
    ] = None,
    bootstrap_servers: BootstrapServers = None,
    client: ClientName = "kafka-python",
    client_config: ClientConfigFile = None,
) -> None:
    """Score a Kafka topic and write alerts.

    Every option can also come from the environment: --input-topic is FRAUDSTREAM_INPUT_TOPIC.
    """
    from contextlib import suppress
    from functools import partial

    from fraudstream.errors import UnavailableError
    from fraudstream.kafka.config import ClientConfig
    from fraudstream.runtime.launch import create_model_loader, launch
    from fraudstream.runtime.settings import Settings, parse_start
    from fraudstream.serving.field_map import FieldMap
    from fraudstream.serving.history_access import HistoryAccess
    from fraudstream.serving.topics import Topics

    if dead_letter_topic is None:
        dead_letter_topic = _DEAD_LETTERS + ("-again" if input_topic == _DEAD_LETTERS else "")
    config = ClientConfig.from_options(bootstrap_servers, client, client_config)
    settings = Settings(
        topics=Topics(input_topic, alerts_topic, dead_letter_topic, scores_topic),
        group=group,
        start=parse_start(start),
        is_new_group=new_group,
        exactly_once=delivery == "exactly-once",
        transaction_timeout_seconds=config.transaction_timeout_seconds,
        skip_checks=skip_checks,
        keep_key=keep_key,
        until_idle=until_idle,
    )
    fields = FieldMap.from_options(field or [], id_field, include or [])
    history = HistoryAccess(history_store, allow_empty_history)
    create_loader = partial(
        create_model_loader,
        fields,
        alert_rate,
        schema_registry,
        config,
        input_topic,
        envelope,
        history,
    )
    loader = create_loader()
    served = loader.load(model)
    if shadow_model is None:  # A shadow model, which may be loaded later, can have other features.
        fields.check_names(served.metadata)
    if dry_run:
        from fraudstream.cli.dry_run import print_dry_run

        print_dry_run(config, input_topic, dry_run, served.load_rules(rules), loader)
    else:
        with suppress(UnavailableError):  # The stream processor then waits for the store.
            history.check_model(served)
        launch(config, settings, model, shadow_model, rules, create_loader, metrics)
