"""Validates the registry URL and properties, and converts them to Confluent client settings.

Error messages never quote a value, because any value may be a secret.
"""

import re
from collections.abc import Mapping
from itertools import starmap
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from fraudstream.errors import UserError
from fraudstream.kafka.config import FILE_PROPERTIES
from fraudstream.kafka.keystores import PEM_PROPERTIES

_TIMEOUT_SECONDS, _MAX_TIMEOUT_SECONDS = 3, 10
_USER_INFO, _BEARER_SOURCE = "basic.auth.user.info", "bearer.auth.credentials.source"
_CHOICES = {
    "basic.auth.credentials.source": ("USER_INFO", "URL"),
    _BEARER_SOURCE: ("STATIC_TOKEN", "OAUTHBEARER"),
}
# Common in Java client files, and redundant with --schema-registry and the user info.
_IGNORED = ("url", "basic.auth.credentials.source")
_BEARER = "token logical.cluster identity.pool.id client.id client.secret scope issuer.endpoint.url"
_SUPPORTED = {
    "timeout",
    "ssl.key.password",
    _USER_INFO,
    *FILE_PROPERTIES,
    *PEM_PROPERTIES,
    *_CHOICES,
    *_IGNORED,
}
_SUPPORTED |= {f"bearer.auth.{name}" for name in _BEARER.split()}


def build_client_settings(url: str, properties: Mapping[str, str]) -> dict[str, Any]:
    """The returned "url" has no credentials, so it can be logged."""
    if errors := list(filter(None, starmap(_find_property_error, properties.items()))):
        raise UserError("\n".join(errors))
    settings: dict[str, Any] = {
        name: value for name, value in properties.items() if name not in _IGNORED
    }
    settings["url"], user_info = _split_credentials(url)
    if user_info and settings.setdefault(_USER_INFO, user_info) != user_info:
        raise UserError(f"The credentials in --schema-registry differ from {_USER_INFO}")
    if _BEARER_SOURCE in settings:
        settings.setdefault("bearer.auth.logical.cluster", "")  # Only Confluent Cloud has one.
    if "ssl.certificate.location" in settings:
        settings.setdefault("ssl.key.password", "")  # Otherwise OpenSSL prompts on the terminal.
    timeout = int(properties.get("timeout", _TIMEOUT_SECONDS))
    return settings | {"timeout": timeout, "max.retries": 0}


def _split_credentials(urls: str) -> tuple[str, str]:
    try:
        addresses, credentials = zip(*map(_parse_url, urls.split(",")), strict=True)
    except ValueError:
        raise UserError(
            "--schema-registry takes http(s)://host:port/path, or a comma-separated list of such "
            f"URLs. Put a password with punctuation in --client-config, as {_USER_INFO}"
        ) from None
    return ",".join(addresses), next(filter(None, credentials), "")


def _parse_url(url: str) -> tuple[str, str]:
    """Return the URL without its user info, and the user info."""
    parts = urlsplit(url.strip())
    user_info, _, authority = parts.netloc.rpartition("@")
    address = f"{parts.scheme}://{authority}{parts.path}"
    is_http = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    # An unescaped "/", "?" or "#" in a password moves the rest of it out of the user info.
    if not is_http or parts.query or parts.fragment or "@" in address or " " in address:
        raise ValueError
    return address, unquote(user_info)


def _find_property_error(name: str, value: str) -> str | None:
    display_name = name if name.startswith(("basic.", "bearer.")) else f"schema.registry.{name}"
    problem = None
    if name not in _SUPPORTED:
        problem = "is not a supported schema registry setting"
    elif name in _CHOICES and value not in _CHOICES[name]:
        problem = "must be " + " or ".join(_CHOICES[name])
    elif name in FILE_PROPERTIES and not Path(value).exists():
        problem = "names a file that does not exist"
    elif name == "timeout" and not (value.isdecimal() and 0 < int(value) <= _MAX_TIMEOUT_SECONDS):
        problem = f"must be an integer number of seconds, from 1 to {_MAX_TIMEOUT_SECONDS}"
    elif name == "bearer.auth.token" and not re.fullmatch(r"[!-~]+", value):
        problem = "must be ASCII without spaces"
    return problem and f"{display_name} in --client-config {problem}"
