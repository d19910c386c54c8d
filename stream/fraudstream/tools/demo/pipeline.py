"""The demo's steps: train, backfill, start the scorer, replay rows and collect the alerts."""

import math
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import msgspec
import pyarrow.parquet as pq

from fraudstream.errors import UserError
from fraudstream.model.model import Model
from fraudstream.serde.messages import Alert
from fraudstream.tables.table import Table
from fraudstream.tools.datasets.raw_synthetic import write_raw_synthetic
from fraudstream.tools.demo.alert_counter import AlertCounter
from fraudstream.tools.demo.broker import run_embedded_broker
from fraudstream.tools.demo.held_out import format_until_option, read_event_times
from fraudstream.tools.demo.metrics import MetricsSnapshot, scrape_metrics
from fraudstream.tools.demo.workspace import Workspace, create_workspace

_RULES_DIRECTORY = Path(__file__).with_name("rules")
_SYNTHETIC_ROWS = 100_000
_MAX_DEFAULT_RATE = 3000
_SCRAPE_INTERVAL_SECONDS = 0.25
_PROGRESS_TIMEOUT_SECONDS = 90


class DemoStatus(NamedTuple):
    source: str
    row_count: int
    seconds: float
    metrics: MetricsSnapshot
    alert_counter: AlertCounter


@contextmanager
def start_demo(
    data: Path | None,
    table_options: list[str],
    seconds: int,
    rate: int | None,
    log_progress: Callable[[str], None],
) -> Iterator[Iterator[DemoStatus]]:
    """Train and start the scorer. Yield an iterator that replays the held-out rows."""
    source = data.name if data else "synthetic data"
    rules = _RULES_DIRECTORY / ("generic-rules.toml" if data else "rules.toml")
    with create_workspace() as workspace:
        model = workspace.directory / "model.onnx"
        held_out = workspace.directory / "held-out.parquet"
        log_progress(f"Training on {source}{'' if data else ' (for a file: make demo DATA=FILE)'}")
        if not data:
            data = workspace.directory / "synthetic.csv"
            write_raw_synthetic(data, _SYNTHETIC_ROWS, seed=0)
        workspace.run(
            "train",
            "--kind=autoencoder",
            f"--out={model}",
            f"--held-out={held_out}",
            *table_options,
            "--",
            data,
        )

        metadata = Model.load(model).metadata
        options = [f"--model={model}", f"--history-store={workspace.directory / 'history'}"]
        if metadata.history:
            times = read_event_times(Table(held_out), metadata)
            # `replay` keeps the file's order, and history needs time order.
            pq.write_table(pq.read_table(held_out).take(times.argsort(stable=True)), held_out)
            until = format_until_option(times)
            workspace.run("backfill", *options, until, *table_options, "--", data)

        table = Table(held_out)
        rate = rate or min(math.ceil(table.row_count / seconds), _MAX_DEFAULT_RATE)
        row_count = min(table.row_count, rate * seconds)
        counter = AlertCounter.from_table(row_count, table, metadata)

        log_progress("Starting the embedded broker and the scorer")
        with run_embedded_broker(workspace.directory) as broker:
            stream = _Stream(workspace, broker, [*options, f"--rules={rules}"])
            progress = stream.replay(held_out, row_count, rate, counter)
            yield (DemoStatus(source, row_count, *update, counter) for update in progress)


class _Stream:
    """A running scorer, and a consumer of its alerts."""

    def __init__(self, workspace: Workspace, broker: list[str], scorer_options: list[str]) -> None:
        self._workspace, self._broker, self._metrics = workspace, broker, _find_free_address()
        options = (*scorer_options, f"--metrics={self._metrics}", "--delivery=at-least-once")
        # The embedded broker returns one record batch per fetch. librdkafka prefetches, so a
        # scorer with lag gets larger batches and catches up.
        self._scorer = workspace.start("run", *options, "--client=librdkafka", *broker)
        self._reader = workspace.start("alerts", "--json", *broker)
        next(metrics for metrics in self._poll_metrics() if metrics.ready)

    def replay(
        self, file: Path, row_count: int, rate: int, alert_counter: AlertCounter
    ) -> Iterator[tuple[float, MetricsSnapshot]]:
        """Yield the elapsed seconds and the metrics, until `alert_counter` has every alert."""
        options = (f"--rate={rate}", f"--limit={row_count}")
        producer = self._workspace.start("replay", file, *options, *self._broker)
        started = latest = time.monotonic()
        total = 0
        with self._reader.output.open("rb") as alerts:
            for metrics in self._poll_metrics():
                producer.check(allow_exit=True)
                if metrics.lost:
                    raise UserError("The embedded broker overflowed. Try a lower --rate.")
                if not metrics.total:
                    started = latest = time.monotonic()
                elif metrics.total > total:
                    total, latest = metrics.total, time.monotonic()
                for line in _read_complete_lines(alerts):
                    alert_counter.add(msgspec.json.decode(line, type=Alert))
                yield latest - started, metrics
                has_every_alert = alert_counter.counts.total() >= metrics.outcomes.get("alert", 0)
                if metrics.committed >= row_count and has_every_alert:
                    return

    def _poll_metrics(self) -> Iterator[MetricsSnapshot]:
        """Yield a snapshot per interval. Raise if a child exits or the scorer stalls."""
        metrics, total, changed = MetricsSnapshot(), 0, time.monotonic()
        while time.monotonic() - changed < _PROGRESS_TIMEOUT_SECONDS:
            self._scorer.check()
            self._reader.check()
            yield (metrics := scrape_metrics(self._metrics) or metrics)
            if metrics.total > total:
                total, changed = metrics.total, time.monotonic()
            time.sleep(_SCRAPE_INTERVAL_SECONDS)
        raise self._scorer.build_error(f"made no progress for {_PROGRESS_TIMEOUT_SECONDS} s")


def _read_complete_lines(file: IO[bytes]) -> list[bytes]:
    """Return the lines appended since the last call, except a partial last line."""
    *lines, partial_line = file.read().split(b"\n")
    file.seek(-len(partial_line), 1)
    return lines


def _find_free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"
