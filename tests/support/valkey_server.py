"""A real Valkey server on loopback, which persists only when told to."""

import socket
import subprocess
from contextlib import suppress

import redis

from tests.support.environment import find_free_port, require_program, wait_until


class ValkeyServer:
    def __init__(self, directory, *options):
        self.port, self._directory, self._options = find_free_port(), directory, options
        self.url = f"valkey://127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        command = [require_program("valkey-server"), "--bind", "127.0.0.1", "--port", self.port]
        command += ["--dir", self._directory, "--save", "", *self._options]
        self.process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
        wait_until(self._is_listening, "Valkey to listen")
        return self

    def kill(self):
        """The writes since the last `client.save()` are lost."""
        self.process.kill()
        self.process.wait()

    def _is_listening(self):
        assert self.process.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
