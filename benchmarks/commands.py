"""Time and peak memory of each command and of the Python API, on generated raw transactions and on
ten times as many. Needs Java 25 and Maven.

Run: python -m benchmarks.commands
"""

# A child's peak memory starts at its parent's, so this module imports no large library.
import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.results import print_table, save_results
from deploy.local_kafka import LocalKafka

GROWTH_FACTOR = 10
_STARTUP_RUN_COUNT = 5
_CLIENT = "librdkafka"


def measure_process(arguments, directory, environment):
    """Run the interpreter with `arguments`. Return its metrics and its standard output."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        start_time = time.monotonic()
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=directory, env=environment, stdout=output, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.monotonic() - start_time, status
        log.seek(0)
        assert status == 0, f"{arguments} failed:\n{log.read()}"
        output.seek(0)
        metrics = {"seconds": seconds, "cpu_seconds": usage.ru_utime + usage.ru_stime}
        return metrics | {"megabytes": usage.ru_maxrss * 1024 / 1e6}, output.read()


def list_commands(row_count, options):
    """Return each command's arguments, in an order in which each finds its inputs."""
    topic, labels, alerts = (f"{name}-{row_count}" for name in ("raw", "labels", "alerts"))
    kafka = f"--client {_CLIENT}"
    stream = f"--model model.onnx --alerts-topic {alerts} --until-idle 1 --metrics 127.0.0.1:0"
    stream += f" {kafka} --history-store live"
    return {
        "data synth": f"data synth --raw --rows {row_count} --seed {options.seed} --out raw.csv",
        "train": f"train raw.csv --label-delay 7d --kind {options.kind} --out trained.onnx",
        "inspect": "inspect model.onnx",
        "evaluate": "evaluate raw.csv --model model.onnx --history raw.csv",
        "score": "score raw.csv --model model.onnx --history raw.csv --out scores.csv",
        "backfill": "backfill raw.csv --model model.onnx --history-store backfilled",
        "replay": f"replay raw.csv --topic {topic} --labels-topic {labels} {kafka}",
        "feedback": f"feedback {stream} --labels-topic {labels} --group {labels}",
        "run": f"run {stream} --input-topic {topic} --group {topic} --allow-empty-history",
        "alerts": f"alerts --topic {alerts} --no-follow {kafka}",
        "export": f"export --topic {topic} --out exported.parquet {kafka}",
    }


def measure_size(directory, row_count, options, environment):
    """Both sizes use the small input's model, because `train` may select different kinds."""
    directory.mkdir()
    results = {}
    for name, command in list_commands(row_count, options).items():
        arguments = ["-m", "fraudstream", *command.split()]
        results[name], _ = measure_process(arguments, directory, environment)
        if name == "train":
            (directory / "model.onnx").symlink_to(
                directory.with_name(str(options.rows)) / "trained.onnx"
            )
    script = str(Path(__file__).with_name("python_api.py"))
    for name in ("score", "score_many", "score_frame"):
        arguments = ["-P", script, name, "model.onnx", "backfilled", "raw.csv"]
        metrics, output = measure_process(arguments, directory, environment)
        results[f"Scorer.{name}"] = metrics | json.loads(output)
    description = ["-m", "fraudstream", "inspect", "model.onnx", "--json"]
    kind = json.loads(measure_process(description, directory, environment)[1])["kind"]
    return {"rows": row_count, "model_kind": kind, "commands": results}


def measure_startup(directory, environment):
    """Return the median of each metric, for commands whose cost depends on no input."""
    constructor = "from fraudstream import Scorer; Scorer('model.onnx', history_store='backfilled')"
    commands = {"--help": ["-m", "fraudstream", "--help"], "import, Scorer()": ["-c", constructor]}
    results = {}
    for name, arguments in commands.items():
        runs = [
            measure_process(arguments, directory, environment)[0] for _ in range(_STARTUP_RUN_COUNT)
        ]
        results[name] = {metric: median(run[metric] for run in runs) for metric in runs[0]}
    return results


def format_usage(metrics):
    seconds = metrics["seconds"]
    duration = f"{1000 * seconds:.2f} ms" if seconds < 0.1 else f"{seconds:.2f} s"
    return f"{duration}, {metrics['megabytes']:,.0f} MB"


def print_results(startup, small, large):
    print_table(
        ["start-up", "usage"], [[name, format_usage(each)] for name, each in startup.items()]
    )
    sizes = [f"{size['rows']:,} rows ({size['model_kind']})" for size in (small, large)]
    rows = []
    for name, before in small["commands"].items():
        after = large["commands"][name]
        growth = [
            f"{after[key] / before[key]:.1f}" for key in ("seconds", "cpu_seconds", "megabytes")
        ]
        rows.append([name, format_usage(before), format_usage(after), *growth])
    print_table(["command", *sizes, "time growth", "CPU growth", "memory growth"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rows", type=int, default=30_000, help="of the small input; default: %(default)s")
    add("--seed", type=int, default=random.randrange(1, 2**31), help="default: a random one")
    add("--kind", default="auto", help="for `train`; default: %(default)s")
    options = parser.parse_args()
    print(f"Seed: {options.seed}\n", flush=True)
    with tempfile.TemporaryDirectory() as name, LocalKafka(Path(name, "kafka")) as broker:
        environment = os.environ | {"FRAUDSTREAM_BOOTSTRAP_SERVERS": broker.bootstrap}
        small, large = (
            measure_size(Path(name, str(row_count)), row_count, options, environment)
            for row_count in (options.rows, GROWTH_FACTOR * options.rows)
        )
        startup = measure_startup(Path(name, str(options.rows)), environment)
    print_results(startup, small, large)
    save_results("commands", options, {"startup": startup, "small": small, "large": large})


if __name__ == "__main__":
    main()
