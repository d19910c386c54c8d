"""A store in this process's memory, for trials and tests."""

import os
import threading
from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np

from fraudstream.history.events import EVENT
from fraudstream.history.stores.protocol import State


def is_expired(data: bytes, expiry: int) -> bool:
    # The last record is usually the latest, which decides most lists without an array.
    is_last_expired = int.from_bytes(data[-EVENT.itemsize :][:8], "little") < expiry
    return is_last_expired and bool((np.frombuffer(data, EVENT)["time"] < expiry).all())


class MemoryStore:
    name = "memory://"

    def __init__(self) -> None:
        self._secret, self._lock = os.urandom(32), threading.Lock()
        self._state: dict[str, bytes] = {}
        self._lists: dict[int, bytes] = {}

    def get_secret(self) -> bytes:
        return self._secret

    def read_state(self) -> State:
        return self._state

    def read_lists(self, keys: Sequence[int]) -> list[bytes]:
        with self._lock:
            return [self._lists.get(key, b"") for key in keys]

    def write(
        self, expected: State, changes: State, appends: Mapping[int, bytes], ttl_seconds: int
    ) -> bool:
        with self._lock:
            if any(self._state.get(name, b"") != value for name, value in expected.items()):
                return False
            self._state = {
                name: value for name, value in {**self._state, **changes}.items() if value
            }
            for key, data in appends.items():
                self._lists[key] = self._lists.get(key, b"") + data
            return True

    def replace_prefixes(self, replacements: Mapping[int, tuple[bytes, bytes]]) -> None:
        with self._lock:
            for key, (old, new) in replacements.items():
                if (data := self._lists.get(key, b"")).startswith(old):
                    self._lists[key] = new + data[len(old) :]

    def delete_expired(self, expiry: int, list_count: int) -> None:
        with self._lock:
            for key in list(islice(self._lists, list_count)):
                if not is_expired(data := self._lists.pop(key), expiry):
                    self._lists[key] = data  # At the end of the order of inspection.

    def close(self) -> None:
        pass
