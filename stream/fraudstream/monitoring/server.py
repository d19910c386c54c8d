"""Serves /metrics, /healthz and /readyz."""

import logging
import socket
import threading
from collections.abc import Iterable
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app

from fraudstream.errors import UserError
from fraudstream.monitoring.health import Health

log = logging.getLogger(__name__)


class _RequestHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, *_: object) -> None:
        """Disables the access log."""


def serve_metrics(address: str, registry: CollectorRegistry, health: Health) -> WSGIServer:
    host, _, port = address.rpartition(":")
    host = host.strip("[]") or "127.0.0.1"
    probes = {"/healthz": health.is_alive, "/readyz": health.is_ready}
    metrics_app = make_wsgi_app(registry)

    def handle_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path, status = environ["PATH_INFO"], "404 Not Found"
        if path == "/metrics":
            return list(metrics_app(environ, start_response))
        if path in probes:
            status = "200 OK" if probes[path]() else "503 Service Unavailable"
        start_response(status, [("Content-Type", "text/plain")])
        return [f"{status[4:]}\n".encode()]

    class Server(ThreadingMixIn, WSGIServer):
        address_family, daemon_threads = socket.AF_INET6 if ":" in host else socket.AF_INET, True

        def handle_error(self, *_: object) -> None:
            log.warning("A metrics or health request failed")

    try:
        server = make_server(host, int(port), handle_request, Server, _RequestHandler)
    except (OSError, ValueError, OverflowError) as error:
        raise UserError(
            f"Can't serve metrics on {address}: {error}. "
            "--metrics takes host:port, and port 0 selects an unused port."
        ) from error
    threading.Thread(target=server.serve_forever, daemon=True).start()
    log.info("Metrics are at http://%s:%d/metrics", host, server.server_port)
    return server
