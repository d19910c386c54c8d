"""Charts of the data distribution, feature importance and latent space."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.decomposition import PCA

from fraudstream.columns.times import is_unix_time
from fraudstream_trainer.data.rows import Indexes, Numbers
from fraudstream_trainer.data.split import sample_rows
from fraudstream_trainer.evaluation.metrics import Evaluation
from fraudstream_trainer.report.style import (
    BLUE,
    Chart,
    Group,
    create_axes,
    format_log_axis,
    group_rows,
    render_chart,
    truncate_name,
)

_MAX_POINTS_PER_GROUP = 1500
_MAX_IMPORTANCE_ROWS = 200
_MAX_IMPORTANCE_FEATURES = 12
_MAX_PAIRED_FEATURES = 4
_MAX_COLORS = 6


def plot_features(evaluation: Evaluation) -> Iterator[Chart]:
    importance = _compute_importance(evaluation)
    if any(importance.values()):
        yield _plot_importance(importance)
    if "latent" in evaluation.model.session.outputs:
        yield _plot_latent_space(evaluation)
    indexes = {
        f.name: i for i, f in enumerate(evaluation.model.metadata.features) if f.type == "number"
    }
    paired = {name: indexes[name] for name in importance if name in indexes}
    if len(paired) > 1:
        yield _plot_pairs(evaluation, list(paired.items())[:_MAX_PAIRED_FEATURES])


def plot_rows(evaluation: Evaluation) -> Iterator[Chart]:
    row_metadata = evaluation.row_metadata
    yield _plot_class_balance(evaluation)
    if row_metadata.amounts is not None and (row_metadata.amounts > 0).any():
        yield _plot_amounts(evaluation, row_metadata.amounts)
    if row_metadata.times is not None and row_metadata.period and row_metadata.has_time_order:
        yield _plot_times(evaluation, row_metadata.times, *row_metadata.period)


def _compute_importance(evaluation: Evaluation) -> dict[str, float]:
    """Each feature's mean share in the reasons of the highest-scoring rows, largest first."""
    model = evaluation.model
    count = np.clip(evaluation.confusion.alert_count, 20, _MAX_IMPORTANCE_ROWS)
    rows = np.argsort(-evaluation.scores)[:count]
    shares = dict.fromkeys((feature.name for feature in model.metadata.features), 0.0)
    for reasons in model.explain(evaluation.matrix[rows]):
        for reason in reasons:
            shares[reason.feature] += reason.share / len(rows)
    return dict(sorted(shares.items(), key=lambda pair: -pair[1]))


def _plot_importance(importance: dict[str, float]) -> Chart:
    names = [name for name, share in importance.items() if share][:_MAX_IMPORTANCE_FEATURES][::-1]
    axes = create_axes("mean share in the reasons")
    axes.barh(range(len(names)), [importance[name] for name in names], color=BLUE)
    axes.set_yticks(range(len(names)), list(map(truncate_name, names)))
    return render_chart(
        "Feature importance", "Mean attribution over the highest-scoring rows.", axes
    )


def _plot_latent_space(evaluation: Evaluation) -> Chart:
    title, groups = _group_latent_points(evaluation)
    samples = [_sample_group(group) for group in groups]
    points = evaluation.model.session.run(evaluation.matrix[np.concatenate(samples)], "latent")
    caption = "Activations of the network's bottleneck layer"
    if points.shape[1] > 2 and len(points) > 2 and np.ptp(points, axis=0).any():
        points = PCA(2, svd_solver="full").fit_transform(points)
        caption += ", projected on two principal components"
    axes = create_axes()
    parts = np.split(points, np.cumsum(list(map(len, samples)))[:-1])
    for group, part in zip(groups, parts, strict=True):
        _plot_points(axes, part[:, 0], part[:, min(1, part.shape[1] - 1)], group)
    axes.legend(title=title, markerscale=2)
    return render_chart("Latent map", caption + ".", axes)


def _group_latent_points(evaluation: Evaluation) -> tuple[str | None, list[Group]]:
    """Without frauds, group by the last low-cardinality feature."""
    features = list(enumerate(evaluation.model.metadata.features))
    for index, feature in [] if evaluation.is_fraud.any() else reversed(features):
        column = evaluation.matrix[:, index]
        values = np.unique(column)
        if feature.type == "number" and not feature.optional and 2 < len(values) <= _MAX_COLORS:
            groups = [Group(f"{v:g}", column == v, f"C{i}") for i, v in enumerate(values.tolist())]
            return truncate_name(feature.name), groups
    return None, group_rows(evaluation)


def _plot_pairs(evaluation: Evaluation, features: list[tuple[str, int]]) -> Chart:
    pairs = list(combinations(features, 2))
    columns = min(3, len(pairs))
    rows = len(pairs) // columns
    figure = Figure((10, 2.9 * rows), layout="constrained")
    for axes, (x_feature, y_feature) in zip(
        figure.subplots(rows, columns, squeeze=False).flat, pairs, strict=True
    ):
        for group in group_rows(evaluation):
            points = evaluation.matrix[_sample_group(group)]
            _plot_points(axes, points[:, x_feature[1]], points[:, y_feature[1]], group)
        for (name, index), axis in ((x_feature, "x"), (y_feature, "y")):
            axes.set(**{f"{axis}label": truncate_name(name)})
            if _is_skewed(evaluation.matrix[:, index]):
                axes.set(**{f"{axis}scale": "log"})
                format_log_axis(getattr(axes, f"{axis}axis"))
    figure.axes[0].legend(markerscale=2)
    caption = "Scatter plots of the most important numeric features, on a sample of each group."
    return render_chart("Features in pairs", caption, figure.axes[0], wide=True)


def _is_skewed(values: NDArray[np.float32]) -> bool:
    present = values[~np.isnan(values)]
    return bool(
        len(present) and (present > 0).mean() > 0.95 and present.max() > 30 * np.median(present)
    )


def _plot_class_balance(evaluation: Evaluation) -> Chart:
    groups, axes = group_rows(evaluation), create_axes("rows")
    counts = [int(group.rows.sum()) for group in groups]
    bars = axes.barh([g.name for g in groups], counts, 0.5, color=[g.color for g in groups])
    axes.bar_label(bars, [f"{n:,} ({n / sum(counts):.2%})" for n in counts], padding=4)
    axes.set_xlim(0, 1.4 * max(counts))
    return render_chart("Class balance", "Row count of each group.", axes)


def _plot_amounts(evaluation: Evaluation, amounts: Numbers) -> Chart:
    positive = amounts[amounts > 0]
    edges = np.geomspace(positive.min() * 0.99, positive.max() * 1.01, 30)
    axes = create_axes("amount", "fraction of the group")
    _plot_histograms(axes, evaluation, amounts.clip(min=positive.min()), edges, edges)
    axes.set_xscale("log")
    format_log_axis(axes.xaxis)
    return render_chart("Amounts", "Zero and negative amounts are in the first bar.", axes)


def _plot_times(evaluation: Evaluation, times: Numbers, first: float, last: float) -> Chart:
    edges = np.linspace(first, last, 25)
    is_date = is_unix_time(first) and is_unix_time(last)
    axes = create_axes(
        "time, UTC" if is_date else "time, in the file's unit", "fraction of the group"
    )
    axis_edges = (edges * 1000).astype("datetime64[ms]") if is_date else edges
    _plot_histograms(axes, evaluation, times, edges, axis_edges)
    axes.tick_params("x", labelrotation=25)
    return render_chart("Times", "Distribution of each group over time.", axes)


def _plot_histograms(
    axes: Axes,
    evaluation: Evaluation,
    values: Numbers,
    edges: Numbers,
    axis_edges: NDArray[np.generic],
) -> None:
    for group in group_rows(evaluation):
        shares = np.histogram(values[group.rows], edges)[0] / group.rows.sum()
        axes.stairs(shares, axis_edges, fill=True, alpha=0.5, color=group.color, label=group.name)
    axes.legend()


def _sample_group(group: Group) -> Indexes:
    return sample_rows(np.flatnonzero(group.rows), _MAX_POINTS_PER_GROUP)


def _plot_points(axes: Axes, x: NDArray[np.float32], y: NDArray[np.float32], group: Group) -> None:
    axes.scatter(x, y, s=7, alpha=0.55, linewidths=0, color=group.color, label=group.name)
