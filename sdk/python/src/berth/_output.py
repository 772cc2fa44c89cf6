"""Keeps a command's output until it is read, within a bound."""

import codecs
import threading
from collections import deque
from typing import Literal

from ._wire import Json
from .values import Output, Result

Stream = Literal["stdout", "stderr"]


class OutputBuffer:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        # Pieces of one stream that follow each other are joined, so that a byte at a time costs no more memory.
        self._pieces: deque[tuple[Stream, bytearray]] = deque()
        self._held = {"stdout": 0, "stderr": 0}
        self._decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in self._held}
        self._offset = 0
        self._dropped = 0
        # One thread may add while another takes.
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def add(self, stream: Stream, data: bytes) -> None:
        with self._lock:
            kept = data[: self._limit - self._held[stream]]
            self._offset += len(data)
            self._dropped += len(data) - len(kept)
            self._held[stream] += len(kept)
            if self._pieces and self._pieces[-1][0] == stream:
                self._pieces[-1][1].extend(kept)
            elif kept:
                self._pieces.append((stream, bytearray(kept)))

    def skip_to(self, offset: int) -> None:
        self._dropped += max(offset - self._offset, 0)
        self._offset = max(offset, self._offset)

    def decoded(self, stream: Stream, data: bytes) -> Output:
        return Output(stream, data, self._decoders[stream].decode(data))

    def take(self) -> Output:
        with self._lock:
            stream, data = self._pieces.popleft()
            self._held[stream] -= len(data)
        return self.decoded(stream, bytes(data))

    def result(self, ending: Json) -> Result:
        cpu_time_ms = ending.get("cpu_time_ms")
        return Result(
            process_id=ending["process_id"],
            exit_code=ending["exit_code"],
            status=ending["status"],
            stdout_bytes=b"".join(data for stream, data in self._pieces if stream == "stdout"),
            stderr_bytes=b"".join(data for stream, data in self._pieces if stream == "stderr"),
            dropped_bytes=self._dropped,
            output_open=bool(ending.get("output_open")),
            oom_killed=bool(ending.get("oom_killed")),
            cpu_time=None if cpu_time_ms is None else cpu_time_ms / 1000,
            peak_memory_bytes=ending.get("peak_memory_bytes"),
        )
