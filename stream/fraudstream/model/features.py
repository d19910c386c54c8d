"""A model's features, and the encoding of a `ColumnBatch` as its input matrix."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from fraudstream.columns.batch import ColumnBatch, Field, stack_arrays
from fraudstream.columns.errors import RecordError, RejectReason, RowErrors
from fraudstream.columns.names import FieldPath, NameIndex
from fraudstream.columns.values import fold_category

Matrix = NDArray[np.float32]

UNSEEN = -1.0
"""The index of a category that is not in the vocabulary."""


class Feature(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    path: FieldPath
    type: Literal["number", "boolean", "text"]
    typical: float = 0.0
    """The median, or the index of the most frequent category."""
    optional: bool = False
    """Whether training had missing values here, so that the graph imputes them."""
    vocabulary: tuple[str, ...] = ()
    """Most frequent first, each as `parse_category` spells it."""
    currency: str = ""
    """The currency sign that the training values had, and that a value may have."""


@dataclass(frozen=True, slots=True)
class FeatureMatrix:
    """One row per input row. A row in `errors` holds typical values, so that it can be run."""

    matrix: Matrix
    errors: RowErrors


class _Vocabulary(dict[str | None, float]):
    """An exact category wins; else the most frequent one with another spelling of it."""

    def __init__(self, categories: Sequence[str]) -> None:
        super().__init__({category: code for code, category in enumerate(categories)})
        self._folded = {fold_category(category): self[category] for category in categories[::-1]}
        self[None] = math.nan

    def __missing__(self, category: str) -> float:
        return self._folded.get(fold_category(category), UNSEEN)


class FeatureEncoder:
    def __init__(
        self, features: Sequence[Feature], paths: Mapping[str, FieldPath] | None = None
    ) -> None:
        """`paths` overrides the path of the features that it names."""
        resolved = [(paths or {}).get(feature.name, feature.path) for feature in features]
        names = NameIndex(set(resolved))
        self.fields = tuple(
            Field(
                feature.name,
                path,
                feature.type,
                is_required=not feature.optional,
                is_exact=len(names.list_aliases(path)) > 1,
                currency=feature.currency,
            )
            for feature, path in zip(features, resolved, strict=True)
        )
        self._typical = np.array([feature.typical for feature in features], np.float32)
        self._is_optional = np.array([feature.optional for feature in features])
        self._vocabularies = {
            index: _Vocabulary(feature.vocabulary)
            for index, feature in enumerate(features)
            if feature.type == "text"
        }

    def encode(self, batch: ColumnBatch) -> FeatureMatrix:
        columns = [batch.columns[field] for field in self.fields]
        arrays, errors = [column.values for column in columns], dict(batch.errors)
        for index, vocabulary in self._vocabularies.items():
            categories = arrays[index].tolist()
            # Once per distinct category, because one outside the vocabulary is slow to look up.
            codes = {category: vocabulary[category] for category in set(categories)}
            arrays[index] = np.fromiter(map(codes.__getitem__, categories), np.float32)
        for column in columns:
            if column.errors:
                errors = column.errors | errors
        with np.errstate(over="ignore"):
            matrix = stack_arrays(arrays)
        is_finite = np.isfinite(matrix)
        if not is_finite.all():
            is_invalid = ~(is_finite | (np.isnan(matrix) & self._is_optional))
            for row in set(np.flatnonzero(is_invalid.any(axis=1)).tolist()) - errors.keys():
                index = int(is_invalid[row].argmax())
                is_present = columns[index].is_valid[row]
                errors[row] = _build_error(self.fields[index], matrix[row, index], is_present)
        if errors:
            matrix[list(errors)] = self._typical
        return FeatureMatrix(matrix, errors)


def _build_error(field: Field, value: float, is_present: bool) -> RecordError:
    if not math.isnan(value):
        return RecordError(RejectReason.OUT_OF_RANGE, f"{field.name} does not fit a 32-bit float")
    if is_present:
        return field.build_type_error()
    return field.build_missing_error()
