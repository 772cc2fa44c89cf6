"""Undoes what an interrupted or failed call has left, for both clients.

It blocks, on a connection of its own, so that it can end in a thread after a task was cancelled a second time, or its
client or its event loop was closed. `asyncio.run` does all three at a Ctrl-C.
"""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from . import errors
from ._endpoint import Link
from ._sync.transport import Transport, is_transient, new_key
from ._wire import Json

# How long to wait for one answer. A delete that the server has accepted goes on without the client.
WAIT_TIME = 20
WAIT = {"Prefer": f"wait={WAIT_TIME}"}

log = logging.getLogger("berth")


@contextmanager
def attempting(link: Link, what: str) -> Iterator[Transport]:
    """A failure here is only logged, so that it does not hide the first one."""
    with closing(Transport(link, has_connected=True)) as transport:
        try:
            yield transport
        except (errors.NotFoundError, errors.SandboxNotRunningError):
            pass
        except errors.BerthError as error:
            log.warning("Berth could not %s: %s", what, error)


def post(link: Link, what: str, path: str) -> None:
    with attempting(link, what) as transport:
        transport.call("POST", path, headers=WAIT)


def delete_sandbox(link: Link, sandbox_id: str) -> None:
    with attempting(link, f"delete the sandbox {sandbox_id}") as transport:
        transport.call("DELETE", f"/v1/sandboxes/{sandbox_id}", headers=new_key() | WAIT)


def recall(transport: Transport, path: str, body: object, key: dict[str, str]) -> Json | None:
    """Learns the ids of an interrupted request by repeating it. If that makes them only now, they are deleted too."""
    try:
        accepted: Json = transport.call("POST", path, body, headers=key, timeout=WAIT_TIME, once=True)
    except errors.BerthError as error:
        if is_transient(error):
            raise
        return None
    return accepted


def undo_create(link: Link, path: str, body: object, key: dict[str, str], accepted: Json | None) -> None:
    with attempting(link, "make sure that an unfinished create or fork has left no sandbox") as transport:
        if not (accepted := accepted or recall(transport, path, body, key)):
            return
        made = [accepted["sandbox_id"]]
        if path.endswith(":fork"):
            operation: Json = {"completed_at": None}
            while not operation["completed_at"]:
                operation = transport.call("GET", f"/v1/operations/{accepted['operation_id']}", headers=WAIT)
            made = (operation["result"] or {}).get("sandbox_ids", [])
        for sandbox_id in made:
            with suppress(errors.NotFoundError):
                transport.call("DELETE", f"/v1/sandboxes/{sandbox_id}", headers=new_key() | WAIT)
