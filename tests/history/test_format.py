"""Store format 1. A change to any of these bytes needs a migration."""

import struct
from hashlib import blake2b

from fraudstream.history.online import History
from fraudstream.history.state import StoreState
from fraudstream.history.stores.protocol import SECRET_VARIABLE
from tests.support.history import START, backfill, build_transaction, write_history_model

SECRET = "0123456789abcdef"
MANIFEST = b"""{"format": 1, "identity": {"id": "a", "loaded_at": 1.5}, "fingerprint": 7,
"schema": {"time": {"date": {"name": "time", "path": ["time"], "type": "time"}},
"is_unix_time": true, "entities": {"card": {"name": "card", "path": ["card"], "type": "text"}},
"identifier": null, "amount": null, "category": null}, "retention": 3600, "start": 10, "end": 20}"""
MARKER = b'{"offset":5,"updated_at":2.5,"is_idle":false,"committed_time":30,"pending":[5,40]}'


def compute_hash(domain, text):
    key = blake2b(SECRET.encode()).digest()
    digest = blake2b(f"{domain}\0{text}".encode(), key=key, digest_size=8).digest()
    return int.from_bytes(digest, "little") % 2**63


def test_keys_and_events(tmp_path, monkeypatch):
    monkeypatch.setenv(SECRET_VARIABLE, SECRET)
    row = build_transaction("t-1", 2, card="card-1", amount=12.34, merchant="Shop")
    backfill(write_history_model(tmp_path / "model.onnx"), [row], tmp_path / "store")
    merchant, category = compute_hash("merchant", "shop"), compute_hash("category", "fuel")
    fields = 1000 * (START + 2), compute_hash("id", "t-1"), 123_400
    event = struct.pack("<qqqII", *fields, merchant % 2**32, category % 2**32)
    store = History.open(str(tmp_path / "store"), create=False).store
    assert store.read_lists([compute_hash("card", "card-1"), merchant]) == [event, event]


def test_manifest_and_markers():
    state = StoreState.decode({"manifest": MANIFEST, "marker/group/topic/id/0": MARKER})
    assert (state.start, state.end, state.manifest.retention) == (10, 30, 3600)
    assert state.markers["marker/group/topic/id/0"].offset == 5
