"""Constructs the stream processor and its dependencies, and runs it."""

import gc
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from fraudstream.errors import require_extra
from fraudstream.kafka.clients import connect
from fraudstream.kafka.config import ClientConfig
from fraudstream.kafka.protocols import Client
from fraudstream.monitoring.logs import configure_logging
from fraudstream.monitoring.metrics import Metrics
from fraudstream.monitoring.server import serve_metrics
from fraudstream.runtime.settings import Settings
from fraudstream.runtime.shutdown import Shutdown
from fraudstream.runtime.stream_processor import StreamProcessor
from fraudstream.serde.envelopes import Envelope
from fraudstream.serving.field_map import FieldMap
from fraudstream.serving.history_access import HistoryAccess
from fraudstream.serving.model_loader import ModelLoader
from fraudstream.serving.model_manager import ModelManager
from fraudstream.serving.recent_sample import read_recent_sample

log = logging.getLogger(__name__)

_GC_THRESHOLD = 50_000


def create_model_loader(
    fields: FieldMap,
    alert_rate: float | None,
    registry_url: str | None,
    config: ClientConfig,
    topic: str,
    envelope: Envelope | None = None,
    history_access: HistoryAccess | None = None,
) -> ModelLoader:
    read_framed = None
    if registry_url:
        require_extra("--schema-registry", "registry")
        from fraudstream.serde.registry.reader import RegistryReader

        read_framed = RegistryReader(registry_url, config.registry, topic).read_batch

    return ModelLoader(fields, alert_rate, read_framed, envelope, history_access or HistoryAccess())


def create_model_manager(
    connect_client: Callable[[], Client],
    settings: Settings,
    model: Path,
    shadow_model: Path | None,
    rules: Path | None,
    create_loader: Callable[[], ModelLoader],
    metrics: Metrics,
) -> ModelManager:
    loader, rules_manager = create_loader(), None
    read_sample = partial(
        read_recent_sample, connect_client, loader, settings.topics.input, settings.group
    )
    if rules:
        from fraudstream.serving.rules_manager import RulesManager
        from fraudstream.serving.rules_validation import RulesValidator

        rules_manager = RulesManager(rules, RulesValidator(create_loader(), read_sample), metrics)
    return ModelManager(model, shadow_model, loader, metrics, read_sample, rules_manager)


def launch(
    config: ClientConfig,
    settings: Settings,
    model: Path,
    shadow_model: Path | None,
    rules: Path | None,
    create_loader: Callable[[], ModelLoader],
    metrics_address: str,
) -> None:
    configure_logging()
    shutdown = Shutdown()
    shutdown.install_signal_handlers()
    metrics = Metrics(settings.topics.input)
    connect_client = partial(connect, config)
    models = create_model_manager(
        connect_client, settings, model, shadow_model, rules, create_loader, metrics
    )
    serve_metrics(metrics_address, metrics.registry, metrics.health)
    # Reference counting frees a batch's objects, so frequent cycle collection only costs time.
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
    StreamProcessor(connect_client, settings, models, metrics, shutdown).run()
    log.info("Stopped")
