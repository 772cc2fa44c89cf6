"""A create, a create from a pool and a command, on this build and on the last release, in alternating rounds."""

import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from timing import running_server, timed_command, timed_post

ROUNDS = 60
# Long enough for a server to have refilled its pool and its standbys.
REST_SECONDS = 0.4


def timed_create(api: Any, pooled: bool) -> float:
    took, reply = timed_post(api, "/v1/sandboxes", {})
    assert reply["operation"]["result"]["controller_response"]["pooled"] == pooled, reply
    api.perform("DELETE", f"/v1/sandboxes/{reply['operation']['target_id']}")
    time.sleep(REST_SECONDS)
    return took


def compare(name: str, subjects: list[Any], measure: Callable[[Any], float], rounds: int = ROUNDS) -> None:
    samples: list[list[float]] = [[], []]
    for number in range(rounds):
        for side in (number % 2, 1 - number % 2):
            samples[side].append(measure(subjects[side]))
    release, build = map(statistics.median, samples)
    print(f"{name:16}{release:10.2f}{build:10.2f}{build / release:10.3f}", flush=True)


def main() -> None:
    checkout = subprocess.check_output(
        [Path(__file__).resolve().parents[1] / "scripts/last-release"], text=True
    ).strip()
    with running_server(Path(checkout) / "build/release/bin/berth") as release, running_server() as build:
        apis = [release, build]
        print(f"{'p50, ms':16}{'release':>10}{'build':>10}{'ratio':>10}")
        compare("create", apis, lambda api: timed_create(api, False))
        compare("command", [api.create() for api in apis], timed_command, 10 * ROUNDS)
        for api in apis:
            api.set_pool(2)
        time.sleep(5)
        compare("pooled create", apis, lambda api: timed_create(api, True))


if __name__ == "__main__":
    main()
