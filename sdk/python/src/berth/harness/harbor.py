"""Harbor's environment: `harbor run --env berth.harness.harbor:BerthEnvironment`."""

import asyncio
import errno
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from harbor.constants import MAIN_SERVICE_NAME
from harbor.environments.base import (
    BaseEnvironment,
    ExecResult,
    SandboxBuildFailedError,
    ServiceOperationsUnsupportedError,
)
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    DOCKERFILE_NAME,
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)
from harbor.environments.docker.compose_env import legacy_log_mount_env_vars
from harbor.environments.options import EnvironmentOptions
from harbor.environments.tar_transfer import extract_dir_from_file, pack_dir_to_file
from harbor.models.task.config import (
    NetworkAllowlistEntryType,
    NetworkMode,
    NetworkPolicy,
    classify_network_allowlist_entry,
)

from .. import BerthError, BuildFailedError, Client, Output, models
from .attempts import IDLE_COMMAND, Attempt, Task, start_attempt
from .compose_file import ComposeProject
from .run import Size, keep
from .settings import OFFLINE, PUBLIC, Settings
from .targets import ContainerTarget, Target

MAX_OUTPUT = 64 << 20
# Pieces of output that a callback has yet to take.
_MAX_BACKLOG = 4096


class BerthOptions(EnvironmentOptions, Settings):
    """What `--ek` takes."""


def _destination(entry: str) -> models.Destination:
    kind = classify_network_allowlist_entry(entry)
    if kind == NetworkAllowlistEntryType.HOSTNAME:
        return {"domain": entry}
    if kind == NetworkAllowlistEntryType.WILDCARD_HOSTNAME:
        return {"wildcard_domain": entry}
    return {"cidr": entry} if "/" in entry else {"ip": entry}


def _policy(network: NetworkPolicy) -> models.NetworkPolicy:
    if network.network_mode == NetworkMode.ALLOWLIST:
        return {"egress": {"default_action": "deny", "allow": list(map(_destination, network.allowed_hosts))}}
    return PUBLIC if network.network_mode == NetworkMode.PUBLIC else OFFLINE


def _literal(text: str) -> str:
    """For a Compose file, which would substitute variables."""
    return text.replace("$", "$$")


class BerthEnvironment(BaseEnvironment):
    options_model = BerthOptions
    options: BerthOptions
    _attempt: Attempt | None = None

    @staticmethod
    def type() -> str:
        return "berth"

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None) -> None:
        super().preflight(kwargs)
        try:
            with Client() as client:
                client.me()
        except BerthError as error:
            raise SystemExit(f"Berth: {error}") from None

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True)

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv4_cidrs=True,
            dynamic_network_policy=True,
            docker_compose=True,
        )

    async def start(self, force_build: bool) -> None:
        trial = self.trial_paths.trial_dir.name
        labels = {"harness": "harbor", "harness.task": self.environment_name, "harness.trial": trial}
        try:
            self._attempt = await start_attempt(self._task(force_build), self.session_id, labels)
        except BuildFailedError as error:
            raise SandboxBuildFailedError("\n".join([error.message, *error.log])) from error
        try:
            if workdir := self.task_env_config.workdir:
                await self._target().make_directory(workdir)
            if not self._uses_compose:
                made = await self.ensure_dirs(self._mount_targets(writable_only=True))
                if made and made.return_code:
                    raise RuntimeError(f"Harbor's directories could not be made: {made.stderr}")
            await self._upload_environment_dir_after_start()
        except BaseException:
            await self.stop(delete=True)
            raise

    async def stop(self, delete: bool) -> None:
        attempt, self._attempt = self._attempt, None
        if attempt and delete:
            await attempt.delete()
        elif attempt:
            async with attempt.client:
                await keep(attempt.sandbox, "harbor")
                await attempt.sandbox.suspend()
            self.logger.info(f"Kept the sandbox {attempt.sandbox.id}, suspended")

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        cwd = cwd or self.task_env_config.workdir
        words = ["bash", "-c", command]
        return await self._execute(
            self._target(), words, cwd, self._merge_env(env), timeout_sec, self._resolve_user(user)
        )

    async def service_exec(
        self,
        command: str,
        *,
        service: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        if self.is_main_service(service):
            return await self.exec(command, cwd, env, timeout_sec, user)
        return await self._execute(self._target(service), ["sh", "-c", command], cwd, env, timeout_sec, user)

    async def stop_service(self, service: str) -> None:
        if not isinstance(target := self._target(service), ContainerTarget):
            raise ServiceOperationsUnsupportedError(f"{service!r} cannot be stopped, since this is no Compose task")
        await target.stop()

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self._target().upload(Path(source_path), target_path)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._target().upload(Path(source_dir), target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self.service_download_file(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.service_download_dir(source_dir, target_dir)

    async def service_download_file(
        self, source_path: str, target_path: Path | str, *, service: str | None = None
    ) -> None:
        with tempfile.TemporaryDirectory() as folder:
            await self._target(service).download(source_path, copy := Path(folder, "copy"))
            if copy.is_dir():
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), source_path)
            Path(target_path).parent.mkdir(parents=True, exist_ok=True)
            await asyncio.to_thread(shutil.move, copy, target_path)

    async def service_download_dir(
        self, source_dir: str, target_dir: Path | str, *, service: str | None = None
    ) -> None:
        with tempfile.TemporaryDirectory() as folder:
            await self._target(service).download(source_dir, copy := Path(folder, "copy"))
            # Harbor reads these files on the host, and its filter drops the links that lead out of the directory.
            await asyncio.to_thread(pack_dir_to_file, copy, tar := Path(folder, "tar"), compress=False)
            await asyncio.to_thread(extract_dir_from_file, tar, target_dir)

    async def attach(self) -> None:
        command = self._target().shell_command(None)
        os.execvp(command[0], command)

    @property
    def _compose_files(self) -> list[Path]:
        own = self.environment_dir / COMPOSE_FILE_NAME
        return [*([own] if own.exists() else []), *self.extra_docker_compose_paths]

    @property
    def _uses_compose(self) -> bool:
        return bool(self._compose_files)

    def _validate_definition(self) -> None:
        require_agent_environment_definition(
            self.environment_dir,
            docker_image=self.task_env_config.docker_image,
            extra_docker_compose_paths=self.extra_docker_compose_paths,
        )
        if self._host_mounts:
            targets = ", ".join(mount["target"] for mount in self._host_mounts)
            raise ValueError(f"Berth cannot mount this host's files, as `mounts` asks for {targets}")

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        await self._target().sandbox.update(network_policy=_policy(network_policy))

    def _target(self, service: str | None = None) -> Target:
        if not self._attempt:
            raise RuntimeError("The environment has not been started.")
        if not self._uses_compose and not self.is_main_service(service):
            raise ServiceOperationsUnsupportedError(f"there is no service {service!r}, since this is no Compose task")
        return self._attempt.target(service or MAIN_SERVICE_NAME)

    def _task(self, force_build: bool) -> Task:
        image = self.task_env_config.docker_image
        if not should_use_prebuilt_docker_image(self.environment_dir, docker_image=image, force_build=force_build):
            image = None
        source: str | Path | ComposeProject
        if self._uses_compose:
            source, size = self._project(image), Size(disk_mib=self._effective_storage_mb)
        else:
            source = image or (self.environment_dir / DOCKERFILE_NAME).absolute()
            size = Size(int(self._effective_cpus or 0) or None, self._effective_memory_mb, self._effective_storage_mb)
        return Task(
            name=f"harbor-{self.environment_name}",
            source=source,
            settings=self.options,
            size=size,
            policy=_policy(self.network_policy),
            env=self._startup_env(),
            shared_directories=self._mount_targets(),
            revision=self.environment_id,
            rebuild=force_build,
        )

    def _project(self, image: str | None) -> ComposeProject:
        """The task's files come between the defaults of `main` and what Harbor has to decide."""
        env, cpus, memory_mb = self._startup_env(), self._effective_cpus, self._effective_memory_mb
        defaults: dict[str, Any] = {"command": IDLE_COMMAND}
        variables = {"CONTEXT_DIR": str(self.environment_dir.resolve()), "MAIN_IMAGE_NAME": "task-main"}
        if image:
            defaults["image"] = variables["PREBUILT_IMAGE_NAME"] = image
        elif (self.environment_dir / DOCKERFILE_NAME).exists():
            defaults["build"] = {"context": "."}
        if cpus:
            defaults["cpus"] = variables["CPUS"] = str(cpus)
        if memory_mb:
            defaults["mem_limit"] = variables["MEMORY"] = f"{memory_mb}M"
        # The sandbox stands in for the host, so that other services can mount the same logs.
        variables |= legacy_log_mount_env_vars(self._mounts, host_value="target")
        overrides = {
            "environment": {name: _literal(value) for name, value in env.items()},
            "volumes": [{"type": "bind", "source": path, "target": path} for path in self._mount_targets()],
        }
        first, last = ({"services": {MAIN_SERVICE_NAME: main}} for main in (defaults, overrides))
        return ComposeProject(self.environment_dir, [first, *self._compose_files, last], env | variables)

    async def _execute(
        self,
        target: Target,
        command: list[str],
        cwd: str | None,
        env: dict[str, str] | None,
        timeout: int | None,
        user: str | int | None,
    ) -> ExecResult:
        callback = self._output_callback()
        backlog: asyncio.Queue[Output | None] = asyncio.Queue()

        def on_output(output: Output) -> None:
            if callback and backlog.qsize() < _MAX_BACKLOG:
                backlog.put_nowait(output)

        async def forward() -> None:
            while callback and (output := await backlog.get()):
                await callback(output.text, output.stream)

        forwarding = asyncio.create_task(forward())
        try:
            name = None if user is None else str(user)
            done = await target.execute(
                command, limit=MAX_OUTPUT, cwd=cwd, env=env, user=name, timeout=timeout, on_output=on_output
            )
            backlog.put_nowait(None)
            await forwarding
        finally:
            forwarding.cancel()
        if done.timed_out:
            raise RuntimeError(f"Command timed out after {timeout} seconds")
        return ExecResult(stdout=done.stdout, stderr=done.stderr, return_code=done.exit_code)
