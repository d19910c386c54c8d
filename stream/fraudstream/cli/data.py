"""`fraudstream data`: downloads or generates sample transactions."""

from pathlib import Path
from typing import Annotated, Literal

import typer

run_command = typer.Typer(help="Download or generate sample transactions.", no_args_is_help=True)


@run_command.command("fetch")
def fetch_dataset(
    name: Annotated[Literal["creditcard"], typer.Argument(help="The data set.")],
    out: Annotated[Path, typer.Option(help="Output file: .csv or .csv.gz.")],
    url: Annotated[str | None, typer.Option(help="A mirror to download the CSV from.")] = None,
) -> None:
    """Download 284,807 real card transactions, 492 of them frauds (151 MB)."""
    from fraudstream.cli.terminal import open_progress, print_lines
    from fraudstream.tools.datasets import creditcard

    with open_progress() as bar:
        task = bar.add_task(f"Downloading {name}", total=None)
        creditcard.fetch_dataset(
            out,
            creditcard.URL if url is None else url,
            lambda done, total: bar.update(task, completed=done, total=total),
        )
    print_lines(f"Saved {creditcard.ROWS:,} transactions to {out}")
    print(creditcard.CREDIT)


@run_command.command("synth")
def generate_dataset(
    out: Annotated[Path, typer.Option(help="Output file: .csv, .tsv, .parquet or .jsonl.")],
    rows: Annotated[int, typer.Option(min=1, help="Number of transactions.")] = 100_000,
    seed: Annotated[
        int, typer.Option(min=0, help="Random seed. The same seed gives the same rows.")
    ] = 0,
    raw: Annotated[
        bool, typer.Option("--raw", help="120 days of cards and merchants, without aggregates.")
    ] = False,
) -> None:
    """Generate labelled synthetic card transactions, with a fraud rate of about 0.5%."""
    from fraudstream.cli.terminal import print_lines
    from fraudstream.tools.datasets.raw_synthetic import write_raw_synthetic
    from fraudstream.tools.datasets.synthetic import write_synthetic

    (write_raw_synthetic if raw else write_synthetic)(out, rows, seed)
    print_lines(f"Wrote {rows:,} synthetic transactions to {out}")
