"""Reads what a build takes from this host: the Dockerfile, its ignore file, and Docker's logins."""

import base64
import json
import os
from pathlib import Path

from ._dockerignore import IgnoreRules
from .errors import ConfigurationError, InvalidRequestError
from .models import Login


def read_source(file: Path) -> str:
    try:
        return file.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidRequestError(f"{file} is not UTF-8 text: save it as UTF-8") from None


def ignore_rules(context: Path, dockerfile: Path | None) -> IgnoreRules:
    files = [*([Path(f"{dockerfile}.dockerignore")] if dockerfile else []), context / ".dockerignore"]
    return IgnoreRules(next((read_source(file) for file in files if file.exists()), ""))


def docker_logins(mentions: str) -> dict[str, Login]:
    """Of the logins that `docker login` keeps, Docker Hub's and those of the registries in `mentions`."""
    file = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"), "config.json")
    logins: dict[str, Login] = {}
    if not os.access(file, os.R_OK):
        return logins
    try:
        for server, entry in json.loads(read_source(file)).get("auths", {}).items():
            host = server.split("://")[-1].split("/")[0]
            host = "docker.io" if host == "index.docker.io" else host
            username, colon, password = base64.b64decode(entry.get("auth", "")).decode().partition(":")
            if colon and (host == "docker.io" or host in mentions):
                logins[host] = {"username": username, "password": password}
    except (ValueError, AttributeError, TypeError):
        raise ConfigurationError(f"{file} is damaged: repair it, or pass registry_auth") from None
    return logins
