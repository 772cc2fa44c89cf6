"""The Python client of Berth, which runs commands in microVMs that can be paused, saved and forked."""

from . import models
from ._async.client import AsyncClient
from ._async.files import AsyncWatch
from ._async.ports import AsyncConnection
from ._async.processes import AsyncProcess
from ._async.sandbox import AsyncSandbox
from ._sync.client import Client
from ._sync.files import Watch
from ._sync.ports import Connection
from ._sync.processes import Process
from ._sync.sandbox import Sandbox
from .errors import (
    AuthenticationError,
    BerthError,
    BuildFailedError,
    CapacityError,
    CommandFailedError,
    CommandNotExecutableError,
    CommandNotFoundError,
    ConfigurationError,
    ConflictError,
    ConnectionFailedError,
    ForbiddenError,
    InvalidRequestError,
    NoRoomError,
    NotFoundError,
    PathExistsError,
    PathIsDirectoryError,
    PathNotDirectoryError,
    PathNotFoundError,
    PathPermissionError,
    PreconditionError,
    QuotaExceededError,
    RateLimitError,
    SandboxNotRunningError,
    ServerError,
    StdinClosedError,
    StreamLostError,
    TooLargeError,
    UnavailableError,
    UnsafeArchiveError,
    UpstreamError,
)
from .models import NetworkPolicy, SandboxInfo, Snapshot
from .values import FileEvent, FinishedBuild, ForkChild, Output, Result

__all__ = [
    "AsyncClient",
    "AsyncConnection",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncWatch",
    "AuthenticationError",
    "BerthError",
    "BuildFailedError",
    "CapacityError",
    "Client",
    "CommandFailedError",
    "CommandNotExecutableError",
    "CommandNotFoundError",
    "ConfigurationError",
    "ConflictError",
    "Connection",
    "ConnectionFailedError",
    "FileEvent",
    "FinishedBuild",
    "ForbiddenError",
    "ForkChild",
    "InvalidRequestError",
    "NetworkPolicy",
    "NoRoomError",
    "NotFoundError",
    "Output",
    "PathExistsError",
    "PathIsDirectoryError",
    "PathNotDirectoryError",
    "PathNotFoundError",
    "PathPermissionError",
    "PreconditionError",
    "Process",
    "QuotaExceededError",
    "RateLimitError",
    "Result",
    "Sandbox",
    "SandboxInfo",
    "SandboxNotRunningError",
    "ServerError",
    "Snapshot",
    "StdinClosedError",
    "StreamLostError",
    "TooLargeError",
    "UnavailableError",
    "UnsafeArchiveError",
    "UpstreamError",
    "Watch",
    "models",
]
