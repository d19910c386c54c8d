"""Small model files made without TensorFlow, whose scores a test can work out by hand."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from fraudstream.model.baseline import Baseline
from fraudstream.model.calibration import Calibration
from fraudstream.model.features import Feature
from fraudstream.model.file import Metadata, serialize_model
from fraudstream.model.training import TrainingSummary


def build_number_feature(name, **settings):
    return Feature(name=name, path=tuple(name.split(".")), type="number", **settings)


FEATURES = (build_number_feature("a"), build_number_feature("b"), build_number_feature("Amount"))


def build_model_bytes(features=FEATURES, threshold=25.0, scale=1.0, **metadata):
    """Scores `scale` times the sum of squares, gaps as 0; calibrated on standard normal rows."""
    width = len(features)
    constants = {
        "zero": np.float32(0),
        "scale": np.float32(scale),
        "ones": np.ones((width, 1), np.float32),
        "flat": np.array([-1]),
    }
    graph = helper.make_graph(
        [
            helper.make_node("IsNaN", ["features"], ["gaps"]),
            helper.make_node("Where", ["gaps", "zero", "features"], ["filled"]),
            helper.make_node("Mul", ["filled", "filled"], ["squares"]),
            # ReduceSum would round differently by row index.
            helper.make_node("MatMul", ["squares", "ones"], ["column"]),
            helper.make_node("Reshape", ["column", "flat"], ["sum"]),
            helper.make_node("Mul", ["sum", "scale"], ["score"]),
        ],
        "squares",
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, ["batch", width])],
        [helper.make_tensor_value_info("score", TensorProto.FLOAT, ["batch"])],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    rows = np.random.default_rng(0).normal(size=(20_000, width)).astype(np.float32)
    scores = np.float32(scale) * (rows**2).sum(axis=1)
    calibration = Calibration.fit(scores)
    settings = {
        "kind": "autoencoder",
        "features": tuple(features),
        "threshold": threshold,
        "calibration": calibration,
        "baseline": Baseline.fit(rows, np.searchsorted(calibration.get_risk_steps(), scores)),
        "training": TrainingSummary(rows=len(rows)),
    }
    onnx_model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return serialize_model(onnx_model, Metadata(**settings | metadata))


def write_model(path, *args, **settings):
    path.write_bytes(build_model_bytes(*args, **settings))
    return path
