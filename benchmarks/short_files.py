"""Average precision on the day after a short training file, with and without history features.

python -m benchmarks.short_files

Needs sparkov.csv.gz and handbook.csv.gz in FRAUDSTREAM_TEST_DATA.
"""

import json
import os
import tempfile
from itertools import product
from pathlib import Path

import pandas as pd

from benchmarks.history_job import DATA_SETS, run_fraudstream
from benchmarks.results import print_table

_PERIOD, _TEST_START = pd.Timedelta(days=3), pd.Timedelta(days=2)
_TRAINING_HOURS = (48, 12)
_KINDS = ("trees", "autoencoder")
_PERIOD_COUNTS = {"sparkov": 60, "handbook": 6}


def overlay_periods(name):
    """Return consecutive periods moved onto the first, so that a few days have enough frauds."""
    data = DATA_SETS[name]
    columns = (data.time, data.card, data.merchant, data.amount, data.label, "category")
    path = Path(os.environ.get("FRAUDSTREAM_TEST_DATA", "data"), data.file)
    frame = pd.read_csv(path, usecols=columns.__contains__, parse_dates=[data.time])
    start = frame[data.time].min().floor("D")
    periods, elapsed = divmod(frame[data.time] - start, _PERIOD)
    frame[data.time], frame.index = start + elapsed, elapsed
    # Each period has its own cards, so that a card's payment rate is unchanged.
    frame[data.card] = frame.groupby([data.card, periods.to_numpy()]).ngroup()
    return frame[periods.to_numpy() < _PERIOD_COUNTS[name]].sort_index(kind="stable")


def measure_average_precision(directory, training, test, options):
    training_path, test_path = directory / "training.parquet", directory / "test.parquet"
    training.to_parquet(training_path, index=False)
    test.to_parquet(test_path, index=False)
    model = directory / "model.onnx"
    run_fraudstream("train", training_path, "--test-share", 0, "--out", model, "--force", *options)
    history = () if "--no-history" in options else ("--history", training_path)
    output = run_fraudstream("evaluate", test_path, "--model", model, "--json", *history)
    return json.loads(output)["average_precision"]


def main():
    frames, rows = [overlay_periods(name) for name in _PERIOD_COUNTS], []
    with tempfile.TemporaryDirectory() as name:
        for hours, kind in product(_TRAINING_HOURS, _KINDS):
            rows.append([f"{hours} hours", kind])
            for frame in frames:
                is_test = frame.index >= _TEST_START
                is_training = ~is_test & (frame.index >= _TEST_START - pd.Timedelta(hours=hours))
                precisions = (
                    measure_average_precision(
                        Path(name), frame[is_training], frame[is_test], ("--kind", kind, *options)
                    )
                    for options in ((), ("--no-history",))
                )
                rows[-1].append("{:.2f}, {:.2f}".format(*precisions))
    print_table(["training file", "model", *_PERIOD_COUNTS], rows)


if __name__ == "__main__":
    main()
