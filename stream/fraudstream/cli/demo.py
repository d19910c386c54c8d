"""`fraudstream demo`: runs the whole pipeline locally, with an embedded broker."""

from pathlib import Path
from typing import Annotated

import typer

from fraudstream.cli.options import DateFormat, DecimalMark, Separator


def run_command(
    data: Annotated[
        Path | None, typer.Option(help="A file of transactions. Default: synthetic data.")
    ] = None,
    seconds: Annotated[int, typer.Option(min=1, help="Maximum streaming duration.")] = 20,
    rate: Annotated[
        int | None,
        typer.Option(
            min=1, help="Transactions per second. Default: rows / --seconds, up to 3,000."
        ),
    ] = None,
    separator: Separator = None,
    decimal: DecimalMark = None,
    date_format: DateFormat = None,
) -> None:
    """Train a model, stream the held-out rows through an embedded broker, and watch the alerts."""
    from fraudstream.cli.demo_view import format_summary, open_display
    from fraudstream.errors import require_extra
    from fraudstream.tools.demo.pipeline import start_demo
    from fraudstream_trainer.progress import log_progress

    require_extra("demo", "train", "librdkafka")
    dialect = {"separator": separator, "decimal": decimal, "date-format": date_format}
    table_options = [f"--{name}={value}" for name, value in dialect.items() if value]
    with (
        start_demo(data, table_options, seconds, rate, log_progress) as statuses,
        open_display() as show,
    ):
        for status in statuses:
            show(status)
    print(format_summary(status))
