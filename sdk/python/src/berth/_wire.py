"""Converts between Python's values and the API's. It does no I/O."""

import base64
import dataclasses
import functools
import json
import math
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar, cast
from urllib.parse import quote, urlencode

import httpx

from . import errors
from .values import Command, GuestPath, Metadata

T = TypeVar("T")
Json = dict[str, Any]

ADMIN = "/admin/api/v1"
MIB = 1 << 20
MAX_EVENT = 16 * MIB
UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

BY_CODE: dict[str, type[errors.BerthError]] = {
    "invalid_request": errors.InvalidRequestError,
    "unauthorized": errors.AuthenticationError,
    "forbidden": errors.ForbiddenError,
    "not_found": errors.NotFoundError,
    "conflict": errors.ConflictError,
    "idempotency_conflict": errors.ConflictError,
    "failed_precondition": errors.PreconditionError,
    "quota_exceeded": errors.QuotaExceededError,
    "capacity_unavailable": errors.CapacityError,
    "rate_limited": errors.RateLimitError,
    "service_unavailable": errors.UnavailableError,
    "upstream_error": errors.UpstreamError,
    "backend_stream_error": errors.StreamLostError,
    "stdin_closed": errors.StdinClosedError,
}
BY_REASON: dict[tuple[str, str], type[errors.BerthError]] = {
    ("conflict", "sandbox_not_running"): errors.SandboxNotRunningError,
    ("invalid_request", "command_not_found"): errors.CommandNotFoundError,
    ("invalid_request", "command_not_executable"): errors.CommandNotExecutableError,
}
# For these, the API gives the guest's error only as the end of its message.
BY_GUEST_ERROR: dict[tuple[str, str], type[errors.BerthError]] = {
    ("forbidden", "Permission denied"): errors.PathPermissionError,
    ("forbidden", "Operation not permitted"): errors.PathPermissionError,
    ("conflict", "File exists"): errors.PathExistsError,
    ("invalid_request", "Is a directory"): errors.PathIsDirectoryError,
    ("invalid_request", "Not a directory"): errors.PathNotDirectoryError,
}


def error_from(body: Json, request_id: str | None = None) -> errors.BerthError:
    code, message, given = body["code"], body["message"], body.get("details") or {}
    details = given if isinstance(given, dict) else {pair["key"]: pair["value"] for pair in given}
    kind = (
        (errors.PathNotFoundError if (code, details.get("resource")) == ("not_found", "path") else None)
        or BY_REASON.get((code, details.get("reason", "")))
        or BY_GUEST_ERROR.get((code, message.rpartition(": ")[2]))
        or BY_CODE.get(code, errors.ServerError)
    )
    return kind(message, code=code, details=details, request_id=request_id)


def refusal(status: int, content: bytes, request_id: str | None) -> errors.BerthError:
    try:
        body = json.loads(content)
        return error_from(body.get("error", body), request_id)
    except (ValueError, KeyError, AttributeError, TypeError):
        # A proxy in front of a server that is restarting answers with a page of its own.
        kind = errors.UnavailableError if status in (502, 503, 504) else errors.ServerError
        return kind(f"the server answered {status} with {content[:200]!r}", request_id=request_id)


def json_of(response: httpx.Response) -> Any:
    try:
        return None if response.status_code == 204 else response.json()
    except ValueError:
        raise errors.ServerError(f"the server answered with {response.content[:200]!r}: is it Berth?") from None


def segment(name: str | int) -> str:
    """Keeps a caller's name within one segment of a URL's path."""
    if name in ("", ".", ".."):
        raise errors.InvalidRequestError(f"{name!r} is not a name or an id")
    return quote(str(name), safe="")


def query_string(query: Mapping[str, object]) -> str:
    words = {name: json.dumps(value) if isinstance(value, bool) else value for name, value in given(**query).items()}
    return "?" + urlencode(words, quote_via=quote, errors="surrogateescape") if words else ""


def given(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def to_json(body: object) -> bytes:
    def plain(value: object) -> object:
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
            return list(value)
        raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")

    return json.dumps(body, default=plain, separators=(",", ":")).encode()


def duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise errors.InvalidRequestError(f"a duration must be a positive number of seconds, not {seconds!r}")
    return f"{max(seconds, 0.001):.3f}".rstrip("0").rstrip(".") + "s"


def timestamp(moment: datetime | None) -> str | None:
    return moment.astimezone().isoformat() if moment else None


def to_bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else bytes(memoryview(data))


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def argv(command: Command) -> list[str]:
    return ["sh", "-c", command] if isinstance(command, str) else list(command)


def path_field(path: GuestPath, name: str = "path") -> Json:
    """A name that is not UTF-8 is a `str` with surrogates, as in `os.listdir`."""
    try:
        return {name: str(path).encode().decode()}
    except UnicodeEncodeError:
        return {f"{name}_base64": to_base64(str(path).encode(errors="surrogateescape"))}


def field_of(record: Json, name: str) -> Any:
    exact = record.get(f"{name}_base64")
    return base64.b64decode(exact).decode(errors="surrogateescape") if exact else record.get(name)


def metadata_filter(metadata: Metadata | None) -> Json:
    return {f"metadata.{key}": value for key, value in (metadata or {}).items()}


@functools.cache
def field_types(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def convert(kind: Any, value: Any) -> Any:
    if value is None:
        return None
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        return convert(typing.get_args(kind)[0], value)
    if typing.get_origin(kind) is list:
        return [convert(typing.get_args(kind)[0], item) for item in value]
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return kind(**{name: convert(hint, field_of(value, name)) for name, hint in field_types(kind).items()})
    if kind is datetime:
        return datetime.fromisoformat(value.replace("Z", "+00:00"))
    if kind is float and isinstance(value, str):
        return float(value[:-1]) * UNIT_SECONDS[value[-1]]
    return value


def decode(kind: type[T], value: object) -> T:
    """Leaves dictionaries whole, so that a policy which is read and sent back keeps a newer server's fields."""
    return cast(T, convert(kind, value))


@dataclasses.dataclass(frozen=True)
class ServerEvent:
    name: str
    id: int | None
    data: Json


class EventParser:
    """Parses server-sent events, as Berth writes them: with one line of JSON each."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, chunk: bytes) -> Iterator[ServerEvent]:
        *blocks, self._rest = (self._rest + chunk).split(b"\n\n")
        if len(self._rest) > MAX_EVENT:
            raise errors.ServerError("an event of the stream is too long")
        for block in blocks:
            fields = dict(line.partition(b": ")[::2] for line in block.split(b"\n"))
            if b"data" in fields:
                number = int(fields[b"id"]) if b"id" in fields else None
                yield ServerEvent(fields.get(b"event", b"").decode(), number, json.loads(fields[b"data"]))
