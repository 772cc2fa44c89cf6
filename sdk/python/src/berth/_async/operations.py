"""The server's durable operations: waiting for room, waiting for their end, and undoing a create or a fork."""

import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from functools import partial

from .. import _cleanup, errors
from .._wire import Json, decode, duration, error_from, json_of, segment
from ..models import Operation, OperationEvent
from . import runtime
from .transport import (
    BUILT_IN_TIME,
    CONNECT_TIME,
    AsyncBackoff,
    AsyncTransport,
    is_transient,
    log,
    new_key,
)

POLL_TIME = 30
MAX_QUEUE_TIME = 24 * 3600


def require_success(operation: Operation) -> Operation:
    if operation.state == "succeeded":
        return operation
    cause = operation.terminal_error
    raise error_from(
        {
            "code": operation.terminal_error_code or operation.state,
            "message": cause.message if cause else f"the operation {operation.id} is {operation.state}",
            "details": {"operation_id": operation.id} | ({"reason": cause.reason} if cause and cause.reason else {}),
        }
    )


def report_wait(message: str) -> None:
    log.warning("Berth is waiting for room: %s", message)


class AsyncOperations:
    """The SDK's own calls wait for their operations. These are for the operations of others."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def get(self, operation_id: str) -> Operation:
        return await self._transport.get(Operation, f"/v1/operations/{segment(operation_id)}")

    async def wait(self, operation_id: str) -> Operation:
        """Returns the operation once it has ended, whether or not it succeeded."""
        path, wait = f"/v1/operations/{segment(operation_id)}", {"Prefer": f"wait={POLL_TIME}"}
        while not (operation := await self._transport.call("GET", path, headers=wait))["completed_at"]:
            # A server that is shutting down answers at once.
            await runtime.sleep(0.1)
        return decode(Operation, operation)

    async def events(self, operation_id: str) -> AsyncIterator[OperationEvent]:
        """Its events, from the first until it ends."""
        path = f"/v1/operations/{segment(operation_id)}/events"
        async with aclosing(self._transport.follow(path, is_finite=True)) as events:
            async for event in events:
                yield decode(OperationEvent, event.data)


class AsyncRunner:
    """Starts operations, and returns once they have succeeded."""

    def __init__(
        self, transport: AsyncTransport, queue_timeout: float, on_wait: Callable[[str], object] | None
    ) -> None:
        self._transport = transport
        self._operations = AsyncOperations(transport)
        self._queue_timeout = queue_timeout
        self._on_wait = on_wait or report_wait

    async def finish(self, accepted: Json) -> Operation:
        ended = accepted.get("operation")
        return require_success(
            decode(Operation, ended) if ended else await self._operations.wait(accepted["operation_id"])
        )

    async def perform(self, method: str, path: str, body: object = None, headers: dict[str, str] | None = None) -> Json:
        headers = new_key() | {"Prefer": f"wait={POLL_TIME}"} | (headers or {})
        accepted: Json | None = await self._transport.call(method, path, body, headers=headers)
        if accepted:
            await self.finish(accepted)
        return accepted or {}

    async def perform_with_room(
        self, path: str, body: object, queue_timeout: float | None, makes_sandboxes: bool = False
    ) -> Operation:
        """With `makes_sandboxes`, whatever a call that does not return has made is deleted."""
        patience = self._queue_timeout if queue_timeout is None else queue_timeout
        if not isinstance(patience, int | float) or not patience >= 0:
            raise errors.InvalidRequestError(f"queue_timeout must be 0 or more seconds, not {patience!r}")
        deadline = time.monotonic() + patience
        while True:
            key, accepted = new_key(), None
            try:
                accepted = await self._queue(path, body, key, deadline)
                return await self.finish(accepted)
            except BaseException as error:
                # A refusal made nothing, and a server that stays away cannot be asked.
                if makes_sandboxes and (accepted or not isinstance(error, errors.BerthError)):
                    link = self._transport.link
                    await runtime.to_the_end(partial(_cleanup.undo_create, link, path, body, key, accepted))
                # In a cluster, the room that a request was accepted for can be gone when its operation runs.
                if not (accepted and isinstance(error, errors.NoRoomError) and time.monotonic() + 1 < deadline):
                    raise
                self._on_wait(error.message)
            await runtime.sleep(1)

    async def _queue(self, path: str, body: object, key: dict[str, str], deadline: float) -> Json:
        """The first wait is short, so that its refusal can tell the user what the longer one is for."""
        longest: float = 1
        while True:
            try:
                return await self._submit(path, body, key, deadline, longest)
            except (errors.NoRoomError, errors.RateLimitError) as error:
                can_wait = "waited" in error.details or isinstance(error, errors.RateLimitError)
                if not can_wait or time.monotonic() >= deadline:
                    raise
                if longest == 1:
                    self._on_wait(error.message)
                longest = MAX_QUEUE_TIME
                if isinstance(error, errors.RateLimitError):
                    await runtime.sleep(1)

    async def _submit(self, path: str, body: object, key: dict[str, str], deadline: float, longest: float) -> Json:
        backoff = AsyncBackoff(self._transport)
        while True:
            started = time.monotonic()
            wait = min(max(deadline - started, 0), longest)
            query = {"queue_timeout": duration(math.ceil(wait)) if wait else None}
            try:
                async with self._transport.exchange(
                    "POST", path, body, query=query, headers=key, timeout=wait + BUILT_IN_TIME
                ) as response:
                    await response.aread()
                    accepted: Json = json_of(response)
                    return accepted
            except errors.BerthError as error:
                is_queue_full = isinstance(error, errors.RateLimitError) and error.reason != "request_rate"
                if is_queue_full or not is_transient(error):
                    raise
                # A request that had been waiting shows that the server was up until now.
                if time.monotonic() - started > CONNECT_TIME + 1:
                    backoff.reset()
                await backoff.pause_or_raise(error)
