"""The way in: a connection to one server, with one key."""

import builtins
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing
from typing import Literal

from typing_extensions import Self

from .. import errors
from .._endpoint import Link, find_endpoint, tls_for
from .._wire import decode, duration, given, metadata_filter
from ..models import AutoLifecycle, Caller, Event, NetworkPolicy, SandboxInfo, Snapshot, SnapshotSchedule, VolumeMount
from ..values import LocalPath, Metadata
from . import runtime
from .admin import AsyncKeys, AsyncNodes, AsyncOrgs, AsyncPools, AsyncServer
from .network import AsyncNetwork, AsyncSecrets
from .operations import AsyncOperations, AsyncRunner
from .sandbox import AsyncSandbox
from .storage import AsyncSnapshots, AsyncVolumes
from .templates import AsyncBuilds, AsyncTemplates
from .transport import AsyncTransport, new_key


class AsyncClient:
    """Uses the server in `url` or BERTH_URL, or else that of `berth login`, or else the local one in `data_dir`.

    Creates, wakes and forks wait up to `queue_timeout` seconds for room. They report the wait to `on_wait`, or else as
    a warning of the logger `berth`. A call or a stream that loses the server tries again for `retry_timeout` seconds.
    `ca_file` has the roots to trust in place of the host's.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        data_dir: LocalPath | None = None,
        ca_file: LocalPath | None = None,
        allow_plain_http: bool | None = None,
        queue_timeout: float = 1800,
        retry_timeout: float = 60,
        on_wait: Callable[[str], object] | None = None,
    ) -> None:
        endpoint = find_endpoint(url, token, data_dir, allow_plain_http)
        self.url = endpoint.url
        self._transport = AsyncTransport(Link(endpoint, tls_for(endpoint, ca_file), retry_timeout))
        self._runner = AsyncRunner(self._transport, queue_timeout, on_wait)
        self.snapshots = AsyncSnapshots(self._transport)
        self.volumes = AsyncVolumes(self._transport, self._runner)
        self.templates = AsyncTemplates(self._transport)
        self.builds = AsyncBuilds(self._transport)
        self.secrets = AsyncSecrets(self._transport)
        self.network = AsyncNetwork(self._transport)
        self.operations = AsyncOperations(self._transport)
        self.pools = AsyncPools(self._transport)
        self.orgs = AsyncOrgs(self._transport)
        self.keys = AsyncKeys(self._transport)
        self.nodes = AsyncNodes(self._transport)
        self.server = AsyncServer(self._transport)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connections. Sandboxes live on."""
        with runtime.shielded():
            await self._transport.close()

    async def create(
        self,
        template: str | None = None,
        *,
        snapshot: str | Snapshot | None = None,
        restore_memory: bool | None = None,
        name: str | None = None,
        env: Mapping[str, str] | None = None,
        metadata: Metadata | None = None,
        vcpu: int | None = None,
        memory_mib: int | None = None,
        disk_mib: int | None = None,
        idle_timeout: float | None = None,
        idle_action: Literal["suspend", "delete"] | None = None,
        auto_lifecycle: AutoLifecycle | None = None,
        snapshot_schedule: SnapshotSchedule | None = None,
        disposable: bool | None = None,
        network_policy: NetworkPolicy | None = None,
        egress_profiles: Sequence[str] | None = None,
        secrets: Mapping[str, str] | None = None,
        scope: str | None = None,
        volume_mounts: Sequence[VolumeMount] | None = None,
        runtime: Literal["qemu", "firecracker"] | None = None,
        queue_timeout: float | None = None,
    ) -> AsyncSandbox:
        """Returns a running sandbox, made from a template, or from a snapshot that an id or a label may name.

        A create that fails or is interrupted leaves no sandbox.
        """
        body = given(
            template=template,
            snapshot=snapshot.id if isinstance(snapshot, Snapshot) else snapshot,
            restore_memory=restore_memory,
            name=name,
            env=env,
            metadata=metadata,
            resources=given(vcpu=vcpu, memory_mib=memory_mib, disk_mib=disk_mib) or None,
            idle_timeout=duration(idle_timeout),
            idle_action=idle_action,
            auto_lifecycle=auto_lifecycle,
            snapshot_schedule=snapshot_schedule,
            disposable=disposable,
            network_policy=network_policy,
            egress_profiles=egress_profiles,
            secrets=secrets,
            scope=scope,
            volume_mounts=volume_mounts,
            runtime=runtime,
        )
        operation = await self._runner.perform_with_room("/v1/sandboxes", body, queue_timeout, True)
        assert operation.target_id is not None
        return self.sandbox(operation.target_id)

    def sandbox(self, sandbox_id: str) -> AsyncSandbox:
        """A handle on the sandbox with that id, without asking whether it exists."""
        return AsyncSandbox(self._transport, self._runner, sandbox_id)

    async def get(self, id_or_name: str) -> AsyncSandbox:
        if id_or_name.startswith("sbx_"):
            return self.sandbox((await self.sandbox(id_or_name).info()).id)
        found = [info.id async for info in self.list(name=id_or_name) if info.name == id_or_name]
        if not found:
            raise errors.NotFoundError(f"there is no sandbox {id_or_name!r}")
        if len(found) > 1:
            raise errors.ConflictError(f"{id_or_name!r} could be any of {', '.join(found)}")
        return self.sandbox(found[0])

    def list(
        self,
        *,
        name: str | None = None,
        state: str | Sequence[str] | None = None,
        template: str | None = None,
        metadata: Metadata | None = None,
    ) -> AsyncIterator[SandboxInfo]:
        """The records of the sandboxes that match, with the newest first."""
        states = state if state is None or isinstance(state, str) else ",".join(state)
        query = {"name": name, "state": states, "template": template, **metadata_filter(metadata)}
        return self._transport.pages(SandboxInfo, "/v1/sandboxes", query)

    async def delete_all(self, *, metadata: Metadata) -> builtins.list[str]:
        """Deletes every sandbox that has all of this metadata, and returns their ids."""
        return await self._for_all("delete", metadata)

    async def suspend_all(self, *, metadata: Metadata) -> builtins.list[str]:
        """Suspends every sandbox that has all of this metadata, and returns their ids."""
        return await self._for_all("suspend", metadata)

    async def me(self) -> Caller:
        """The key in use, and its organization with its quota and usage."""
        return await self._transport.get(Caller, "/v1/me")

    def events(self, *, sandbox_id: str | None = None) -> AsyncIterator[Event]:
        """The last day's changes of state, with the newest first."""
        return self._transport.pages(Event, "/v1/events", {"sandbox_id": sandbox_id})

    async def follow_events(self, *, sandbox_id: str | None = None, after: int | None = None) -> AsyncIterator[Event]:
        """Each change of state as it happens, from now or after the one with that `sequence`."""
        async with aclosing(self._transport.follow_log("/v1/events", after, {"sandbox_id": sandbox_id})) as events:
            async for event in events:
                yield decode(Event, event.data)

    async def _for_all(self, verb: str, metadata: Metadata) -> builtins.list[str]:
        """Waits for all of the operations before it raises the first failure."""
        headers = new_key() | {"Prefer": "wait=30"}
        reply = await self._transport.call("POST", f"/v1/sandboxes:{verb}", {"metadata": metadata}, headers=headers)
        failure = None
        for accepted in reply["operations"]:
            try:
                await self._runner.finish(accepted)
            except errors.NotFoundError:
                pass  # Somebody else has deleted it meanwhile.
            except errors.UnavailableError:
                raise
            except errors.BerthError as error:
                error.details["sandbox_id"] = accepted["sandbox_id"]
                failure = failure or error
        if failure:
            raise failure
        return [accepted["sandbox_id"] for accepted in reply["operations"]]
