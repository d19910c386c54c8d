import json
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from fraudstream.model.features import FeatureMatrix
from fraudstream.model.model import Model
from fraudstream_trainer.data.rows import RowMetadata
from fraudstream_trainer.evaluation.evaluator import build_evaluation
from fraudstream_trainer.evaluation.intervals import compute_confidence_intervals
from tests.support.models import build_model_bytes, write_model
from tests.trainer.datasets import CARDS, generate_payments

pytestmark = pytest.mark.tensorflow

MARKUP_NAMES = {
    "a": "<script>alert(1)</script>",
    "b": r"$\frac{x$ {{7*7}}",
    "c": "[red]\x1b[2J金額",
}
BASE_CHARTS = {"Scores", "Feature importance", "Latent map", "Features in pairs", "Class balance"}
BASE_CHARTS |= {"Amounts", "Times", "Loss of the autoencoder"}
LABEL_CHARTS = {"Precision and recall by threshold", "Precision against recall", "ROC curve"}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.charts, self.text = set(), [], set(), ""
        self.feed(path.read_text(encoding="utf-8"))
        self.text = re.sub(r"\s+", " ", self.text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        self.charts |= {value for name, value in attributes if name == "alt"}

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def trained(cli, quick_options, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    frame = generate_payments(6000).rename(columns=MARKUP_NAMES).assign(transaction_id=CARDS[0])
    frame.to_csv(directory / "table.csv", index=False)
    options = ["--out", directory / "model.onnx", "--report", directory / "report.html"]
    output = cli(
        "train", directory / "table.csv", *quick_options, *options, "--id", "transaction_id"
    )
    return directory, frame, output


def test_report_has_the_headline_and_every_chart(trained):
    page = Page(trained[0] / "report.html")
    metrics = Model.load(trained[0] / "model.onnx").metadata.training.held_out
    assert (
        f"raises {metrics['alert_rate'] * 1e5:,.0f} alerts per 100,000 transactions and detects "
        f"{metrics['frauds_caught']:.0f} of {metrics['frauds']:.0f} frauds"
    ) in page.text
    assert page.charts == BASE_CHARTS | LABEL_CHARTS
    assert all(link.startswith("data:image/png") for link in page.links)


def test_column_names_are_escaped_and_card_numbers_are_omitted(trained):
    directory, _, output = trained
    page = Page(directory / "report.html")
    assert "script" not in page.tags
    assert MARKUP_NAMES["a"] in page.text
    assert MARKUP_NAMES["b"] in page.text
    for text in (page.text, output.stdout):
        assert r"[red]\x1b[2J" in text
        assert not any(card in text for card in CARDS)


def test_report_without_labels(trained, cli, tmp_path):
    directory, frame, _ = trained
    frame.drop(columns="is_fraud").to_csv(tmp_path / "new.csv", index=False)
    cli(
        "evaluate",
        tmp_path / "new.csv",
        "--model",
        directory / "model.onnx",
        "--report",
        tmp_path / "r.html",
    )
    page = Page(tmp_path / "r.html")
    assert page.charts == BASE_CHARTS
    assert "Top alerts" in page.text
    assert "detects" not in page.text


def test_report_compares_models_on_two_rows(cli, tmp_path):
    pd.DataFrame({"a": 0, "b": 0, "Amount": 0, "Class": [0, 1]}).to_csv(
        tmp_path / "t.csv", index=False
    )
    model = write_model(tmp_path / "model.onnx")
    options = ["--model", model, "--against", model, "--report", tmp_path / "r.html", "--json"]
    assert json.loads(cli("evaluate", tmp_path / "t.csv", *options).stdout)["alerts"] == 0
    assert "Against the other model" in Page(tmp_path / "r.html").text


def test_the_intervals_agree_with_resampling_whole_rows():
    rng = np.random.default_rng(0)
    labels = (rng.random(3000) < 0.03).astype(float)
    matrix = (rng.normal(size=(3000, 3)) * (1 + 2 * labels[:, np.newaxis])).astype(np.float32)
    model = Model(build_model_bytes())
    predictions = model.predict(FeatureMatrix(matrix, {}))
    evaluation = build_evaluation(model, matrix, predictions, RowMetadata(labels, np.arange(3000)))
    resamples = rng.integers(3000, size=(300, 3000))
    expected = [
        average_precision_score(labels[rows], evaluation.scores[rows]) for rows in resamples
    ]
    intervals = compute_confidence_intervals(evaluation)
    assert intervals["average_precision"] == pytest.approx(
        np.quantile(expected, [0.025, 0.975]), abs=0.03
    )
    for name, (low, high) in intervals.items():
        assert low <= evaluation.metrics[name] <= high
