"""The settings of `feedback`."""

from dataclasses import dataclass

from fraudstream.errors import UserError
from fraudstream.kafka.config import check_topic_name


@dataclass(frozen=True, kw_only=True)
class FeedbackSettings:
    labels_topic: str
    alerts_topic: str
    dead_letter_topic: str
    group: str
    label_delay_seconds: int
    window_seconds: int
    until_idle: float | None = None

    def __post_init__(self) -> None:
        topics = self.labels_topic, self.alerts_topic, self.dead_letter_topic
        for topic in topics:
            check_topic_name(topic)
        if len(set(topics)) < len(topics):
            raise UserError("--labels-topic, --alerts-topic and --dead-letter-topic must differ")
        if not self.group.strip():
            raise UserError("--group must not be empty")
        if not self.window_seconds:
            raise UserError("--quality-window must be above zero")
