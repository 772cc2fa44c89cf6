"""Contexts: a Jupyter kernel each, which runs one cell at a time."""

import asyncio
import contextlib
import os
import queue
import sys
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import zmq
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager

Event = dict[str, Any]

HOME = "/home/user"
LANGUAGES = ("python", "javascript", "typescript", "bash", "r", "java")
ALIASES = {"js": "javascript", "ts": "typescript", "py": "python"}
START_SECONDS = 600
INTERRUPT_SECONDS = 2
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "berth/data": "data",
    "berth/chart": "chart",
}


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class OwnKernels(KernelSpecManager):
    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        script = Path(__file__).with_name("kernel.py")
        return KernelSpec(argv=[sys.executable, str(script), kernel_name, "{connection_file}"], language=kernel_name)


def event_of(kind: str, content: Event) -> Event | None:
    if kind == "stream":
        return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
    if kind == "execute_input":
        return {"type": "number_of_executions", "execution_count": content["execution_count"]}
    if kind == "error":
        return error_event(content["ename"], content["evalue"], "\n".join(content["traceback"]))
    if kind not in ("execute_result", "display_data", "update_display_data"):
        return None
    data = content["data"]
    result = {FORMATS[name]: value for name, value in data.items() if name in FORMATS}
    # IPython ends its Base64 with a newline, which strict decoders refuse.
    result |= {name: result[name].strip() for name in ("png", "jpeg", "pdf") if isinstance(result.get(name), str)}
    extra = {name: value for name, value in data.items() if name not in FORMATS}
    return {"type": "result", "is_main_result": kind == "execute_result", "extra": extra} | result


def error_event(name: str, value: str, traceback: str = "") -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


class Kernel:
    """Its sockets are files, since any TCP port of a sandbox may be public."""

    def __init__(self, language: str) -> None:
        self.files = tempfile.TemporaryDirectory(prefix=".kernel-")
        self.manager = AsyncKernelManager(
            kernel_name=language,
            kernel_spec_manager=OwnKernels(),
            transport="ipc",
            ip=f"{self.files.name}/socket",
            connection_file=f"{self.files.name}/connection.json",
        )
        self.ended = False

    async def start(self, cwd: str) -> None:
        await self.manager.start_kernel(cwd=cwd, independent=True)
        self.client = self.manager.client()
        # Or else output would be dropped while a client is slow.
        self.client.context.setsockopt(zmq.RCVHWM, 0)
        self.client.start_channels(hb=False, stdin=False, control=False)
        await self.client.wait_for_ready(START_SECONDS)

    async def is_alive(self) -> bool:
        return not self.ended and bool(await self.manager.is_alive())

    async def end(self) -> None:
        if self.ended:
            return
        self.ended = True
        await self.manager.shutdown_kernel(now=True)
        self.files.cleanup()

    async def run(self, request: Event, abandoned: Callable[[], bool]) -> AsyncIterator[Event]:
        usual = {"silent": False, "store_history": True, "allow_stdin": False, "stop_on_error": False}
        sent = self.client.session.msg("execute_request", usual | request)
        self.client.shell_channel.send(sent)
        interrupt_at = 0.0
        while await self.is_alive():
            # Again and again, since a kernel ignores it until the cell has begun.
            if abandoned() and time.monotonic() >= interrupt_at:
                interrupt_at = time.monotonic() + INTERRUPT_SECONDS
                await self.manager.interrupt_kernel()
            try:
                message = await self.client.get_iopub_msg(timeout=0.25)
            except queue.Empty:
                continue
            if message["parent_header"].get("msg_id") != sent["header"]["msg_id"]:
                continue
            if message["content"].get("execution_state") == "idle":
                while await self.client.shell_channel.msg_ready():
                    await self.client.get_shell_msg()
                return
            if event := event_of(message["msg_type"], message["content"]):
                yield event
        yield error_event("KernelDied", "the context was restarted, or its kernel ended, perhaps for lack of memory")


class Context:
    def __init__(self, language: str, cwd: str) -> None:
        self.summary = {"id": str(uuid.uuid4()), "language": language, "cwd": cwd}
        self.kernel: Kernel | None = None
        self.turn = asyncio.Lock()
        self.removed = False

    async def live_kernel(self) -> Kernel:
        """For the holder of the turn."""
        if self.kernel is None or not await self.kernel.is_alive():
            await self.drop_kernel()
            self.kernel = Kernel(self.summary["language"])
            await self.kernel.start(self.summary["cwd"] if os.path.isdir(self.summary["cwd"]) else "/")
        return self.kernel

    async def drop_kernel(self) -> None:
        """For the holder of the turn."""
        kernel, self.kernel = self.kernel, None
        if kernel:
            await kernel.end()
            with contextlib.suppress(AttributeError):
                kernel.client.stop_channels()

    async def restart(self) -> None:
        """A cell that runs loses its kernel, and so gives up its turn."""
        if self.kernel:
            await self.kernel.end()
        async with self.turn:
            await (self.drop_kernel() if self.removed else self.live_kernel())

    async def execute(
        self, code: str, variables: Event, abandoned: Callable[[], bool], counted: bool = True
    ) -> AsyncIterator[Event]:
        async with self.turn:
            if self.removed:
                yield error_event("ContextRemoved", "the context was removed")
            elif not abandoned():
                request = {"code": code, "variables": variables, "store_history": counted, "silent": not counted}
                async for event in (await self.live_kernel()).run(request, abandoned):
                    yield event


def language_named(name: str | None) -> str:
    language = (name or "python").strip().lower()
    language = ALIASES.get(language, language)
    if language not in LANGUAGES:
        raise Refusal(400, f"the language {name!r} is not supported by Berth, which has {', '.join(LANGUAGES)}")
    return language


class Contexts:
    def __init__(self) -> None:
        self.by_id: dict[str, Context] = {}
        self.defaults: dict[str, Context] = {}

    def get(self, context_id: str) -> Context:
        if context_id not in self.by_id:
            raise Refusal(404, f"Context {context_id} not found")
        return self.by_id[context_id]

    async def create(self, language: str | None, cwd: str) -> Context:
        context = Context(language_named(language), os.path.join(HOME, cwd))
        if not os.path.isdir(context.summary["cwd"]):
            raise Refusal(400, f"cwd {cwd!r} is not a directory")
        await context.restart()
        self.by_id[context.summary["id"]] = context
        return context

    def default(self, name: str | None) -> Context:
        language = language_named(name)
        if language not in self.defaults or self.defaults[language].removed:
            context = self.defaults[language] = Context(language, HOME)
            self.by_id[context.summary["id"]] = context
        return self.defaults[language]

    async def remove(self, context_id: str) -> None:
        context = self.get(context_id)
        del self.by_id[context_id]
        context.removed = True
        await context.restart()

    async def warm_up(self) -> None:
        """What this starts and imports is in the snapshot that every sandbox begins from."""
        cells = {"python": "get_ipython().kernel.warm_up()", "javascript": "import 'os'", "bash": ":"}
        for language, code in cells.items():
            async for event in self.default(language).execute(code, {}, lambda: False, counted=False):
                if event["type"] == "error":
                    raise RuntimeError(f"{language}: {event['value']}\n{event['traceback']}")
