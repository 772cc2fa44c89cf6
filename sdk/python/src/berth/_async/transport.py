"""Requests, pages and streams, each repeated across a restart of the server where that is safe."""

import logging
import random
import ssl
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import IO, Any, TypeVar

import httpx
from websockets.exceptions import InvalidStatus, WebSocketException

from .. import errors
from .._endpoint import Link
from .._wire import MAX_EVENT, MIB, EventParser, ServerEvent, decode, json_of, query_string, refusal, to_json
from . import runtime

T = TypeVar("T")
Query = Mapping[str, object]

CONNECT_TIME = 10
# The server gives a guest two minutes to answer, and a quiet stream gets a comment every 15 s.
REPLY_TIME = 180
# The first request for a built-in template is held while the server builds that template.
BUILT_IN_TIME = 3600
# Leads the events of each connection.
CONNECTED = ServerEvent("connected", None, {"type": "connected"})

log = logging.getLogger("berth")


def new_key() -> dict[str, str]:
    return {"Idempotency-Key": str(uuid.uuid4())}


def is_transient(error: BaseException) -> bool:
    return isinstance(error, errors.UnavailableError | errors.RateLimitError)


async def pieces_of(file: IO[bytes]) -> AsyncIterator[bytes]:
    file.seek(0)
    while piece := await runtime.blocking(lambda: file.read(MIB)):
        yield piece


class AsyncBackoff:
    """Spaces the attempts of one call, from its first failure until its time is up."""

    def __init__(self, transport: "AsyncTransport") -> None:
        self._transport = transport
        self.reset()

    def reset(self) -> None:
        self._deadline: float | None = None
        self._delay = 0.05

    async def pause_or_raise(self, error: errors.BerthError) -> None:
        self._deadline = self._deadline or time.monotonic() + self._transport.link.retry_timeout
        # A server that has never answered is more likely a wrong address than one that is restarting.
        is_unknown = isinstance(error, errors.ConnectionFailedError) and not self._transport.has_connected
        if is_unknown or time.monotonic() >= self._deadline:
            raise error
        log.debug("trying again after: %s", error)
        await runtime.sleep(self._delay * random.uniform(0.5, 1))
        self._delay = min(self._delay * 2, 1)


class AsyncTransport:
    def __init__(self, link: Link, has_connected: bool = False) -> None:
        self.link = link
        self.url = link.endpoint.url
        self.has_connected = has_connected
        self._token = link.endpoint.token
        self._tls = link.tls
        self._http = self.http_client("", {})

    def http_client(self, path: str, headers: Mapping[str, str]) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            base_url=self.url + path,
            headers=headers,
            # A context without roots trusts nobody, and saves plain HTTP the time of loading them.
            verify=self._tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            # A proxy would see the key of a request without TLS.
            trust_env=self._tls is not None,
            timeout=httpx.Timeout(REPLY_TIME, connect=CONNECT_TIME),
            # With a limit, requests that wait for room could block the deletes that would make room.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=30),
        )

    async def close(self) -> None:
        await self._http.aclose()

    @asynccontextmanager
    async def exchange(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        headers: Mapping[str, str] | None = None,
        content: bytes | IO[bytes] | None = None,
        timeout: float = REPLY_TIME,
    ) -> AsyncIterator[httpx.Response]:
        """One attempt. It gives a successful response whose body is still to be read."""
        own = {"Authorization": f"Bearer {self._token}"}
        if body is not None:
            own["Content-Type"], content = "application/json", to_json(body)
        request = self._http.build_request(
            method,
            self.url + path + query_string(query or {}),
            headers={**own, **(headers or {})},
            content=content if content is None or isinstance(content, bytes) else pieces_of(content),
            timeout=httpx.Timeout(timeout, connect=CONNECT_TIME),
        )
        try:
            response = await self._http.send(request, stream=True)
            self.has_connected = True
            try:
                if not response.is_success:
                    raise refusal(response.status_code, await response.aread(), response.headers.get("x-request-id"))
                yield response
            finally:
                with runtime.shielded():
                    await response.aclose()
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise errors.ConnectionFailedError(
                f"cannot reach {self.url}: {str(error) or 'no answer'}", details={"reason": "unreachable"}
            ) from error
        except httpx.TransportError as error:
            self.has_connected = True
            raise errors.ConnectionFailedError(f"the connection to {self.url} broke: {error!r}") from error

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        headers: Mapping[str, str] | None = None,
        content: bytes | IO[bytes] | None = None,
        timeout: float = REPLY_TIME,
        once: bool = False,
    ) -> httpx.Response:
        """With `once`, for a request that must not take effect twice, only one that surely had none is repeated."""
        backoff, may_be_done = AsyncBackoff(self), False
        while True:
            try:
                async with self.exchange(
                    method, path, body, query=query, headers=headers, content=content, timeout=timeout
                ) as response:
                    await response.aread()
                    return response
            except errors.BerthError as error:
                if method == "DELETE" and may_be_done and isinstance(error, errors.NotFoundError):
                    return httpx.Response(204)
                had_no_effect = isinstance(error, errors.RateLimitError) or error.reason == "unreachable"
                if not is_transient(error) or (once and not had_no_effect):
                    raise
                may_be_done = may_be_done or not had_no_effect
                await backoff.pause_or_raise(error)

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        headers: Mapping[str, str] | None = None,
        content: bytes | IO[bytes] | None = None,
        timeout: float = REPLY_TIME,
        once: bool = False,
    ) -> Any:
        return json_of(
            await self.request(
                method, path, body, query=query, headers=headers, content=content, timeout=timeout, once=once
            )
        )

    async def get(self, kind: type[T], path: str, **query: object) -> T:
        return decode(kind, await self.call("GET", path, query=query))

    async def pages(self, kind: type[T], path: str, query: Query | None = None) -> AsyncIterator[T]:
        cursor = None
        while True:
            page = await self.call("GET", path, query={**(query or {}), "cursor": cursor})
            for item in page["data"]:
                yield decode(kind, item)
            if not (cursor := page["next_cursor"]):
                return

    async def download(
        self,
        method: str,
        path: str,
        sink: IO[bytes],
        max_bytes: int | None,
        *,
        body: object = None,
        query: Query | None = None,
    ) -> None:
        """A download that is cut off starts again, since the file may have changed meanwhile."""
        backoff, cuts = AsyncBackoff(self), 0
        while True:
            sink.seek(0)
            sink.truncate()
            try:
                async with self.exchange(method, path, body, query=query) as response:
                    cuts += 1
                    async for piece in response.aiter_bytes():
                        if max_bytes is not None and sink.tell() + len(piece) > max_bytes:
                            raise errors.TooLargeError(f"the download has more than {max_bytes} bytes")
                        sink.write(piece)
                    return
            except errors.BerthError as error:
                if not is_transient(error):
                    raise
                # The server also cuts the connection for a failure in the guest, which no repeat would cure.
                if cuts == 3:
                    raise errors.StreamLostError(
                        "the download was cut off three times: a file in it may be unreadable, or changing"
                    ) from error
                await backoff.pause_or_raise(error)

    async def events(
        self,
        path: str,
        *,
        after: int | None = None,
        query: Query | None = None,
        token: str | None = None,
    ) -> AsyncGenerator[ServerEvent, None]:
        """The events of one connection."""
        headers = {"Accept": "text/event-stream"}
        if after is not None:
            headers["Last-Event-ID"] = str(after)
        if token is not None:
            headers["Authorization"] = f"Bearer {token}"
        async with self.exchange("GET", path, query=query, headers=headers) as response:
            parser = EventParser()
            yield CONNECTED
            async for piece in response.aiter_bytes():
                for event in parser.feed(piece):
                    yield event

    async def follow(
        self, path: str, *, after: int | None = None, query: Query | None = None, is_finite: bool = False
    ) -> AsyncGenerator[ServerEvent, None]:
        """Events across connections, until their resource is deleted or, with `is_finite`, the server ends them."""
        backoff, was_open = AsyncBackoff(self), False
        while True:
            try:
                async with aclosing(self.events(path, after=after, query=query)) as events:
                    async for event in events:
                        was_open = True
                        backoff.reset()
                        if event is not CONNECTED:
                            after = after if event.id is None else event.id
                            yield event
                if is_finite:
                    return
                raise errors.UnavailableError("the server ended the stream")
            except errors.BerthError as error:
                if was_open and isinstance(error, errors.NotFoundError):
                    return
                if not is_transient(error):
                    raise
                await backoff.pause_or_raise(error)

    async def follow_log(self, path: str, after: int | None, query: Query) -> AsyncGenerator[ServerEvent, None]:
        """Learns where the log ends first, so that a cut before the first entry loses nothing either."""
        if after is None:
            newest = (await self.call("GET", path, query={"limit": 1}))["data"]
            after = newest[0]["sequence"] if newest else 0
        async with aclosing(self.follow(path, after=after, query=query)) as events:
            async for event in events:
                yield event

    async def socket(self, path: str, token: str, query: Query) -> runtime.Socket:
        url = "ws" + self.url.removeprefix("http") + path + query_string(query)
        try:
            return await runtime.open_socket(url, token, self._tls, REPLY_TIME, MAX_EVENT)
        except InvalidStatus as error:
            answer = error.response
            raise refusal(answer.status_code, bytes(answer.body), answer.headers.get("x-request-id")) from None
        except (OSError, WebSocketException) as error:
            raise errors.ConnectionFailedError(f"cannot attach to {self.url}: {error}") from error
