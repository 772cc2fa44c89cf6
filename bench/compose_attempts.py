"""How much sooner an attempt at a Compose task is ready when it is forked than when it starts its own stack.

Both go through Harbor's environment, with the images built already. Ready is the end of a first command, which fetches
a page from the other service. Run it with `scripts/test bench -- compose_attempts`.
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1] / "tests/e2e"
sys.path[:0] = [str(TESTS / "support"), str(TESTS / "harness")]

from berth.harness.harbor import BerthEnvironment
from berth.harness.run import close_runs
from harbor.models.task.config import EnvironmentConfig, NetworkMode, NetworkPolicy
from harbor.models.trial.paths import TrialPaths
from local_tasks import BUILD_POLICY, OpenRegistry, stack_task

from server import Server

ROUNDS = 3
TARGET = 5


async def attempt(task: Path, fork: bool) -> float:
    environment = BerthEnvironment(
        environment_dir=task / "environment",
        environment_name="stack",
        session_id="bench",
        trial_paths=TrialPaths(task.parent / "trial"),
        task_env_config=EnvironmentConfig(),
        network_policy=NetworkPolicy(network_mode=NetworkMode.NO_NETWORK),
        build_network_policy=BUILD_POLICY,
        fork_services=fork,
    )
    start = time.monotonic()
    try:
        await environment.start(force_build=False)
        result = await environment.exec("wget -qO- http://web/")
        assert result.stdout == "page\n", result
        return time.monotonic() - start
    finally:
        await environment.stop(delete=True)


async def measure(task: Path) -> float:
    samples: dict[bool, list[float]] = {False: [], True: []}
    for _ in range(1 + ROUNDS):
        for fork, seconds in samples.items():
            seconds.append(await attempt(task, fork))
    for fork, (first, *rest) in samples.items():
        later = f"median {statistics.median(rest):.2f} s, from {min(rest):.2f} to {max(rest):.2f} s"
        print(f"{'forked' if fork else 'afresh'}: the first attempt {first:.1f} s; the next {ROUNDS}: {later}")
    return statistics.median(samples[False][1:]) / statistics.median(samples[True][1:])


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="berth-bench-", dir="/var/tmp") as name:
        directory = Path(name)
        registry = OpenRegistry(directory)
        server = Server(directory / "data", "--memory-overcommit", "64", *registry.flags)
        try:
            os.environ.update(server.start().environment)
            ratio = asyncio.run(measure(stack_task(directory / "stack")))
            close_runs()
        finally:
            server.wipe_out()
            registry.close()
    print(f"A forked attempt is ready {ratio:.1f} times sooner. The target is {TARGET}.")
    sys.exit(ratio < TARGET)


if __name__ == "__main__":
    main()
