"""Exponential backoff between retries, which a shutdown interrupts."""

import logging
import threading

log = logging.getLogger(__name__)

_INITIAL_SECONDS, _MAX_SECONDS = 0.1, 5.0


class Backoff:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._seconds = _INITIAL_SECONDS

    def wait_after(self, error: Exception, shutdown: threading.Event) -> None:
        log.warning("%s. Waiting %.1f s to retry", str(error).rstrip("."), self._seconds)
        shutdown.wait(self._seconds)
        self._seconds = min(2 * self._seconds, _MAX_SECONDS)
