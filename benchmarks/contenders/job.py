"""The contenders' settings, and the batch scoring that all except the tutorial consumer share.

Imports nothing from fraudstream, because Bytewax runs on an older Python. It uses the same
techniques: a typed msgspec decoder, packed rows, and single-threaded ONNX Runtime.
"""

import json
import os
import struct
from itertools import starmap

import msgspec
import numpy as np
import onnxruntime

SERVERS, MODEL, GROUP, INPUT, ALERTS = (
    os.environ[f"FRAUDSTREAM_{name}"]
    for name in ("BOOTSTRAP_SERVERS", "MODEL", "GROUP", "INPUT_TOPIC", "ALERTS_TOPIC")
)
BATCH_SIZE = 4000
LIBRDKAFKA_TUNING = {"fetch.queue.backoff.ms": 10, "queued.max.messages.kbytes": 16384}
_ROWS_PER_CALL = 2048

_options = onnxruntime.SessionOptions()
_options.intra_op_num_threads = _options.inter_op_num_threads = 1  # More threads only spin.
session = onnxruntime.InferenceSession(MODEL, _options)
_metadata = json.loads(session.get_modelmeta().custom_metadata_map["fraudstream"])
THRESHOLD = np.float64(_metadata["threshold"])
FEATURES = [feature["name"] for feature in _metadata["features"]]

_row_type = msgspec.defstruct("Row", [(name, float) for name in FEATURES], gc=False)
_decode_row = msgspec.json.Decoder(_row_type).decode
_row_with_id_type = msgspec.defstruct("RowWithId", [("transaction_id", str)], bases=(_row_type,))
_decode_row_with_id = msgspec.json.Decoder(_row_with_id_type).decode
_decode_id = msgspec.json.Decoder(msgspec.defstruct("Id", [("transaction_id", str)])).decode
_pack_row = struct.Struct(f"{len(FEATURES)}d").pack
_pack_row_with_id = struct.Struct(f"{len(FEATURES)}d?").pack  # The identifier becomes one byte.
_PACKED_ROW_WITH_ID = np.dtype([("features", np.float64, len(FEATURES)), ("id", np.bool_)])


def build_alerts(values):
    """Return a minimal alert for each value above the threshold, without risk or reasons."""
    alerts = []
    for start in range(0, len(values), _ROWS_PER_CALL):
        block = values[start : start + _ROWS_PER_CALL]
        rows = starmap(_pack_row, map(msgspec.structs.astuple, map(_decode_row, block)))
        matrix = np.frombuffer(b"".join(rows)).reshape(len(block), -1).astype(np.float32)
        [scores] = session.run(["score"], {"features": matrix})
        for row in np.flatnonzero(scores > THRESHOLD).tolist():
            alerts.append(build_alert(_decode_id(block[row]).transaction_id, scores[row]))
    return alerts


def score_with_ids(values):
    """Yield the transaction ids and the scores of each block of `values`."""
    for start in range(0, len(values), _ROWS_PER_CALL):
        rows = list(map(_decode_row_with_id, values[start : start + _ROWS_PER_CALL]))
        packed = b"".join(starmap(_pack_row_with_id, map(msgspec.structs.astuple, rows)))
        matrix = np.frombuffer(packed, _PACKED_ROW_WITH_ID)["features"].astype(np.float32)
        [scores] = session.run(["score"], {"features": matrix})
        yield [row.transaction_id for row in rows], scores


def build_alert(transaction_id, score):
    return msgspec.json.encode({"transaction_id": transaction_id, "score": float(score)})
