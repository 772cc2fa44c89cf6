"""Commands: their output across connections, their input, and their signals."""

import base64
import builtins
import json
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import suppress

from typing_extensions import Self
from websockets.exceptions import ConnectionClosed

from .. import _cleanup, errors
from .._output import OutputBuffer
from .._wire import MIB, Json, ServerEvent, argv, error_from, given, segment, to_base64, to_bytes
from ..models import ProcessInfo, Service
from ..values import Command, GuestPath, Output, Result
from . import runtime
from .transport import AsyncBackoff, AsyncTransport, is_transient, new_key

MAX_OUTPUT = 16 * MIB
# In base64, it fits the server's limit of 1 MiB for a frame.
INPUT_PIECE = MIB // 2
PASSING_REASONS = ("session_already_attached", "channel_lost", "backend_restart")


class AsyncProcess:
    """A command in a sandbox. Iterate over it for its output. At the end of a `with`, it is killed if it still runs.

    One thread or task may write to it while another reads.
    """

    def __init__(
        self,
        transport: AsyncTransport,
        sandbox_path: str,
        process_id: str,
        *,
        attachment: Json | None = None,
        is_interactive: bool = False,
        max_output: int = MAX_OUTPUT,
        on_output: Callable[[Output], object] | None = None,
    ) -> None:
        self.id = process_id
        self._transport = transport
        self._path = f"{sandbox_path}/processes/{segment(process_id)}"
        self._session_path = f"{sandbox_path}/sessions/{segment(process_id)}"
        self._attachment = attachment
        self._is_interactive = is_interactive
        self._on_output = on_output
        self._output = OutputBuffer(max_output)
        self._has_started = attachment is None
        self._ending: Json | None = None
        self._last_seq = 0
        self._events: AsyncGenerator[ServerEvent, None] | None = None
        self._socket: runtime.Socket | None = None
        self._backoff = AsyncBackoff(transport)
        self._was_cut = False
        self._receiving = threading.Lock()
        # The one frame of input that is under way. It is sent again after a cut, and its offset makes that harmless.
        self._frame: Json | None = None
        self._frames_sent = 0
        self._input_offset = None if attachment is None else 0
        self._input_error: errors.BerthError | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._ending is None:
                link, what = self._transport.link, f"kill the process {self.id}"
                await runtime.to_the_end(lambda: _cleanup.post(link, what, f"{self._path}:kill"))
        finally:
            await self.detach()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Output:
        await self._until(lambda: bool(self._output))
        if not self._output:
            raise StopAsyncIteration
        return self._output.take()

    async def wait(self) -> Result:
        """Waits for the command's end. The result has the output that iterating has not taken."""
        await self._until(lambda: False)
        assert self._ending is not None
        return self._output.result(self._ending)

    async def info(self) -> ProcessInfo:
        return await self._transport.get(ProcessInfo, self._path)

    async def signal(self, number: int) -> None:
        """Signals the command's process group. The number is Linux's."""
        await self._transport.call("POST", f"{self._path}:signal", {"signal": int(number)}, once=True)

    async def kill(self) -> None:
        """Kills the command and all that it started."""
        await self._transport.call("POST", f"{self._path}:kill")

    async def write(self, data: str | bytes) -> None:
        """Returns once the process has taken the input. It needs `stdin=True` or a terminal."""
        data = to_bytes(data)
        for start in range(0, len(data), INPUT_PIECE):
            piece = data[start : start + INPUT_PIECE]
            await self._send_input({"type": "input", "data_base64": to_base64(piece)}, len(piece))

    async def close_stdin(self) -> None:
        with suppress(errors.StdinClosedError):
            await self._send_input({"type": "close_stdin"}, 0)

    async def resize(self, cols: int, rows: int) -> None:
        """Sets the size of the process's terminal."""
        await self._send_input({"type": "heartbeat"}, 0, before={"type": "resize", "cols": cols, "rows": rows})

    async def detach(self) -> None:
        """Closes the connection and leaves the command running. Reading or writing connects again."""
        # Whoever is receiving right now would only connect again.
        if self._receiving.acquire(blocking=False):
            try:
                await self._disconnect()
            finally:
                self._receiving.release()

    async def _disconnect(self) -> None:
        events, socket, self._events, self._socket = self._events, self._socket, None, None
        with runtime.shielded():
            if events is not None:
                await events.aclose()
            if socket is not None:
                await socket.close()

    async def _start(self) -> None:
        try:
            await self._until(lambda: self._has_started)
        except BaseException as error:
            if not isinstance(error, errors.BerthError):
                await self.__aexit__()
            raise

    async def _send_input(self, frame: Json, size: int, before: Json | None = None) -> None:
        if not self._is_interactive:
            raise errors.InvalidRequestError("the process takes no input: start it with stdin=True, or on a terminal")
        await self._until(lambda: self._frame is None and self._socket is not None)
        self._frames_sent += 1
        frame |= given(seq=self._frames_sent, offset=self._input_offset if size else None)
        if self._input_offset is not None:
            self._input_offset += size
        self._frame, self._input_error = frame, None
        await self._send(before)
        await self._send(frame)
        await self._until(lambda: self._frame is None)
        if self._input_error or self._frame:
            raise self._input_error or errors.StdinClosedError("the process has ended")

    async def _send(self, frame: Json | None) -> None:
        if frame and (socket := self._socket):
            # Receiving notices the cut too, and connects again.
            with suppress(ConnectionClosed):
                await socket.send(json.dumps(frame))

    async def _until(self, is_done: Callable[[], bool]) -> None:
        """Receives until that holds or the command has ended. Of a reader and a writer, one receives for both."""
        while self._ending is None and not is_done():
            if not self._receiving.acquire(blocking=False):
                await runtime.sleep(0.005)
                continue
            try:
                if self._ending is None and not is_done():
                    await self._advance()
            finally:
                self._receiving.release()

    async def _advance(self) -> None:
        try:
            output = self._handle(await self._receive())
        except errors.BerthError as error:
            await self._disconnect()
            # An open stream lasts through a pause or a suspend, so one that was cut waits for the wake too.
            if self._was_cut and error.details.get("state", "").startswith(("paus", "suspend")):
                self._backoff.reset()
                await runtime.sleep(1)
                return
            if not is_transient(error) and error.reason not in PASSING_REASONS:
                raise
            self._was_cut = True
            await self._backoff.pause_or_raise(error)
            return
        except BaseException:
            await self._disconnect()
            raise
        if self._ending is not None:
            await self._drain()
        if output and self._on_output:
            self._on_output(output)

    async def _drain(self) -> None:
        """Reads a stream to its end, which lets its connection serve the next request."""
        if self._events is not None:
            with suppress(errors.BerthError):
                async for _ in self._events:
                    pass
        await self._disconnect()

    async def _receive(self) -> Json:
        if self._is_interactive:
            return await self._receive_frame()
        if self._events is None and self._has_started:
            self._events = self._transport.events(f"{self._path}/events", after=self._last_seq)
        elif self._events is None:
            # The session's token starts the command. It expires soon, so from then on the API key serves.
            attachment = await self._take_attachment()
            self._events = self._transport.events(attachment["events_url"], token=attachment["token"])
        event = await anext(self._events, None)
        if event is None:
            raise errors.UnavailableError("the server ended the command's stream")
        return event.data | given(seq=event.id)

    async def _receive_frame(self) -> Json:
        if self._socket is None:
            attachment = await self._take_attachment()
            query = {"after": self._last_seq}
            self._socket = await self._transport.socket(attachment["url"], attachment["token"], query)
            # Without an offset, input that may have arrived must not be sent again.
            if self._frame and self._input_offset is None:
                self._frame, self._input_error = None, errors.ConnectionFailedError("the input may have been lost")
            await self._send(self._frame)
            return {"type": "connected"}
        try:
            frame: Json = json.loads(await self._socket.recv())
        except ConnectionClosed as error:
            raise errors.ConnectionFailedError(f"the command's connection broke: {error}") from error
        return frame

    async def _take_attachment(self) -> Json:
        attachment, self._attachment = self._attachment, None
        return attachment or (await self._transport.call("POST", f"{self._session_path}:renew"))["attach"]

    def _handle(self, event: Json) -> Output | None:
        kind = event["type"]
        if kind in ("input_accepted", "control_accepted") or (kind == "error" and "seq" in event):
            if self._frame and self._frame["seq"] == event["seq"]:
                self._input_error = error_from(event) if kind == "error" else self._input_error
                self._frame = None
        elif kind == "error" and event["code"] in ("invalid_resize", "resize_not_supported"):
            self._input_error = errors.InvalidRequestError(event["message"], code=event["code"])
        elif kind == "error":
            raise error_from(event)
        elif kind == "closed" and event["reason"] == "revoked":
            raise errors.AuthenticationError("the command's session or its API key was revoked, or has expired")
        elif kind == "process_started":
            self._has_started, self._was_cut = True, False
            self._backoff.reset()
        elif kind == "process_exited":
            self._ending = event
        elif kind == "resync_required":
            self._last_seq = event.get("seq", self._last_seq)
            self._output.skip_to(event["offset"])
        elif kind in ("stdout", "stderr"):
            data = base64.b64decode(event["data_base64"])
            self._last_seq = event["seq"]
            self._output.add(kind, data)
            return self._output.decoded(kind, data) if self._on_output else None
        return None


class AsyncProcesses:
    """The commands of one sandbox, and the apps that its template keeps running."""

    def __init__(self, transport: AsyncTransport, sandbox_path: str) -> None:
        self._transport = transport
        self._path = sandbox_path

    def list(self) -> AsyncIterator[ProcessInfo]:
        """The commands that are running."""
        return self._transport.pages(ProcessInfo, f"{self._path}/processes")

    def get(self, process_id: str, *, interactive: bool = False, max_output: int = MAX_OUTPUT) -> AsyncProcess:
        """A command that was started earlier or elsewhere, or before a fork, with the output that the guest has kept.

        With `interactive`, it takes input too, if it was started in this sandbox with `stdin=True` or a terminal.
        """
        return AsyncProcess(self._transport, self._path, process_id, is_interactive=interactive, max_output=max_output)

    async def terminal(
        self,
        command: Command | None = None,
        *,
        cols: int = 80,
        rows: int = 24,
        user: str | None = None,
        cwd: GuestPath | None = None,
        env: Mapping[str, str] | None = None,
    ) -> AsyncProcess:
        """Starts a command, by default a shell, on a terminal. All of its output is `stdout`."""
        size = {"cols": cols, "rows": rows}
        body = given(command=command and argv(command), size=size, user=user, cwd=cwd and str(cwd), env=env)
        return await self._launch("terminal-sessions", body, is_interactive=True)

    async def services(self) -> builtins.list[Service]:
        return await self._transport.get(builtins.list[Service], f"{self._path}/services")

    async def service_log(self, name: str) -> str:
        """The end of an app's output."""
        reply = await self._transport.call("GET", f"{self._path}/services/{segment(name)}/logs")
        return base64.b64decode(reply["data_base64"]).decode(errors="replace")

    async def _launch(
        self,
        route: str,
        body: Json,
        is_interactive: bool,
        max_output: int = MAX_OUTPUT,
        on_output: Callable[[Output], object] | None = None,
    ) -> AsyncProcess:
        session = await self._transport.call("POST", f"{self._path}/{route}", body, headers=new_key())
        process = AsyncProcess(
            self._transport,
            self._path,
            session["process_id"],
            attachment=session["attach"],
            is_interactive=is_interactive,
            max_output=max_output,
            on_output=on_output,
        )
        await process._start()
        return process
