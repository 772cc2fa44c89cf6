"""Inspect's own checks of a sandbox, each with a default user that is not root."""

import asyncio

import pytest
from local_tasks import BUILD_POLICY, write

pytest.importorskip("inspect_ai", reason="`scripts/test harness` installs Inspect")

from berth.harness.inspect import BerthConfig, BerthSandboxEnvironment
from inspect_ai.util._sandbox import self_check

pytestmark = [pytest.mark.slow, pytest.mark.host, pytest.mark.timeout(1800)]

COMPOSE = """
    services:
      other: {image: registry.internal/tools:1, command: sleep 1d}
      default: {image: registry.internal/tools:1, command: sleep 1d, init: true, user: app, working_dir: /home/app}
    networks:
      default: {internal: true}
    """


@pytest.fixture(scope="module", params=["base", "dockerfile", "compose"])
def run_check(request, harness_server, images, tmp_path_factory):
    files = {"compose.yaml": COMPOSE, "Dockerfile": f"FROM {images.image}\nUSER app\nWORKDIR /home/app\n"}
    folder = write(tmp_path_factory.mktemp("task"), files)
    config = {
        "base": None,
        "dockerfile": BerthConfig(dockerfile=str(folder / "Dockerfile"), build_network_policy=BUILD_POLICY),
        "compose": BerthConfig(compose=str(folder / "compose.yaml"), build_network_policy=BUILD_POLICY),
    }[request.param]
    with asyncio.Runner() as runner:
        runner.run(BerthSandboxEnvironment.task_init("checks", config))
        try:
            environments = runner.run(BerthSandboxEnvironment.sample_init("checks", config, {}))
            default = next(iter(environments.values()))
            assert runner.run(default.exec(["id", "-u"])).stdout in ("1000\n", "1234\n")
            yield lambda check: runner.run(check(default))
            runner.run(BerthSandboxEnvironment.sample_cleanup("checks", config, environments, False))
        finally:
            runner.run(BerthSandboxEnvironment.task_cleanup("checks", config, True))


@pytest.mark.parametrize("name", self_check.__all__)
def test_self_check(run_check, name):
    run_check(getattr(self_check, name))


def test_a_cancelled_command_is_killed_with_its_children(run_check):
    async def check(box):
        command = asyncio.create_task(box.exec(["sh", "-c", "env -i sleep 611 & touch /tmp/began; sleep 612"]))
        await box.exec(["sh", "-c", "until [ -e /tmp/began ]; do sleep 0.2; done"], timeout=120)
        command.cancel()
        await asyncio.wait([command])
        assert "sleep 61" not in (await box.exec(["ps", "ax"])).stdout

    run_check(check)


def test_a_timeout_has_the_output_so_far_and_a_flood_keeps_its_end(run_check):
    async def check(box):
        with pytest.raises(TimeoutError) as raised:
            await box.exec(["sh", "-c", "echo begun; sleep 600"], timeout=15)
        assert (raised.value.reason, raised.value.truncated_output) == ("command", "begun\n")
        flood = await box.exec(["sh", "-c", "head -c 17000000 /dev/zero; echo end"])
        assert (len(flood.stdout), flood.stdout[-4:]) == (10 << 20, "end\n")

    run_check(check)


def test_a_missing_program_fails_and_a_pipe_is_not_read(run_check):
    async def check(box):
        for text in (None, "x" * (4 << 20)):
            assert (await box.exec(["no-such-program"], input=text)).returncode == 127
        assert not (await box.exec(["true"], cwd="missing")).success
        assert (await box.exec(["mkfifo", "pipe"])).success
        with pytest.raises(OSError, match="regular file"):
            await box.read_file("pipe")

    run_check(check)
