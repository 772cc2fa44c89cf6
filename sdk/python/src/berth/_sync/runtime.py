"""The blocking counterparts of `_async/runtime.py`. This is the one file here that is written by hand."""

import ssl
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from websockets.sync.client import ClientConnection, connect

T = TypeVar("T")
Socket = ClientConnection


def sleep(seconds: float) -> None:
    time.sleep(seconds)


def blocking(work: Callable[[], T]) -> T:
    return work()


def shielded() -> AbstractContextManager[object]:
    """A `KeyboardInterrupt` is raised once, so cleaning up after it needs no shield."""
    return nullcontext()


def to_the_end(work: Callable[[], object]) -> None:
    work()


def open_socket(url: str, token: str, tls: ssl.SSLContext | None, timeout: float, max_size: int) -> Socket:
    opening = connect(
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
    # The library wants to be entered, but the socket outlives this call, and its owner closes it.
    return opening.__enter__()
