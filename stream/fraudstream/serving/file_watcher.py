"""Detects that a file was replaced, by a rename, a copy or a symbolic link."""

from pathlib import Path

from fraudstream.files import find_signature


class FileWatcher:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._reported = self._last_seen = find_signature(self.path)

    def has_changed(self) -> bool:
        """True once per change, when two consecutive checks agree: a slow copy has then ended."""
        previous, self._last_seen = self._last_seen, find_signature(self.path)
        if self._last_seen != previous or self._last_seen == self._reported:
            return False
        self._reported = self._last_seen
        return True
