"""What admins and operators manage: warm pools, organizations, keys, workers and the server itself."""

import builtins
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Literal

from .._wire import ADMIN, Json, decode, duration, given, segment, timestamp
from ..models import ApiKey, HostedSandbox, IssuedApiKey, Node, Org, Quota, Route, WarmPool, WarmPoolPolicy
from .transport import AsyncTransport


class AsyncPools:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def list(self) -> builtins.list[WarmPool]:
        return await self._transport.get(builtins.list[WarmPool], f"{ADMIN}/warm-pools")

    async def set(
        self,
        template: str,
        size: int,
        *,
        vcpu: int | None = None,
        memory_mib: int | None = None,
        disk_mib: int | None = None,
        content_hash: str | None = None,
        refill_per_tick: int | None = None,
        max_warming_slots: int | None = None,
        enabled: bool = True,
    ) -> WarmPool:
        """Keeps `size` VMs of a template and shape started. It replaces such a pool whole, unlike `resize`."""
        body = given(template_name=template, target_ready_slots=size, content_hash=content_hash, enabled=enabled)
        body |= given(vcpu=vcpu, memory_mib=memory_mib, disk_mib=disk_mib)
        body |= given(refill_per_tick=refill_per_tick, max_warming_slots=max_warming_slots)
        return decode(WarmPool, await self._transport.call("PUT", f"{ADMIN}/warm-pools", body))

    async def resize(self, pool_id: str, size: int) -> WarmPool:
        """Changes only the count. The pool keeps its pinned release, its policy and its pace."""
        path = f"{ADMIN}/warm-pools/{segment(pool_id)}"
        return decode(WarmPool, await self._transport.call("PATCH", path, {"target_ready_slots": size}))

    async def disable(self, pool_id: str) -> None:
        await self._transport.call("DELETE", f"{ADMIN}/warm-pools/{segment(pool_id)}")

    async def policies(self) -> builtins.list[WarmPoolPolicy]:
        return await self._transport.get(builtins.list[WarmPoolPolicy], f"{ADMIN}/warm-pool-policies")

    async def set_policy(
        self,
        template: str,
        min_size: int,
        max_size: int,
        *,
        vcpu: int | None = None,
        memory_mib: int | None = None,
        disk_mib: int | None = None,
        enabled: bool = True,
    ) -> WarmPoolPolicy:
        """Keeps a pool whose size follows the last minute's creates."""
        body = given(template_name=template, min_ready_slots=min_size, max_ready_slots=max_size, enabled=enabled)
        body |= given(vcpu=vcpu, memory_mib=memory_mib, disk_mib=disk_mib)
        return decode(WarmPoolPolicy, await self._transport.call("PUT", f"{ADMIN}/warm-pool-policies", body))


class AsyncOrgs:
    """An organization is named by its id or its name."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def create(
        self,
        name: str,
        *,
        quota: Quota | None = None,
        requests_per_second: int | None = None,
        registries: Sequence[str] | None = None,
        secret_paths: Sequence[str] | None = None,
    ) -> Org:
        body = given(name=name, quota=quota, requests_per_second=requests_per_second)
        body |= given(registries=registries, secret_paths=secret_paths)
        return decode(Org, await self._transport.call("POST", f"{ADMIN}/orgs", body, once=True))

    async def list(self) -> builtins.list[Org]:
        return await self._transport.get(builtins.list[Org], f"{ADMIN}/orgs")

    async def get(self, org: str) -> Org:
        return await self._transport.get(Org, f"{ADMIN}/orgs/{segment(org)}")

    async def update(
        self,
        org: str,
        *,
        quota: Quota | None = None,
        requests_per_second: int | Literal["clear"] | None = None,
        registries: Sequence[str] | None = None,
        secret_paths: Sequence[str] | None = None,
    ) -> Org:
        """Changes the limits that are given. In `quota`, `None` lifts a limit."""
        body = given(quota=quota, registries=registries, secret_paths=secret_paths)
        if requests_per_second is not None:
            body["requests_per_second"] = None if requests_per_second == "clear" else requests_per_second
        return decode(Org, await self._transport.call("PATCH", f"{ADMIN}/orgs/{segment(org)}", body))

    async def delete(self, org: str) -> None:
        """Deletes an organization that is empty."""
        await self._transport.call("DELETE", f"{ADMIN}/orgs/{segment(org)}")


class AsyncKeys:
    """`org` is an organization's id or name, and defaults to that of the client's key."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def create(
        self,
        name: str,
        *,
        org: str | None = None,
        role: Literal["read_only", "member", "admin", "operator"] = "member",
        scope: str | None = None,
        expires_in: float | None = None,
        expires_at: datetime | None = None,
        requests_per_second: int | None = None,
        allowed_surfaces: Sequence[Literal["native", "e2b"]] | None = None,
        user_id: str | None = None,
    ) -> IssuedApiKey:
        """The answer's `secret` is the key, which the server does not keep."""
        body = given(name=name, role=role, scope=scope, allowed_surfaces=allowed_surfaces, user_id=user_id)
        body |= given(expires_in=duration(expires_in), expires_at=timestamp(expires_at))
        body |= given(requests_per_second=requests_per_second)
        return decode(IssuedApiKey, await self._transport.call("POST", await self._path(org), body, once=True))

    async def list(self, *, org: str | None = None) -> builtins.list[ApiKey]:
        return await self._transport.get(builtins.list[ApiKey], await self._path(org))

    async def revoke(self, key_id: str, *, org: str | None = None) -> None:
        keys = await self._path(org)
        await self._transport.call("DELETE", f"{keys}/{segment(key_id)}")

    async def _path(self, org: str | None) -> str:
        if org is None:
            org = str((await self._transport.call("GET", "/v1/me"))["org"]["id"])
        return f"{ADMIN}/orgs/{segment(org)}/api-keys"


class AsyncNodes:
    """The workers of a cluster."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def list(self) -> builtins.list[Node]:
        return await self._transport.get(builtins.list[Node], f"{ADMIN}/nodes")

    async def get(self, node_id: str) -> Node:
        return await self._transport.get(Node, f"{ADMIN}/nodes/{segment(node_id)}")

    async def cordon(self, node_id: str) -> Node:
        """Keeps new sandboxes off the worker."""
        return await self._act(node_id, "cordon")

    async def uncordon(self, node_id: str) -> Node:
        return await self._act(node_id, "uncordon")

    async def drain(self, node_id: str, *, mode: Literal["gentle", "forced"] | None = None) -> Node:
        """Starts to move the worker's sandboxes away."""
        return await self._act(node_id, "drain", given(mode=mode))

    async def undrain(self, node_id: str) -> Node:
        return await self._act(node_id, "undrain")

    async def terminate(self, node_id: str) -> Node:
        return await self._act(node_id, "terminate")

    async def _act(self, node_id: str, verb: str, body: Json | None = None) -> Node:
        return decode(Node, await self._transport.call("POST", f"{ADMIN}/nodes/{segment(node_id)}:{verb}", body))


class AsyncServer:
    """The server as a whole. Most of these need an operator's key."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    def sandboxes(self) -> AsyncIterator[HostedSandbox]:
        """The sandboxes of every organization."""
        return self._transport.pages(HostedSandbox, f"{ADMIN}/sandboxes")

    async def delete_sandbox(self, sandbox_id: str, *, force: bool = False) -> None:
        """Deletes any organization's sandbox, and with `force` also one that writes to a volume."""
        await self._transport.call("DELETE", f"{ADMIN}/sandboxes/{segment(sandbox_id)}", query={"force": force})

    async def wait_until_ready(self) -> None:
        """Waits, for up to the client's `retry_timeout`, for a server that is starting."""
        self._transport.has_connected = True
        await self._transport.request("GET", "/readyz")

    async def metrics(self) -> str:
        """In Prometheus's text format."""
        return (await self._transport.request("GET", "/metrics")).text

    async def routes(self) -> list[Route]:
        return await self._transport.get(list[Route], "/v1/routes")

    async def rotate_master_key(self) -> str:
        """Encrypts all that is sealed under a new key, and returns that key's id."""
        return str((await self._transport.call("POST", f"{ADMIN}/master-key:rotate", once=True))["key_id"])

    async def shut_down(self, *, force: bool = False) -> int:
        """Suspends every sandbox and stops the server, as `berth down` does. Returns the number of sandboxes."""
        reply = await self._transport.call("POST", f"{ADMIN}/down", {"force": force}, timeout=3600, once=True)
        return int(reply["sandboxes"])
