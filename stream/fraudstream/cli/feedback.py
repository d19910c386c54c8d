"""`fraudstream feedback`"""

from typing import TYPE_CHECKING, Annotated

import typer

from fraudstream.cli import options
from fraudstream.cli.options import BootstrapServers, ClientConfigFile, ClientName, ModelFile
from fraudstream.cli.options import build_env_option as option

if TYPE_CHECKING:
    from fraudstream.feedback.quality import Quality

_DEFAULT_DELAY_SECONDS = 7 * 86_400


def run_command(
    model: ModelFile,
    labels_topic: Annotated[
        str, option("labels-topic", "The topic of labels. Created if it is missing.")
    ] = "fraud-labels",
    alerts_topic: Annotated[str, option("alerts-topic", "The topic of alerts.")] = "fraud-alerts",
    # These two have variables of their own, so that `run` can share the environment.
    dead_letter_topic: Annotated[
        str | None,
        typer.Option(
            envvar="FRAUDSTREAM_FEEDBACK_DEAD_LETTER_TOPIC",
            help="The topic for rejected labels.",
            show_default="the labels topic, with -dead-letter",
        ),
    ] = None,
    group: Annotated[
        str, typer.Option(envvar="FRAUDSTREAM_FEEDBACK_GROUP", help="The consumer group.")
    ] = "fraudstream-feedback",
    history_store: options.HistoryStore = options.DEFAULT_HISTORY_STORE,
    label_delay: Annotated[
        str | None,
        option(
            "label-delay",
            "The age at which a transaction is evaluated.",
            show_default="the model's, or 7d",
        ),
    ] = None,
    quality_window: Annotated[
        str, option("quality-window", "The period that precision and recall cover.")
    ] = "30d",
    id_field: options.IdField = None,
    field: Annotated[
        list[str] | None, option("field", "A label record's field: NAME=path.in.record.")
    ] = None,
    schema_registry: options.SchemaRegistry = None,
    envelope: options.Envelope = None,
    metrics: options.MetricsAddress = "127.0.0.1:8001",
    until_idle: options.UntilIdle = None,
    bootstrap_servers: BootstrapServers = None,
    client: ClientName = "kafka-python",
    client_config: ClientConfigFile = None,
) -> None:
    """Consume labels into the history store, and measure live precision and recall.

    Every option can also come from the environment: --labels-topic is FRAUDSTREAM_LABELS_TOPIC.
    """
    from contextlib import closing
    from functools import partial

    from fraudstream.durations import parse_duration
    from fraudstream.feedback.metrics import FeedbackMetrics
    from fraudstream.feedback.processor import FeedbackProcessor
    from fraudstream.feedback.settings import FeedbackSettings
    from fraudstream.history.online import History
    from fraudstream.kafka.clients import connect
    from fraudstream.kafka.config import ClientConfig
    from fraudstream.model.model import Model
    from fraudstream.monitoring.logs import configure_logging
    from fraudstream.monitoring.server import serve_metrics
    from fraudstream.runtime.launch import create_model_loader
    from fraudstream.runtime.shutdown import Shutdown
    from fraudstream.serving.field_map import FieldMap

    metadata = Model.load(model).metadata
    delay_seconds = metadata.history.label_delay if metadata.history else None
    if label_delay is not None:
        delay_seconds = parse_duration(label_delay)
    settings = FeedbackSettings(
        labels_topic=labels_topic,
        alerts_topic=alerts_topic,
        dead_letter_topic=dead_letter_topic or f"{labels_topic}-dead-letter",
        group=group,
        label_delay_seconds=_DEFAULT_DELAY_SECONDS if delay_seconds is None else delay_seconds,
        window_seconds=parse_duration(quality_window),
        until_idle=until_idle,
    )
    config = ClientConfig.from_options(bootstrap_servers, client, client_config)
    fields = FieldMap.from_options(field or [], id_field, [])
    loader = create_model_loader(fields, None, schema_registry, config, labels_topic, envelope)
    history, feedback_metrics = History.open(history_store, create=True), FeedbackMetrics()
    configure_logging()
    shutdown = Shutdown()
    shutdown.install_signal_handlers()
    serve_metrics(metrics, feedback_metrics.registry, feedback_metrics.health)
    with closing(history.store):
        FeedbackProcessor(
            partial(connect, config), settings, metadata, loader, history, feedback_metrics
        ).run(shutdown)
    _print_quality(feedback_metrics.quality)


def _print_quality(quality: Quality) -> None:
    from fraudstream.text import escape_control_characters

    ratios = [(f"Precision of {name}", r, "alerts") for name, r in quality.precision.items()]
    for title, (matched, total), unit in [*ratios, ("Recall", quality.recall, "frauds")]:
        if total:
            line = f"{title}: {matched / total:.3f} ({matched:,} of {total:,} {unit})"
            print(escape_control_characters(line))
