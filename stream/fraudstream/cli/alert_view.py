"""An alert as one line for a terminal."""

import json

import msgspec

from fraudstream.errors import UserError
from fraudstream.serde.messages import Alert
from fraudstream.text import escape_control_characters

_decode = msgspec.json.Decoder(Alert).decode


def format_alert(value: bytes | None, as_json: bool) -> str:
    try:
        alert = _decode(value or b"")
    except msgspec.DecodeError, ValueError, RecursionError:
        # The value is not shown: on the wrong topic it would be a payload.
        raise UserError("This topic holds a record that is not an alert") from None
    if as_json:
        return json.dumps(json.loads(value or b""))  # Escapes every control character.
    reasons = ", ".join(reason.describe() for reason in alert.reasons)
    fields = "".join(f"  {name}={content}" for name, content in alert.fields.items())
    rules = f"  {alert.decision}: {', '.join(alert.rules)}" if alert.rules else ""
    name = alert.transaction_id or f"{alert.source.partition}/{alert.source.offset}"
    return escape_control_characters(
        f"{alert.scored_at}  risk {alert.risk:>4}  {name}{rules}  {reasons}{fields}"
    )
