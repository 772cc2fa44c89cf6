"""Snapshots, rollback and fork."""

import json
import os
import time

import pytest
from client import eventually, kinds, output
from workload import Workload, assert_clock_is_right

from server import RUNTIME

MIB = 1 << 20


def test_a_full_snapshot_outlives_its_sandbox_and_its_children_outlive_it(api):
    source = api.create(env={"KEPT": "1", "CHANGED": "1"})
    work = Workload(source)
    work.write("before")
    snapshot = source.snapshot(label="first")
    source.sh("echo after >>notes")
    source.delete()

    info = api.get(f"/v1/snapshots/{snapshot}")
    assert (info["snapshot_type"], info["state"], info["label"], info["sandbox_id"]) == (
        "full",
        "ready",
        "first",
        source.id,
    )
    assert api.request("POST", "/v1/sandboxes", {"snapshot": snapshot, "resources": {"vcpu": 2}}).status == 400
    child = api.create(snapshot=snapshot, env={"CHANGED": "2"})
    api.call("DELETE", f"/v1/snapshots/{snapshot}")
    assert api.request("POST", "/v1/sandboxes", {"snapshot": snapshot}).status == 404
    child.do("suspend")
    child.do("wake")
    Workload(child, like=work).check()
    assert child.sh("echo $KEPT $CHANGED") == "1 2" and child.info()["parent_id"] == source.id


def test_a_disk_snapshot_has_unsynced_files_and_no_processes(api, sandbox):
    work = Workload(sandbox)
    work.write("unsynced")
    child = api.create(snapshot=sandbox.snapshot("disk"))
    work.check()
    assert child.sh("cat notes; pgrep -c python3; true").split() == ["unsynced", "0"]
    assert child.sh("hostname") != sandbox.sh("hostname")


@pytest.mark.parametrize("verb", ["pause", "suspend"])
def test_a_sandbox_at_rest_can_be_saved_and_forked_and_stays_at_rest(api, sandbox, verb):
    work = Workload(sandbox)
    state = sandbox.do(verb)["result"]["state"]
    for copy in (api.create(snapshot=sandbox.snapshot()), sandbox.fork()[0]):
        Workload(copy, like=work).check()
    sandbox.snapshot("disk")
    assert sandbox.state == state
    sandbox.do("wake")
    work.check()


@pytest.mark.smoke
def test_rollback(api, sandbox):
    work = Workload(sandbox)
    disk, full = sandbox.snapshot("disk"), sandbox.snapshot(label="good")
    assert [item["id"] for item in sandbox.snapshots()] == [full, disk]
    _, stream = sandbox.start("echo bad >>notes; pkill python3; sleep 600")
    assert sandbox.attempt("rollback", snapshot_name="unknown")["terminal_error_code"] == "not_found"
    assert api.create().attempt("rollback", snapshot_name=full)["terminal_error_code"] == "not_found"

    assert sandbox.do("rollback", snapshot_name="good")["result"]["state"] == "suspended"
    assert kinds(stream)[-2:] == ["error", "closed"]
    api.call("DELETE", f"/v1/snapshots/{full}")
    sandbox.do("wake")
    work.check()

    work.write("later")
    assert sandbox.do("rollback", snapshot_name=disk)["result"]["state"] == "stopped"
    assert sandbox.attempt("fork")["terminal_error_code"] == "conflict"
    sandbox.do("rollback", snapshot_name=sandbox.snapshot("disk"), auto_restart=True)
    assert sandbox.sh("cat notes; pgrep -c python3; true") == "0"


def test_a_snapshot_cannot_be_deleted_under_a_create(api, sandbox):
    snapshot = sandbox.snapshot("disk")
    created = api.call("POST", "/v1/sandboxes", {"snapshot": snapshot})
    assert api.request("DELETE", f"/v1/snapshots/{snapshot}").status == 409
    assert api.await_operation(created["operation_id"])["state"] == "succeeded"


def test_snapshots_store_only_what_changed_even_across_a_restart(server, api, sandbox):
    def size():
        return api.get(f"/v1/snapshots/{sandbox.snapshot()}")["size_bytes"]

    sandbox.sh("head -c 100M /dev/urandom >/dev/shm/big")
    digest = sandbox.sh("md5sum /dev/shm/big")
    assert size() > 100 * MIB
    used = server.pool_bytes_used()
    assert size() < 4 * MIB
    server.restart()
    assert size() < 4 * MIB
    sandbox.do("suspend")
    sandbox.do("wake")
    assert size() < 4 * MIB
    assert server.pool_bytes_used() - used < 20 * MIB
    assert api.create(snapshot=sandbox.snapshots()[0]["id"]).sh("md5sum /dev/shm/big") == digest


def test_a_page_that_returns_to_an_earlier_content_is_saved_as_it_is_now(api, sandbox):
    for text in ("aaaa", "bbbb", "aaaa"):
        sandbox.sh(f"echo {text} 1<>/dev/shm/page")
        assert api.create(snapshot=sandbox.snapshot()).sh("cat /dev/shm/page") == text


@pytest.mark.slow
def test_a_large_busy_guest_is_copied_consistently(api):
    churn = """
import hashlib, os
while True:
    data = os.urandom(1 << 18)
    with open("file", "wb") as file:
        file.write(data)
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert open("file", "rb").read() == data
    print(hashlib.md5(data).hexdigest() * 200, flush=True)
"""
    sandbox = api.create(resources={"vcpu": 2, "memory_mib": 4096})
    process, stream = sandbox.start(["python3", "-c", churn])
    stream.until("stdout")
    stream.close()
    for _ in range(8):
        parent, sandbox = sandbox, sandbox.fork()[0]
        parent.delete()
        time.sleep(0.3)
    assert api.get(process.replace(process.split("/")[3], sandbox.id))["state"] == "running"
    assert sandbox.sh("sudo dmesg | grep -cE 'EXT4-fs error|I/O error|BUG|Oops|orrupt'; true") == "0"


@pytest.mark.smoke
def test_report_17_children_have_the_parents_processes_and_their_own_identity(server, api, sandbox):
    # Draws as fast as it can, so that it would notice running even for a moment before the reseed.
    drawer = """
import os, socket
parent = socket.gethostname()
print("drawing", flush=True)
while socket.gethostname() == parent:
    pass
print(os.urandom(16).hex(), flush=True)
"""
    session = sandbox.command(["python3", "-c", drawer])
    sandbox.attach(session).until("stdout")
    children = sandbox.fork(4)
    draws = [output(api.stream("GET", f"{child.path}/processes/{session['id']}/events")) for child in children]
    assert len(set(draws)) == 4 and all(draw.startswith(b"drawing\n") for draw in draws)
    identities = [member.sh("hostname; cat /etc/machine-id").split() for member in [sandbox, *children]]
    assert all(len(set(values)) == 5 for values in zip(*identities, strict=True))
    assert len({(server.pool / "vms" / server.record(child)["vm"] / "memory").stat().st_ino for child in children}) == 1
    for child in children:
        assert_clock_is_right(child)
        assert child.info()["parent_id"] == sandbox.id and api.get(f"{child.path}/sessions")["data"] == []
    assert api.get(f"{sandbox.path}/processes/{session['id']}")["state"] == "running"


@pytest.mark.slow
def test_a_fork_into_100(api, sandbox):
    assert api.request("POST", f"{sandbox.path}:fork", {"count": 101}).status == 400
    sandbox.sh("echo shared >/dev/shm/file")
    children = sandbox.fork(100)
    assert len({child.id for child in children}) == 100
    assert [child.sh(["cat", "/dev/shm/file"]) for child in children[::9]] == ["shared"] * 12


def test_periodic_snapshots_follow_work_and_expire(api):
    assert api.create().info()["snapshot_schedule"] == {"enabled": True, "interval": "300s", "keep": 3, "type": "disk"}
    sandbox = api.create(snapshot_schedule={"interval": "1s", "keep": 2})

    def ready():
        return [item["id"] for item in sandbox.snapshots() if item["state"] == "ready"]

    def work_and_wait():
        before = ready()
        sandbox.sh("date >>file")
        return eventually(lambda: [snapshot for snapshot in ready() if snapshot not in before])[0]

    pinned = work_and_wait()
    api.call("PATCH", f"/v1/snapshots/{pinned}", {"label": "pinned"})
    for _ in range(3):
        work_and_wait()
    time.sleep(6)
    settled = ready()
    assert len(settled) == 3 and settled[-1] == pinned
    time.sleep(2.5)
    assert ready() == settled

    sandbox.do("disable_snapshots")
    sandbox.sh("date >>file")
    time.sleep(2.5)
    assert ready() == settled
    sandbox.do("enable_snapshots")
    eventually(lambda: ready() != settled)
    sandbox.delete()
    assert [item["id"] for item in api.get("/v1/snapshots")["data"]] == [pinned]


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(40)
        file.write(b"damage")


DAMAGE = {
    "memory": overwrite,
    "state": overwrite,
    "disk": lambda path: os.truncate(path, 4096),
    "manifest.json": lambda path: path.write_text("{"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_snapshot_is_refused_by_name(server, api, sandbox, name):
    work = Workload(sandbox)
    snapshot = sandbox.snapshot()
    sandbox.snapshot()
    DAMAGE[name](server.replayed(snapshot) / name)
    for operation in (
        api.operate("POST", "/v1/sandboxes", {"snapshot": snapshot}),
        sandbox.attempt("rollback", snapshot_name=snapshot, auto_restart=True),
        sandbox.attempt("rollback", snapshot_name=snapshot),
    ):
        error = operation["terminal_error"]
        assert error["reason"] == "snapshot_damaged" and snapshot in error["message"]
        assert name.removesuffix(".json") in error["message"]
    work.check()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": "6.0.1"}, f"saved by {RUNTIME} 6.0.1"),
        ({"cpu_features": ["avx9000"]}, "CPU lacks avx9000"),
    ],
)
def test_report_15_a_failed_wake_says_why_and_can_be_retried_or_booted(server, sandbox, change, cause):
    def spoil():
        sandbox.do("suspend")
        path = server.pool / "snapshots" / server.record(sandbox)["saved"] / "manifest.json"
        original = path.read_text()
        manifest = json.loads(original)
        assert (manifest["format"], manifest["agent_version"]) == (1, 2)
        path.write_text(json.dumps(manifest | {"runtime": manifest["runtime"] | change}))
        error = sandbox.attempt("wake")["terminal_error"]
        assert error["reason"] == "snapshot_incompatible" and cause in error["message"]
        assert sandbox.state == "suspended" and not server.vmms()
        return path, original

    sandbox.sh("echo disk >file; sync; echo memory >/dev/shm/file")
    path, original = spoil()
    path.write_text(original)
    sandbox.do("wake")
    assert sandbox.sh("cat /dev/shm/file") == "memory"

    spoil()
    sandbox.do("kill")
    sandbox.do("start")
    assert sandbox.sh("cat file") == "disk"


@pytest.mark.smoke
def test_a_journal_outlives_a_crash_and_a_change_in_place_reaches_no_other_snapshot(server, api, sandbox):
    work = Workload(sandbox)
    saved = []
    for note in ("one", "two", "three"):
        for verb in ("suspend", "wake"):
            sandbox.do(verb)
        work.write(note)
        sandbox.sh(f"echo {note} >/dev/shm/last")
        saved.append(sandbox.snapshot())
        # Its memory is a snapshot's at first, and then its own.
        api.call("DELETE", f"/v1/snapshots/{sandbox.snapshot()}")
        sandbox.fork()[0].delete()
    child = Workload(sandbox.fork()[0], like=work)
    child.sandbox.do("checkpoint")
    sandbox.do("suspend")
    server.restart()
    sandbox.do("wake")
    for one in (work, child):
        one.check()
    assert [api.create(snapshot=snapshot).sh("cat /dev/shm/last") for snapshot in saved] == ["one", "two", "three"]


def test_a_damaged_base_snapshot_is_made_again(server, api):
    for base in (server.pool / "bases").glob("*-1-512-8192"):
        overwrite(base / "state")
    assert api.create().sh("echo fine") == "fine"


def test_the_disk_of_a_suspended_sandbox_outlives_its_manifest(server, sandbox):
    sandbox.sh("echo kept >file; sync")
    sandbox.do("suspend")
    (server.pool / "snapshots" / server.record(sandbox)["saved"] / "manifest.json").unlink()
    for verb in ("wake", "stop"):
        assert "kill the sandbox and then start it" in sandbox.attempt(verb)["terminal_error"]["message"]
    sandbox.do("kill")
    sandbox.do("start")
    assert sandbox.sh("cat file") == "kept"


def test_a_rollback_that_waits_keeps_its_snapshot(api, sandbox):
    snapshot = sandbox.snapshot(label="target")
    for verb in ("kill", "start"):
        api.call("POST", f"{sandbox.path}:{verb}")
    rollback = api.call("POST", f"{sandbox.path}:rollback", {"snapshot_name": "target"})
    assert api.request("DELETE", f"/v1/snapshots/{snapshot}").status == 409
    assert api.await_operation(rollback["operation_id"])["state"] == "succeeded"


@pytest.mark.smoke
def test_the_children_of_a_fork_run_before_any_call_and_find_their_names(sandbox):
    watcher = """
    while [ "$(hostname)" = "$0" ]; do sleep 0.05; done
    grep -cw "$(hostname)" /etc/hosts >/dev/shm/named
    sleep 1; touch /dev/shm/ran
    """
    sandbox.sh(["sh", "-c", f"({watcher}) >/dev/null 2>&1 &", sandbox.sh("hostname")])
    children = sandbox.fork(6)
    time.sleep(5)
    assert [child.read("/dev/shm/ran") + child.read("/dev/shm/named") for child in children] == [b"1\n"] * 6
