"""Detects that a rules file or one of its lists has changed, and is no longer being written."""

import time
from collections.abc import Iterable
from pathlib import Path

from fraudstream.decision.rule_set import read_list_paths
from fraudstream.files import FileSignature, find_signature

type Signatures = dict[Path, FileSignature | None]

_POLL_INTERVAL_SECONDS = 0.2
_STABLE_SECONDS = 1.0


def read_signatures(paths: Iterable[Path]) -> Signatures:
    return {path: find_signature(path) for path in paths}


class RulesWatcher:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen = self._reported = read_signatures([path, *read_list_paths(path)])
        self._poll_time = self._change_time = time.monotonic()

    def poll_changes(self, files_in_force: Iterable[Path]) -> Signatures | None:
        """Once per change. Also watches the lists of a refused file, which may yet be written."""
        now, path = time.monotonic(), self._path
        if now - self._poll_time < _POLL_INTERVAL_SECONDS:
            return None
        self._poll_time, current = now, read_signatures(self._seen)
        if current[path] != self._seen[path]:
            current |= read_signatures([*files_in_force, *read_list_paths(path)])
        if current != self._seen:
            self._seen, self._change_time = current, now
        if current == self._reported or now - self._change_time < _STABLE_SECONDS:
            return None
        self._reported = current
        return current

    def schedule_retry(self) -> None:
        self._reported, self._change_time = {}, time.monotonic()
