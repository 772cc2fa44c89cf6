"""Values that the SDK makes or takes, beside the API's own shapes in `models`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from typing_extensions import TypedDict

from .errors import CommandFailedError
from .models import Build, NetworkPolicy

Command = str | Sequence[str]
"""A script for `sh -c`, or a program and its arguments."""

Metadata = Mapping[str, str | int | bool]
LocalPath = str | os.PathLike[str]
GuestPath = str | PurePosixPath


class ForkChild(TypedDict, total=False):
    """What one child of a fork gets, on top of what all of them get."""

    name: str
    env: Mapping[str, str]
    metadata: Metadata
    network_policy: NetworkPolicy


@dataclass(frozen=True)
class Output:
    """A piece of a command's output. It can end in the middle of a line, but `text` never splits a character."""

    stream: Literal["stdout", "stderr"]
    data: bytes
    text: str


@dataclass(frozen=True, kw_only=True)
class Result:
    """How a command ended, and what it printed."""

    process_id: str
    exit_code: int
    """The process's own, or 128 plus the signal that ended it, or 124 after a timeout."""
    status: str
    """`exited`, `signaled` or `timed_out`."""
    stdout_bytes: bytes
    stderr_bytes: bytes
    dropped_bytes: int
    """Output that is missing, because it was over `max_output` or the guest no longer had it."""
    output_open: bool
    """Whether a process that the command left behind still had the output open."""
    oom_killed: bool
    cpu_time: float | None
    """In seconds."""
    peak_memory_bytes: int | None

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def timed_out(self) -> bool:
        return self.status == "timed_out"

    def check(self) -> "Result":
        """Raises `CommandFailedError` unless the command exited with 0."""
        if self.ok:
            return self
        cause = "timed out" if self.timed_out else "ran out of memory" if self.oom_killed else "failed"
        said = self.stderr_bytes[-2000:].decode(errors="replace").strip()
        error = CommandFailedError(f"the command {cause}, with exit code {self.exit_code}" + (said and f": {said!r}"))
        error.result = self
        raise error


@dataclass(frozen=True)
class FileEvent:
    """A change below a watched path."""

    kind: str
    """`created`, `modified`, `chmod`, `removed` or `renamed`; or `missed`, if changes may have gone unreported."""
    path: str


@dataclass(frozen=True, kw_only=True)
class FinishedBuild(Build):
    """A build that succeeded."""

    @property
    def reference(self) -> str:
        """Names exactly this release, as the `template` of a create."""
        return f"{self.template_name}@{self.content_hash}"
