"""Runs an ONNX graph on a matrix."""

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from fraudstream.model.features import Matrix
from fraudstream.model.file import ModelFileError

Scores = NDArray[np.float32]

# Keeps the hidden layers in the processor's cache, and the runtime's memory flat.
_ROWS_PER_CALL = 1024
_VECTOR_ROWS = 16
_FATAL_ONLY = 4


class OnnxSession:
    def __init__(self, content: bytes) -> None:
        options = onnxruntime.SessionOptions()
        # Scale comes from more processes; the runtime's own threads would only busy-wait.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _FATAL_ONLY
        try:
            self._session = onnxruntime.InferenceSession(
                content, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
            self.properties: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        except Exception as error:  # The runtime's errors share no narrower base.
            raise ModelFileError(f"it is not a complete ONNX file ({error})") from error
        self.outputs = {output.name for output in self._session.get_outputs()}

    def run(self, matrix: Matrix, output: str = "score") -> Scores:
        blocks = (matrix[at : at + _ROWS_PER_CALL] for at in range(0, len(matrix), _ROWS_PER_CALL))
        parts = [self._session.run([output], {"features": _pad_rows(block)})[0] for block in blocks]
        return np.concatenate(parts)[: len(matrix)] if parts else np.empty(0, np.float32)


def _pad_rows(block: Matrix) -> Matrix:
    """The runtime rounds differently in the remainder rows of its vector width. Without a
    remainder, a row's score is bit-identical in any batch, and so is its alert."""
    missing = -len(block) % _VECTOR_ROWS
    return np.concatenate([block, block[:1].repeat(missing, axis=0)]) if missing else block
