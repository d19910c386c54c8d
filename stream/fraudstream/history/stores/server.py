"""A Valkey or Redis primary, which scorers on several hosts share."""

import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import redis
from redis import exceptions

from fraudstream.errors import UserError
from fraudstream.history.stores.protocol import (
    SECRET_VARIABLE,
    State,
    StoreUnavailableError,
    read_secret_variable,
)

_STATE_KEY = "fraudstream:state"
_SETTINGS: dict[str, Any] = {"socket_connect_timeout": 3, "socket_timeout": 10, "protocol": 2}
# Strict mode rejects a CA without a key usage extension, which other clients accept.
_TLS_SETTINGS = {"ssl_exclude_verify_flags": [ssl.VERIFY_X509_STRICT]}
_TLS_ERRORS = (ssl.SSLCertVerificationError, FileNotFoundError)
# A list's key starts with one of 256 hash tags.
_KEY = np.dtype([("opening", "S3"), ("tag", "S2"), ("closing", "S1"), ("hash", ">i8")])
_TAGS = np.array([b"%02x" % tag for tag in range(256)])

# ARGV: the TTL, the two counts, that many expected and changed pairs, then a value per list.
_WRITE = """
local changes = 4 + 2 * ARGV[2]
local values = changes + 2 * ARGV[3]
for i = 4, changes - 1, 2 do
  if (redis.call('HGET', KEYS[1], ARGV[i]) or '') ~= ARGV[i + 1] then return 0 end
end
for i = 2, #KEYS do
  redis.call('APPEND', KEYS[i], ARGV[values + i - 2])
  redis.call('EXPIRE', KEYS[i], ARGV[1])
end
for i = changes, values - 1, 2 do
  if ARGV[i + 1] == '' then redis.call('HDEL', KEYS[1], ARGV[i])
  else redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
end
redis.call('EXPIRE', KEYS[1], ARGV[1])
return 1
"""
_REPLACE_PREFIXES = """
for i, key in ipairs(KEYS) do
  local old, data = ARGV[2 * i - 1], redis.call('GET', key)
  if data and data:sub(1, #old) == old then
    redis.call('SET', key, ARGV[2 * i] .. data:sub(#old + 1), 'KEEPTTL')
  end
end
"""


class ServerStore:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            self.name = f"{parts.scheme}://{parts.hostname}:{parts.port or 6379}{parts.path}"
            scheme = parts.scheme.replace("valkey", "redis")
            settings = _SETTINGS | (_TLS_SETTINGS if scheme == "rediss" else {})
            self._client: Any = redis.Redis.from_url(scheme + url[len(parts.scheme) :], **settings)
            self._client.connection_pool.make_connection()
        except ValueError, TypeError:
            # The library's message could quote the password.
            raise UserError(
                "--history-store takes a directory, or a URL such as "
                "valkey://user:password@host:6379/0 with special characters percent-encoded"
            ) from None
        self._write, self._replace = map(self._client.register_script, (_WRITE, _REPLACE_PREFIXES))
        self._is_checked = False

    def get_secret(self) -> bytes:
        if secret := read_secret_variable():
            return secret
        raise UserError(
            f"The history store {self.name} needs {SECRET_VARIABLE}, the same for all its users. "
            "Generate one with: openssl rand -hex 32"
        )

    def read_state(self) -> State:
        with self._connect() as client:
            return {name.decode(): value for name, value in client.hgetall(_STATE_KEY).items()}

    def read_lists(self, keys: Sequence[int]) -> list[bytes]:
        with self._connect() as client:
            return [data or b"" for data in client.mget(_encode_keys(keys))]

    def write(
        self, expected: State, changes: State, appends: Mapping[int, bytes], ttl_seconds: int
    ) -> bool:
        pairs = chain(*expected.items(), *changes.items())
        arguments: list[Any] = [ttl_seconds, len(expected), len(changes), *pairs, *appends.values()]
        with self._connect():
            return bool(self._write([_STATE_KEY, *_encode_keys(list(appends))], arguments))

    def replace_prefixes(self, replacements: Mapping[int, tuple[bytes, bytes]]) -> None:
        with self._connect():
            self._replace(_encode_keys(list(replacements)), list(chain(*replacements.values())))

    def delete_expired(self, expiry: int, list_count: int) -> None:
        """Idle lists expire by their TTL."""

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        try:
            if not self._is_checked:
                self._check_server()
            yield self._client
        except exceptions.RedisError as error:
            # After a failover, the address leads to another server.
            self._client.connection_pool.disconnect(inuse_connections=False)
            self._is_checked = False
            cause = str(error).partition(" with args")[0].rstrip(".")
            is_rejected = isinstance(error.__context__, _TLS_ERRORS) or isinstance(
                error, exceptions.AuthenticationError | exceptions.NoPermissionError
            )
            if is_rejected:
                raise UserError(f"Can't use the history store {self.name}: {cause}") from None
            raise StoreUnavailableError(
                f"The history store {self.name} is unavailable: {cause}"
            ) from None

    def _check_server(self) -> None:
        info = self._client.info()
        if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
            raise UserError(
                f"The history store {self.name} has maxmemory-policy {policy}, which would delete "
                "history silently. Set it to noeviction"
            )
        if info.get("cluster_enabled"):
            raise UserError(f"The history store {self.name} is in cluster mode. Use one primary")
        self._is_checked = True


def _encode_keys(keys: Sequence[int]) -> list[bytes]:
    encoded = np.empty(len(keys), _KEY)
    encoded["opening"], encoded["closing"], encoded["hash"] = b"{fs", b"}", keys
    encoded["tag"] = _TAGS[encoded["hash"] & 0xFF]
    return list(encoded.view(f"V{_KEY.itemsize}").tolist())
