"""A cluster in good health."""

import json
import os
import shutil
import signal

import pytest
from client import Sandbox, eventually, output
from fleet import NODES
from images import tar_of
from minio import KEYS
from workload import Workload

from server import kill_and_wait, run_cli

pytestmark = pytest.mark.host


def test_a_live_process_is_suspended_on_one_worker_and_wakes_on_the_other(fleet):
    one, two = fleet.workers
    sandbox = fleet.create_on(one)
    work = Workload(sandbox)
    work.write("before")
    _, stream = fleet.through_b(sandbox).start("echo first; until [ -e go ]; do sleep 0.1; done; echo second")
    sandbox.do("suspend")
    assert not one.vmms()

    fleet.steer(one, "cordon")
    fleet.reach(one, "cordoned")
    fleet.through_b(sandbox).do("wake")
    assert fleet.home_of(sandbox) is two and len(two.vmms()) == 1
    work.check()
    sandbox.sh("touch go")
    assert output(stream) == b"first\nsecond\n"

    # The parent's worker takes no new VM, so the memory has to travel.
    fleet.steer(one, "uncordon")
    with fleet.only(one):
        (child,) = sandbox.fork()
    assert fleet.home_of(child) is one
    Workload(child, like=work).check()


def test_either_replica_serves_any_request_and_each_takes_effect_once(fleet):
    sandbox = fleet.a.create(idle_timeout="4s", idle_action="suspend")
    other = fleet.through_b(sandbox)
    assert other.sh("sleep 8; echo awake") == "awake"
    assert len(fleet.replicas[0].sql("SELECT 1 FROM operations WHERE sandbox_id = ?", sandbox.id)) == 1
    sandbox.reach("suspended", 120)
    fleet.a.call("POST", f"{sandbox.path}:set_timeout", {"timeout": "1h"})
    sandbox.do("wake")
    content = os.urandom(3 << 20)
    sandbox.put("noise", content)
    assert other.read("noise") == content

    once = {"Idempotency-Key": "once"}
    for api in (fleet.a, fleet.b):
        api.call("POST", f"{sandbox.path}/files:write", {"path": "log", "data_base64": "eA==", "append": True}, once)
    assert sandbox.read("log") == b"x"
    assert len({api.call("POST", "/v1/sandboxes", {}, once)["sandbox_id"] for api in (fleet.a, fleet.b)}) == 1

    session = sandbox.command("sleep 600")
    stream = other.attach(session)
    stream.until("process_started")
    sandbox.api.call("DELETE", f"{sandbox.path}/sessions/{session['id']}")
    assert "revoked" in json.dumps(list(stream)[-1], default=str)

    verbs = ["pause", "resume"] * 5
    queued = [
        (fleet.a, fleet.b)[turn % 3 % 2].call("POST", f"{sandbox.path}:{verb}") for turn, verb in enumerate(verbs)
    ]
    ended = [fleet.b.await_operation(accepted["operation_id"]) for accepted in queued]
    assert [operation["result"]["state"] for operation in ended] == ["paused", "running"] * 5


@pytest.mark.slow
def test_a_template_a_volume_and_a_pool_serve_every_worker(fleet):
    one, two = fleet.workers
    context = fleet.b.upload(tar_of({"file": b"copied"}))
    fleet.a.build("app", dockerfile="FROM base\nCOPY file /file", context=context)
    volume = fleet.b.call("POST", "/v1/volumes", {"size_mib": 64})["volume_id"]
    mounts = [{"volume_id": volume, "mount": "/v", "permissions": "read_write"}]
    writer = fleet.create_on(one, volume_mounts=mounts)
    writer.sh("echo kept >/v/file")
    writer.delete()
    assert fleet.create_on(two, volume_mounts=mounts).sh("cat /v/file") == "kept"
    assert [fleet.create_on(worker, template="app").sh("cat /file") for worker in (one, two)] == ["copied"] * 2

    pool = fleet.a.set_pool(2)
    eventually(lambda: [found["ready_slots"] for api in (fleet.a, fleet.b) for found in api.pools()] == [2, 2], 120)
    for api in (fleet.a, fleet.b):
        assert Sandbox(api, api.perform("POST", "/v1/sandboxes", {})["target_id"]).sh("echo hello") == "hello"
    eventually(lambda: fleet.a.pools()[0]["claimed_slots"] == 2)
    fleet.b.call("DELETE", f"/admin/api/v1/warm-pools/{pool['id']}")


def test_a_guest_that_dies_does_not_disturb_a_base_snapshot_that_is_being_made(fleet):
    one = fleet.workers[0]
    dying = fleet.create_on(one)
    with fleet.only(one):
        create = fleet.a.call("POST", "/v1/sandboxes", {"resources": {"memory_mib": 384}})["operation_id"]
        eventually(lambda: len(one.vmms()) == 2)
        kill_and_wait(one.vmms()[fleet.replicas[0].record(dying)["vm"]])
        dying.reach("failed")
        assert fleet.a.await_operation(create)["state"] == "succeeded"


def test_a_drain_moves_every_sandbox_and_so_does_a_worker_that_is_replaced(fleet):
    one, two = fleet.workers
    # One of E2B's, which is deleted after a second of rest. A move is no rest.
    body = {"templateID": "base", "timeout": 3600, "autoPause": True, "pausedRetentionSeconds": 1}
    with fleet.only(one):
        fleet.a.call("POST", "/v2/sandboxes", body)
    running, paused = Workload(fleet.a.sandboxes()[0]), Workload(fleet.create_on(one))
    paused.sandbox.do("pause")
    stopped = fleet.create_on(one)
    stopped.sh("echo kept >file")
    stopped.do("stop")

    assert json.loads(fleet.replicas[1].ok("node", "drain", "one", "--json"))[0]["state"] == "drained"
    running.check()
    assert fleet.home_of(running.sandbox) is two and paused.sandbox.state == "suspended"
    eventually(lambda: not one.vmms() and not one.stored("vms"))
    paused.sandbox.do("wake")
    paused.check()
    stopped.do("start")
    assert stopped.sh("cat file") == "kept" and fleet.home_of(stopped) is two
    for sandbox in (paused.sandbox, stopped):
        sandbox.delete()

    # With nowhere to go it waits, suspended, and then wakes by itself.
    two.flags += ["--drain-on-exit", "2m"]
    two.end(signal.SIGTERM)
    fleet.launch(two).wait()
    running.check()
    assert two.end(signal.SIGTERM) == 0 and not two.vmms() and not two.mounts()
    two.flags[-2:] = []
    assert running.sandbox.state == "suspended"
    assert fleet.a.request("POST", "/v1/sandboxes", {}).details == {"reason": "no_worker"}
    fleet.replicas[0].ok("node", "undrain", "one")
    running.sandbox.reach("running", 120)
    running.check()
    assert fleet.home_of(running.sandbox) is one

    # What berth-shutdown.service runs.
    fleet.launch(two).wait()
    done = run_cli("down", "--force", "--url", "", "--data-dir", one.data)
    assert done.returncode == 0 and one.process.wait(60) == 0 and not one.vmms(), done.stderr
    running.check()
    assert fleet.home_of(running.sandbox) is two


def test_commands_wait_for_a_move_which_copies_the_memory_while_the_guest_runs(fleet):
    one, two = fleet.workers
    work = Workload(fleet.create_on(one))
    work.sandbox.sh("head -c 60M /dev/urandom >/dev/shm/noise")
    fleet.steer(one, "drain")
    for turn in range(2000):
        work.write(str(turn))
        if fleet.home_of(work.sandbox) is two:
            break
    work.check()
    moves = fleet.replicas[0].sql("SELECT record FROM operations WHERE sandbox_id = ? ORDER BY id", work.sandbox.id)
    assert [json.loads(record)["action"] for (record,) in moves] == ["create", "update", "suspend", "wake"]
    assert fleet.home_of(work.sandbox) is two


@pytest.mark.slow
def test_a_worker_that_cannot_upload_base_leaves_that_to_another(fleet):
    one, two = fleet.workers
    fleet.replicas[0].sql("DELETE FROM bases")
    for worker, variables in ((one, KEYS | {"AWS_SECRET_ACCESS_KEY": "wrong"}), (two, KEYS)):
        worker.end(signal.SIGTERM)
        worker.variables = variables
        fleet.launch(worker)
        eventually(lambda: "SignatureDoesNotMatch to PutObject" in one.log.read_text(), 120)
    one.variables = KEYS
    eventually(lambda: two.answers("/readyz"), 120)
    one.end(signal.SIGTERM)


@pytest.mark.slow
def test_a_worker_fetches_the_clusters_base_and_builds_none(fleet, scratch):
    one, cache = fleet.workers[0], scratch / "cache"
    fleet.wipe_out(one)
    flags, one.flags = one.flags, [*one.flags, "--cache-dir", cache]
    for entry in one.data.glob("pool*"):
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    try:
        # Its namespace has no way to a package mirror.
        fleet.launch(one).wait()
    finally:
        one.flags = flags
    fleet.reach(one, "ready")
    listed = "sha256sum /var/lib/dpkg/status"
    assert len({fleet.create_on(worker).sh(listed) for worker in fleet.workers}) == 1
    assert not list(cache.glob("templates/*"))


@pytest.mark.slow
def test_a_shutdown_of_a_replicas_host_ends_that_replica_alone(fleet, scratch):
    sandbox, replica = fleet.a.create(), fleet.replicas[1]
    (scratch / "berth.toml").write_text('role = "api"\n')
    done = run_cli("down", "--force", "--url", "", "--config", scratch / "berth.toml", "--data-dir", replica.data)
    assert done.returncode == 0 and replica.process.wait(60) == 0, done.stderr
    assert sandbox.sh("echo on") == "on"


def test_what_a_cluster_cannot_do_is_refused_by_name(fleet):
    for path, cause in (("/admin/api/v1/down", "node drain"), ("/admin/api/v1/master-key:rotate", "each replica")):
        reply = fleet.a.request("POST", path)
        assert reply.status == 409 and cause in reply.json["message"]
    assert fleet.a.request("POST", f"{NODES}/nobody:drain").status == 404
    assert fleet.a.request("POST", f"{NODES}/{fleet.workers[0].id}:drain", {"mode": "rough"}).status == 400


API = ["--role", "api", "--object-store", "file:///var/tmp"]
WORKER = ["--role", "worker", "--object-store", "file:///var/tmp"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--role", "boss"], "one of all, api, worker"),
        (API, "needs --database"),
        (["--role", "api", "--database", "postgresql://"], "needs --object-store"),
        (WORKER, "needs --join"),
        ([*WORKER, "--join", "127.0.0.1"], "HOST:PORT"),
        ([*WORKER, "--join", "127.0.0.1:1"], "no join token"),
        ([*WORKER, "--join", "127.0.0.1:1", "--join-token-file", "/dev/null"], "32 random characters"),
        ([*WORKER, "--join", "127.0.0.1:1", "--database", "postgresql://"], "must not have its credentials"),
        (["--join", "127.0.0.1:1"], "is for --role worker"),
        (["--lease", "1s"], "from 5s to 1h"),
    ],
)
def test_a_bad_setting_is_named(scratch, flags, cause):
    done = run_cli("serve", "--data-dir", scratch / "data", "--listen", "127.0.0.1:0", *flags, env=KEYS)
    assert done.returncode == 1 and cause in done.stderr.decode()
