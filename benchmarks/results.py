"""Summarizes interleaved rounds as tables, and saves the raw results."""

import json
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

CACHE = Path(__file__).parents[1] / ".cache" / "bench"
DEFAULT_ROUND_COUNT = 5


def run_rounds(cases, round_count):
    """`cases` maps a name to a function that returns a dict of metrics.

    Return each case's list of those dicts. Odd rounds run in reverse order, so that a trend in the
    machine's speed favours no case.
    """
    rounds = {name: [] for name in cases}
    for index in range(round_count):
        for name in reversed(cases) if index % 2 else cases:
            rounds[name].append(cases[name]())
    return rounds


def get_values(rounds, metric):
    return [metrics[metric] for metrics in rounds]


def compute_ratios(numerator_rounds, denominator_rounds, metric):
    """Return one ratio per round."""
    pairs = zip(numerator_rounds, denominator_rounds, strict=True)
    return [numerator[metric] / denominator[metric] for numerator, denominator in pairs]


def format_spread(values, specification):
    """Return the cells for the median, the lowest and the highest value."""
    return [format(summarize(values), specification) for summarize in (median, min, max)]


def format_median(rounds, metric, specification=",.0f"):
    return format(median(get_values(rounds, metric)), specification)


def print_table(header, rows):
    """Print an aligned Markdown table, unless `rows` is empty."""
    if not rows:
        return
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, ["-" * width for width in widths], *rows):
        print("|", " | ".join(map(str.ljust, row, widths, strict=True)), "|")
    print(flush=True)


def print_ratios(title, rounds, pairs, metric):
    """`pairs` has a numerator's and a denominator's case name. Cases not run are omitted."""
    rows = [
        [
            f"{numerator} ÷ {denominator}",
            *format_spread(compute_ratios(rounds[numerator], rounds[denominator], metric), ".2f"),
        ]
        for numerator, denominator in pairs
        if numerator in rounds and denominator in rounds
    ]
    print_table([title, "median", "lowest", "highest"], rows)


def save_results(name, options, results):
    path = CACHE / f"{name}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.json"
    CACHE.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"options": vars(options), "results": results}))
    print(f"Raw results: {path}\n", flush=True)
