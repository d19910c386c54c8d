"""The history store of a scorer or of the Python API, opened when a model first needs it."""

from dataclasses import dataclass
from functools import cached_property

from fraudstream.columns.batch import ColumnBatch
from fraudstream.errors import UserError
from fraudstream.history.blocks import HistoryColumns
from fraudstream.history.events import build_events
from fraudstream.history.online import History
from fraudstream.history.stores.memory import MemoryStore
from fraudstream.serving.served_model import ServedModel


@dataclass(frozen=True)
class HistoryAccess:
    location: str = MemoryStore.name
    allow_empty: bool = False

    @cached_property
    def history(self) -> History:
        return History.open(self.location, create=self.allow_empty)

    def check_model(self, model: ServedModel) -> None:
        """Raises UserError unless the store can serve `model`."""
        if model.metadata.history:
            self.history.prepare(model.metadata.history, self.allow_empty)

    def check_replacement(self, model: ServedModel, sample: ColumnBatch) -> None:
        """A running scorer refuses a model that it would have to pause or exit for."""
        if (definition := model.history) is None or self.allow_empty:
            return
        state = self.history.prepare(definition, allow_empty=False)
        if definition.uses_labels and state.label_age is None:
            raise UserError("it has label features, and `fraudstream feedback` has not run")
        events = build_events(definition.schema, sample, self.history.hasher, check_clock=True)
        if state.is_stale_at(events.earliest_time, definition):
            raise UserError(
                "the history store ends more than its longest window before the recent records. "
                "Load that period with `fraudstream backfill`"
            )

    def compute_columns(
        self, model: ServedModel, columns: ColumnBatch, update: bool = False
    ) -> HistoryColumns | None:
        """Outside a consumer group, so without progress markers."""
        if (definition := model.history) is None:
            return None
        history, definitions = self.history, [definition]
        state = history.prepare(definition, self.allow_empty)
        events = build_events(definition.schema, columns, history.hasher, check_clock=True)
        if update:
            while not (result := history.update(state, definitions, events, {})):
                state = history.prepare(definition, self.allow_empty)
        else:
            result = history.compute(definitions, events)
        return HistoryColumns(definition, result.values[0], events.errors, events.events["time"])
