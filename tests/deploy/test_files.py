"""Static checks of the deployment files."""

import json
import re
import subprocess

import pytest
import yaml
from typer.main import get_command

from deploy.local_kafka import DEFAULT_SETTINGS, KAFKA_VERSION
from fraudstream.cli.main import build_app
from fraudstream.history.stores.protocol import SECRET_VARIABLE
from tests.deploy.stack import load_compose_services
from tests.support.environment import ROOT, require_program


def run_program(program, *arguments):
    command = [require_program(program), *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def read_yaml(path):
    return yaml.safe_load((ROOT / path).read_text())


@pytest.fixture(scope="module")
def services():
    return load_compose_services()


@pytest.fixture(scope="module")
def manifests():
    documents = yaml.safe_load_all(run_program("kustomize", "build", "deploy/kubernetes"))
    # The scorer's resources are keyed by kind alone.
    suffixes = {"fraudstream-feedback": "/feedback", "fraudstream-valkey": "/valkey"}
    return {each["kind"] + suffixes.get(each["metadata"]["name"], ""): each for each in documents}


def get_container(workload):
    [container] = workload["spec"]["template"]["spec"]["containers"]
    return container


@pytest.mark.parametrize(
    "command",
    [
        "hadolint deploy/Dockerfile",
        "actionlint .github/workflows/ci.yml",
        "promtool check config deploy/prometheus/prometheus.yml",
        "promtool test rules tests/deploy/rule_cases.yml",
    ],
)
def test_validator_passes(command):
    run_program(*command.split())


def test_every_alert_has_a_firing_case_a_silent_case_and_a_runbook_entry():
    groups = read_yaml("deploy/prometheus/rules.yml")["groups"]
    alerts = {rule["alert"] for group in groups for rule in group["rules"] if "alert" in rule}
    tests = read_yaml("tests/deploy/rule_cases.yml")["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == alerts
    assert {case["alertname"] for case in cases if "exp_alerts" not in case} == alerts
    assert set(re.findall(r"(?m)^## (\w+)$", (ROOT / "docs/runbook.md").read_text())) == alerts


def test_published_ports_bind_to_loopback_and_include_the_hosts_listener(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    [port], settings = services["kafka"]["ports"], services["kafka"]["environment"]
    assert f"HOST://0.0.0.0:{port['target']}" in settings["KAFKA_LISTENERS"]
    assert f"HOST://127.0.0.1:{port['published']}" in settings["KAFKA_ADVERTISED_LISTENERS"]
    assert not any("ports" in services[name] for name in ("scorer", "feedback", "valkey"))


def test_compose_and_local_broker_settings_match(services):
    assert services["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"
    for name, value in DEFAULT_SETTINGS.items():
        assert services["kafka"]["environment"]["KAFKA_" + name.upper().replace(".", "_")] == value


def test_grafanas_home_page_is_the_provisioned_dashboard(services):
    grafana = services["grafana"]
    mounts = {volume["target"]: ROOT / volume["source"] for volume in grafana["volumes"]}
    directory, name = grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"].rsplit(
        "/", 1
    )
    assert json.loads((mounts[directory] / name).read_text())["uid"] == "fraudstream"
    provider = read_yaml(mounts["/etc/grafana/provisioning/dashboards"] / "fraudstream.yml")
    assert provider["providers"][0]["options"]["path"] == directory
    source = read_yaml(mounts["/etc/grafana/provisioning/datasources"] / "prometheus.yml")
    port = services["prometheus"]["ports"][0]["target"]
    assert source["datasources"][0]["url"] == f"http://prometheus:{port}"


def test_built_in_kinds_match_kubernetes_schemas(manifests, tmp_path):
    kinds = ("ConfigMap", "Deployment", "PodDisruptionBudget")
    kinds += ("Deployment/feedback", "StatefulSet/valkey", "Service/valkey")
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(manifests[kind] for kind in kinds))
    assert run_program("kubernetes-validate", "--strict", tmp_path / "all.yaml").count(
        "passed"
    ) == len(kinds)


def test_keda_and_pod_monitor_match_the_deployment(manifests):
    settings = manifests["ConfigMap"]["data"]
    [trigger] = manifests["ScaledObject"]["spec"]["triggers"]
    assert trigger["metadata"]["bootstrapServers"] == settings["FRAUDSTREAM_BOOTSTRAP_SERVERS"]
    assert trigger["metadata"]["topic"] == settings["FRAUDSTREAM_INPUT_TOPIC"]
    assert trigger["metadata"]["consumerGroup"] == settings["FRAUDSTREAM_GROUP"]
    labels = manifests["Deployment"]["spec"]["template"]["metadata"]["labels"]
    assert manifests["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    monitor = manifests["PodMonitor"]["spec"]
    jobs = [
        manifests[name]["spec"]["template"]["metadata"]["labels"][monitor["jobLabel"]]
        for name in ("Deployment", "Deployment/feedback")
    ]
    assert monitor["selector"]["matchExpressions"] == [
        {"key": monitor["jobLabel"], "operator": "In", "values": jobs}
    ]
    scrape_configs = read_yaml("deploy/prometheus/prometheus.yml")["scrape_configs"]
    assert jobs == [config["job_name"] for config in scrape_configs]


def test_the_scorer_and_feedback_share_the_valkey_store(manifests):
    scorer, feedback, valkey = (
        {variable["name"]: variable for variable in get_container(manifests[name])["env"]}
        for name in ("Deployment", "Deployment/feedback", "StatefulSet/valkey")
    )
    assert valkey.items() <= feedback.items() <= scorer.items()
    service = manifests["Service/valkey"]
    address = f"@{service['metadata']['name']}:{service['spec']['ports'][0]['port']}"
    assert feedback["FRAUDSTREAM_HISTORY_STORE"]["value"].endswith(address)


@pytest.mark.parametrize(
    ("command", "workload", "service"),
    [("run", "Deployment", "scorer"), ("feedback", "Deployment/feedback", "feedback")],
)
def test_every_variable_is_an_option_of_its_command(
    manifests, services, command, workload, service
):
    variables = {
        *(manifests["ConfigMap"]["data"] if command == "run" else ()),
        *(variable["name"] for variable in get_container(manifests[workload])["env"]),
        *services[service]["environment"],
        *re.findall(r"FRAUDSTREAM_\w+", (ROOT / "deploy/Dockerfile").read_text()),
    }
    options = get_command(build_app((command,))).commands[command].params
    assert variables - {SECRET_VARIABLE, "VALKEY_PASSWORD"} <= {each.envvar for each in options}


def test_prometheus_rule_contains_the_rules():
    printed = yaml.safe_load(run_program("sh", "deploy/kubernetes/prometheus-rule.sh"))
    assert printed["kind"] == "PrometheusRule"
    assert printed["spec"] == read_yaml("deploy/prometheus/rules.yml")


@pytest.mark.parametrize(("data", "name"), [("", "rules.toml"), ("mine.csv", "generic-rules.toml")])
def test_compose_selects_the_rules_for_the_data(data, name):
    scorer = load_compose_services(data)["scorer"]
    assert scorer["environment"]["FRAUDSTREAM_RULES"] == f"/rules/{name}"
    [source] = (volume["source"] for volume in scorer["volumes"] if volume["target"] == "/rules")
    assert (ROOT / source / name).is_file()
