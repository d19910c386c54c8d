"""A recipe: every setting of the trainer, in one flat struct that a TOML file fills."""

import math
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from fraudstream.errors import UserError

Kind = Literal["auto", "autoencoder", "hybrid", "trees", "classifier"]
Activation = Literal["relu", "tanh", "elu", "selu", "sigmoid", "linear"]
Proportion = Annotated[float, Meta(ge=0, lt=1)]
Fraction = Annotated[float, Meta(gt=0, le=1)]
Weight = Annotated[float, Meta(ge=0, le=1e6)]
Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Width = Annotated[int, Meta(ge=1, le=4096)]

DEFAULT_ALERT_RATE = 0.002
MIN_AUTO_FRAUDS = 20
_THRESHOLD_KEYS = {"alert_rate", "recall", "threshold"}
_KIND_DEFAULTS: dict[str, dict[str, Any]] = {
    "classifier": {"noise": 0.1, "dropout": 0.2, "epochs": 30, "steps_per_epoch": 50},
}


class Recipe(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """docs/training.md documents each setting."""

    name: str = "default"
    kind: Kind = "autoencoder"
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    test_share: Proportion = 0.2
    validation_share: Annotated[float, Meta(gt=0, lt=1)] = 0.2
    keep_immature_labels: bool = False
    allow_column: tuple[str, ...] = ()

    alert_rate: Annotated[float, Meta(gt=0, lt=1)] | None = None
    recall: Fraction | None = None
    threshold: float | None = None

    scaling: Literal["robust", "standard"] = "robust"
    unscaled: tuple[str, ...] = ()
    one_hot: Width = 16

    layers: Annotated[tuple[Width, ...], Meta(min_length=1)] = (64, 64)
    activations: Annotated[tuple[Activation, ...], Meta(min_length=1)] = ("relu",)
    output_activation: Activation = "linear"
    noise: Annotated[float, Meta(ge=0, le=1)] = 1.0
    dropout: Proportion = 0.0
    l1: Weight = 0.0
    optimizer: Literal["adam", "rmsprop"] = "adam"
    learning_rate: Fraction = 0.003
    cosine_decay: bool = True
    epochs: Count = 10
    steps_per_epoch: Annotated[int, Meta(ge=0)] = 200
    batch_size: Count = 256

    score: Literal["blend", "mse"] = "blend"
    trim: bool = True
    fraud_repeats: Annotated[int, Meta(ge=0, le=1000)] = 0

    trees: Count | None = None
    tree_bins: Annotated[int, Meta(ge=2, le=65_535)] | None = None
    tree_depth: Annotated[int, Meta(ge=1, le=12)] = 6
    tree_learning_rate: Fraction = 0.1
    tree_l2: Weight = 10.0
    tree_feature_share: Fraction = 0.5
    tree_splits: Literal["random", "greedy", "best"] = "best"
    folds: Annotated[int, Meta(ge=2, le=5)] = 3
    average_folds: bool = False
    linear_share: Proportion = 0.4

    def __post_init__(self) -> None:
        if sum(getattr(self, key) is not None for key in _THRESHOLD_KEYS) > 1:
            raise ValueError("Set only one of alert_rate, recall and threshold")
        if not math.isfinite(self.threshold or 0):
            raise ValueError("The threshold must be a finite number")
        if self.kind == "auto" and self.threshold is not None:
            raise ValueError("Each kind has its own score scale, so a threshold needs a named kind")

    @property
    def is_supervised(self) -> bool:
        return self.kind != "autoencoder"

    def resolve_kind(self, fraud_count: float) -> Recipe:
        """`auto` becomes the autoencoder if `fraud_count`, of the fit rows, is too low."""
        is_autoencoder = self.kind == "auto" and fraud_count < MIN_AUTO_FRAUDS
        return msgspec.structs.replace(self, kind="autoencoder") if is_autoencoder else self


def load_recipe(source: str | None = None, **options: Any) -> Recipe:
    """`options` override `source`, a recipe name or path, which overrides the kind's defaults."""
    options = {key: value for key, value in options.items() if value is not None}
    _validate_settings(options, "options")
    # A threshold or a recipe is written for one kind, which defaults to the autoencoder.
    defaults = {} if "threshold" in options else {"kind": "auto"}
    settings = _read_settings(source) if source else defaults
    if _THRESHOLD_KEYS & options.keys():
        settings = {key: value for key, value in settings.items() if key not in _THRESHOLD_KEYS}
    settings |= options
    kind = _validate_settings(settings, f"recipe {source}").kind
    return msgspec.convert(_KIND_DEFAULTS.get(kind, {}) | settings, Recipe)


def _validate_settings(settings: dict[str, Any], origin: str) -> Recipe:
    try:
        return msgspec.convert(settings, Recipe)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).replace("`", "").partition(" - at $.")
        key = "--" + key.replace("_", "-") if key and origin == "options" else key
        raise UserError(
            ": ".join(filter(None, [f"Can't use the {origin}", key, problem]))
        ) from None


def _read_settings(source: str) -> dict[str, Any]:
    builtin = {
        Path(file.name).stem: file for file in files(__package__).joinpath("recipes").iterdir()
    }
    try:
        text = builtin.get(source, Path(source)).read_text(encoding="utf-8-sig")
        return {"name": Path(source).stem} | tomllib.loads(text)
    except OSError as error:
        raise UserError(
            f"Can't read the recipe {source}: {error.strerror}. "
            f"Name a TOML file, or one of {', '.join(sorted(builtin))}."
        ) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"The recipe {source} is not TOML: {error}") from None
