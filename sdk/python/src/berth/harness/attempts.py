"""Prepares a task once, and starts each attempt at it from a copy.

What is prepared is a template or a snapshot, and never a live parent, which would hold room that the attempts need.
"""

import contextlib
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .. import AsyncClient, AsyncSandbox, NetworkPolicy, Snapshot
from .._build_inputs import read_source
from ..values import Metadata
from .cleanup import cleaning_up
from .compose_file import ComposeProject
from .dockerfile import entrypoint
from .run import Run, Size, current_run, log
from .settings import OFFLINE, PUBLIC, Settings
from .stack import Stack, has_way_out
from .targets import Container, ContainerTarget, Target
from .templates import ensure_template

# Docker gives a container the whole host. A template's 512 MiB would be too little for many tasks that name no size.
DEFAULT_MEMORY_MIB = 2048
DOCKER_DISK_MIB = 16384
IDLE_COMMAND = ("sh", "-c", "sleep infinity")


@dataclass(frozen=True)
class Template:
    reference: str


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    source: Template | str | Path | ComposeProject
    """A string is an image, and a path is a Dockerfile."""
    settings: Settings
    size: Size = field(default_factory=Size)
    policy: NetworkPolicy | None = None
    """By default, a Compose task gets what its networks ask for, and any other task gets nothing."""
    env: Mapping[str, str] = field(default_factory=dict)
    """For a Dockerfile's entrypoint."""
    shared_directories: Sequence[str] = ()
    """Made in the sandbox for a Compose task's services to mount."""
    revision: str = ""
    """Changes when the task's files do."""
    rebuild: bool = False


@dataclass(frozen=True)
class Attempt:
    client: AsyncClient
    sandbox: AsyncSandbox
    services: Mapping[str, ContainerTarget]
    """Empty unless it is a Compose task."""

    async def delete(self) -> None:
        async with self.client:
            with cleaning_up(f"delete the sandbox {self.sandbox.id}"):
                await self.sandbox.delete()

    def target(self, service: str) -> Target:
        if not self.services:
            return Target(self.sandbox)
        if service not in self.services:
            raise ValueError(f"the task has no running service {service!r}, only {sorted(self.services)}")
        return self.services[service]


@dataclass(frozen=True)
class _PreparedStack:
    snapshot: Snapshot
    policy: NetworkPolicy
    containers: Mapping[str, Container] | None


async def start_attempt(task: Task, name: str, metadata: Metadata) -> Attempt:
    run = current_run(task.settings)
    client = run.connect(task.settings)
    try:
        if isinstance(task.source, ComposeProject):
            return await _start_stack(run, client, task, task.source, name, metadata)
        return await _start_template(run, client, task, task.source, name, metadata)
    except BaseException:
        await client.close()
        raise


@contextlib.asynccontextmanager
async def _deleting_on_failure(sandbox: AsyncSandbox) -> AsyncIterator[None]:
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_exit(sandbox)
        yield
        stack.pop_all()


async def _start_template(
    run: Run, client: AsyncClient, task: Task, source: Template | str | Path, name: str, metadata: Metadata
) -> Attempt:
    if isinstance(source, Template):
        reference, size = source.reference, task.size
    else:
        size = Size(task.size.vcpu, task.size.memory_mib or DEFAULT_MEMORY_MIB, task.size.disk_mib)
        reference = await run.once(
            (task.name, source, size, task.revision, task.rebuild),
            lambda: ensure_template(run, client, task.name, source, size, task.settings, task.rebuild),
        )
    sandbox = await run.create(client, reference, size, task.policy or OFFLINE, name, metadata)
    async with _deleting_on_failure(sandbox):
        if isinstance(source, Path) and (command := entrypoint(read_source(source), IDLE_COMMAND)):
            await sandbox.spawn(command, env=task.env)
    return Attempt(client, sandbox, {})


async def _start_stack(
    run: Run, client: AsyncClient, task: Task, project: ComposeProject, name: str, metadata: Metadata
) -> Attempt:
    variables = project.variables if task.settings.fork_services else project.build_variables
    key = [project.directory, project.sources, variables, task.size, task.policy, task.settings, task.revision]
    prepared = await run.once(json.dumps(key, default=repr), lambda: _prepare_stack(run, client, task, project))
    sandbox = await run.create(client, prepared.snapshot, Size(), prepared.policy, name, metadata)
    async with _deleting_on_failure(sandbox):
        containers = prepared.containers
        if containers is None:
            containers = await Stack(sandbox, project, task.settings.prepare_timeout).start()
    services = {service: ContainerTarget(sandbox, container) for service, container in containers.items()}
    return Attempt(client, sandbox, services)


async def _prepare_stack(run: Run, client: AsyncClient, task: Task, project: ComposeProject) -> _PreparedStack:
    log.info("Berth is preparing the Compose task %s", task.name)
    vcpu, memory_mib = project.size()
    size = Size(
        task.size.vcpu or vcpu, task.size.memory_mib or memory_mib, max(task.size.disk_mib or 0, DOCKER_DISK_MIB)
    )
    build_policy = task.settings.build_network_policy
    async with await run.create(client, "docker", size, build_policy, f"preparing {task.name}", {}) as sandbox:
        stack = Stack(sandbox, project, task.settings.prepare_timeout)
        config = await stack.install(task.shared_directories)
        policy = task.policy or (PUBLIC if has_way_out(config) else OFFLINE)
        await sandbox.update(network_policy=policy)
        containers = await stack.start() if task.settings.fork_services else None
        return _PreparedStack(await run.snapshot(sandbox), policy, containers)
