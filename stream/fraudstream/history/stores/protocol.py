"""The interface of a history store. It knows nothing of events but their size and time field."""

import os
from collections.abc import Mapping, Sequence
from typing import Protocol

from fraudstream.errors import UnavailableError, UserError

SECRET_VARIABLE = "FRAUDSTREAM_HISTORY_SECRET"
_MIN_SECRET_LENGTH = 16

type State = Mapping[str, bytes]
"""The manifest and the progress markers. An empty value means that the entry is absent."""


class StoreUnavailableError(UnavailableError):
    """The store failed in a way that a retry may resolve."""


class Store(Protocol):
    """Append-only lists of records under 64-bit keys, and a small map of state. Thread-safe."""

    name: str
    """For messages. It has no password."""

    def get_secret(self) -> bytes: ...

    def read_state(self) -> State: ...

    def read_lists(self, keys: Sequence[int]) -> list[bytes]:
        """An absent list is empty."""

    def write(
        self, expected: State, changes: State, appends: Mapping[int, bytes], ttl_seconds: int
    ) -> bool:
        """Atomically, and only if the state has the `expected` entries. A list that nothing is
        appended to for `ttl_seconds` may be deleted."""

    def replace_prefixes(self, replacements: Mapping[int, tuple[bytes, bytes]]) -> None:
        """For each list that starts with the first value, atomically substitutes the second."""

    def delete_expired(self, expiry: int, list_count: int) -> None:
        """In a store without TTLs, inspects the next `list_count` lists, and deletes those whose
        records are all older than `expiry`."""

    def close(self) -> None: ...


def read_secret_variable() -> bytes | None:
    secret = os.environ.get(SECRET_VARIABLE, "").strip()
    if 0 < len(secret) < _MIN_SECRET_LENGTH:
        raise UserError(f"{SECRET_VARIABLE} must have at least {_MIN_SECRET_LENGTH} characters")
    return os.fsencode(secret) or None
