"""A process beside the harness, which renews the leases of one run and removes what the run has left when it ends.

It is a process of its own so that it outlives a harness that is killed. Its standard input has a line for each build
that starts or ends, and closes with the harness. If the reaper is lost too, the server deletes the sandboxes once they
are idle, and the next run deletes the snapshots, whose labels say when their leases end.
"""

import contextlib
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator

from .. import BerthError, Client, NotFoundError

RUN_KEY = "harness.run"
_LABEL = re.compile(r"harness-([0-9a-f]{32})-until-(\d+)")


def snapshot_label(run_id: str, lease: float) -> str:
    return f"harness-{run_id}-until-{int(time.time() + lease)}"


@contextlib.contextmanager
def _trying(what: str) -> Iterator[None]:
    try:
        yield
    except NotFoundError:
        pass
    except BerthError as error:
        # The harness's terminal or pipe may have gone with it.
        with contextlib.suppress(OSError):
            print(f"Berth could not {what}: {error}", file=sys.stderr)


def _renew(client: Client, run_id: str, lease: float) -> None:
    with _trying("renew the leases of sandboxes"):
        for sandbox in client.list(metadata={RUN_KEY: run_id}, state=["running", "paused", "suspended"]):
            with _trying(f"renew the lease of {sandbox.id}"):
                client.sandbox(sandbox.id).set_timeout(lease)
    _visit_snapshots(client, run_id, lease)


def _visit_snapshots(client: Client, run_id: str, lease: float | None) -> None:
    """Renews the run's own, or without a lease deletes them. Also deletes those whose leases have ended."""
    with _trying("list snapshots"):
        for snapshot in list(client.snapshots.list()):
            if not (match := _LABEL.fullmatch(snapshot.label or "")):
                continue
            with _trying(f"renew or delete the snapshot {snapshot.id}"):
                if match[1] == run_id and lease:
                    client.snapshots.set_label(snapshot.id, snapshot_label(run_id, lease))
                elif match[1] == run_id or int(match[2]) < time.time():
                    client.snapshots.delete(snapshot.id)


def _remove(client: Client, run_id: str, templates: list[str]) -> None:
    for template in templates:
        with _trying(f"cancel the build of {template}"):
            builds = [build for build in client.builds.list(template=template) if build.state in ("pending", "running")]
            # With several, another run wants the template too, and nothing says which build is this run's.
            if len(builds) == 1:
                client.builds.cancel(builds[0])
    # A sandbox's operations run in order, so any snapshot that was under way is listed once its sandbox is gone.
    with _trying("delete the run's sandboxes"):
        client.delete_all(metadata={RUN_KEY: run_id})
    _visit_snapshots(client, run_id, None)


def main(run_id: str, lease: float) -> None:
    ended = threading.Event()
    building: Counter[str] = Counter()

    def listen() -> None:
        for line in sys.stdin:
            verb, _, template = line.strip().partition(" ")
            if verb == "end":
                break
            building[template] += 1 if verb == "building" else -1
        ended.set()

    threading.Thread(target=listen, daemon=True).start()
    with Client() as client:
        _visit_snapshots(client, run_id, lease)
        while not ended.wait(lease / 4):
            _renew(client, run_id, lease)
        _remove(client, run_id, list(+building))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
