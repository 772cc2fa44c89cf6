"""Finds the server and the key, by the same rules as the `berth` command."""

import ipaddress
import json
import os
import ssl
import sys
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from .errors import ConfigurationError
from .values import LocalPath

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

DATA_DIR = "/var/lib/berth"
HOST_SETTINGS = Path("/etc/berth/berth.toml")
LOGIN_FORMAT = 1


@dataclass(frozen=True)
class Endpoint:
    url: str
    token: str = field(repr=False)


@dataclass(frozen=True)
class Link:
    """All that it takes to connect to the server."""

    endpoint: Endpoint
    tls: ssl.SSLContext | None
    retry_timeout: float


def tls_for(endpoint: Endpoint, ca_file: LocalPath | None) -> ssl.SSLContext | None:
    try:
        return ssl.create_default_context(cafile=ca_file) if endpoint.url.startswith("https:") else None
    except OSError as error:
        raise ConfigurationError(f"cannot read the certificates in {ca_file}: {error}") from None


def read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise ConfigurationError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigurationError(f"{path} is not UTF-8 text: save it as UTF-8") from None


class Settings:
    """Each setting comes from an argument, or else a variable, or else `berth.toml`."""

    def __init__(self, **arguments: object) -> None:
        self._arguments = {name: str(value) for name, value in arguments.items() if value is not None}
        self._from_files: dict[str, tuple[str, Path]] = {}
        named = self.chosen("config")
        usual = [Path(self.chosen("data_dir") or DATA_DIR, "berth.toml"), HOST_SETTINGS]
        for file in [Path(named)] if named else [file for file in usual if os.access(file, os.R_OK)]:
            try:
                table = tomllib.loads(read_text(file))
            except tomllib.TOMLDecodeError as error:
                raise ConfigurationError(f"{file}: {error}") from None
            for name, value in table.items():
                self._from_files.setdefault(name.replace("-", "_"), (str(value), file))

    def chosen(self, name: str) -> str:
        """The value that was given for this program, and not in a file that every program reads."""
        return self._arguments.get(name) or os.environ.get(f"BERTH_{name.upper()}", "")

    def text(self, name: str) -> str:
        return (self.chosen(name) or self._from_files.get(name, ("",))[0]).strip()

    def path(self, name: str) -> Path | None:
        if self.chosen(name) or name not in self._from_files:
            return Path(self.chosen(name)) if self.chosen(name) else None
        value, file = self._from_files[name]
        return file.parent / value

    def is_on(self, name: str) -> bool:
        value = self.text(name).lower() or "false"
        if value not in ("true", "false", "1", "0"):
            raise ConfigurationError(f"BERTH_{name.upper()} must be one of true, false, 1 and 0, not {value!r}")
        return value in ("true", "1")


def saved_login() -> tuple[Endpoint, bool] | None:
    """What `berth login` saved, and whether it allows plain HTTP."""
    places = (Path(os.environ.get("XDG_CONFIG_HOME", ""), "berth"), Path(os.environ.get("HOME", ""), ".config/berth"))
    file = next((place / "login.json" for place in places if place.is_absolute()), None)
    if file is None or not os.path.exists(file):
        return None
    try:
        saved = json.loads(read_text(file))
        if saved["format"] == LOGIN_FORMAT and saved["url"]:
            return Endpoint(str(saved["url"]), str(saved["key"])), saved.get("allow_plain_http") is True
    except (ValueError, KeyError, TypeError):
        pass
    raise ConfigurationError(f"{file} is damaged, or from a newer Berth: run `berth login` or `berth logout`")


def local_url(data_dir: Path) -> str:
    """The record in the lock file counts only while a server holds the lock: its port may be another's by now."""
    advice = "set BERTH_URL and BERTH_TOKEN, or run `berth login`"
    try:
        with (data_dir / "server.lock").open("rb") as lock:
            import fcntl  # Windows has neither this module nor a local server.

            try:
                fcntl.lockf(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                if url := json.loads(lock.read(4096) or "{}").get("url"):
                    return str(url)
                raise ConfigurationError(f"the server in {data_dir} is still starting") from None
    except PermissionError:
        raise ConfigurationError(f"only root can use the local server in {data_dir}: {advice}") from None
    except (FileNotFoundError, NotADirectoryError):
        pass
    raise ConfigurationError(f"no server is running in {data_dir}: start it with `sudo berth ls`, or {advice}")


def is_this_host(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def checked(url: str, token: str, allow_plain_http: bool) -> Endpoint:
    if not (token and token.isascii() and token.isprintable()):
        raise ConfigurationError("the API key is empty, or has characters that no key has")
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if not url.startswith(("http://", "https://")) or not parsed.host:
        raise ConfigurationError(f"the server's address must be an http or https URL, not {url!r}")
    if parsed.scheme == "http" and not allow_plain_http and not is_this_host(parsed.host):
        raise ConfigurationError(
            f"the key would travel to {url} unencrypted: use https://, or on a network that you trust, "
            "allow_plain_http=True or BERTH_ALLOW_PLAIN_HTTP=true"
        )
    return Endpoint(url, token)


def find_endpoint(
    url: str | None, token: str | None, data_dir: LocalPath | None, allow_plain_http: bool | None
) -> Endpoint:
    settings = Settings(url=url, data_dir=data_dir and os.fspath(data_dir), allow_plain_http=allow_plain_http)
    url = settings.text("url").rstrip("/")
    token = (os.environ.get("BERTH_TOKEN", "") if token is None else token).strip()
    allowed = settings.is_on("allow_plain_http")
    if url and token:
        return checked(url, token, allowed)
    wants_local = not url and (settings.chosen("data_dir") or (settings.chosen("config") and settings.text("data_dir")))
    login = None if wants_local else saved_login()
    # A saved key goes only to the server that it was saved for.
    if login and url in ("", login[0].url):
        return checked(login[0].url, token or login[0].token, allowed or login[1])
    if url:
        raise ConfigurationError(f"set BERTH_TOKEN to an API key of {url}, or run `berth login`")
    directory = settings.path("data_dir") or Path(DATA_DIR)
    url = local_url(directory)
    return checked(
        url, token or read_text(settings.path("admin_token_file") or directory / "admin.token").strip(), True
    )
