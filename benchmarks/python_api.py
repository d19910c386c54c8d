"""Times one method of `Scorer` for benchmarks.commands, and prints the result as JSON.

`score` gets each of the file's last records alone, and the result is the median of those calls.
`score_many` and `score_frame` get the whole file in one call. Reading the file is not timed.
"""

import csv
import json
import sys
import time
from collections import deque
from statistics import median

from fraudstream import Scorer

_SINGLE_RECORD_COUNT = 500


def read_records(path, max_count=None):
    with open(path, newline="") as file:  # noqa: PTH123
        rows = deque(csv.DictReader(file), max_count)
    return [row | {"amount": float(row["amount"])} for row in rows]


def time_call(function, argument):
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    result = function(argument)
    return result, time.perf_counter() - start_time, time.process_time() - start_cpu_time


def main(method, model, store, path):
    scorer = Scorer(model, history_store=store)
    if method == "score":
        records = read_records(path, _SINGLE_RECORD_COUNT)
        calls = [time_call(scorer.score, record) for record in records]
        is_scored = not any(result.error for result, _, _ in calls)
    elif method == "score_many":
        calls = [time_call(scorer.score_many, read_records(path))]
        is_scored = not any(result.error for result in calls[0][0])
    else:
        import pandas as pd

        calls = [time_call(scorer.score_frame, pd.read_csv(path))]
        is_scored = calls[0][0]["score"].notna().all()
    assert is_scored, f"Scorer.{method} rejected a record"
    _, seconds, cpu_seconds = zip(*calls, strict=True)
    print(json.dumps({"seconds": median(seconds), "cpu_seconds": median(cpu_seconds)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
