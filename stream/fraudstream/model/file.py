"""The model file's format: an ONNX graph that carries its metadata and its own checksum."""

import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from fraudstream.columns.names import FieldPath
from fraudstream.errors import UserError
from fraudstream.history.definition import HistoryDefinition
from fraudstream.model.baseline import Baseline
from fraudstream.model.calibration import Calibration
from fraudstream.model.features import Feature
from fraudstream.model.training import TrainingSummary

if TYPE_CHECKING:
    from onnx import ModelProto

FORMAT = 2
"""A model without history features keeps format 1, so that older releases read it."""
_METADATA_KEY = "fraudstream"
_PLACEHOLDER_VERSION = "00000000"


class ModelFileError(UserError):
    """The file is not a complete fraudstream model that this release can serve."""


class Metadata(msgspec.Struct, frozen=True, kw_only=True):
    format: int = 1
    version: str = _PLACEHOLDER_VERSION
    kind: str
    features: tuple[Feature, ...]
    id_path: FieldPath | None = None
    threshold: float
    calibration: Calibration
    baseline: Baseline
    training: TrainingSummary
    history: HistoryDefinition | None = None


class _FormatOnly(msgspec.Struct):
    format: int


def serialize_model(graph: ModelProto, metadata: Metadata) -> bytes:
    """The bytes of a model file, whose version is a hash of everything else in them."""
    del graph.metadata_props[:]
    file_format = FORMAT if metadata.history else 1
    encoded = msgspec.json.encode(
        replace(metadata, format=file_format, version=_PLACEHOLDER_VERSION)
    )
    graph.metadata_props.add(key=_METADATA_KEY, value=encoded.decode())
    content: bytes = graph.SerializeToString(deterministic=True)
    return _replace_version(content, _PLACEHOLDER_VERSION, _compute_digest(content))


def read_metadata(content: bytes, properties: Mapping[str, str]) -> Metadata:
    """Parse the graph's metadata properties, and check the file's bytes against its version."""
    if _METADATA_KEY not in properties:
        raise ModelFileError("it has no fraudstream metadata: truncated, or not written by `train`")
    try:
        found = msgspec.json.decode(properties[_METADATA_KEY], type=_FormatOnly).format
        if found > FORMAT:
            raise ModelFileError(
                f"it has format {found} and this release reads up to {FORMAT}: upgrade fraudstream"
            )
        metadata = msgspec.json.decode(properties[_METADATA_KEY], type=Metadata)
    except msgspec.DecodeError as error:
        raise ModelFileError(f"its metadata is damaged ({error})") from error
    if (
        _compute_digest(_replace_version(content, metadata.version, _PLACEHOLDER_VERSION))
        != metadata.version
    ):
        raise ModelFileError("it is damaged or was edited: the content doesn't match its version")
    return metadata


def _replace_version(content: bytes, old: str, new: str) -> bytes:
    return content.replace(f'"version":"{old}"'.encode(), f'"version":"{new}"'.encode(), 1)


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[: len(_PLACEHOLDER_VERSION)]
