"""The live and the shadow model, hot-reloaded between two batches when their files change."""

import logging
import time
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fraudstream.errors import FraudstreamError, UnavailableError, UserError
from fraudstream.kafka.protocols import RecordBatch, RetriableKafkaError
from fraudstream.model.file import ModelFileError
from fraudstream.monitoring.metrics import Metrics
from fraudstream.serde.alerts import OutputFields
from fraudstream.serving.accepted_versions import select_latest_versions
from fraudstream.serving.file_watcher import FileWatcher
from fraudstream.serving.model_loader import ModelLoader, Sample
from fraudstream.serving.model_validation import (
    SAMPLE_SIZE,
    ModelHistory,
    RecentRecords,
    validate_candidate,
    validate_successor,
)
from fraudstream.serving.recent_sample import SampleReader, select_sample
from fraudstream.serving.served_model import ServedModel

if TYPE_CHECKING:  # Imports DuckDB.
    from fraudstream.serving.rules_manager import RulesManager

log = logging.getLogger(__name__)

_CHECK_INTERVAL_SECONDS = 1.0


class ModelManager:
    def __init__(
        self,
        path: Path,
        shadow_path: Path | None,
        loader: ModelLoader,
        metrics: Metrics,
        read_sample: SampleReader = lambda _: Sample([]),
        rules: RulesManager | None = None,
    ) -> None:
        self.rules = rules
        self.loader, self._metrics, self._read_sample = loader, metrics, read_sample
        self._watchers = {"live": FileWatcher(path)}
        if shadow_path:
            self._watchers["shadow"] = FileWatcher(shadow_path)
        self._checked_at = time.monotonic()
        self._pending_roles: set[str] = set()
        self._accepted_versions: tuple[str, ...] = ()
        self.recent = RecentRecords()
        self.shadow: ServedModel | None = None
        live = loader.load(path)
        self.live: ServedModel
        self.output_fields: OutputFields
        self._set_model("live", rules.load_rules(live) if rules else live)
        if shadow_path and shadow_path.exists():
            self._reload("shadow", shadow_path)
        elif shadow_path:
            log.warning("There is no shadow model at %s yet", shadow_path)

    def refresh(self) -> None:
        if self.rules:
            self._set_rules(self.rules.refresh(self.live, self.recent.values))
        if time.monotonic() - self._checked_at < _CHECK_INTERVAL_SECONDS:
            return
        self._checked_at = time.monotonic()
        for role, watcher in self._watchers.items():
            if watcher.has_changed() or role in self._pending_roles:
                self._reload(role, watcher.path)

    def validate_rules(self, batch: RecordBatch) -> None:
        """Rules that were loaded on an empty topic are validated on its first records."""
        if self.rules and self.rules.is_provisional and batch.values:
            values = [*self.recent.values, *self.loader.extract_values(batch)[:SAMPLE_SIZE]]
            self._set_rules(self.rules.validate_first_records(self.live, values))

    @property
    def history(self) -> ModelHistory:
        rates = round(self.recent.alert_rate, 4), round(self.recent.feature_error_rate, 4)
        return ModelHistory(self._accepted_versions, *rates)

    def has_accepted(self, histories: Collection[ModelHistory]) -> bool:
        """Whether this process, or one that committed `histories`, accepted the live model."""
        version = self.live.metadata.version
        return bool(self._accepted_versions) or any(version in item.versions for item in histories)

    def resume(self, histories: Collection[ModelHistory], skip_checks: bool) -> None:
        """Accept the live model before the first output. Raises UserError if it is invalid."""
        previous = ModelHistory(
            tuple(version for history in histories for version in history.versions),
            max((history.alert_rate for history in histories), default=0.0),
            max((history.feature_error_rate for history in histories), default=0.0),
        )
        if previous.versions and not (skip_checks or self.has_accepted(histories)):
            scored = self.loader.score_sample(self.live, self._read_sample(bool(self.live.history)))
            try:
                validate_successor(previous, scored, self.live.calibrated_alert_rate)
            except ModelFileError as error:
                raise UserError(
                    f"Refused the model {self.live.metadata.version}: {error}. Restore the "
                    f"accepted model {previous.versions[-1]}, or pass --skip-checks"
                ) from None
        if not self._accepted_versions:
            self.recent.restore_rates(previous)
        self._accept_live_model(previous.versions)

    def _accept_live_model(self, other_versions: tuple[str, ...] = ()) -> None:
        self._accepted_versions = select_latest_versions(
            *other_versions, *self._accepted_versions, self.live.metadata.version
        )

    def _reload(self, role: str, path: Path) -> None:
        self._pending_roles.discard(role)
        try:
            model = self.loader.load(path) if role == "live" or path.exists() else None
            if model:
                self.loader.history_access.check_model(model)
            if role == "live" and model:
                self._validate(model)
                if self.rules:
                    model = self.rules.rebind_rules(self.live, model, list(self.recent.values))
            self._set_model(role, model)
        except (RetriableKafkaError, UnavailableError) as error:
            log.warning("Postponed the validation of the new %s model: %s", role, error)
            self._pending_roles.add(role)
        except Exception as error:  # No file may stop the model that is serving.
            cause = error if isinstance(error, FraudstreamError) else type(error).__name__
            log.error("Refused the new %s model: %s", role, cause)
            self._metrics.record_reload(role, ok=False)
        else:
            if self._accepted_versions:
                self._accept_live_model()
            self._metrics.record_reload(role, ok=True)

    def _validate(self, candidate: ServedModel) -> None:
        typical = [feature.typical for feature in candidate.metadata.features]
        candidate.model.session.run(np.array([typical], np.float32))
        # Before the first assignment, `resume` validates. A rollback must always succeed.
        if self._accepted_versions and candidate.metadata.version not in self._accepted_versions:
            values = list(self.recent.values)
            sample = select_sample(values, self._read_sample, bool(candidate.history))
            if candidate.history:
                deserializer = self.loader.create_deserializer(candidate.fields)
                columns = deserializer.deserialize_batch(sample.values)
                self.loader.history_access.check_replacement(candidate, columns)
            live, new = (self.loader.score_sample(m, sample) for m in (self.live, candidate))
            validate_candidate(live, new, candidate.calibrated_alert_rate)

    def _set_rules(self, live: ServedModel) -> None:
        if live is not self.live:
            self.live = live
            self._update_fields()

    def _update_fields(self) -> None:
        identifier, included = self.output_fields
        shadow_fields = self.shadow.fields if self.shadow else ()
        self.fields = (*self.live.fields, *shadow_fields, identifier, *included)

    def _set_model(self, role: str, model: ServedModel | None) -> None:
        if role == "shadow":
            self.shadow = model
        elif model:
            self.output_fields = self.loader.field_map.get_output_fields(model.metadata)
            self.live = model
        self._update_fields()
        if model is None:
            self._metrics.set_model(role, None)
            log.info("There is no %s model now", role)
            return
        metadata = model.metadata
        self._metrics.set_model(role, metadata, model.calibrated_alert_rate)
        log.info(
            "The %s model is %s (%s, %d features, threshold %.6g)",
            *(
                role,
                metadata.version,
                metadata.kind,
                len(metadata.features),
                model.policy.threshold,
            ),
        )
