"""The contract of every store, and what is particular to one backend."""

import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from fraudstream.errors import UserError
from fraudstream.history.events import EVENT
from fraudstream.history.stores.locations import open_store
from fraudstream.history.stores.protocol import SECRET_VARIABLE, StoreUnavailableError
from tests.support.certificates import write_certificate
from tests.support.environment import find_free_port
from tests.support.valkey_server import ValkeyServer

TTL = 1000
KEYS = [1, 256, -2, 2**63 - 1, -(2**63)]


@pytest.fixture(params=["memory", "embedded", pytest.param("valkey", marks=pytest.mark.server)])
def store(request, tmp_path):
    locations = {"memory": "memory://", "embedded": str(tmp_path / "store")}
    location = locations.get(request.param) or request.getfixturevalue("valkey").url
    with closing(open_store(location, create=True)) as opened:
        yield opened


def encode_times(*times):
    return np.array([(time, 0, 0, 0, 0) for time in times], EVENT).tobytes()


def test_appends_keep_their_order_and_their_key(store):
    assert store.read_lists(KEYS) == [b""] * len(KEYS)
    for suffix in (b"\0", b"\xff"):
        assert store.write({}, {}, {key: b"%d" % key + suffix for key in KEYS}, TTL)
    assert store.read_lists([7, *KEYS]) == [b"", *(b"%d\0%d\xff" % (key, key) for key in KEYS)]


def test_a_write_happens_wholly_and_only_in_the_expected_state(store):
    assert store.write({"a": b""}, {"a": b"1", "b/é": b"2"}, {1: b"x"}, TTL)
    for expected in ({"a": b""}, {"a": b"2"}, {"a": b"1", "c": b"1"}):
        assert not store.write(expected, {"a": b"3"}, {1: b"y"}, TTL)
    assert (store.read_state(), store.read_lists([1])) == ({"a": b"1", "b/é": b"2"}, [b"x"])
    assert store.write({"a": b"1"}, {"a": b""}, {}, TTL)
    assert store.read_state() == {"b/é": b"2"}


def test_replacing_a_prefix_keeps_later_appends(store):
    store.write({}, {}, {1: b"old+new", 2: b"other", 3: b"old"}, TTL)
    store.replace_prefixes(
        {1: (b"old", b"o"), 2: (b"old", b"o"), 3: (b"old", b""), 4: (b"old", b"o")}
    )
    assert store.read_lists([1, 2, 3, 4]) == [b"o+new", b"other", b"", b""]


def test_concurrent_appends_and_trims_lose_nothing(store):
    def append_and_trim(_):
        for _ in range(100):
            store.write({}, {}, {1: b"-x"}, TTL)
            [data] = store.read_lists([1])
            store.replace_prefixes({1: (data, data.replace(b"-", b""))})

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(append_and_trim, range(4)))
    assert store.read_lists([1])[0].count(b"x") == 400


def test_idle_lists_are_collected(store):
    lists = {key: encode_times(5, 9) for key in range(1, 50)} | {50: encode_times(10, 5)}
    store.write({}, {}, lists, TTL)
    for _ in range(20):
        store.delete_expired(10, 7)
    if store.name.startswith("valkey"):
        client = store._client
        assert {0 < client.ttl(key) <= TTL for key in client.scan_iter()} == {True}
    else:
        assert store.read_lists(list(lists)) == [b""] * 49 + [lists[50]]


def test_the_embedded_store_generates_a_private_secret_and_is_shared(tmp_path, monkeypatch):
    monkeypatch.delenv(SECRET_VARIABLE, raising=False)
    location = str(tmp_path / "store")
    assert open_store(location, create=False) is None
    assert not list(tmp_path.iterdir())
    store = open_store(location, create=True)
    secret = store.get_secret()
    assert (len(secret), open_store(location, create=False).get_secret()) == (64, secret)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "store").iterdir()} == {0o600}
    script = "from fraudstream.history.stores.locations import *; import sys; "
    script += "open_store(sys.argv[1], False).write({}, {'a': b'1'}, {1: b'x'}, 1)"
    subprocess.run([sys.executable, "-c", script, location], check=True)
    assert store.read_lists([1]) == [b"x"]
    (tmp_path / "store/secret").unlink()
    with pytest.raises(UserError, match=SECRET_VARIABLE):
        store.get_secret()


def test_a_server_needs_a_strong_secret(valkey, monkeypatch):
    for secret in ("", "short"):
        monkeypatch.setenv(SECRET_VARIABLE, secret)
        with pytest.raises(UserError, match=SECRET_VARIABLE):
            open_store(valkey.url, create=True).get_secret()


def test_a_server_that_evicts_is_rejected(valkey):
    valkey.client.config_set("maxmemory-policy", "volatile-lru")
    with pytest.raises(UserError, match="maxmemory-policy volatile-lru"):
        open_store(valkey.url, create=True).read_state()


def test_a_full_demoted_or_stopped_server_is_unavailable_until_it_recovers(valkey):
    store = open_store(valkey.url, create=True)
    faults = {
        ("CONFIG SET maxmemory", 1): ("CONFIG SET maxmemory", 0),
        ("REPLICAOF", "127.0.0.1", find_free_port()): ("REPLICAOF", "NO", "ONE"),
    }
    for fault, recovery in faults.items():
        valkey.client.execute_command(*fault)
        with pytest.raises(StoreUnavailableError):
            store.write({}, {"a": b"1"}, {1: b"x"}, TTL)
        valkey.client.execute_command(*recovery)
        assert (store.read_state(), store.read_lists([1])) == ({}, [b""])
    valkey.kill()
    with pytest.raises(StoreUnavailableError, match=valkey.url):
        store.read_state()
    valkey.start()
    assert store.write({}, {}, {1: b"x"}, TTL)


@pytest.mark.server
def test_tls_and_a_password_are_verified_and_never_shown(tmp_path):
    write_certificate(tmp_path, "server", write_certificate(tmp_path, "ca"))
    write_certificate(tmp_path, "other-ca")
    port = find_free_port()
    options = ["--tls-port", port, "--tls-auth-clients", "no", "--requirepass", "p@ss-word"]
    options += [
        "--tls-cert-file",
        tmp_path / "server.crt",
        "--tls-key-file",
        tmp_path / "server.key",
    ]

    def read_state(password="p%40ss-word", authority="ca", host="127.0.0.1"):
        url = f"rediss://:{password}@{host}:{port}?ssl_ca_certs={tmp_path}/{authority}.crt"
        return open_store(url, create=True).read_state()

    with ValkeyServer(tmp_path, *options):
        assert read_state() == {}
        failures = {"password": "wrong-word"}, {"password": "a/b-word"}, {"authority": "other-ca"}
        for change in (*failures, {"authority": "absent"}, {"host": "localhost"}):
            with pytest.raises(UserError) as error:
                read_state(**change)
            assert "-word" not in str(error.value)
