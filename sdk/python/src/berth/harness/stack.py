"""A Compose project in a sandbox of the template `docker`."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread

from .. import AsyncSandbox, BerthError
from .._archive import pack
from .._build_inputs import ignore_rules
from .compose_file import ComposeProject
from .targets import STAGING, Container, Target

_LIMIT = 4 << 20
_SERVICE_LABEL = "com.docker.compose.service"


class ComposeError(BerthError):
    """A task's images could not be built or pulled, or its services did not start."""


def has_way_out(config: Mapping[str, Any]) -> bool:
    """Whether Docker would let any service of a resolved project reach beyond its host."""
    for service in config["services"].values():
        if mode := service.get("network_mode"):
            if mode != "none" and not mode.startswith(("service:", "container:")):
                return True
        elif not all(config["networks"][name].get("internal") for name in service["networks"]):
            return True
    return False


class Stack:
    """The project's files have the same paths in the sandbox as on the host, so that every path in them holds."""

    def __init__(self, sandbox: AsyncSandbox, project: ComposeProject, timeout: float) -> None:
        self._sandbox = sandbox
        self._project = project
        self._timeout = timeout
        self._files = [
            str(source) if isinstance(source, Path) else f"{STAGING}/{number}.json"
            for number, source in enumerate(project.sources)
        ]

    async def install(self, shared_directories: Sequence[str]) -> dict[str, Any]:
        """Uploads the project and gets its images. Returns the project as Compose has resolved it."""
        await self._run(["install", "-d", "-m", "700", STAGING])
        await self._sandbox.files.mkdir(str(self._project.directory), user="root")
        if shared_directories:
            await self._run(["install", "-d", "-m", "777", "--", *shared_directories])
        for path, dockerfile in self._project.paths().items():
            await self._upload(path, dockerfile)
        for file, source in zip(self._files, self._project.sources, strict=True):
            if not isinstance(source, Path):
                await self._sandbox.write(file, json.dumps(source), user="root")
        config: dict[str, Any] = json.loads(await self._compose("config", "--format", "json"))
        await self._refuse_host_mounts(config)
        # A service may use the image that another one builds.
        if any("build" in service for service in config["services"].values()):
            await self._compose("build")
        await self._compose("pull", "--ignore-buildable", "--policy", "missing")
        return config

    async def start(self) -> dict[str, Container]:
        """Returns the running services once all are healthy. Unlike `up --wait`, it lets a service exit with 0."""
        await self._compose("up", "--detach", "--no-build", "--pull", "never")
        with anyio.move_on_after(self._timeout):
            while True:
                containers = json.loads(await self._run(["sh", "-c", "docker inspect $(docker ps --all --quiet)"]))
                containers = [one for one in containers if _SERVICE_LABEL in one["Config"]["Labels"]]
                if all([await self._is_settled(one) for one in containers]):
                    if not any(one["State"]["Running"] for one in containers):
                        raise ComposeError("every service has exited: give one a `command` that keeps it running")
                    return {
                        one["Config"]["Labels"][_SERVICE_LABEL]: Container(
                            one["Id"], one["Config"]["WorkingDir"] or "/"
                        )
                        for one in containers
                        if one["State"]["Running"]
                    }
                await anyio.sleep(0.5)
        raise ComposeError(f"the services were not healthy after {self._timeout:g} s")

    async def _is_settled(self, container: Mapping[str, Any]) -> bool:
        state = container["State"]
        health = state.get("Health", {}).get("Status") if state["Running"] else None
        if state["Restarting"] or health == "starting":
            return False
        if health != "unhealthy" and (state["Running"] or state["ExitCode"] == 0):
            return True
        what = "is unhealthy" if state["Running"] else f"exited with code {state['ExitCode']}"
        logs = await self._run(["sh", "-c", 'docker logs --tail 20 "$1" 2>&1 || true', "-", container["Id"]])
        raise ComposeError(f"the service {container['Config']['Labels'][_SERVICE_LABEL]!r} {what}:\n{logs[-4000:]}")

    async def _upload(self, path: Path, dockerfile: Path | None) -> None:
        if not dockerfile or not path.is_dir():
            await self._sandbox.upload(path, str(path), user="root")
            return
        with tempfile.TemporaryFile() as tar:
            await anyio.to_thread.run_sync(pack, path, tar, ignore_rules(path, dockerfile))
            await self._sandbox.files.upload_archive(tar, str(path), user="root")

    async def _refuse_host_mounts(self, config: Mapping[str, Any]) -> None:
        """Docker would mount an empty directory in place of the host's."""
        for name, service in config["services"].items():
            for source in [volume["source"] for volume in service.get("volumes", ()) if volume["type"] == "bind"]:
                if Path(source).exists() and not await self._sandbox.files.exists(source, user="root"):
                    raise ComposeError(
                        f"the service {name!r} mounts {source}, which is outside the task's directory on this host: "
                        "give a relative path to have it copied"
                    )

    async def _compose(self, *arguments: str) -> str:
        options = ["--ansi=never", "--project-name=task", f"--project-directory={self._project.directory}"]
        options += [f"--file={file}" for file in self._files]
        command = ["docker", "compose", *options, *arguments]
        return await self._run(command, self._project.variables, f"docker compose {arguments[0]}")

    async def _run(self, command: Sequence[str], env: Mapping[str, str] | None = None, name: str | None = None) -> str:
        done = await Target(self._sandbox).execute(command, limit=_LIMIT, env=env, user="root", timeout=self._timeout)
        if done.exit_code:
            what = f"took over {self._timeout:g} s" if done.timed_out else f"exited with code {done.exit_code}"
            raise ComposeError(f"`{name or ' '.join(command)}` {what}:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")
        return done.stdout
