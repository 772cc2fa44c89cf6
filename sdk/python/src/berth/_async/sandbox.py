"""One sandbox."""

import base64
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Literal

from typing_extensions import Self

from .. import _cleanup, errors
from .._wire import MIB, Json, argv, decode, duration, given, json_of, segment, to_base64, to_bytes
from ..models import (
    AutoLifecycle,
    NetworkPolicy,
    OperationEvent,
    PolicySuggestion,
    SandboxInfo,
    Snapshot,
    SnapshotSchedule,
    Stats,
)
from ..values import Command, ForkChild, GuestPath, Metadata, Output, Result
from . import runtime
from .files import AsyncFiles
from .operations import AsyncRunner
from .ports import AsyncPorts, AsyncSessions
from .processes import MAX_OUTPUT, AsyncProcess, AsyncProcesses
from .transport import AsyncTransport, new_key

# More input than this would not fit in the request that starts the command.
MAX_INLINE_INPUT = MIB // 2

Inherit = Literal["inherit"]


def setting(policy: Mapping[str, object] | Inherit | None) -> Json | None:
    if policy is None:
        return None
    return {"mode": "inherit_template_default"} if policy == "inherit" else {"mode": "set", "policy": policy}


def command_body(
    command: Command, user: str | None, cwd: GuestPath | None, env: Mapping[str, str] | None, timeout: float | None
) -> Json:
    return given(command=argv(command), user=user, cwd=cwd and str(cwd), env=env, timeout=duration(timeout))


class AsyncSandbox:
    """A handle on a sandbox, which holds only its id. At the end of a `with`, the sandbox is deleted."""

    def __init__(self, transport: AsyncTransport, runner: AsyncRunner, sandbox_id: str) -> None:
        self.id = sandbox_id
        self._transport = transport
        self._runner = runner
        self._path = f"/v1/sandboxes/{segment(sandbox_id)}"
        self.files = AsyncFiles(transport, self._path)
        self.processes = AsyncProcesses(transport, self._path)
        self.ports = AsyncPorts(transport, self._path)
        self.sessions = AsyncSessions(transport, self._path)
        self.read = self.files.read
        self.read_bytes = self.files.read_bytes
        self.write = self.files.write
        self.upload = self.files.upload
        self.download = self.files.download

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        is_interrupted = kind is not None
        try:
            if not is_interrupted:
                await self.delete()
        except BaseException as error:
            is_interrupted = not isinstance(error, errors.BerthError)
            raise
        finally:
            if is_interrupted:
                await runtime.to_the_end(lambda: _cleanup.delete_sandbox(self._transport.link, segment(self.id)))

    async def info(self) -> SandboxInfo:
        """The sandbox's record, as it is now."""
        return await self._transport.get(SandboxInfo, self._path)

    async def run(
        self,
        command: Command,
        *,
        stdin: str | bytes | None = None,
        user: str | None = None,
        cwd: GuestPath | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        check: bool = False,
        max_output: int = MAX_OUTPUT,
        on_output: Callable[[Output], object] | None = None,
    ) -> Result:
        """Runs a script with `sh -c`, or a list as a program and its arguments, and waits for its end.

        The result keeps the first `max_output` bytes of each stream, and `on_output` gets all of them as they come.
        After `timeout` seconds the command is killed, and the result has `timed_out`. If the call is interrupted,
        the command is killed too.
        """
        data = to_bytes(stdin or b"")
        is_large = len(data) > MAX_INLINE_INPUT
        body = command_body(command, user, cwd, env, timeout)
        body |= {"stdin": True} if is_large else given(stdin_base64=to_base64(data) or None)
        process = await self.processes._launch("commands", body, is_large, max_output, on_output)
        try:
            if is_large:
                with suppress(errors.StdinClosedError):
                    await process.write(data)
                await process.close_stdin()
            result = await process.wait()
        except BaseException as error:
            if not isinstance(error, errors.UnavailableError | errors.StreamLostError):
                await process.__aexit__()
            raise
        return result.check() if check else result

    async def spawn(
        self,
        command: Command,
        *,
        stdin: bool = False,
        user: str | None = None,
        cwd: GuestPath | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        max_output: int = MAX_OUTPUT,
    ) -> AsyncProcess:
        """Starts a command, and returns once it runs. With `stdin`, the process takes input until `close_stdin`."""
        body = command_body(command, user, cwd, env, timeout) | {"stdin": stdin}
        process = await self.processes._launch("commands", body, stdin, max_output)
        if not stdin:
            # A command runs at the pace of its reader, so one that nobody reads must have none.
            await process.detach()
        return process

    async def fork(
        self,
        count: int | None = None,
        *,
        name: str | None = None,
        env: Mapping[str, str] | None = None,
        metadata: Metadata | None = None,
        network_policy: NetworkPolicy | None = None,
        children: Sequence[ForkChild] | None = None,
        queue_timeout: float | None = None,
    ) -> list[Self]:
        """Copies the sandbox with its running processes, `count` times or once for each of `children`.

        `env` and `metadata` are merged over the parent's, and a policy replaces the parent's.
        """
        body = given(
            count=count, name=name, env=env, metadata=metadata, network_policy=network_policy, children=children
        )
        result = (await self._runner.perform_with_room(f"{self._path}:fork", body, queue_timeout, True)).result
        assert result is not None and result.sandbox_ids is not None
        return [type(self)(self._transport, self._runner, child) for child in result.sandbox_ids]

    async def snapshot(self, label: str | None = None, *, type: Literal["full", "disk"] = "full") -> Snapshot:
        """Saves the memory and the disk, or only the disk. The snapshot outlives the sandbox."""
        accepted = await self._runner.perform("POST", f"{self._path}/snapshots", given(label=label, type=type))
        return await self._transport.get(Snapshot, f"{self._path}/snapshots/{accepted['snapshot_id']}")

    def snapshots(self) -> AsyncIterator[Snapshot]:
        return self._transport.pages(Snapshot, f"{self._path}/snapshots")

    async def rollback(
        self,
        snapshot: str | Snapshot,
        *,
        restart: bool = True,
        restore_memory: bool | None = None,
        revert_volumes: bool | None = None,
    ) -> None:
        """Returns to a snapshot of this sandbox or of an ancestor, which an id or a label may name."""
        body = given(
            snapshot_name=snapshot.id if isinstance(snapshot, Snapshot) else snapshot,
            auto_restart=restart,
            restore_memory=restore_memory,
            revert_volumes=revert_volumes,
        )
        await self._runner.perform("POST", f"{self._path}:rollback", body)

    async def delete(self) -> None:
        """Deletes the sandbox, unless it is gone already."""
        with suppress(errors.NotFoundError):
            await self._runner.perform("DELETE", self._path)

    async def pause(self) -> None:
        """Stops the sandbox's CPUs, and keeps it in memory."""
        await self._runner.perform("POST", f"{self._path}:pause")

    async def suspend(self) -> None:
        """Saves the sandbox to disk, and frees its memory."""
        await self._runner.perform("POST", f"{self._path}:suspend")

    async def stop(self) -> None:
        """Shuts the sandbox down, and keeps its disk."""
        await self._runner.perform("POST", f"{self._path}:stop")

    async def kill(self) -> None:
        """Cuts the sandbox's power, and keeps its disk."""
        await self._runner.perform("POST", f"{self._path}:kill")

    async def wake(self, *, queue_timeout: float | None = None) -> None:
        """Runs a paused, suspended or stopped sandbox again."""
        await self._runner.perform_with_room(f"{self._path}:wake", None, queue_timeout)

    async def resume(self, *, queue_timeout: float | None = None) -> None:
        """Like `wake`, but only for a paused sandbox."""
        await self._runner.perform_with_room(f"{self._path}:resume", None, queue_timeout)

    async def restore(self, *, queue_timeout: float | None = None) -> None:
        """Like `wake`, but only for a suspended sandbox."""
        await self._runner.perform_with_room(f"{self._path}:restore", None, queue_timeout)

    async def start(self, *, queue_timeout: float | None = None) -> None:
        """Boots a stopped or failed sandbox from its disk."""
        await self._runner.perform_with_room(f"{self._path}:start", None, queue_timeout)

    async def set_timeout(self, seconds: float) -> None:
        """Replaces the idle timeout, and restarts its clock."""
        body = {"timeout": duration(seconds)}
        await self._transport.call("POST", f"{self._path}:set_timeout", body, headers=new_key())

    async def set_periodic_snapshots(self, enabled: bool) -> None:
        await self._runner.perform("POST", f"{self._path}:{'enable' if enabled else 'disable'}_snapshots")

    async def update(
        self,
        *,
        metadata: Metadata | None = None,
        vcpu: int | None = None,
        memory_mib: int | None = None,
        auto_lifecycle: AutoLifecycle | Inherit | None = None,
        snapshot_schedule: SnapshotSchedule | None = None,
        network_policy: NetworkPolicy | Inherit | None = None,
        egress_profiles: Sequence[str] | None = None,
        secrets: Mapping[str, str] | None = None,
        if_policy_revision: str | None = None,
    ) -> None:
        """Replaces what is given. A size counts from the next boot, and `"inherit"` means the template's default."""
        body = given(
            metadata=metadata,
            resources=given(vcpu=vcpu, memory_mib=memory_mib) or None,
            auto_lifecycle=setting(auto_lifecycle),
            snapshot_schedule=snapshot_schedule,
            network_policy=setting(network_policy),
            egress_profiles=egress_profiles,
            secrets=secrets,
        )
        await self._runner.perform("PATCH", self._path, body, given(**{"If-Match": if_policy_revision}))

    async def network_policy(self, *, own: bool = False) -> NetworkPolicy:
        """The policy in force, or with `own`, that policy without its profiles' rules."""
        response = await self._transport.request("GET", f"{self._path}/network-policy", query={"own": own})
        policy: NetworkPolicy = json_of(response)
        return policy

    async def policy_revision(self) -> str:
        """Read it before the policy, and give it to `update`, which then fails if the policy has changed since."""
        return (await self._transport.request("GET", f"{self._path}/network-policy")).headers["ETag"]

    async def suggest_policy(self) -> PolicySuggestion:
        """The narrowest policy that covers what the sandbox has done or was denied."""
        return await self._transport.get(PolicySuggestion, f"{self._path}/network-policy/suggestion")

    async def stats(self) -> Stats:
        return await self._transport.get(Stats, f"{self._path}/stats")

    async def follow_stats(self) -> AsyncIterator[Stats]:
        """The stats of each second, while the sandbox is in memory."""
        async with aclosing(self._transport.follow(f"{self._path}/metrics-stream")) as events:
            async for event in events:
                yield decode(Stats, event.data)

    async def follow_operations(self) -> AsyncIterator[OperationEvent]:
        """The events of the sandbox's operations until it is deleted, but for those during a lost connection."""
        async with aclosing(self._transport.follow(f"{self._path}/lifecycle-events")) as events:
            async for event in events:
                yield decode(OperationEvent, event.data)

    async def console(self) -> str:
        """The end of the guest's console, which has the kernel's errors."""
        reply = await self._transport.call("GET", f"{self._path}/console")
        return base64.b64decode(reply["data_base64"]).decode(errors="replace")
