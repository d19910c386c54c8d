"""Prints users' text as text: no markup, and no control characters."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from fraudstream.text import escape_control_characters

_PIPE_WIDTH = 100


def open_progress() -> Progress:
    """A progress bar on stderr, if that is a terminal."""
    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)


def print_lines(*lines: str) -> None:
    for line in lines:
        print(escape_control_characters(line), flush=True)


def print_table(title: str, rows: Iterable[Sequence[str]]) -> None:
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(escape_control_characters(cell), overflow="fold") for cell in row))
    for column in table.columns[:1]:
        column.no_wrap = True
    console = Console(width=None if Console().is_terminal else _PIPE_WIDTH)
    with console.capture() as capture:
        console.print(Padding.indent(table, 2))
    print_lines(title, *map(str.rstrip, capture.get().splitlines()))
