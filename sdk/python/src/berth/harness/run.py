"""The owner of all that a harness's process makes on a server."""

import atexit
import contextlib
import logging
import os
import subprocess
import sys
import uuid
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import anyio

from .. import AsyncClient, AsyncSandbox, NetworkPolicy, Snapshot
from ..values import Metadata
from .reaper import RUN_KEY, snapshot_label
from .settings import Settings

T = TypeVar("T")
KEPT_KEY = "harness.kept"

log = logging.getLogger("berth")


@dataclass(frozen=True)
class Size:
    """What is None is the template's."""

    vcpu: int | None = None
    memory_mib: int | None = None
    disk_mib: int | None = None


@dataclass
class _Preparation:
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    result: Any = None
    error: Exception | None = None


class Run:
    """Its sandboxes carry its id and its snapshots its label, by which its reaper finds them."""

    def __init__(self, lease: float) -> None:
        self.id = uuid.uuid4().hex
        self._lease = lease
        self._preparations: dict[Hashable, _Preparation] = {}
        self._has_waited = False
        self._reaper = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.reaper", self.id, str(lease)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            # The same `berth` as here, whatever the task's directory holds.
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "PYTHONSAFEPATH": "1"},
            # Ctrl-C goes to the harness's whole process group.
            start_new_session=True,
        )

    def connect(self, settings: Settings) -> AsyncClient:
        return AsyncClient(queue_timeout=settings.queue_timeout, on_wait=self._report_wait)

    async def once(self, key: Hashable, prepare: Callable[[], Awaitable[T]]) -> T:
        """A failure goes to those who were waiting, and a later caller tries again. So does the next after a cancel."""
        preparation = self._preparations.setdefault(key, _Preparation())
        async with preparation.lock:
            if preparation.error:
                raise preparation.error
            if preparation.result is None:
                try:
                    preparation.result = await prepare()
                except Exception as error:
                    preparation.error = error
                    del self._preparations[key]
                    raise
        result: T = preparation.result
        return result

    async def create(
        self,
        client: AsyncClient,
        source: str | Snapshot,
        size: Size,
        policy: NetworkPolicy,
        name: str,
        metadata: Metadata,
    ) -> AsyncSandbox:
        """`source` is a template or a snapshot."""
        return await client.create(
            template=source if isinstance(source, str) else None,
            snapshot=None if isinstance(source, str) else source,
            vcpu=size.vcpu,
            memory_mib=size.memory_mib,
            disk_mib=size.disk_mib,
            network_policy=policy,
            name=name.encode()[:256].decode(errors="ignore"),
            metadata={**metadata, RUN_KEY: self.id},
            idle_timeout=self._lease,
            idle_action="delete",
            snapshot_schedule={"enabled": False},
        )

    async def snapshot(self, sandbox: AsyncSandbox) -> Snapshot:
        return await sandbox.snapshot(snapshot_label(self.id, self._lease))

    def tell_reaper(self, line: str) -> None:
        assert self._reaper.stdin
        with contextlib.suppress(BrokenPipeError):
            self._reaper.stdin.write(f"{line}\n".encode())

    def close(self) -> None:
        # A process that the harness has forked may hold the pipe open.
        self.tell_reaper("end")
        self._reaper.communicate()

    def _report_wait(self, message: str) -> None:
        log.log(logging.INFO if self._has_waited else logging.WARNING, "Berth is waiting for room: %s", message)
        self._has_waited = True


_runs: dict[Hashable, Run] = {}


def current_run(settings: Settings) -> Run:
    key = settings.lease, frozenset(item for item in os.environ.items() if item[0].startswith("BERTH_"))
    if key not in _runs:
        # Without a server or a key, the harness should fail, and not its reaper.
        AsyncClient()
        _runs[key] = Run(settings.lease)
    return _runs[key]


@atexit.register
def close_runs() -> None:
    """Deletes all sandboxes and snapshots that the providers have made in this process. Its exit does so too."""
    while _runs:
        _runs.popitem()[1].close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_runs.clear)


async def keep(sandbox: AsyncSandbox, harness: str) -> None:
    """Lets a sandbox outlive its run, with the usual idle policy."""
    metadata = {key: value for key, value in (await sandbox.info()).metadata.items() if key != RUN_KEY}
    await sandbox.update(metadata=metadata | {KEPT_KEY: harness}, auto_lifecycle="inherit")
