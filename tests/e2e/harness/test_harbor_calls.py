"""The calls of Harbor's environment that agents make, and that its `oracle` does not."""

import asyncio

import pytest
from local_tasks import BUILD_POLICY, write

pytest.importorskip("harbor", reason="`scripts/test harness` installs Harbor")

from berth.harness.harbor import BerthEnvironment
from berth.harness.run import close_runs
from berth.harness.stack import ComposeError
from harbor.models.task.config import EnvironmentConfig, NetworkMode, NetworkPolicy
from harbor.models.trial.paths import TrialPaths

pytestmark = [pytest.mark.slow, pytest.mark.host, pytest.mark.timeout(1800)]


def use(folder, image, work):
    async def main():
        environment = BerthEnvironment(
            environment_dir=folder,
            environment_name="calls",
            session_id="calls",
            trial_paths=TrialPaths(folder.parent / "trial"),
            task_env_config=EnvironmentConfig(docker_image=image, memory_mb=256, env={"WORD": "$1 é"}),
            network_policy=NetworkPolicy(network_mode=NetworkMode.NO_NETWORK),
            build_network_policy=BUILD_POLICY,
        )
        await environment.start(force_build=False)
        try:
            await work(environment)
        finally:
            await environment.stop(delete=True)

    folder.mkdir(exist_ok=True)
    try:
        asyncio.run(main())
    finally:
        close_runs()


@pytest.mark.parametrize("compose", [False, True], ids=["image", "compose"])
def test_commands_and_single_files(server, images, tmp_path, compose):
    async def work(environment):
        pieces = []

        async def collect(text, stream):
            pieces.append((stream, text))

        (tmp_path / "script").write_text('#!/bin/sh\necho "$WORD $(whoami)"; echo said >&2; exit 3\n')
        (tmp_path / "script").chmod(0o755)
        await environment.upload_file(tmp_path / "script", "/new dir/script")
        with environment.scoped_output_callback(collect):
            result = await environment.exec("./script", cwd="/new dir", user=1234)
        assert (result.return_code, result.stdout, result.stderr) == (3, "$1 é app\n", "said\n")
        assert sorted(pieces) == [("stderr", "said\n"), ("stdout", "$1 é app\n")]

        with pytest.raises(RuntimeError, match="timed out after 1 seconds"):
            await environment.exec("sleep 613", timeout_sec=1)
        assert "sleep 613" not in (await environment.exec("ps; ln -s '/new dir/script' /link")).stdout
        await environment.download_file("/link", tmp_path / "back/script")
        assert (tmp_path / "back/script").read_bytes() == (tmp_path / "script").read_bytes()
        with pytest.raises(FileNotFoundError):
            await environment.download_file("/missing", tmp_path / "missing")
        if compose:
            other = await environment.service_exec("test ! -e /link && echo $WORD.", service="other")
            assert other.stdout == ".\n"

    services = """
        services:
          other: {image: registry.internal/tools:1, command: sleep 1d}
          once: {image: registry.internal/tools:1, command: "true", network_mode: none}
        """
    folder = write(tmp_path / "environment", {"docker-compose.yaml": services} if compose else {})
    use(folder, "registry.internal/tools:1" if compose else images.image, work)


@pytest.mark.parametrize(
    ("main", "message"),
    [
        ("{command: sh -c 'echo reason; exit 3', network_mode: none}", "'main' exited with code 3:\nreason"),
        ("{volumes: ['%s:/data']}", "'main' mounts .* outside the task's directory"),
        ("{image: registry.internal/missing:1}", "(?s)`docker compose pull` exited.*missing"),
    ],
    ids=["exits", "mount", "image"],
)
def test_a_stack_that_cannot_start_says_why(server, tmp_path, main, message):
    (tmp_path / "data").mkdir()
    compose = "services: {main: " + main.replace("%s", str(tmp_path / "data")) + "}"
    with pytest.raises(ComposeError, match=message):
        use(write(tmp_path / "environment", {"docker-compose.yaml": compose}), "registry.internal/tools:1", None)
