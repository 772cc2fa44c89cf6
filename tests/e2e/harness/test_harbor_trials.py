"""Harbor's own command and its `oracle` agent, on local tasks."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest
from client import eventually
from local_tasks import PROBE, harbor_options, harbor_task, stack_task, start_in_foreground

from server import kill_and_wait

pytest.importorskip("harbor", reason="`scripts/test harness` installs Harbor")

pytestmark = [pytest.mark.slow, pytest.mark.host, pytest.mark.timeout(3000)]

HARBOR = Path(sys.executable).with_name("harbor")


def launch(task, *flags, provider=None, env=None):
    command = [
        HARBOR,
        "run",
        "--path",
        task,
        "--agent",
        "oracle",
        "--jobs-dir",
        task.parent / "jobs",
        "--quiet",
        "--yes",
    ]
    command += [*(provider or harbor_options()), *flags]
    return start_in_foreground(command, cwd=task.parent, env=os.environ | (env or {}))


def results(task):
    return {file.parent: json.loads(file.read_text()) for file in task.parent.glob("jobs/*/*/result.json")}


def assert_solved(task, count):
    found = results(task)
    for trial, result in found.items():
        logs = {file.name: file.read_text() for file in trial.glob("*/*.txt")}
        assert not result["exception_info"], result["exception_info"]["exception_traceback"]
        assert result["verifier_result"]["rewards"] == {"reward": 1}, logs
    assert len(found) == count
    return list(found)


def solve(task, *flags, count=1, **more):
    assert launch(task, "--n-attempts", str(count), *flags, **more).wait() == 0
    return assert_solved(task, count)


def failure(task, *flags, **more):
    launch(task, *flags, **more).wait()
    return [result["exception_info"] for result in results(task).values()]


def image_task(folder, images, solution="echo done >/tmp/answer", check="grep -q done /tmp/answer", **more):
    settings = f'docker_image = "{images.image}"\n{more.pop("settings", "memory_mb = 256")}'
    return harbor_task(folder / "task", solution, check, settings=settings, **more)


def one_service_task(folder, solution="sleep 3000", more=""):
    files = {"docker-compose.yaml": "services: {main: {init: true}}"}
    return harbor_task(folder, solution, "true", files, 'docker_image = "registry.internal/tools:1"', more)


def test_an_image_gets_the_tasks_files_variables_and_size(server, images, tmp_path):
    settings = 'cpus = 2\nmemory_mb = 384\nstorage_mb = 2048\nworkdir = "/work dir"\nenv = {WORD = "$a \'b"}'
    solution = 'echo "$(cat given) $WORD $(nproc) $PWD" >/tmp/answer'
    check = """test "$(cat /tmp/answer)" = "loose \\$a 'b 2 /work dir" """
    check += "&& awk '/MemTotal/ { exit !($2 > 300000 && $2 < 400000) }' /proc/meminfo"
    check += "&& df -m / | awk 'END { exit !($2 > 1800 && $2 <= 2048) }'"
    solve(image_task(tmp_path, images, solution, check, files={"given": "loose"}, settings=settings))


def test_a_multi_stage_dockerfile_is_built_once_and_keeps_its_user_and_entrypoint(server, images, tmp_path):
    dockerfile = f"""
        FROM {images.image} AS maker
        COPY seed /
        RUN tr a-z A-Z </seed >/made
        FROM {images.image}
        COPY --from=maker /made /opt/made
        ENV SUFFIX=!
        USER app
        WORKDIR /home/app
        ENTRYPOINT ["sh", "-c", "echo $WORD >started; exec \\"$@\\"", "-"]
        CMD ["false"]
        """
    solution = (
        'test ! -e answer; until [ -s started ]; do sleep 1; done; echo "$(cat /opt/made started)$SUFFIX" >answer'
    )
    check = """test "$(cat answer)" = 'SEEDword!' && test "$(whoami)" = app && test ! -e /seed"""
    files = {"Dockerfile": dockerfile, "seed": "seed"}
    solve(harbor_task(tmp_path / "stages", solution, check, files, 'env = {WORD = "word"}\nmemory_mb = 256'), count=3)
    assert len(server.api.get("/admin/api/v1/templates/harbor-stages/builds")["data"]) == 1


@pytest.mark.parametrize(("fork", "starts"), [(True, 1), (False, 2)])
def test_attempts_at_a_compose_task_share_one_start_unless_told_otherwise(server, tmp_path, fork, starts):
    trials = solve(stack_task(tmp_path / "stack"), count=2, provider=harbor_options(fork_services=fork))
    assert len({(trial / "agent/start").read_text() for trial in trials}) == starts
    for trial in trials:
        assert [file.read_text() for file in trial.glob("artifacts/**/index.html")] == ["page\n"]


def test_each_phase_gets_its_own_network(server, images, tmp_path):
    settings = 'memory_mb = 256\nnetwork_mode = "allowlist"\nallowed_hosts = ["site.internal", "198.51.100.0/24"]'
    solution = f"{PROBE.format('site')}; ! {PROBE.format('registry')} && touch /tmp/answer"
    check = f"test -e /tmp/answer && ! {PROBE.format('site')}"
    solve(
        image_task(tmp_path, images, solution, check, settings=settings, more='[verifier]\nnetwork_mode = "no-network"')
    )


def test_a_download_writes_nothing_outside_the_trial(server, images, tmp_path):
    outside = tmp_path / "outside"
    outside.write_text("private")
    solution = (
        f"ln -s {outside} /logs/agent/link; mkfifo /logs/agent/pipe; echo done | tee /logs/agent/kept /tmp/answer"
    )
    (trial,) = solve(image_task(tmp_path, images, solution))
    assert {file.name for file in (trial / "agent").iterdir()} == {"kept", "oracle.txt"}


def test_a_sandbox_that_is_to_be_kept_outlives_its_job(server, images, tmp_path):
    solve(image_task(tmp_path, images), "--no-delete")
    (kept,) = server.api.sandboxes()
    assert kept.state == "suspended"
    kept.do("wake")
    assert (kept.read("/tmp/answer"), kept.info()["expires_action"]) == (b"done\n", "suspend")
    kept.delete()


def test_a_failed_build_runs_once_and_shows_its_log(server, images, tmp_path):
    files = {"Dockerfile": f"FROM {images.image}\nRUN echo $((6 * 7))nd; exit 3\n"}
    errors = failure(harbor_task(tmp_path / "broken", "true", "true", files), "--n-attempts", "2")
    assert [error["exception_type"] for error in errors] == ["SandboxBuildFailedError"] * 2
    assert "42nd" in errors[0]["exception_message"]
    assert len(server.api.get("/admin/api/v1/templates/harbor-broken/builds")["data"]) == 1


@pytest.mark.parametrize(
    ("settings", "flags", "named"),
    [
        ("gpus = 1", [], "GPU"),
        ("cpus = 0.5", [], "0.5"),
        ("memory_mb = 9000000", [], "memory"),
        ('network_mode = "allowlist"\nallowed_hosts = ["2001:db8::1"]', [], "IPv6"),
        ("", ["--mounts", '[{"type": "bind", "source": "/srv", "target": "/data"}]'], "/data"),
        ("", ["--ek", "fork_service=false"], "fork_service"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(server, images, tmp_path, capfd, settings, flags, named):
    errors = failure(image_task(tmp_path, images, settings=settings), *flags)
    assert all(errors)
    assert named in (errors[0]["exception_message"] if errors else "".join(capfd.readouterr()))


@pytest.mark.parametrize("provider", ["berth", "e2b"])
def test_forty_trials_finish_with_room_for_four(server, tenant, images, tmp_path, provider):
    team = tenant(quota={"sandboxes": 4}, registries=["*"])
    env = json.loads(server.ok("env", "e2b", "--json", key=team.admin.key)) | {"BERTH_TOKEN": team.admin.key}
    task = image_task(tmp_path, images, "sleep 2; echo done >/tmp/answer")
    flags = ["--n-attempts", "40", "--n-concurrent", "40"]
    process, most = launch(task, *flags, provider=["--env", "e2b"] if provider == "e2b" else None, env=env), 0
    while process.poll() is None:
        most = max(most, team.usage["sandboxes"])
        time.sleep(0.5)
    assert_solved(task, 40)
    assert most == 4
    eventually(lambda: not team.admin.sandboxes())


def test_more_stacks_than_there_is_room_for_all_finish(server, tmp_path):
    for name in ("one", "two"):
        one_service_task(tmp_path / "tasks" / name, "true")
    server.api.call("PATCH", "/admin/api/v1/orgs/default", {"quota": {"sandboxes": 1}})
    try:
        assert launch(tmp_path / "tasks", "--n-concurrent", "2").wait() == 0
    finally:
        server.api.call("PATCH", "/admin/api/v1/orgs/default", {"quota": {"sandboxes": None}})
    assert_solved(tmp_path / "tasks", 2)


def attempts(server):
    return [one for one in server.api.sandboxes("state=running") if "harness.trial" in one.info()["metadata"]]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["interrupt", "kill"])
def test_an_interrupted_job_leaves_nothing(server, tmp_path, number):
    process = launch(one_service_task(tmp_path / "task"), "--n-attempts", "2")
    eventually(lambda: server.api.get("/v1/snapshots")["data"] and len(attempts(server)) == 2, 1200)
    os.killpg(process.pid, number)
    process.wait(300)
    eventually(lambda: not server.api.sandboxes() and not server.api.get("/v1/snapshots")["data"], 60)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["interrupt", "kill"])
def test_an_interrupted_build_is_cancelled(server, images, tmp_path, number):
    task = harbor_task(
        tmp_path / f"slow{number}", "true", "true", {"Dockerfile": f"FROM {images.image}\nRUN sleep 1d\n"}
    )

    def states():
        reply = server.api.request("GET", f"/admin/api/v1/templates/harbor-{task.name}/builds")
        return [build["state"] for build in reply.json.get("data", [])]

    process = launch(task)
    eventually(lambda: states() == ["running"] and server.vmms(), 300)
    os.killpg(process.pid, number)
    process.wait(120)
    eventually(lambda: states() == ["failed"], 60)


def test_leases_hold_while_a_job_lives_and_end_after_its_host_is_lost(server, images, tmp_path):
    # Harbor sleeps after a failed check, so nothing uses the sandbox.
    idle = '[environment.healthcheck]\ncommand = "false"\ntimeout_sec = 300\ninterval_sec = 3000'
    process = launch(one_service_task(tmp_path / "lost/task", more=idle), provider=harbor_options(lease=15))
    eventually(lambda: server.api.get("/v1/snapshots")["data"] and attempts(server), 1200)
    threads = Path(f"/proc/{process.pid}/task").iterdir()
    (reaper,) = [int(pid) for thread in threads for pid in (thread / "children").read_text().split()]
    time.sleep(35)
    solve(image_task(tmp_path / "beside", images))
    assert len(attempts(server)) == len(server.api.get("/v1/snapshots")["data"]) == 1

    kill_and_wait(reaper)
    process.kill()
    process.wait()
    eventually(lambda: not server.api.sandboxes(), 120)
    solve(image_task(tmp_path / "next", images))
    assert not server.api.get("/v1/snapshots")["data"]
