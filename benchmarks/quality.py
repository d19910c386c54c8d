"""Measures detection quality on public data, from the exported model files.

    python benchmarks/quality.py --data DIRECTORY [--seeds 3] [CASE...]

A CASE is a case's name or a pattern such as 'latest/*'; --list shows them.
"""

import argparse
import os
import sys
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.covariance import EmpiricalCovariance
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score
from sklearn.model_selection import train_test_split
from training_time import compare_training_time

from fraudstream.decision.policy import DecisionPolicy
from fraudstream.tables.table import Table
from fraudstream_trainer.data.preparation import prepare_dataset, read_dataset
from fraudstream_trainer.data.roles import RoleOptions
from fraudstream_trainer.data.split import sample_stratified, split_rows
from fraudstream_trainer.recipe import Recipe, load_recipe

CREDITCARD, CHURN = "creditcard.csv.gz", "Churn_Modelling.csv"
INSURANCE = "insurance-customers-1500.csv"
AP, AUC, PRECISION, ERROR = "AP", "ROC AUC", "precision at 75% recall", "error"
SPARKOV, HANDBOOK = "sparkov.csv.gz", "handbook.csv.gz"
FPR = "false positives per 1,000"
ROLE_OPTIONS = {
    CHURN: RoleOptions(label="Exited", allow=["Gender"]),
    HANDBOOK: RoleOptions(drop=["TX_FRAUD_SCENARIO"]),
}
SECONDS_PER_WEEK = 7 * 86_400
KNOWN_FRAUDS = 33
SPEED = "speed"


def split_by_time(raw, rng):
    return raw, split_rows(raw.row_metadata, Recipe()).test


def split_last_week(raw, rng):
    times = raw.row_metadata.times
    return raw, np.flatnonzero(times > times.max() - SECONDS_PER_WEEK)


def split_at_random(raw, rng):
    labels = raw.row_metadata.labels
    return raw, sample_stratified(np.arange(len(labels)), labels, 0.2, rng.integers(2**31))


def remove_labels(raw, rng):
    unknown = np.full_like(raw.row_metadata.labels, np.nan)
    _, test = split_by_time(raw, rng)
    return replace(raw, row_metadata=replace(raw.row_metadata, labels=unknown)), test


def remove_most_frauds(raw, rng):
    """The published split. Of its training frauds, all but a random 33 are taken out."""
    labels = raw.row_metadata.labels
    _, test = train_test_split(
        np.arange(len(labels)), test_size=0.33, stratify=labels, random_state=2018
    )
    test.sort()
    frauds = np.setdiff1d(np.flatnonzero(raw.row_metadata.labels == 1), test)
    removed = rng.permutation(frauds)[KNOWN_FRAUDS:]
    kept = np.setdiff1d(np.arange(len(raw.row_metadata.labels)), removed)
    values = {name: column[kept] for name, column in raw.values.items()}
    fewer = replace(raw, values=values, row_metadata=raw.row_metadata.select_rows(kept))
    return fewer, np.searchsorted(kept, test)


def select_all_rows(raw, rng):
    return raw, np.arange(0)


SETTINGS = {
    "latest": (CREDITCARD, split_by_time, [AP, AUC]),
    "random": (CREDITCARD, split_at_random, [AP, AUC]),
    "no-labels": (CREDITCARD, remove_labels, [AP, AUC]),
    "33-frauds": (CREDITCARD, remove_most_frauds, [AP, PRECISION, AUC]),
    "sparkov": (SPARKOV, split_by_time, [AP, AUC, FPR]),
    "handbook": (HANDBOOK, split_last_week, [AP, AUC, FPR]),
    "churn": (CHURN, split_at_random, [AUC, AP]),
    "insurance": (INSURANCE, select_all_rows, [ERROR]),
}


def score_mahalanobis(legitimate, test, seed):
    return EmpiricalCovariance().fit(legitimate.astype(float)).mahalanobis(test)


def score_isolation_forest(legitimate, test, seed):
    return -IsolationForest(random_state=seed).fit(legitimate).score_samples(test)


BASELINES = {"mahalanobis": score_mahalanobis, "isolation-forest": score_isolation_forest}
KINDS = ("auto", "autoencoder", "hybrid", "trees", "classifier")


@dataclass(frozen=True)
class Case:
    setting: str
    model: str
    published: str = ""

    @property
    def name(self):
        return f"{self.setting}/{self.model}"


CASES = [
    Case("latest", "auto"),
    Case("latest", "autoencoder"),
    Case("latest", "classic"),
    *(Case("latest", name) for name in BASELINES),
    Case("latest", "hybrid"),
    Case("latest", "trees"),
    Case("latest", "classifier"),
    Case("random", "autoencoder"),
    Case("random", "classic", published="ROC AUC 0.958"),
    *(Case("random", name) for name in BASELINES),
    Case("no-labels", "autoencoder"),
    *(Case("no-labels", name) for name in BASELINES),
    Case("33-frauds", "hybrid"),
    Case("33-frauds", "sparse-hybrid", published="AP 0.78, precision 0.92"),
    Case("33-frauds", "trees"),
    *(Case(name, kind) for name in ("sparkov", "handbook") for kind in ("auto", "autoencoder")),
    Case("churn", "classifier"),
    Case("churn", "trees"),
    Case("churn", "small-classifier"),
    Case("insurance", "two-d", published="error 0.334"),
    Case("insurance", "two-d-deep"),
]


@cache
def read_file(path):
    return read_dataset(Table(path), ROLE_OPTIONS.get(path.name, RoleOptions()))


def measure_case(case, directory, seed):
    from fraudstream_trainer.training import train_and_evaluate_model

    name, split, metrics = SETTINGS[case.setting]
    original = read_file(directory / name)
    raw, test = split(original, np.random.default_rng(seed))
    if case.model in KINDS:
        recipe = load_recipe(kind=case.model, seed=seed)
    else:
        recipe = (
            Recipe(seed=seed) if case.model in BASELINES else load_recipe(case.model, seed=seed)
        )
    dataset = prepare_dataset(raw, recipe, test)
    rows = test if len(test) else dataset.split.training
    labels = original.row_metadata.labels[raw.row_metadata.row_numbers[rows] - 1]
    results = {}
    if case.model in BASELINES:
        legitimate = dataset.matrix[dataset.select_legitimate(dataset.split.training)]
        scores = BASELINES[case.model](legitimate, dataset.matrix[rows], seed)
    else:
        model = train_and_evaluate_model(dataset, recipe).evaluation.model
        scores = model.session.run(dataset.matrix[rows])
        if FPR in metrics:
            alerts = DecisionPolicy.from_metadata(model.metadata).decide(scores).alerts
            results[FPR] = 1000 * alerts[labels == 0].mean()
    return {
        metric: METRICS[metric](labels, scores) for metric in metrics if metric != FPR
    } | results


def compute_precision_at_75(labels, scores):
    precision, recall, _ = precision_recall_curve(labels, scores)
    return precision[recall >= 0.75][-1]


METRICS = {
    AP: average_precision_score,
    AUC: roc_auc_score,
    PRECISION: compute_precision_at_75,
    ERROR: lambda labels, scores: scores.mean(),
}


def run_case(case, directory, seeds):
    runs = [measure_case(case, directory, seed) for seed in range(seeds)]
    values = {metric: np.array([each[metric] for each in runs]) for metric in runs[0]}
    results = [f"{k} {v.mean():.3f} ({v.min():.3f} to {v.max():.3f})" for k, v in values.items()]
    print_row(case.name, ", ".join(results), case.published)


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["*"], metavar="CASE")
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("FRAUDSTREAM_TEST_DATA", "data")
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--list", action="store_true")
    options = parser.parse_args()

    def is_selected(name):
        return any(fnmatch(name, pattern) for pattern in options.cases)

    cases = [case for case in CASES if is_selected(case.name)]
    if options.list or not (cases or is_selected(SPEED)):
        print(*(case.name for case in CASES), SPEED, sep="\n")
        return 0 if options.list else 2
    print_row("case", f"mean of {options.seeds} seeds (lowest to highest)", "published")
    print_row(*["---"] * 3)
    for case in cases:
        run_case(case, options.data, options.seeds)
    if is_selected(SPEED):
        print_row(SPEED, compare_training_time(options.data / CREDITCARD), "")
    return 0


if __name__ == "__main__":
    sys.exit(main())
