"""The backfill and the replay of the held-out rows meet without a gap or a double count."""

from fraudstream.model.model import Model
from fraudstream.tables.table import Table
from fraudstream.tools.demo.held_out import format_until_option, read_event_times
from tests.history.test_stream import ROWS, HistoryDeployment
from tests.support.history import backfill, write_csv


def test_a_split_within_equal_times_and_a_repeated_backfill_change_no_score(tmp_path):
    deployment = HistoryDeployment(tmp_path)
    split = next(i for i in range(300, 600) if ROWS[i - 1]["time"] == ROWS[i]["time"])
    rows = [*ROWS[:split], ROWS[split] | {"card": ROWS[split - 1]["card"]}, *ROWS[split + 1 :]]
    held_out = Table(write_csv(tmp_path / "held-out.csv", rows[split:]))
    option = format_until_option(read_event_times(held_out, Model.load(deployment.model).metadata))
    for start in range(split, len(rows), 100):
        backfill(deployment.model, rows, deployment.location, option.removeprefix("--until="))
        deployment.send_rows(rows[start : start + 100])
        deployment.run_scorer()
    deployment.assert_offline_scores(rows, split)
