"""`fraudstream inspect`: what a model file holds."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fraudstream.cli.options import AsJson

if TYPE_CHECKING:
    from fraudstream.model.features import Feature
    from fraudstream.model.file import Metadata


def run_command(
    file: Annotated[Path, typer.Argument(metavar="MODEL", help="The model file.")],
    as_json: AsJson = False,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the JSON Schema of the records it scores.")
    ] = False,
) -> None:
    """Show a model's version, threshold, training and features, in the order of its input."""
    import msgspec

    from fraudstream.cli.terminal import print_table
    from fraudstream.model.input_schema import build_input_schema
    from fraudstream.model.model import Model

    metadata = Model.load(file).metadata
    alert_rate = metadata.calibration.get_alert_rate(metadata.threshold)
    if schema:
        print(json.dumps(build_input_schema(metadata), indent=2))
    elif as_json:
        fields = msgspec.structs.asdict(metadata) | {"calibrated_alert_rate": alert_rate}
        del fields["calibration"], fields["baseline"]
        # Through msgspec, which writes NaN as null.
        print(json.dumps(json.loads(msgspec.json.encode(fields)), indent=2))
    else:
        print_table("Model", _describe_model(metadata, alert_rate))
        header = ("feature", "type", "if missing", "typical")
        print_table("Features", [header, *map(_describe_feature, metadata.features)])


def _describe_model(metadata: Metadata, alert_rate: float) -> list[tuple[str, str]]:
    training = metadata.training
    alerts = f"{alert_rate * 100_000:,.0f} alerts per 100,000 legitimate rows"
    properties = {
        "version": metadata.version,
        "kind": f"{metadata.kind} (recipe {training.recipe}, seed {training.seed})",
        "threshold": f"{metadata.threshold:.6g} ({alerts})",
        "trained on": f"{training.rows:,} rows, {training.frauds:,} known frauds",
        "label": training.label_column,
        "time": training.time_column,
        "identifier": ".".join(metadata.id_path or ()),
        "history": metadata.history and metadata.history.describe(),
    }
    for name, value in training.held_out.items():
        digits = 0 if value % 1 == 0 else 4
        properties[f"held-out {name.replace('_', ' ')}"] = f"{value:,.{digits}f}"
    return [(name, text) for name, text in properties.items() if text]


def _describe_feature(feature: Feature) -> tuple[str, ...]:
    typical = f"{feature.typical:.6g}"
    if feature.type == "boolean":
        typical = "true" if feature.typical >= 0.5 else "false"
    elif feature.type == "text":
        words = feature.vocabulary
        typical = f"{words[0]} (of {len(words):,} known values)" if words else "no known values"
    if not feature.path:
        return feature.name, "history", "", typical
    return feature.name, feature.type, "imputed" if feature.optional else "rejected", typical
