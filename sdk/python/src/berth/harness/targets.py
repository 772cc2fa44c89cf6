"""Where a harness's commands and files go: a sandbox itself, or a container in it."""

import contextlib
import errno
import os
import posixpath
import re
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio

from .. import AsyncSandbox, Output, Result, errors
from .cleanup import cleaning_up

FILE_TIMEOUT = 600
STAGING = "/var/lib/berth-task"
_MARKER = "BERTH_EXEC_ID"
# Killing Docker's client leaves the command running. Each exec leads a session, which its variable $1 identifies.
_KILL_EXEC = """
for _ in {1..100}; do pgrep -f '(runc|trust_gateway.py) .* [e]xec ' >/dev/null || break; sleep 0.1; done
for _ in {1..10}; do
    pids=$(grep -lzxFs -- "$1" /proc/[0-9]*/environ | cut -d/ -f3 | paste -sd,)
    [[ -n $pids ]] || break
    for session in $(ps -o sid= -p "$pids"); do ((session <= 1)) || pkill -KILL -s "$session"; done
done
"""
# These may run as root, so their programs must not come from a directory that the image's user can write to.
_SYSTEM_PATH = "PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C; export PATH LC_ALL\n"
_REQUIRE_FILE = """
[ ! -d "$1" ] || { echo "Is a directory" >&2; exit 1; }
[ -f "$1" ] || [ ! -e "$1" ] || { echo "It is not a regular file" >&2; exit 1; }
"""
_FILE_ERRORS = (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.EROFS, errno.ENOSPC)


@dataclass(frozen=True)
class Outcome:
    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool = False
    is_executable: bool = True


class Target:
    """The sandbox itself."""

    def __init__(self, sandbox: AsyncSandbox) -> None:
        self.sandbox = sandbox

    async def execute(
        self,
        command: Sequence[str],
        *,
        limit: int,
        stdin: str | bytes | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        timeout: float | None = None,
        on_output: Callable[[Output], object] | None = None,
    ) -> Outcome:
        """Keeps the last `limit` bytes of each stream. A command that cannot start fails as it would in a shell."""
        kept = {"stdout": bytearray(), "stderr": bytearray()}

        def add(output: Output) -> None:
            kept[output.stream] += output.data
            del kept[output.stream][:-limit]
            if on_output:
                on_output(output)

        try:
            result = await self._run(command, stdin, cwd, env or {}, user, timeout or None, 1024, add)
        except errors.CommandNotFoundError as error:
            return Outcome(127, "", f"{error}\n")
        except errors.InvalidRequestError as error:
            return Outcome(126, "", f"{error}\n", is_executable=not isinstance(error, errors.CommandNotExecutableError))
        stdout, stderr = (data.decode(errors="replace") for data in kept.values())
        return Outcome(result.exit_code, stdout, stderr, result.timed_out)

    async def read(self, path: str, user: str | None, limit: int) -> bytes:
        return await self.sandbox.read_bytes(path, user=user, max_bytes=limit)

    async def write(self, path: str, data: str | bytes, user: str | None) -> None:
        await self.sandbox.write(path, data, user=user)

    async def make_directory(self, path: str) -> None:
        await self.sandbox.files.mkdir(path, user="root")

    async def upload(self, source: Path, destination: str) -> None:
        """Copies a file, or what is in a directory, as root."""
        await self.sandbox.upload(source, destination, user="root")

    async def download(self, source: str, destination: Path) -> None:
        await self.sandbox.download(source, destination, user="root")

    def shell_command(self, user: str | None) -> list[str]:
        """What a person types to get a shell here."""
        return ["berth", "shell", self.sandbox.id, *(["--user", user] if user else [])]

    async def _run(
        self,
        command: Sequence[str],
        stdin: str | bytes | None,
        cwd: str | None,
        env: Mapping[str, str],
        user: str | None,
        timeout: float | None,
        max_output: int,
        on_output: Callable[[Output], object] | None,
    ) -> Result:
        return await self.sandbox.run(
            command,
            stdin=stdin,
            cwd=cwd,
            env=env,
            user=user,
            timeout=timeout,
            max_output=max_output,
            on_output=on_output,
        )


@dataclass(frozen=True)
class Container:
    id: str
    workdir: str


class ContainerTarget(Target):
    """A service of a Compose task. Its commands go through Docker, so they have the service's limits and rights."""

    def __init__(self, sandbox: AsyncSandbox, container: Container) -> None:
        super().__init__(sandbox)
        self._container = container

    async def read(self, path: str, user: str | None, limit: int) -> bytes:
        script = f'{_REQUIRE_FILE}exec head -c {limit + 1} <"$1"'
        result = await self._on_file(script, path, user, max_output=limit + 1)
        if len(result.stdout_bytes) > limit:
            raise errors.TooLargeError(f"{path!r} has more than {limit} bytes")
        if result.dropped_bytes:
            raise errors.StreamLostError(f"a part of {path!r} was lost on its way")
        return result.stdout_bytes

    async def write(self, path: str, data: str | bytes, user: str | None) -> None:
        await self._on_file(f'{_REQUIRE_FILE}mkdir -p "${{1%/*}}/" && exec cat >"$1"', path, user, stdin=data)

    async def make_directory(self, path: str) -> None:
        await self._on_file('exec mkdir -p "$1"', path, "0")

    async def upload(self, source: Path, destination: str) -> None:
        destination, is_tree = self._absolute(destination), source.is_dir()
        await self.make_directory(destination if is_tree else posixpath.dirname(destination))
        async with self._staging() as staged:
            await super().upload(source, staged)
            copy = ["docker", "cp", f"{staged}/." if is_tree else staged, f"{self._container.id}:{destination}"]
            await self.sandbox.run(copy, user="root", timeout=FILE_TIMEOUT, check=True)

    async def download(self, source: str, destination: Path) -> None:
        """This works after the service has stopped, too."""
        async with self._staging() as staged:
            # The download would follow a link to the sandbox's own files.
            script = 'docker cp --follow-link "$1" "$2" && test ! -L "$2"'
            copy = ["sh", "-c", script, "-", f"{self._container.id}:{self._absolute(source)}", staged]
            result = await self.sandbox.run(copy, user="root", timeout=FILE_TIMEOUT)
            if "Could not find the file" in result.stderr:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), source)
            result.check()
            await super().download(staged, destination)

    async def stop(self) -> None:
        await self.sandbox.run(["docker", "stop", self._container.id], user="root", timeout=FILE_TIMEOUT, check=True)

    def shell_command(self, user: str | None) -> list[str]:
        inside = ["docker", "exec", "-it", *(["--user", user] if user else []), self._container.id, "sh"]
        return ["berth", "exec", self.sandbox.id, "--tty", "--", *inside]

    def _absolute(self, path: str) -> str:
        return posixpath.join(self._container.workdir, path)

    @contextlib.asynccontextmanager
    async def _staging(self) -> AsyncIterator[str]:
        path = f"{STAGING}/{uuid.uuid4().hex}"
        try:
            yield path
        finally:
            with cleaning_up("remove a staged copy"):
                await self.sandbox.files.remove(path, recursive=True, user="root")

    async def _on_file(
        self, script: str, path: str, user: str | None, stdin: str | bytes | None = None, max_output: int = 0
    ) -> Result:
        command = ["/bin/sh", "-c", _SYSTEM_PATH + script, "sh", self._absolute(path)]
        result = await self._run(command, stdin, "/", {}, user, FILE_TIMEOUT, max(max_output, 8192), None)
        if result.timed_out:
            raise TimeoutError(f"{path!r} was not transferred within {FILE_TIMEOUT} s")
        if result.ok:
            return result
        said = result.stderr[-1000:].strip()
        # Shells shorten the messages for a missing file.
        if said.lower().endswith("no such file"):
            said = os.strerror(errno.ENOENT)
        number = next((number for number in _FILE_ERRORS if said.endswith(os.strerror(number))), errno.EINVAL)
        raise OSError(number, said, path)

    async def _run(
        self,
        command: Sequence[str],
        stdin: str | bytes | None,
        cwd: str | None,
        env: Mapping[str, str],
        user: str | None,
        timeout: float | None,
        max_output: int,
        on_output: Callable[[Output], object] | None,
    ) -> Result:
        marker = f"{_MARKER}={uuid.uuid4().hex}"
        options = [f"--env={name}={value}" for name, value in env.items()] + [f"--env={marker}"]
        options += ["--interactive"] if stdin else []
        options += [f"--workdir={self._absolute(cwd)}"] if cwd else []
        options += [f"--user={user}"] if user else []
        through_docker = ["/usr/bin/docker", "exec", *options, self._container.id, *command]
        try:
            result = await super()._run(through_docker, stdin, "/", {}, "root", timeout, max_output, on_output)
        except anyio.get_cancelled_exc_class():
            await self._kill(marker)
            raise
        if result.timed_out:
            await self._kill(marker)
        self._raise_unless_started(result)
        return result

    async def _kill(self, marker: str) -> None:
        with cleaning_up("kill a command in a container"):
            await self.sandbox.run(["bash", "-c", _KILL_EXEC, "-", marker], user="root", timeout=60)

    def _raise_unless_started(self, result: Result) -> None:
        """Docker has no status of its own for these. It prints one line in place of the command's output."""
        said = (result.stdout_bytes[:1024] + result.stderr_bytes[:1024]).decode(errors="replace").strip()
        if result.ok or "\n" in said:
            return
        if said.startswith("Error response from daemon: ") and self._container.id in said:
            raise errors.SandboxNotRunningError(said)
        if re.fullmatch(r"(Error response from daemon: )?unable to find (user|group) .*: no matching entries.*", said):
            raise errors.InvalidRequestError(said, details={"reason": "unknown_user"})
        if not said.startswith("OCI runtime exec failed: "):
            return
        if re.search(r'exec: ".*": (executable file not found|stat .*: no such file)', said):
            raise errors.CommandNotFoundError(said)
        if re.search(r"exec.*: permission denied", said.rpartition("process: ")[2]):
            raise errors.CommandNotExecutableError(said)
        raise errors.InvalidRequestError(said)
