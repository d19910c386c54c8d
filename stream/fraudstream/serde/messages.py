"""The published formats of the alert and the score record.

`decision` and `rules` are always written. They are optional because older records lack them.
"""

from typing import Annotated, Any

import msgspec
from msgspec import UNSET, UnsetType

from fraudstream.decision.policy import Decision
from fraudstream.model.attribution import MAX_REASONS, Reason
from fraudstream.model.calibration import MAX_RISK

Risk = Annotated[int, msgspec.Meta(ge=0, le=MAX_RISK)]
Time = Annotated[str, msgspec.Meta(extra_json_schema={"format": "date-time"})]


class Source(msgspec.Struct, gc=False):
    """The input record."""

    topic: str
    partition: int
    offset: int


class Alert(msgspec.Struct, gc=False, omit_defaults=True):
    """A transaction whose decision is review or decline."""

    alert_id: str
    transaction_id: str | None
    score: float
    threshold: float
    risk: Risk
    reasons: Annotated[list[Reason], msgspec.Meta(max_length=MAX_REASONS)]
    model: str
    source: Source
    event_time: Time | None
    scored_at: Time
    fields: dict[str, Any]
    decision: Decision | UnsetType = UNSET
    rules: tuple[str, ...] | UnsetType = UNSET
    transaction_time: Time | None = None


class ShadowScore(msgspec.Struct, gc=False):
    """What the shadow model made of the same transaction."""

    score: float
    risk: Risk
    alert: bool
    model: str


class Score(msgspec.Struct, gc=False, omit_defaults=True):
    """Any scored transaction."""

    transaction_id: str | None
    score: float
    risk: Risk
    alert: bool
    model: str
    source: Source
    decision: Decision | UnsetType = UNSET
    rules: tuple[str, ...] | UnsetType = UNSET
    shadow: ShadowScore | None = None
