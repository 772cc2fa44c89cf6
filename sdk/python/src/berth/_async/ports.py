"""The ways to a server in a sandbox, and the sessions that they and commands use."""

import json
from collections.abc import AsyncIterator
from typing import Literal

import httpx
from typing_extensions import Self
from websockets.exceptions import ConnectionClosed

from .. import errors
from .._wire import MIB, decode, error_from, segment
from ..models import Exposure, Exposures, Preview, Session
from . import runtime
from .transport import AsyncTransport, new_key

FRAME = MIB // 2


class AsyncConnection:
    """A TCP connection to a port in a sandbox. A suspend, or a restart of the server, ends it."""

    def __init__(self, socket: runtime.Socket) -> None:
        self._socket = socket
        self._has_ended = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with runtime.shielded():
            await self.close()

    async def send(self, data: bytes) -> None:
        for start in range(0, len(data), FRAME):
            await self._send(data[start : start + FRAME])

    async def send_eof(self) -> None:
        """Closes this direction, and leaves the other open."""
        await self._send(json.dumps({"type": "close_stdin", "seq": 0}))

    async def receive(self) -> bytes:
        """The next bytes, or none once the guest has closed its direction."""
        while not self._has_ended:
            try:
                message = await self._socket.recv()
            except ConnectionClosed as error:
                raise errors.ConnectionFailedError(f"the connection to the port broke: {error}") from error
            if isinstance(message, bytes):
                if message:
                    return message
                continue
            event = json.loads(message)
            if event["type"] == "error":
                raise error_from(event)
            if event["type"] == "closed" and event["reason"] != "backend_closed":
                raise errors.ConnectionFailedError(f"the connection to the port was closed: {event['reason']}")
            self._has_ended = event["type"] in ("eof", "closed")
        return b""

    async def close(self) -> None:
        await self._socket.close()

    async def _send(self, message: str | bytes) -> None:
        try:
            await self._socket.send(message)
        except ConnectionClosed as error:
            raise errors.ConnectionFailedError(f"the connection to the port broke: {error}") from error


class AsyncPorts:
    """Each way also reaches a server that listens only on loopback, and none needs a network policy."""

    def __init__(self, transport: AsyncTransport, sandbox_path: str) -> None:
        self._transport = transport
        self._path = sandbox_path

    async def http(self, port: int) -> httpx.AsyncClient:
        """An httpx client whose relative URLs go to the port, for 24 hours. Close it when you are done."""
        attachment = (await self.session(port)).attach
        assert attachment is not None
        return self._transport.http_client(attachment.url, {"X-Berth-Token": attachment.token})

    async def connect(self, port: int) -> AsyncConnection:
        session = await self.session(port, "tcp")
        assert session.attach is not None
        socket = await self._transport.socket(session.attach.url, session.attach.token, {"half_close": True})
        return AsyncConnection(socket)

    async def session(self, port: int, protocol: Literal["http", "tcp", "cdp"] = "http") -> Session:
        """Makes a URL and a token that open only this port, for another program to use."""
        path = f"{self._path}/{'protocol' if protocol == 'cdp' else 'port'}-sessions"
        body = {"port": port, "protocol": protocol}
        return decode(Session, await self._transport.call("POST", path, body, headers=new_key()))

    async def open(self, port: int, *, public: bool = False) -> Exposure:
        """Opens the port's host name to the organization's keys, or with `public` to anyone."""
        return await self._set(port, "open", {"visibility": "public" if public else "private"})

    async def close(self, port: int) -> Exposure:
        """Closes the port's host name to everyone."""
        return await self._set(port, "close", {})

    async def preview(self, port: int, path: str = "/") -> Preview:
        """Makes a link that lets one browser into a private port. It works once, within five minutes."""
        route = f"{self._path}/ports/{segment(port)}/previews"
        return decode(Preview, await self._transport.call("POST", route, {"path": path}))

    async def list(self) -> Exposures:
        return await self._transport.get(Exposures, f"{self._path}/ports")

    async def _set(self, port: int, verb: str, body: dict[str, str]) -> Exposure:
        path = f"{self._path}/ports/{segment(port)}/{verb}"
        return decode(Exposure, (await self._transport.call("POST", path, body, headers=new_key()))["exposure"])


class AsyncSessions:
    def __init__(self, transport: AsyncTransport, sandbox_path: str) -> None:
        self._transport = transport
        self._path = f"{sandbox_path}/sessions"

    def list(self, *, kind: str | None = None) -> AsyncIterator[Session]:
        return self._transport.pages(Session, self._path, {"kind": kind})

    async def get(self, session_id: str) -> Session:
        return await self._transport.get(Session, f"{self._path}/{segment(session_id)}")

    async def renew(self, session_id: str) -> Session:
        """Replaces the session's token, and starts its 24 hours again."""
        return decode(Session, await self._transport.call("POST", f"{self._path}/{segment(session_id)}:renew"))

    async def revoke(self, session_id: str) -> None:
        """Ends the session's streams. Its process runs on."""
        await self._transport.call("DELETE", f"{self._path}/{segment(session_id)}")
