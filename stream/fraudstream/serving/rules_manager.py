"""The rules in force. A background thread loads and validates changed files.

Each method that takes the live model returns the model to serve next, so that the fields to
read, the history features and the policy change together, between two batches.
"""

import logging
from collections.abc import Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from fraudstream.columns.names import FieldPath
from fraudstream.decision.rule_set import RuleSet
from fraudstream.errors import FraudstreamError, UnavailableError, UserError
from fraudstream.kafka.protocols import RetriableKafkaError
from fraudstream.monitoring.metrics import Metrics
from fraudstream.serving.model_validation import MIN_RECENT_RECORDS
from fraudstream.serving.rules_history import RulesHistory, compute_version, merge_histories
from fraudstream.serving.rules_validation import RulesValidator, Values
from fraudstream.serving.rules_watcher import RulesWatcher, Signatures, read_signatures
from fraudstream.serving.served_model import ServedModel

log = logging.getLogger(__name__)


class _Reload(NamedTuple):
    previous: ServedModel
    signatures: Signatures
    model: ServedModel
    is_validated: bool | None
    """None if at most the lists changed."""
    errors: list[Exception]


class RulesManager:
    def __init__(self, path: Path, validator: RulesValidator, metrics: Metrics) -> None:
        self._path, self._validator, self._metrics = path, validator, metrics
        self._watcher = RulesWatcher(path)
        self._signature = read_signatures([path])[path]
        self._executor = ThreadPoolExecutor(1, "rules")
        self._pending: Future[_Reload] | None = None
        self._fallback: RuleSet | None = None
        self._is_resumed = self._is_new_group = self._has_reported_error = False
        self.history = RulesHistory()
        self.is_provisional = False
        """Whether the rules in force have had too few records to be validated on."""

    def load_rules(self, live: ServedModel) -> ServedModel:
        """At start-up. `resume` validates them."""
        return self._publish(live.bind_rules(RuleSet.load_file(self._path)))

    def has_accepted(self, live: ServedModel, histories: Collection[RulesHistory]) -> bool:
        versions = merge_histories(histories).versions
        return self._is_resumed or compute_version(live.evaluator) in versions

    def resume(
        self, live: ServedModel, histories: Collection[RulesHistory], skip_checks: bool
    ) -> None:
        """Accept the rules before the first output. Raises UserError if they are invalid."""
        if self._is_resumed:
            return
        previous = merge_histories(histories)
        if not histories:  # As with a group's first model, there is nothing to compare with.
            previous = previous.replace_conditions(live.evaluator.rule_set)
        try:
            is_validated = skip_checks or self._validator.validate_rules(live, previous, ())
        except UserError as error:
            raise _add_start_hint(error) from None
        self._is_resumed, self._is_new_group = True, not histories
        # Of several members' conditions, one member's fit in the commit metadata.
        conditions = next(iter(histories), previous).conditions
        self.history = RulesHistory((), conditions).add_versions(*previous.versions)
        self._accept(live, is_validated)

    def rebind_rules(
        self, live: ServedModel, candidate: ServedModel, recent: Values
    ) -> ServedModel:
        """Raises UserError if the rules in force need a feature that `candidate` lacks."""
        model = candidate.bind_rules(live.evaluator.rule_set)
        accepted = self.history.replace_conditions(live.evaluator.rule_set)
        is_validated = self._validator.validate_rules(model, accepted, recent, _list_paths(live))
        self._accept(model, is_validated and not self.is_provisional)
        return model

    def refresh(self, live: ServedModel, recent: Iterable[bytes | None]) -> ServedModel:
        """Never blocks."""
        if self._pending is None:
            if signatures := self._watcher.poll_changes(live.evaluator.rule_set.files):
                self._pending = self._executor.submit(self._reload, live, signatures, list(recent))
        elif self._pending.done():
            reload, self._pending = self._pending.result(), None
            if reload.previous is live and read_signatures(reload.signatures) == reload.signatures:
                return self._apply_reload(reload)
            self._watcher.schedule_retry()
        return live

    def validate_first_records(self, live: ServedModel, values: Values) -> ServedModel:
        """While `is_provisional`. Raises UserError if invalid rules have no predecessor."""
        is_conclusive = len(values) >= MIN_RECENT_RECORDS
        try:
            is_valid = self._validator.validate_rules(live, self.history, values, read_topic=False)
        except UserError as error:
            # A few records may all lack an optional field. But a restart with rules that the
            # group has not accepted must produce no output from them.
            if not self._fallback and (is_conclusive or not self._is_new_group):
                raise _add_start_hint(error) from None
            if is_conclusive or not self._has_reported_error:
                self._report_error(error)
            self._has_reported_error = not is_conclusive
            if self._fallback and is_conclusive:
                live = self._publish(live.bind_rules(self._fallback), is_file_ok=False)
                self._signature = self._fallback = None
                self._accept(live, compute_version(live.evaluator) in self.history.versions)
                self._watcher.schedule_retry()  # The lists of the fallback may be stale.
            return live
        if self._has_reported_error and is_valid:
            self._has_reported_error = False
            self._metrics.set_rules_file_ok(True)
        self._accept(live, is_valid and is_conclusive)
        return live

    def _reload(self, live: ServedModel, signatures: Signatures, recent: Values) -> _Reload:
        """Runs in the background thread, and changes no state."""
        errors: list[Exception] = []
        if signatures[self._path] != self._signature or self._signature is None:
            try:
                model = live.bind_rules(RuleSet.load_file(self._path))
                in_force = live.evaluator
                accepted = self.history.replace_conditions(in_force.rule_set)
                if not self._is_resumed:
                    accepted = accepted.add_versions(compute_version(in_force))
                paths = () if self.is_provisional else _list_paths(live)
                is_validated = self._validator.validate_rules(model, accepted, recent, paths)
                return _Reload(live, signatures, model, is_validated, errors)
            except Exception as error:  # No file may stop the rules that are in force.
                errors.append(error)
        try:  # A refused rules file must not hold back a list edit.
            return _Reload(live, signatures, live.reload_lists(), None, errors)
        except Exception as error:
            return _Reload(live, signatures, live, None, errors or [error])

    def _apply_reload(self, reload: _Reload) -> ServedModel:
        for error in reload.errors:
            if isinstance(error, RetriableKafkaError | UnavailableError):
                log.warning("Postponed the validation of the changed rules: %s", error)
                self._watcher.schedule_retry()
                return reload.model
            self._report_error(error)
        if reload.is_validated is not None:
            if self._is_resumed and not (self.is_provisional and self._fallback):
                self._fallback = reload.previous.evaluator.rule_set
            self._signature, self._has_reported_error = reload.signatures[self._path], False
            self._accept(reload.model, reload.is_validated)
        return reload.model if reload.errors else self._publish(reload.model)

    def _accept(self, model: ServedModel, is_validated: bool) -> None:
        if not self._is_resumed:
            return
        self.is_provisional = not is_validated
        if is_validated:
            history = self.history.add_versions(compute_version(model.evaluator))
            self.history = history.replace_conditions(model.evaluator.rule_set)
            self._fallback = None

    def _publish(self, model: ServedModel, is_file_ok: bool = True) -> ServedModel:
        rule_set = model.evaluator.rule_set
        self._metrics.register_rules(rule_set.rules)
        self._metrics.set_rules_file_ok(is_file_ok)
        entry_count = sum(entries.entry_count for entries in rule_set.lists.values())
        log.info(
            "The rules in force are %s (%d rules, %d list entries)",
            *(rule_set.version, len(rule_set.rules), entry_count),
        )
        return model

    def _report_error(self, error: Exception) -> None:
        # Only the type of another error, because its message might quote a list entry.
        log.error(
            "%s",
            error
            if isinstance(error, FraudstreamError)
            else f"Can't use the rules {self._path}: {type(error).__name__}",
        )
        self._metrics.set_rules_file_ok(False)


def _list_paths(live: ServedModel) -> list[FieldPath]:
    """A field that the rules in force read may be rare, and absent from a sample."""
    return [field.path for field in live.evaluator.fields if field.path]


def _add_start_hint(error: UserError) -> UserError:
    return UserError(f"{error} (--skip-checks starts regardless)")
