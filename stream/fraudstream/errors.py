"""The errors that are shown as a message rather than a traceback."""

from importlib.util import find_spec

_MODULE_OF_EXTRA = {"train": "tensorflow", "librdkafka": "confluent_kafka", "registry": "fastavro"}


class FraudstreamError(Exception):
    """A failure that its message describes in full."""

    exit_status = 1


class UserError(FraudstreamError):
    """Invalid input or options. The message says how to correct them."""

    exit_status = 2


class UnavailableError(FraudstreamError):
    """A service other than Kafka can't answer now, so a record is neither scored nor rejected."""


def require_extra(purpose: str, *extras: str) -> None:
    if any(find_spec(_MODULE_OF_EXTRA[extra]) is None for extra in extras):
        extra = extras[0] if len(extras) == 1 else "all"
        raise UserError(
            f"{purpose} needs the '{extra}' extra. "
            f"In the fraudstream checkout, run: pip install '.[{extra}]'"
        )
