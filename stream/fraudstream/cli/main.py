"""The `fraudstream` command: finds the subcommand and turns errors into exit statuses."""

import sys
from importlib import import_module
from typing import Annotated

import typer

from fraudstream.errors import FraudstreamError
from fraudstream.text import escape_control_characters

COMMANDS = (
    "demo",
    "data",
    "train",
    "evaluate",
    "score",
    "inspect",
    "backfill",
    "run",
    "feedback",
    "replay",
    "alerts",
    "export",
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"fraudstream {version('fraudstream')}")
        raise typer.Exit


def _accept_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Train a fraud model, and score transactions on Kafka with it."""


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    """Each command's module has `run_command`: a function, or a Typer of subcommands."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,  # Its boxes cut long defaults short on a narrow terminal.
        pretty_exceptions_enable=False,  # They can print variables that hold payloads and secrets.
    )
    app.callback()(_accept_global_options)
    for name in names:
        command = import_module(f"fraudstream.cli.{name}").run_command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    called = tuple(name for name in sys.argv[1:2] if name in COMMANDS)
    try:
        build_app(called or COMMANDS)(prog_name="fraudstream")
    except (FraudstreamError, OSError) as error:
        lines = map(escape_control_characters, f"Error: {error}".split("\n"))
        print(*lines, sep="\n", file=sys.stderr)
        sys.exit(error.exit_status if isinstance(error, FraudstreamError) else 1)
