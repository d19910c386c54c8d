"""Runs docker-compose.yml's services as local processes, from its own commands and environment.

Only two things are rewritten: a mount point becomes a local path, and a replica listens on a
loopback address of its own.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from graphlib import TopologicalSorter
from pathlib import Path
from urllib.parse import urlencode

import psutil

from deploy.local_kafka import build_java_command
from tests.deploy.private_network import create_private_network
from tests.support.environment import ROOT, require_program, wait_until


def load_compose_services(data=""):
    command = [require_program("docker-compose"), "config", "--format=json"]
    environment = {**os.environ, "DATA": str(data), "LABEL_DELAY": ""}
    resolved = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
    return json.loads(resolved.replace("$$", "$"))["services"]


class Container:
    def __init__(self, name, service, directory, enter=(), address=None):
        self.name, self._service, self._directory = name, service, directory
        self._enter, self._address = enter, address
        self.log = directory / f"{name}-{address}.log"
        self._mounts = {each["target"]: self._resolve_volume(each) for each in service["volumes"]}
        settings = service.get("environment", {})
        self._environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            **{variable: self._translate_for_host(value) for variable, value in settings.items()},
        }

    def start(self):
        command = self._build_kafka_command() if self.name == "kafka" else self._build_command()
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*self._enter, *command], env=self._environment, stdout=log, stderr=log
            )
        return self

    def run(self, *command):
        """As `docker compose exec`."""
        inside = [*self._enter, *map(self._translate_for_host, command)]
        return subprocess.run(inside, env=self._environment, capture_output=True, text=True)

    def is_condition_met(self, condition):
        status = self.process.poll()
        if condition == "service_completed_successfully":
            assert not status, self.log.read_text()
            return status == 0
        assert status is None, self.log.read_text()
        if condition == "service_healthy":
            return self.run(*self._service["healthcheck"]["test"][1:]).returncode == 0
        return True

    def kill(self):
        if self.process.poll() is None:
            for process in [*psutil.Process(self.process.pid).children(True), self.process]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()

    def _build_command(self):
        entrypoint = self._service["entrypoint"]
        if self.name == "valkey":  # Its image runs the command as it is.
            require_program("valkey-server")
            entrypoint = []
        elif entrypoint is None:
            entrypoint = ["fraudstream" if "build" in self._service else require_program(self.name)]
        return [*entrypoint, *map(self._translate_for_host, self._service["command"])]

    def _build_kafka_command(self):
        """As the image does, turn the variables into server.properties and format the storage."""
        require_program("java")
        require_program("mvn")
        empty, final = self._directory / "kafka-defaults", self._directory / "kafka-config"
        empty.mkdir()
        final.mkdir()
        directory_options = ("-D", empty, "-M", empty, "-F", final)
        setup = build_java_command("kafka.docker.KafkaDockerWrapper", "setup", *directory_options)
        subprocess.run([*self._enter, *setup], env=self._environment, check=True)
        return build_java_command("kafka.Kafka", final / "server.properties")

    def _resolve_volume(self, volume):
        if volume["type"] == "bind":
            return volume["source"]
        (self._directory / volume["source"]).mkdir(exist_ok=True)
        return str(self._directory / volume["source"])

    def _translate_for_host(self, text):
        if self._address and "ports" not in self._service:
            text = re.sub(r"0\.0\.0\.0|127\.0\.0\.1", self._address, text)
        # Slashes are doubled where an absolute DATA follows /input/.
        targets = "|".join(re.escape(target).replace("/", "/+") for target in self._mounts)
        mounted = rf"(?<![\w/:])({targets})(?![\w.-])"
        return re.sub(mounted, lambda found: self._mounts[os.path.normpath(found[0])], text)


class Stack:
    def __init__(self, directory, enter):
        self.directory, self._enter = directory, enter
        self.containers = {}

    def wait_for(self, name, condition):
        def is_met_by_all():
            return all(container.is_condition_met(condition) for container in self.containers[name])

        wait_until(is_met_by_all, f"{name}: {condition}", timeout=300)

    def run_on_host(self, *command):
        """Run a command as on the Docker host, with none of a service's environment."""
        return subprocess.check_output([*self._enter, *command], text=True, timeout=120)

    def call_prometheus(self, endpoint, **parameters):
        url = f"http://127.0.0.1:9090/api/v1/{endpoint}?{urlencode(parameters)}"
        return json.loads(self.run_on_host(require_program("wget"), "--no-proxy", "-qO-", url))[
            "data"
        ]

    def query(self, expression):
        results = self.call_prometheus("query", query=expression)["result"]
        return [float(result["value"][1]) for result in results]


@contextmanager
def start_stack(directory, services, scale):
    addresses = {
        name: [f"127.0.{number}.{replica + 1}" for replica in range(scale.get(name, 1))]
        for number, name in enumerate(services, start=1)
    }
    dependencies = {name: service.get("depends_on", {}) for name, service in services.items()}
    with create_private_network(directory, addresses) as enter, ExitStack() as running:
        stack = Stack(directory, enter)
        for name in TopologicalSorter(dependencies).static_order():
            for dependency_name, dependency in dependencies[name].items():
                stack.wait_for(dependency_name, dependency["condition"])
            for address in addresses[name]:
                container = Container(name, services[name], directory, enter, address).start()
                running.callback(container.kill)
                stack.containers.setdefault(name, []).append(container)
        yield stack
