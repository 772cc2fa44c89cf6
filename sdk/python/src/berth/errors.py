"""The SDK's exceptions, by cause. Those about a file in a sandbox are also the matching built-in `OSError`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .models import Build
    from .values import Result


class BerthError(Exception):
    """The base of all. `code` and `details` are the server's, and are empty if the SDK itself found the fault."""

    def __init__(
        self, message: str, *, code: str = "", details: Mapping[str, str] | None = None, request_id: str | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.details = dict(details or {})
        self.request_id = request_id

    @property
    def reason(self) -> str | None:
        """The server's word for the cause, such as `volume_in_use`, where it has one."""
        return self.details.get("reason")


class ConfigurationError(BerthError):
    """No server or key was found, or a setting is wrong."""


class InvalidRequestError(BerthError):
    """The request is wrong in itself, so repeating it cannot help."""


class AuthenticationError(BerthError):
    """The key is unknown, revoked or expired."""


class ForbiddenError(BerthError):
    """The key, or the user in the sandbox, may not do this."""


class NotFoundError(BerthError):
    """The sandbox, template or other resource does not exist."""


class ConflictError(BerthError):
    """The resource is in a state that does not allow this."""


class SandboxNotRunningError(ConflictError):
    """The sandbox has to be woken or started first."""


class PreconditionError(BerthError):
    """Something that the request depends on is missing or has changed."""


class NoRoomError(BerthError):
    """There was no room, and none came within `queue_timeout`."""


class QuotaExceededError(NoRoomError):
    """The organization's quota is full."""


class CapacityError(NoRoomError):
    """The host's memory or disk is full."""


class RateLimitError(BerthError):
    """The server went on refusing requests for their number."""


class UnavailableError(BerthError):
    """The server could not serve the request, for as long as the client tried."""


class ConnectionFailedError(UnavailableError, ConnectionError):
    """The server could not be reached, or the connection broke."""


class UpstreamError(BerthError):
    """A server in the sandbox did not answer."""


class ServerError(BerthError):
    """The server failed, or its answer made no sense."""


class TooLargeError(BerthError):
    """The sandbox sent more than `max_bytes`."""


class UnsafeArchiveError(BerthError):
    """A download is damaged, or has an entry that would land outside its destination."""


class PathNotFoundError(NotFoundError, FileNotFoundError):
    """There is no such file in the sandbox."""


class PathPermissionError(ForbiddenError, PermissionError):
    """The user in the sandbox has no right to the file."""


class PathExistsError(ConflictError, FileExistsError):
    """The file in the sandbox exists already."""


class PathIsDirectoryError(InvalidRequestError, IsADirectoryError):
    """The path in the sandbox is a directory."""


class PathNotDirectoryError(InvalidRequestError, NotADirectoryError):
    """A part of the path in the sandbox is no directory."""


class CommandNotFoundError(InvalidRequestError):
    """The command could not start, because its program is missing."""


class CommandNotExecutableError(InvalidRequestError):
    """The command could not start, because its program may not be run."""


class StdinClosedError(BerthError, BrokenPipeError):
    """The process reads no more input."""


class StreamLostError(BerthError):
    """A stream ended early, because its sandbox was stopped, rolled back or deleted, or its guest died."""


class CommandFailedError(BerthError):
    """A command that was run with `check=True` did not exit with 0."""

    result: Result


class BuildFailedError(BerthError):
    """A template's build failed. `log` has its last lines."""

    build: Build
    log: list[str]
