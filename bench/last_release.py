"""What `berth bench` measures, on this build and on the last release, in alternating rounds."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from timing import running_server, timed_command, timed_post

from server import last_release

ROUNDS = 30
# Long enough for a server to have refilled its pool and its standbys.
REST_SECONDS = 0.4
MIB = 1 << 20

Sample = dict[str, float]


def timed_create(api: Any, pooled: bool) -> Sample:
    took, reply = timed_post(api, "/v1/sandboxes", {})
    assert reply["operation"]["result"]["controller_response"]["pooled"] == pooled, reply
    api.perform("DELETE", f"/v1/sandboxes/{reply['operation']['target_id']}")
    time.sleep(REST_SECONDS)
    return {"pooled create" if pooled else "create": took}


def timed_verb(sandbox: Any, verb: str, **body: Any) -> tuple[float, Any]:
    """After the guest has rewritten 8 MiB, if it runs."""
    if verb != "wake":
        sandbox.sh("yes $$ | dd of=/dev/shm/hot bs=1M count=8 iflag=fullblock conv=notrunc status=none")
    time.sleep(REST_SECONDS)
    took, reply = timed_post(sandbox.api, f"{sandbox.path}:{verb}", body)
    assert reply["operation"]["state"] == "succeeded", reply
    return took, reply["operation"]["result"]


def timed_checkpoint(sandbox: Any, name: str) -> Sample:
    took, result = timed_verb(sandbox, "checkpoint")
    sandbox.api.call("DELETE", f"/v1/snapshots/{result['controller_response']['snapshot_id']}")
    return {name: took, f"{name}, pause": result["controller_response"]["pause_micros"] / 1000}


def timed_fork(sandbox: Any, count: int) -> Sample:
    took, result = timed_verb(sandbox, "fork", count=count)
    for child in result["sandbox_ids"]:
        sandbox.api.perform("DELETE", f"/v1/sandboxes/{child}")
    return {f"fork into {count}": took}


def timed_transfers(sandbox: Any) -> Sample:
    content, marks = bytes(16 * MIB), [time.monotonic()]
    steps: list[Callable[[], Any]] = [
        lambda: sandbox.put("/dev/shm/data", content),
        lambda: sandbox.read("/dev/shm/data"),
        lambda: sandbox.exec(["cat", "/dev/shm/data"]),
    ]
    for step in steps:
        step()
        marks.append(time.monotonic())
    return {way: 1000 * (marks[i + 1] - marks[i]) for i, way in enumerate(["upload", "download", "output"])}


def checkpoint_space(sandbox: Any) -> Sample:
    server = sandbox.api.server
    before = server.pool_bytes_used()
    timed_verb(sandbox, "checkpoint")
    time.sleep(2 * REST_SECONDS)
    return {"a checkpoint's space, MiB": (server.pool_bytes_used() - before) / MIB}


def idle_memory(api: Any) -> Sample:
    sandboxes = [api.create() for _ in range(20)]
    time.sleep(12)
    rollups = (Path(f"/proc/{api.server.vmm_of(sandbox)}/smaps_rollup").read_text() for sandbox in sandboxes)
    return {"an idle VMM, MiB": statistics.mean(int(text.split("Pss:")[1].split()[0]) / 1024 for text in rollups)}


def compare(subjects: list[Any], measure: Callable[[Any], Sample], rounds: int = ROUNDS) -> None:
    samples: dict[str, list[list[float]]] = defaultdict(lambda: [[], []])
    for number in range(rounds):
        for side in (number % 2, 1 - number % 2):
            for name, value in measure(subjects[side]).items():
                samples[name][side].append(value)
    for name, sides in samples.items():
        release, build = map(statistics.median, sides)
        print(f"{name:28}{release:10.2f}{build:10.2f}{build / release:10.3f}", flush=True)


def main() -> None:
    with running_server(last_release().program) as release, running_server() as build:
        apis = [release, build]

        def fresh(**body: Any) -> list[Any]:
            for api in apis:
                api.delete_everything()
            return [api.create(snapshot_schedule={"enabled": False}, **body) for api in apis]

        print(f"{'p50, ms':28}{'release':>10}{'build':>10}{'ratio':>10}")
        compare(apis, lambda api: timed_create(api, False))
        compare(fresh(), lambda sandbox: {"command": timed_command(sandbox)}, 20 * ROUNDS)
        compare(fresh(), timed_transfers, ROUNDS // 3)
        compare(fresh(), lambda sandbox: timed_checkpoint(sandbox, "checkpoint"))
        compare(fresh(resources={"memory_mib": 4096}), lambda sandbox: timed_checkpoint(sandbox, "the same at 4 GiB"))
        compare(fresh(), checkpoint_space, ROUNDS // 5)
        compare(fresh(), lambda sandbox: {verb: timed_verb(sandbox, verb)[0] for verb in ("suspend", "wake")})
        compare(fresh(), lambda sandbox: timed_fork(sandbox, 1))
        compare(fresh(), lambda sandbox: timed_fork(sandbox, 20), ROUNDS // 2)
        compare(apis, idle_memory, 1)
        for api in apis:
            api.delete_everything()
            api.set_pool(2)
        time.sleep(5)
        compare(apis, lambda api: timed_create(api, True))


if __name__ == "__main__":
    main()
