"""The JSON Schema of the records that a model can score."""

from typing import Any

import numpy as np

from fraudstream.model.features import Feature
from fraudstream.model.file import Metadata

_LARGEST = float(np.finfo(np.float32).max)
_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
_TRUTH = r"[Tt]([Rr][Uu][Ee])?|[Ff]([Aa][Ll][Ss][Ee])?|[Yy]([Ee][Ss])?|[Nn][Oo]?|[01](\.0+)?"
_EXAMPLES = 5


def build_input_schema(metadata: Metadata) -> dict[str, Any]:
    record = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"A transaction for fraudstream model {metadata.version}",
        **_build_object_schema(),
    }
    inputs = metadata.history.schema.inputs.values() if metadata.history else ()
    history_fields = [
        Feature(
            name=f.name,
            path=f.path,
            type="number" if f.type == "number" else "text",
            optional=f.optional,
        )
        for f in inputs
    ]
    for feature in [*metadata.features, *history_fields]:
        parent = record
        for depth, key in enumerate(feature.path, 1):
            if not feature.optional:
                parent["type"] = "object"
                parent["required"] = list(dict.fromkeys([*parent["required"], key]))
            child = (
                _build_value_schema(feature)
                if depth == len(feature.path)
                else _build_object_schema(["object", "null"])
            )
            parent = parent["properties"].setdefault(key, child)
    return record


def _build_object_schema(type: str | list[str] = "object") -> dict[str, Any]:
    return {"type": type, "properties": {}, "required": []}


def _build_value_schema(feature: Feature) -> dict[str, Any]:
    """Each keyword binds only the JSON type it is about: `pattern` strings, `minimum` numbers."""
    null, blank = (["null"], "?") if feature.optional else ([], "")
    if feature.type == "number":
        return {
            "type": ["number", "string", *null],
            "minimum": -_LARGEST,
            "maximum": _LARGEST,
            "pattern": rf"^\s*({_NUMBER}){blank}\s*$",
        }
    if feature.type == "boolean":
        return {
            "type": ["boolean", "integer", "string", *null],
            "minimum": 0,
            "maximum": 1,
            "pattern": rf"^\s*({_TRUTH}){blank}\s*$",
        }
    return {
        "type": ["string", "number", "boolean", *null],
        "examples": list(feature.vocabulary[:_EXAMPLES]),
        **({} if feature.optional else {"pattern": r"\S"}),
    }
