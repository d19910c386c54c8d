"""An LMDB database in a directory, which the processes of one host may share."""

import os
import secrets
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import lmdb
import numpy as np

from fraudstream.errors import UserError
from fraudstream.history.stores.memory import is_expired
from fraudstream.history.stores.protocol import (
    SECRET_VARIABLE,
    State,
    StoreUnavailableError,
    read_secret_variable,
)

DATA_FILE = "data.mdb"
_MAX_BYTES = 1 << 40  # Address space. The file grows as needed.

# LMDB allows a process to open a directory only once.
_open_stores: WeakValueDictionary[tuple[int, int, int], EmbeddedStore] = WeakValueDictionary()
_open_lock = threading.Lock()


def open_embedded_store(directory: Path) -> EmbeddedStore:
    try:
        directory.mkdir(mode=0o700, exist_ok=True)
        if not (path := directory / DATA_FILE).exists():
            path.touch(mode=0o600)
        identity = os.getpid(), path.stat().st_dev, path.stat().st_ino
        with _open_lock:
            store = _open_stores[identity] = _open_stores.get(identity) or EmbeddedStore(directory)
        return store
    except (OSError, lmdb.Error) as error:
        raise UserError(f"Can't open the history store {directory}: {error}") from error


class EmbeddedStore:
    def __init__(self, directory: Path) -> None:
        self.name, self._secret_path = str(directory), directory.absolute() / "secret"
        # Without `metasync`, a power loss can undo the last write, which is repaired from Kafka.
        self._environment = lmdb.open(
            os.fspath(directory), _MAX_BYTES, max_dbs=2, metasync=False, readahead=False, mode=0o600
        )
        self._environment.reader_check()  # A killed reader would keep free pages from reuse.
        self._state, self._lists = map(self._environment.open_db, (b"state", b"lists"))
        self._sweep_key = os.urandom(8)

    def get_secret(self) -> bytes:
        if secret := read_secret_variable():
            return secret
        with self._begin(write=True) as transaction:  # Excludes other processes.
            if not (self._secret_path.exists() or transaction.stat(self._state)["entries"]):
                self._secret_path.touch(mode=0o600)
                with self._secret_path.open("w") as file:
                    print(secrets.token_hex(), file=file, flush=True)
                    os.fsync(file)
            with suppress(FileNotFoundError):
                return self._secret_path.read_bytes().strip()
        raise UserError(f"Set {SECRET_VARIABLE} to the secret of the history store {self.name}")

    def read_state(self) -> State:
        with self._begin() as transaction:
            return {name.decode(): value for name, value in transaction.cursor(self._state)}

    def read_lists(self, keys: Sequence[int]) -> list[bytes]:
        with self._begin() as transaction:
            return [transaction.get(key, b"") for key in _encode_keys(keys)]

    def write(
        self, expected: State, changes: State, appends: Mapping[int, bytes], ttl_seconds: int
    ) -> bool:
        with self._begin(write=True) as transaction:
            get, put = transaction.get, transaction.put
            if any(get(name.encode(), b"", self._state) != expected[name] for name in expected):
                return False
            for name, value in changes.items():
                _put_or_delete(transaction, name.encode(), value, self._state)
            for key, data in zip(_encode_keys(list(appends)), appends.values(), strict=True):
                put(key, get(key, b"") + data)
            return True

    def replace_prefixes(self, replacements: Mapping[int, tuple[bytes, bytes]]) -> None:
        keys = _encode_keys(list(replacements))
        with self._begin(write=True) as transaction:
            for key, (old, new) in zip(keys, replacements.values(), strict=True):
                if (data := transaction.get(key, b"")).startswith(old):
                    _put_or_delete(transaction, key, new + data[len(old) :], self._lists)

    def delete_expired(self, expiry: int, list_count: int) -> None:
        with self._begin(write=True) as transaction:
            cursor = transaction.cursor()
            cursor.set_range(self._sweep_key)  # Past the last key, iteration starts at the first.
            expired = [key for key, data in islice(cursor, list_count) if is_expired(data, expiry)]
            self._sweep_key = cursor.key() if cursor.next() else b"\0"
            for key in expired:
                transaction.delete(key)

    def close(self) -> None:
        """The database closes when its last user in this process releases it."""

    @contextmanager
    def _begin(self, write: bool = False) -> Iterator[Any]:
        try:
            with self._environment.begin(self._lists, write=write) as transaction:
                yield transaction
        except lmdb.Error as error:
            raise StoreUnavailableError(f"The history store {self.name} failed: {error}") from error


def _put_or_delete(transaction: Any, key: bytes, value: bytes, database: Any) -> None:
    if value:
        transaction.put(key, value, db=database)
    else:
        transaction.delete(key, db=database)


def _encode_keys(keys: Sequence[int]) -> list[bytes]:
    return list(np.array(keys, ">i8").view("V8").tolist())
