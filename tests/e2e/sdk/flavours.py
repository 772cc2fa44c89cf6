"""Lets one test drive both flavours and both releases of the Python SDK."""

import asyncio
import http.client
import importlib.metadata
import inspect
import os
from urllib.parse import urlsplit

import pytest

IS_OLD = importlib.metadata.version("e2b") == "2.21.1"
only_current = pytest.mark.skipif(IS_OLD, reason="e2b 2.21.1 does not have it")
once = pytest.mark.parametrize("sdk", ["sync"], indirect=True)


class Awaited:
    """Runs each call on the event loop, and waits for it."""

    def __init__(self, target, loop):
        self.target, self.loop = target, loop

    def wrapped(self, value):
        if isinstance(value, list):
            return [self.wrapped(item) for item in value]
        is_live = type(value).__module__.startswith("e2b") and "async" in type(value).__module__
        return Awaited(value, self.loop) if is_live or inspect.isroutine(value) else value

    def __getattr__(self, name):
        return self.wrapped(getattr(self.target, name))

    def __call__(self, *arguments, **keywords):
        async def call():
            result = self.target(*arguments, **keywords)
            result = await result if inspect.isawaitable(result) else result
            return [item async for item in result] if hasattr(result, "__anext__") else result

        return self.wrapped(asyncio.run_coroutine_threadsafe(call(), self.loop).result(600))


def everything(paginator):
    items = []
    while paginator.has_next:
        items += paginator.next_items()
        assert len(items) < 100
    return items


def fetch(url, method="GET", body=None, **headers):
    """The status and body. It goes to the local server, whatever host the URL names."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(urlsplit(os.environ["E2B_API_URL"]).netloc, timeout=60)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request(method, f"{parts.path or '/'}?{parts.query}".rstrip("?"), body, {"Host": parts.netloc} | headers)
    try:
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()
