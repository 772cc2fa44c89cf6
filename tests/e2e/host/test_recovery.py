"""Restarts, crashes, upgrades and reboots. "Report N" is a fault that other sandboxes had."""

import contextlib
import hashlib
import http.client
import shutil
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from client import eventually, kinds, output
from workload import Workload, assert_clock_is_right, generator

import server as servers


@pytest.mark.smoke
@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)])
def test_report_18_a_new_server_adopts_vms_processes_and_output(server, api, number):
    running, paused, suspended = (Workload(api.create()) for _ in range(3))
    paused.sandbox.do("pause")
    suspended.sandbox.do("suspend")
    command, expected = generator(30)
    session = running.sandbox.command(command)
    stream = running.sandbox.attach(session)
    events = stream.until("stdout")
    pids = server.vmms()

    server.end(number)
    with contextlib.suppress(http.client.HTTPException, OSError, ValueError):
        for event in stream:
            events.append(event)
    # Long enough for the process to outrun what is retained, if its reader's place were not held.
    time.sleep(4)
    server.start()
    time.sleep(4)

    assert server.vmms() == pids
    assert [work.sandbox.state for work in (running, paused, suspended)] == ["running", "paused", "suspended"]
    rest = list(running.sandbox.attach(session, stream.last_id))
    assert "resync_required" not in kinds(rest)
    assert hashlib.sha256(output(events + rest)).hexdigest() == expected
    for work in (running, paused, suspended):
        work.sandbox.do("wake")
        work.check()
        assert_clock_is_right(work.sandbox)


def test_sigterm_lets_requests_finish(server, sandbox):
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(sandbox.sh, "sleep 2; echo finished")
        eventually(lambda: server.api.get(f"{sandbox.path}/processes")["data"])
        assert server.end(signal.SIGTERM) == 0
        assert pending.result() == "finished"


def test_after_a_reboot_suspended_sandboxes_wake_and_running_ones_are_stopped(server, api):
    suspended, started, rolled = (Workload(api.create()) for _ in range(3))
    suspended.write("unsynced")
    suspended.sandbox.do("suspend")
    started.sandbox.sh("echo synced >file; sync")
    started.sandbox.do("pause")
    snapshot = rolled.sandbox.snapshot()
    server.reboot_host()

    assert [work.sandbox.state for work in (suspended, started, rolled)] == ["suspended", "stopped", "stopped"]
    suspended.sandbox.do("wake")
    suspended.check()
    started.sandbox.do("start")
    assert started.sandbox.sh("cat file") == "synced"
    rolled.sandbox.do("rollback", snapshot_name=snapshot, auto_restart=True)
    rolled.check()


def test_reports_19_and_20_interrupted_deletes_complete_and_orphans_go(server, api):
    api.set_pool(2)
    sandboxes = [api.create(name="same") for _ in range(6)]
    eventually(lambda: api.pools()[0]["ready_slots"] == 2)
    orphans = set(server.vmms())
    (server.pool / "snapshots/snap_00000000-0000-7000-8000-000000000000").mkdir()
    with ThreadPoolExecutor(6) as pool:
        deletes = list(pool.map(lambda sandbox: api.call("DELETE", sandbox.path)["operation_id"], sandboxes))
    server.restart()
    assert [api.await_operation(operation)["state"] for operation in deletes] == ["succeeded"] * 6
    assert not orphans & (set(server.vmms()) | set(server.stored("vms"))) and server.stored("snapshots") == []
    assert api.create(name="same").state == "running"


@pytest.mark.slow
def test_an_upgrade_replaces_the_base_snapshot_and_keeps_old_guests(own_server, scratch):
    server = own_server().start()
    running, suspended = Workload(server.api.create()), Workload(server.api.create())
    suspended.sandbox.do("suspend")
    old_bases = server.stored("bases")
    server.end(signal.SIGTERM)

    # Padding after the archive makes another agent, as far as the server can tell.
    upgraded = shutil.copytree(servers.BERTH.parent, scratch / "bin", ignore=shutil.ignore_patterns("*tests"))
    with (upgraded / "berth-guest.cpio").open("ab") as archive:
        archive.write(bytes(4096))
    server.program = upgraded / "berth"
    server.start()
    assert len(server.stored("bases")) == 1 and server.stored("bases") != old_bases
    suspended.sandbox.do("wake")
    for work in (running, suspended, Workload(running.sandbox.fork()[0], like=running)):
        work.check()

    server.end(signal.SIGTERM)
    with contextlib.closing(sqlite3.connect(server.data / "berth.db")) as database, database:
        database.execute("INSERT INTO schema_versions VALUES (1000)")
    refusal = servers.run_cli("serve", "--data-dir", server.data, "--listen", "127.0.0.1:0")
    assert refusal.returncode == 1 and b"schema version 1000" in refusal.stderr
    assert len(server.vmms()) == 3


@pytest.mark.slow
def test_the_place_of_a_reader_who_never_returns_is_given_up(server, api, sandbox):
    process, stream = sandbox.start("until [ -e go ]; do sleep 0.1; done; head -c 20M /dev/zero")
    server.restart()
    stream.close()
    sandbox.sh("touch go")
    time.sleep(10)
    assert api.get(process)["state"] == "running"
    eventually(lambda: api.get(process)["state"] == "exited", 120)
