"""Servers with real VMs, and timed requests to them, for the benchmarks that compare two conditions in one run."""

import contextlib
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/e2e/support"))

from client import WAIT

from server import BERTH, Server


@contextlib.contextmanager
def running_server(program: Path = BERTH) -> Iterator[Any]:
    """Yields its API's client, whose `server` it is."""
    with tempfile.TemporaryDirectory(prefix="berth-bench-", dir="/var/tmp") as directory:
        server = Server(Path(directory) / "data", "--memory-overcommit", "64")
        server.program = program
        try:
            server.start()
            server.api.server = server
            yield server.api
        finally:
            server.wipe_out()


def timed_post(api: Any, path: str, body: dict[str, Any]) -> tuple[float, Any]:
    """Returns the milliseconds and the reply. It leaves out the tests' check of the reply's schema."""
    start = time.monotonic()
    connection, response = api.open("POST", path, body, WAIT)
    text = response.read()
    took = 1000 * (time.monotonic() - start)
    connection.close()
    assert response.status < 300, text
    return took, json.loads(text)


def timed_command(sandbox: Any) -> float:
    took, reply = timed_post(sandbox.api, f"{sandbox.path}/exec", {"command": ["true"]})
    assert reply["exit_code"] == 0, reply
    return took
