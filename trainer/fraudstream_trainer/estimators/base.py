"""The input and the output that all estimators share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray

from fraudstream.model.features import Matrix
from fraudstream.model.training import LossCurve
from fraudstream_trainer.data.dataset import Dataset
from fraudstream_trainer.data.rows import Indexes
from fraudstream_trainer.data.split import sample_rows
from fraudstream_trainer.preprocessing import Preprocessor, map_blocks
from fraudstream_trainer.recipe import Recipe

MAX_VALIDATION_ROWS = 10_000
_MAX_SCALING_ROWS = 200_000


class FitContext:
    def __init__(self, dataset: Dataset, recipe: Recipe, logdir: Path | None = None) -> None:
        self.dataset, self.logdir = dataset, logdir
        self.frauds = dataset.select_frauds(dataset.split.fit)
        self.recipe = recipe.resolve_kind(len(self.frauds))
        self.legitimate = dataset.select_legitimate(dataset.split.fit)
        validation = dataset.select_legitimate(dataset.split.validation)
        self.legitimate_validation = sample_rows(validation, MAX_VALIDATION_ROWS)
        sample = sample_rows(self.legitimate, _MAX_SCALING_ROWS, recipe.seed)
        self.preprocessor = Preprocessor(
            dataset.features, dataset.matrix[sample], self.recipe, dataset.history
        )

    def transform_rows(self, rows: Indexes) -> Matrix:
        return map_blocks(self.preprocessor, self.dataset.matrix, rows)


@dataclass(frozen=True)
class ExportedEstimator:
    kind: str
    graph: onnx.GraphProto
    predict_reference: Callable[[Matrix], NDArray[Any]]
    """The training framework's own logit, or score where there is no logit."""
    losses: tuple[LossCurve, ...]
    max_mismatch_rate: float = 0.0
