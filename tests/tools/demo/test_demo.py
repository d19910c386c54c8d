"""`fraudstream demo` as users run it, outside the checkout."""

import os
import re
import signal
import subprocess

import psutil
import pytest

from tests.support.environment import FRAUDSTREAM, run_cli, wait_until

pytestmark = pytest.mark.tensorflow


@pytest.fixture
def temporary_directory(tmp_path):
    """The demo's TMPDIR, which must be empty after it exits."""
    (tmp_path / "tmp").mkdir()
    yield tmp_path / "tmp"
    assert list((tmp_path / "tmp").iterdir()) == []


def build_process_options(temporary_directory, **variables):
    return {
        "cwd": temporary_directory,
        "env": {**os.environ, "TMPDIR": str(temporary_directory), **variables},
    }


def test_synthetic_demo_scores_every_held_out_row(temporary_directory):
    settings = build_process_options(
        temporary_directory, FRAUDSTREAM_INPUT_TOPIC="meant-for-the-real-cluster"
    )
    result = run_cli("demo", "--seconds", 8, **settings)

    summary = result.stdout[result.stdout.index("Demo on synthetic data") :]
    assert "20,000 of 20,000 held-out rows\n" in summary
    assert re.search(r"p50 [\d.,]+ ms, p95 [\d.,]+ ms, p99 [\d.,]+ ms", summary)
    counts = re.search(r"(\d+): caught (\d+) of (\d+) frauds, false alarms (\d+)\n", summary)
    alerts, true_positives, frauds, false_positives = map(int, counts.groups())
    assert alerts == true_positives + false_positives
    assert frauds / 5 < true_positives < frauds
    assert re.search(r"Latest alert: .*, risk \d+, (fraud|false alarm): .*this card", result.stderr)
    assert "\x1b" not in result.stdout + result.stderr


def test_an_unsorted_raw_file_with_other_columns_is_backfilled(tmp_path, temporary_directory):
    table = tmp_path / "mine.csv"
    run_cli("data", "synth", "--raw", "--out", table, "--rows", 30_000)
    _, *rows = re.sub(
        r"2025-(..)-(..)T([\d:]+)Z?", r"\2/\1/2025 \3", table.read_text()
    ).splitlines()
    header = "trans_id,trans_time,cc_num,terminal_id,category,channel,amt,Class"
    table.write_text("\n".join([header, *reversed(rows)]))
    settings = build_process_options(temporary_directory)
    result = run_cli("demo", "--data", table, "--seconds", 3, **settings)
    assert re.search(r"Loaded into .*: 24,00\d transactions", result.stdout)
    assert "6,000 of 6,000 held-out rows\n" in result.stdout


@pytest.fixture
def streaming_demo(tmp_path, temporary_directory):
    table = tmp_path / "mine.csv"
    run_cli("data", "synth", "--out", table, "--rows", 10_000)
    command = [*FRAUDSTREAM, "demo", "--data", table, "--seconds", "300"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, **build_process_options(temporary_directory)
    ) as demo:
        try:
            assert any(line.startswith("Scored") for line in demo.stderr)
            children = {child.cmdline()[4]: child for child in psutil.Process(demo.pid).children()}
            assert children.keys() == {"run", "replay", "alerts"}
            yield demo, children
        finally:
            demo.terminate()
    assert not any(child.is_running() for child in children.values())


def test_scorer_exit_is_reported_and_children_are_stopped(streaming_demo):
    demo, children = streaming_demo
    children["run"].kill()
    assert "Error: `fraudstream run` exited with status -9" in demo.stderr.read()
    assert demo.wait() == 1


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_stops_children_and_removes_temporary_files(temporary_directory, signal_number):
    command = [*FRAUDSTREAM, "demo"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, **build_process_options(temporary_directory)
    ) as demo:
        [trainer] = wait_until(psutil.Process(demo.pid).children, "the trainer")
        wait_until(lambda: "train" in trainer.cmdline(), "the trainer's start")
        demo.send_signal(signal_number)
        assert "Traceback" not in demo.stderr.read()
    assert demo.returncode == 130
    assert not trainer.is_running()


def test_a_missing_file_is_named(temporary_directory):
    result = run_cli(
        "demo", "--data", "nowhere.csv", status=2, **build_process_options(temporary_directory)
    )
    assert "nowhere.csv: no such file" in result.stderr
