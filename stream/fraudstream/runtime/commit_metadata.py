"""The state that is stored with every committed offset."""

from typing import Self

import msgspec
from msgspec.structs import replace

from fraudstream.history.state import StoreIdentity
from fraudstream.serving.model_validation import ModelHistory
from fraudstream.serving.rules_history import RulesHistory


class CommitMetadata(msgspec.Struct, frozen=True, kw_only=True, tag_field="fraudstream", tag=1):
    """JSON whose `fraudstream` key is the format version. A new field needs a default and no new
    version: readers ignore unknown fields. Brokers limit it to 4,096 bytes by default."""

    cluster_id: str | None = None
    topic_id: str | None = None
    models: ModelHistory = ModelHistory()
    history_store: StoreIdentity | None = None
    rules: RulesHistory = RulesHistory()

    @classmethod
    def decode(cls, text: str) -> Self:
        """Offsets committed by another tool or format version have default metadata."""
        try:
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError:
            return cls()

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    def truncate_history(self) -> Self:
        models = replace(self.models, versions=self.models.versions[-1:])
        rules = RulesHistory(self.rules.versions[-1:])
        return replace(self, models=models, history_store=None, rules=rules)

    def is_topic_recreated(self, current: CommitMetadata) -> bool:
        """A mirror has its own topic id too, but another cluster id, and its offsets are valid."""
        has_ids = self.topic_id is not None and current.topic_id is not None
        return (
            has_ids and self.topic_id != current.topic_id and self.cluster_id == current.cluster_id
        )
