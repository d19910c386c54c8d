"""Timeouts for client calls that would otherwise block indefinitely."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress

from fraudstream.kafka.config import REQUEST_TIMEOUT_SECONDS
from fraudstream.kafka.protocols import RetriableKafkaError

CLOSE_TIMEOUT_SECONDS = 3.0


def call_with_timeout[Result](
    call: Callable[[], Result],
    seconds: float = REQUEST_TIMEOUT_SECONDS,
    concurrent_call: Callable[[], None] = lambda: None,
) -> Result:
    """A call that times out keeps running, so its client must not be reused.

    `concurrent_call` runs in the caller's thread, and the timeout starts when it returns.
    """
    future: Future[Result] = Future()

    def run_call() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    # An executor would join its threads at exit.
    threading.Thread(target=run_call, daemon=True).start()
    deadline = time.monotonic() + seconds
    try:
        concurrent_call()
    except Exception:
        # The caller will close the client that `call` is using.
        wait([future], max(deadline - time.monotonic(), 0))
        raise
    try:
        return future.result(seconds)
    except TimeoutError:
        raise RetriableKafkaError(f"The broker did not respond within {seconds:.0f} s") from None


def close_ignoring_errors(
    close: Callable[[], object], seconds: float = CLOSE_TIMEOUT_SECONDS
) -> None:
    """A failed close only delays the rebalance until session.timeout.ms."""
    with suppress(Exception):
        call_with_timeout(close, seconds)
