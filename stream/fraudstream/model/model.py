"""A loaded model: scores and risks for a batch, and reasons for chosen rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fraudstream.columns.errors import RecordError, RejectReason, RowErrors
from fraudstream.model.attribution import Reason, compute_reasons
from fraudstream.model.features import FeatureMatrix, Matrix
from fraudstream.model.file import ModelFileError, read_metadata
from fraudstream.model.session import OnnxSession, Scores


@dataclass(frozen=True, slots=True)
class PredictionBatch:
    """One entry per input row. A row in `errors` has the score NaN and the risk 0."""

    scores: Scores
    risk: NDArray[np.intp]
    errors: RowErrors

    @property
    def is_scored(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.scores)


class Model:
    def __init__(self, content: bytes) -> None:
        self.session = OnnxSession(content)
        self.metadata = read_metadata(content, self.session.properties)
        self._risk_steps = self.metadata.calibration.get_risk_steps()

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls(path.read_bytes())
        except OSError as error:
            raise ModelFileError(f"Can't read the model {path}: {error.strerror}") from error
        except ModelFileError as error:
            raise ModelFileError(f"Can't use the model {path}: {error}") from error

    def predict(self, features: FeatureMatrix) -> PredictionBatch:
        scores, errors = self.session.run(features.matrix), dict(features.errors)
        # NaN compares false with any threshold, so unchecked it would pass as legitimate.
        for row in np.flatnonzero(~np.isfinite(scores)).tolist():
            largest = self.metadata.features[np.nan_to_num(np.abs(features.matrix[row])).argmax()]
            detail = f"{largest.name} overflows the model"
            errors.setdefault(row, RecordError(RejectReason.OUT_OF_RANGE, detail))
        risk = np.searchsorted(self._risk_steps, scores)
        if errors:
            scores[list(errors)], risk[list(errors)] = np.nan, 0
        return PredictionBatch(scores, risk, errors)

    def explain(self, rows: Matrix) -> list[list[Reason]]:
        return compute_reasons(self.session, self.metadata, rows)
