"""The compose file's services, except Grafana, run once with three scorers."""

import json
import math
import re
import shutil

import pytest
import yaml

from tests.deploy.stack import Container, load_compose_services, start_stack
from tests.support.environment import FRAUDSTREAM, ROOT, run_cli, wait_until

DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/fraudstream.json").read_text())
RULES = yaml.safe_load((ROOT / "deploy/prometheus/rules.yml").read_text())
FROM_HOST = "--bootstrap-servers=127.0.0.1:9092"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    services = load_compose_services()
    del services["grafana"]
    with start_stack(tmp_path_factory.mktemp("compose"), services, {"scorer": 3}) as stack:
        stack.wait_for("prometheus", "service_healthy")
        stack.wait_for("producer", "service_started")
        yield stack


def wait_for_data(stack, expression):
    def query_finite_values():
        return [value for value in stack.query(expression) if math.isfinite(value)]

    return wait_until(query_finite_values, f"data from {expression}", timeout=240)


def list_exposed_metrics(stack):
    for name in ("fraudstream_drift", "fraudstream_precision", "fraudstream_recall"):
        wait_for_data(stack, name)
    # OpenMetrics names a counter's family without the suffix that its samples have.
    return {
        f"{name}_total" if entry["type"] == "counter" else name
        for name, [entry, *_] in stack.call_prometheus("metadata").items()
        if name.startswith("fraudstream_")
    }


def test_prometheus_discovers_three_active_scorers(stack):
    per_scorer = "sum by (instance) (rate(fraudstream_transactions_total[1m]))"
    wait_for_data(stack, f"count({per_scorer} > 0) == 3")
    assert stack.query('up{job="fraudstream"}') == [1, 1, 1]
    assert stack.query("sum(fraudstream_rejected_total)") == [0]
    buckets = "sum by (le) (rate(fraudstream_latency_seconds_bucket[1m]))"
    assert wait_for_data(stack, f"histogram_quantile(0.99, {buckets})")[0] > 0


def test_history_is_complete_and_live_quality_is_measured(stack):
    assert 0 < wait_for_data(stack, "fraudstream_precision > 0")[0] <= 1
    assert 0 < wait_for_data(stack, "fraudstream_recall > 0")[0] <= 1
    assert stack.query('fraudstream_labels_total{result="rejected"}') == [0]
    assert stack.query("sum(fraudstream_history_incomplete_total)") == [0]
    assert stack.query('sum(fraudstream_history_late_events_total{entity="card"})') == [0]


def test_the_host_can_produce_and_read_alerts(stack):
    held_out = stack.directory / "data/held-out.parquet"
    stack.run_on_host(*FRAUDSTREAM, "replay", held_out, "--limit=5000", FROM_HOST)
    read = (*FRAUDSTREAM, "alerts", "--json", "--no-follow", FROM_HOST)

    def find_model_alert():
        alerts = list(map(json.loads, stack.run_on_host(*read).splitlines()))
        assert all(each["score"] > each["threshold"] or each["rules"] for each in alerts)
        return next((each for each in alerts if each["score"] > each["threshold"]), None)

    alert = wait_until(find_model_alert, "an alert")
    assert wait_for_data(stack, f'fraudstream_model_info{{version="{alert["model"]}"}}')


def test_kafka_recognizes_every_setting(stack):
    configured = re.findall(
        r"(?m)^[\w.]+", (stack.directory / "kafka-config/server.properties").read_text()
    )
    known = re.findall(r"(?m)^\t([\w.]+) = ", stack.containers["kafka"][0].log.read_text())
    assert "node.id" in configured
    assert set(configured) <= set(known)


def test_every_dashboard_query_returns_data(stack):
    shutil.copy(stack.directory / "models/model.onnx", stack.directory / "models/shadow.onnx")
    panels = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    for query in queries:
        wait_for_data(stack, query.replace("$__rate_interval", "20s").replace("$__range", "15m"))


def test_rules_load_and_reference_only_exposed_metrics(stack):
    groups = stack.call_prometheus("rules")["groups"]
    assert [group["name"] for group in groups] == sorted(each["name"] for each in RULES["groups"])
    expressions = " ".join(rule["expr"] for group in RULES["groups"] for rule in group["rules"])
    referenced = {
        name.removesuffix("_bucket") for name in re.findall(r"fraudstream_\w+", expressions)
    }
    assert referenced <= list_exposed_metrics(stack)


def test_the_operations_page_lists_every_metric(stack):
    page = (ROOT / "docs/operations.md").read_text()
    assert list_exposed_metrics(stack) == set(re.findall(r"`(fraudstream_\w+)", page))


def test_trainer_keeps_an_existing_model(stack):
    model = stack.directory / "models/model.onnx"
    written = model.stat().st_mtime_ns
    stack.containers["trainer"][0].start()
    stack.wait_for("trainer", "service_completed_successfully")
    assert model.stat().st_mtime_ns == written


def test_trainer_reads_the_file_in_the_data_variable(tmp_path):
    table = tmp_path / "my transactions.csv.gz"
    run_cli("data", "synth", "--out", table, "--rows", 3)
    trainer = Container("trainer", load_compose_services(table)["trainer"], tmp_path).start()
    assert trainer.process.wait() == 2
    assert f"Reading {table}\nError: Only 2 training rows" in trainer.log.read_text()
