"""Snapshots and volumes, which outlive sandboxes."""

from collections.abc import AsyncIterator

from .._wire import Json, decode, given, segment
from ..models import Snapshot, Volume
from .operations import AsyncRunner
from .transport import AsyncTransport


class AsyncSnapshots:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    def list(self, *, sandbox_id: str | None = None, label: str | None = None) -> AsyncIterator[Snapshot]:
        """The newest come first."""
        return self._transport.pages(Snapshot, "/v1/snapshots", {"sandbox_id": sandbox_id, "label": label})

    async def get(self, snapshot_id: str) -> Snapshot:
        return await self._transport.get(Snapshot, f"/v1/snapshots/{segment(snapshot_id)}")

    async def set_label(self, snapshot_id: str, label: str | None) -> Snapshot:
        path = f"/v1/snapshots/{segment(snapshot_id)}"
        return decode(Snapshot, await self._transport.call("PATCH", path, {"label": label}))

    async def delete(self, snapshot_id: str) -> None:
        await self._transport.call("DELETE", f"/v1/snapshots/{segment(snapshot_id)}")


class AsyncVolumes:
    def __init__(self, transport: AsyncTransport, runner: AsyncRunner) -> None:
        self._transport = transport
        self._runner = runner

    async def create(self, name: str, *, size_mib: int) -> Volume:
        return await self._change("POST", "/v1/volumes", given(name=name, size_mib=size_mib))

    async def list(self) -> AsyncIterator[Volume]:
        after = None
        while True:
            page = await self._transport.call("GET", "/v1/volumes", query={"after": after})
            for volume in page["volumes"]:
                yield decode(Volume, volume)
            if not (after := page["next_after"]):
                return

    async def get(self, volume_id: str) -> Volume:
        return await self._transport.get(Volume, f"/v1/volumes/{segment(volume_id)}")

    async def grow(self, volume_id: str, *, size_mib: int) -> Volume:
        return await self._change("PATCH", f"/v1/volumes/{segment(volume_id)}", {"size_mib": size_mib})

    async def clone(self, volume_id: str, name: str) -> Volume:
        return await self._change("POST", f"/v1/volumes/{segment(volume_id)}:clone", {"name": name})

    async def delete(self, volume_id: str) -> None:
        await self._runner.perform("DELETE", f"/v1/volumes/{segment(volume_id)}")

    async def _change(self, method: str, path: str, body: Json) -> Volume:
        return await self.get((await self._runner.perform(method, path, body))["volume_id"])
