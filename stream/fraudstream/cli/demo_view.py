"""Renders the demo: a live panel on a terminal, and plain lines otherwise."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from fraudstream.serde.messages import Alert
from fraudstream.text import escape_control_characters
from fraudstream.tools.demo.alert_counter import (
    FALSE_POSITIVE,
    TRUE_POSITIVE,
    UNLABELLED,
    AlertCounter,
)
from fraudstream.tools.demo.metrics import MetricsSnapshot
from fraudstream.tools.demo.pipeline import DemoStatus
from fraudstream_trainer.progress import log_progress

_STYLES = {TRUE_POSITIVE: "green", FALSE_POSITIVE: "yellow", UNLABELLED: "dim"}
_LINE_INTERVAL_SECONDS = 2


def format_summary(status: DemoStatus) -> str:
    title = f"Demo on {escape_control_characters(status.source)}, {status.seconds:.0f} s"
    lines = [f"  {name:<12}{text}" for name, text in _format_statistics(status).items()]
    return "\n".join([title, *lines])


@contextmanager
def open_display() -> Iterator[Callable[[DemoStatus], None]]:
    """Yield a function that renders a status."""
    console = Console(stderr=True)
    if console.is_interactive:
        with Live(console=console, auto_refresh=False) as live:
            yield lambda status: live.update(render_panel(status), refresh=True)
    else:
        yield _LinePrinter().show


def render_panel(status: DemoStatus) -> Panel:
    statistics = Table.grid(padding=(0, 2))
    for name, text in _format_statistics(status).items():
        statistics.add_row(Text(name, "bold"), text)
    alerts = Table(box=None, pad_edge=False, expand=True)
    alerts.add_column("Latest alerts", no_wrap=True, max_width=20)
    alerts.add_column("Risk", justify="right")
    alerts.add_column("Label", width=len(FALSE_POSITIVE))
    alerts.add_column("Reasons", no_wrap=True, ratio=1)
    for alert, outcome in status.alert_counter.latest:
        label = Text(outcome, _STYLES[outcome])
        alerts.add_row(
            Text(_format_id(alert)), str(alert.risk), label, Text(_format_reasons(alert))
        )
    title = Text(f"fraudstream demo on {escape_control_characters(status.source)}")
    return Panel(Group(statistics, "", alerts), title=title, title_align="left")


class _LinePrinter:
    def __init__(self) -> None:
        self._next_line_seconds = 0.0
        self._last_alert: Alert | None = None

    def show(self, status: DemoStatus) -> None:
        if status.seconds < self._next_line_seconds or not status.metrics.total:
            return
        self._next_line_seconds = status.seconds + _LINE_INTERVAL_SECONDS
        print(*map(" ".join, _format_statistics(status).items()), sep=" | ", file=sys.stderr)
        if (
            status.alert_counter.latest
            and status.alert_counter.latest[0][0] is not self._last_alert
        ):
            self._last_alert, outcome = status.alert_counter.latest[0]
            description = f"{_format_id(self._last_alert)}, risk {self._last_alert.risk}, {outcome}"
            log_progress(f"  Latest alert: {description}: {_format_reasons(self._last_alert)}")


def _format_statistics(status: DemoStatus) -> dict[str, str]:
    rejected = status.metrics.outcomes.get("rejected", 0)
    scored = f"{status.metrics.total - rejected:,} of {status.row_count:,} held-out rows"
    return {
        "Scored": scored + (f", {rejected:,} rejected" if rejected else ""),
        "Throughput": f"{status.metrics.total / max(status.seconds, 0.25):,.0f} a second",
        "Latency": _format_latency(status.metrics),
        "Alerts": _format_alert_counts(status.alert_counter),
    }


def _format_latency(metrics: MetricsSnapshot) -> str:
    seconds = {percent: metrics.estimate_latency(percent / 100) for percent in (50, 95, 99)}
    parts = [f"p{percent} {1000 * value:,.1f} ms" for percent, value in seconds.items() if value]
    return ", ".join(parts) or "none yet"


def _format_alert_counts(counter: AlertCounter) -> str:
    counts = counter.counts
    if not counter.has_labels:
        return f"{counts.total():,} (no labels to check them against)"
    unlabelled = f", {counts[UNLABELLED]:,} without a label" if counts[UNLABELLED] else ""
    return (
        f"{counts.total():,}: caught {counts[TRUE_POSITIVE]:,} of {counter.fraud_count:,} frauds, "
        f"false alarms {counts[FALSE_POSITIVE]:,}{unlabelled}"
    )


def _format_id(alert: Alert) -> str:
    return escape_control_characters(alert.transaction_id or "no id")


def _format_reasons(alert: Alert) -> str:
    reasons = (
        reason.description
        or reason.feature + ("" if reason.value is None else f"={round(reason.value, 2):.9g}")
        for reason in alert.reasons
    )
    rules = f"[{', '.join(alert.rules)}] " if alert.rules else ""
    return escape_control_characters(rules + ", ".join(reasons))
