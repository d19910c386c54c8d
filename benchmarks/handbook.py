"""`make handbook`: the Fraud Detection Handbook's protocol, through the public commands.

Each fold has 7 days of training, 7 of label delay and 7 of test. Needs handbook.csv.gz in
FRAUDSTREAM_TEST_DATA.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from statistics import fmean

import pandas as pd

from benchmarks.history_job import run_fraudstream

FOLD_STARTS = ("2018-07-25", "2018-08-01", "2018-08-08", "2018-08-15")
_DAY, _WEEK = pd.Timedelta(days=1), pd.Timedelta(days=7)


def read_handbook(directory):
    """Without the column that leaks the label. Returns the rows, and a Parquet copy."""
    path = Path(os.environ.get("FRAUDSTREAM_TEST_DATA", "data"), "handbook.csv.gz")
    frame = pd.read_csv(path, parse_dates=["TX_DATETIME"]).drop(columns="TX_FRAUD_SCENARIO")
    frame.to_parquet(directory / "history.parquet")
    return frame, directory / "history.parquet"


def split_fold(frame, start):
    """On each test day, the cards whose frauds have been reported are removed."""
    start, days = pd.Timestamp(start), frame["TX_DATETIME"].dt.floor("D")
    is_known_fraud = (frame["TX_FRAUD"] == 1) & (days >= start)
    first_fraud_days = days[is_known_fraud].groupby(frame["CUSTOMER_ID"]).min()
    is_blocked = frame["CUSTOMER_ID"].map(first_fraud_days) <= days - _WEEK - _DAY
    is_test = (days >= start + 2 * _WEEK) & (days < start + 3 * _WEEK)
    return frame[(days >= start) & (days < start + _WEEK)], frame[is_test & ~is_blocked]


def train_fold(directory, frame, history_path, start, options):
    training, test = split_fold(frame, start)
    training.to_parquet(path := directory / "training.parquet")
    model = directory / "model.onnx"
    run_fraudstream("train", path, "--history", history_path, "--out", model, "--force", *options)
    return model, training, test


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", nargs="+", default=FOLD_STARTS, metavar="DATE")
    parser.add_argument("--kind", default="auto")
    parser.add_argument("--no-label-features", action="store_true")
    options = parser.parse_args()
    train_options = ["--kind", options.kind] + (
        [] if options.no_label_features else ["--label-delay", "7d"]
    )
    print(
        "| training starts | training rows | test rows | AP | card precision at 100 |",
        "|---" * 5 + "|",
        sep="\n",
    )
    with tempfile.TemporaryDirectory() as name:
        directory, results = Path(name), []
        frame, history_path = read_handbook(directory)
        for start in options.starts:
            model, training, test = train_fold(directory, frame, history_path, start, train_options)
            test.to_parquet(path := directory / "test.parquet")
            metrics = json.loads(
                run_fraudstream(
                    "evaluate", path, "--model", model, "--history", history_path, "--json"
                )
            )
            results.append((metrics["average_precision"], metrics["card_precision_at_k"]))
            sizes = (
                f"{len(rows):,} ({rows['TX_FRAUD'].sum()} frauds)" for rows in (training, test)
            )
            print(
                f"| {start} | {' | '.join(sizes)} | {results[-1][0]:.3f} | {results[-1][1]:.3f} |",
                flush=True,
            )
    print("| mean | | | {:.3f} | {:.3f} |".format(*map(fmean, zip(*results, strict=True))))


if __name__ == "__main__":
    main()
