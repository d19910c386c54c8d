"""NumPy to Arrow through buffers, because `pyarrow.array` imports pandas."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def pack_bits(flags: NDArray[np.bool_]) -> NDArray[np.uint8]:
    return np.packbits(flags, bitorder="little")


def build_array(
    arrow_type: pa.DataType, length: int, is_valid: NDArray[np.bool_] | None, *buffers: Any
) -> pa.Array:
    validity = None if is_valid is None else pa.py_buffer(pack_bits(is_valid))
    return pa.Array.from_buffers(arrow_type, length, [validity, *map(pa.py_buffer, buffers)])


def build_text_array(texts: Sequence[str], is_valid: NDArray[np.bool_] | None = None) -> pa.Array:
    joined = "".join(texts)
    # JSON can escape half a surrogate pair, which UTF-8 can't encode.
    data = joined.encode(errors="replace")
    parts = texts if len(data) == len(joined) else [text.encode(errors="replace") for text in texts]
    offsets = np.zeros(len(texts) + 1, np.int64)
    np.fromiter(map(len, parts), np.int64, len(texts)).cumsum(out=offsets[1:])
    return build_array(pa.large_string(), len(texts), is_valid, offsets, data)
