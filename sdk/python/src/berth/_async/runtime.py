"""What the asynchronous client needs from its event loop. `_sync/runtime.py` has the same names."""

import ssl
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

import anyio
import anyio.to_thread
from websockets.asyncio.client import ClientConnection, connect

T = TypeVar("T")
Socket = ClientConnection


async def sleep(seconds: float) -> None:
    await anyio.sleep(seconds)


async def blocking(work: Callable[[], T]) -> T:
    return await anyio.to_thread.run_sync(work)


def shielded() -> AbstractContextManager[object]:
    """Lets a task that was cancelled close its connections."""
    return anyio.CancelScope(shield=True)


async def to_the_end(work: Callable[[], object]) -> None:
    """No cancellation stops the work, and the interpreter waits for it before it exits."""
    thread = threading.Thread(target=work, name="berth-cleanup", daemon=False)
    thread.start()
    with shielded():
        await blocking(thread.join)


async def open_socket(url: str, token: str, tls: ssl.SSLContext | None, timeout: float, max_size: int) -> Socket:
    return await connect(
        url,
        additional_headers={"Authorization": f"Bearer {token}"},
        ssl=tls,
        proxy=True if tls else None,
        compression=None,
        open_timeout=timeout,
        # The server answers no ping while a process leaves its input unread.
        ping_timeout=None,
        close_timeout=1,
        max_size=max_size,
    )
