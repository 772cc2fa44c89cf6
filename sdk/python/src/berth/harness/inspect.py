"""Inspect's sandbox environment `berth`."""

import contextlib
import errno
import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, overload

import anyio.to_thread
from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    is_dockerfile,
    sandboxenv,
)
from pydantic import BaseModel, ConfigDict, PositiveInt, field_validator, model_validator
from typing_extensions import Self

from .. import AsyncClient, NetworkPolicy, errors
from .attempts import Attempt, Task, Template, start_attempt
from .cleanup import cleaning_up
from .compose_file import ComposeProject, load
from .run import KEPT_KEY, Size, close_runs, keep
from .settings import Settings
from .targets import Target

_SOURCES = ("template", "image", "dockerfile", "compose")
_METADATA_PREFIX = "SAMPLE_METADATA_"


class BerthConfig(Settings):
    """Names at most one of a template, an image, a Dockerfile and a Compose file. The default is `base`."""

    model_config = ConfigDict(frozen=True)

    template: str | None = None
    image: str | None = None
    dockerfile: str | None = None
    compose: str | None = None
    network_policy: NetworkPolicy | None = None
    vcpu: PositiveInt | None = None
    memory_mib: PositiveInt | None = None
    disk_mib: PositiveInt | None = None

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    @field_validator("dockerfile", "compose")
    @classmethod
    def _make_absolute(cls, path: str | None) -> str | None:
        """Inspect is in the task's directory only while it creates the task."""
        return path and os.path.abspath(path)

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if len(named := [name for name in _SOURCES if getattr(self, name)]) > 1:
            raise ValueError(f"give only one of {' and '.join(named)}")
        return self


def _with_extension(config: BerthConfig, document: Mapping[str, Any]) -> BerthConfig:
    """A Compose file's `x-berth` has options too, which those of a `BerthConfig` override."""
    options = BerthConfig.model_validate(document.get("x-berth") or {})
    if named := options.model_fields_set.intersection(_SOURCES):
        raise ValueError(f"`x-berth` cannot have `{named.pop()}`")
    return options.model_copy(update=config.model_dump(exclude_defaults=True))


def _task(config: SandboxEnvironmentConfigType | None, metadata: Mapping[str, object]) -> Task:
    compose: Path | dict[str, Any] | None = None
    if isinstance(config, ComposeConfig):
        compose, config = config.model_dump(mode="json", by_alias=True, exclude_none=True), None
    elif isinstance(config, str):
        kind = "compose" if config.endswith((".yaml", ".yml")) else "dockerfile" if is_dockerfile(config) else "image"
        config = BerthConfig.model_validate({kind: config})
    options = config or BerthConfig()
    if not isinstance(options, BerthConfig):
        raise TypeError(f"Berth takes a BerthConfig, a ComposeConfig or a string, and not a {type(config).__name__}")

    source: Template | str | Path | ComposeProject
    if compose := compose or (Path(options.compose) if options.compose else None):
        options = _with_extension(options, load(compose) if isinstance(compose, Path) else compose)
        variables = {_METADATA_PREFIX + key.replace(" ", "_").upper(): str(value) for key, value in metadata.items()}
        source = ComposeProject(compose.parent if isinstance(compose, Path) else Path.cwd(), [compose], variables)
        if any(name.startswith(_METADATA_PREFIX) for name in source.variables):
            # Otherwise each sample would get a preparation and a snapshot of its own.
            options = options.model_copy(update={"fork_services": False})
        name = source.directory.name
    elif options.dockerfile:
        source = Path(options.dockerfile)
        name = source.parent.name
        if not source.is_file():
            raise FileNotFoundError(errno.ENOENT, "There is no such Dockerfile", options.dockerfile)
    else:
        source = options.image or Template(options.template or "base")
        name = (options.image or "").rpartition("/")[2]
    size = Size(options.vcpu, options.memory_mib, options.disk_mib)
    return Task(name=f"inspect-{name}", source=source, settings=options, size=size, policy=options.network_policy)


def _default_service(task: Task) -> str:
    marked = task.source.services_with("x-default") if isinstance(task.source, ComposeProject) else []
    return marked[-1] if marked else "default"


@contextlib.contextmanager
def _inspects_errors() -> Iterator[None]:
    try:
        yield
    except errors.TooLargeError:
        raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
    except errors.BerthError as error:
        if error.reason == "unknown_user":
            raise SandboxUserUnsupportedError(error.message) from error
        is_gone = errors.NotFoundError | errors.SandboxNotRunningError | errors.StreamLostError
        if isinstance(error, is_gone | errors.UnavailableError) and not isinstance(error, FileNotFoundError):
            raise SandboxUnavailableError(error.message) from error
        if isinstance(error, errors.InvalidRequestError) and not isinstance(error, OSError):
            raise OSError(errno.EINVAL, error.message) from error
        raise


@contextlib.contextmanager
def _on_file(file: str) -> Iterator[None]:
    """Inspect tells the model the `strerror` and the `filename` of an error."""
    numbers = {FileNotFoundError: errno.ENOENT, PermissionError: errno.EACCES, IsADirectoryError: errno.EISDIR}
    try:
        with _inspects_errors():
            yield
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        number = next(number for kind, number in numbers.items() if isinstance(error, kind))
        raise OSError(number, os.strerror(number), file) from error


@sandboxenv(name="berth")
class BerthSandboxEnvironment(SandboxEnvironment):
    # With `--no-sandbox-cleanup`, Inspect hands no sample's environments back.
    _attempts: ClassVar[dict[str, Attempt]] = {}

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target
        #: The SDK's handle on the sample's sandbox, for a solver that wants to fork it or roll it back.
        self.sandbox = target.sandbox

    @classmethod
    def config_files(cls) -> list[str]:
        return ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return BerthConfig.model_validate(config)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        """Only checks. Inspect makes these calls one by one, while samples can prepare many tasks at once."""
        _task(config, {})
        async with AsyncClient() as client:
            await client.me()

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        sample = str(metadata.get("__sample_id__", ""))[:256]
        labels = {"harness": "inspect", "harness.task": task_name, "harness.sample": sample}
        task = _task(config, metadata)
        attempt = await start_attempt(task, f"{task_name} {sample}".strip(), labels)
        if (default := _default_service(task)) not in attempt.services and attempt.services:
            await attempt.delete()
            raise ValueError("the Compose file needs a running service named `default`, or one with `x-default: true`")
        cls._attempts[attempt.sandbox.id] = attempt
        # Inspect takes the first for the default.
        return {name: cls(attempt.target(name)) for name in [default, *attempt.services]}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            if attempt := cls._attempts.pop(environment.as_type(cls).sandbox.id, None):
                await attempt.delete()

    @classmethod
    async def task_cleanup(cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool) -> None:
        """Inspect calls this for each configuration, once all tasks have ended."""
        while cls._attempts:
            attempt = cls._attempts.popitem()[1]
            async with attempt.client:
                if not cleanup:
                    with cleaning_up(f"keep the sandbox {attempt.sandbox.id}"):
                        await keep(attempt.sandbox, "inspect")
                        print(f"Kept {attempt.sandbox.id}. To delete all that are kept: inspect sandbox cleanup berth")
        await anyio.to_thread.run_sync(close_runs)

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        """Without an id, only those that were kept, since others may belong to an eval that is running."""
        async with AsyncClient() as client:
            if id:
                await (await client.get(id)).delete()
            for deleted in [id] if id else await client.delete_all(metadata={KEPT_KEY: "inspect"}):
                print(f"Deleted {deleted}")

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        with _inspects_errors():
            done = await self._target.execute(
                cmd, limit=limit, stdin=input, cwd=cwd, env=env, user=user or None, timeout=timeout
            )
        if done.timed_out:
            output = done.stdout + done.stderr
            raise SandboxTimeoutError(f"Command timed out after {timeout} seconds", output or None, reason="command")
        if not done.is_executable:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        return ExecResult(done.exit_code == 0, done.exit_code, done.stdout, done.stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        with _on_file(file):
            await self._target.write(file, contents, self._file_user(user))

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        with _on_file(file):
            data = await self._target.read(file, self._file_user(user), SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
        return data.decode() if text else data

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        return SandboxConnection(type="berth", command=shlex.join(self._target.shell_command(user)))

    def default_polling_interval(self) -> float:
        return 0.2

    @staticmethod
    def _file_user(user: str | None) -> str | None:
        if user == "":
            raise SandboxUserUnsupportedError("The user of a file must not be empty.")
        return user
