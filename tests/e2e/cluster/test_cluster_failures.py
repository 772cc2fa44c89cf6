"""Each part of a cluster fails in turn, and nothing that was acknowledged is lost."""

import signal
import time
from datetime import UTC, datetime, timedelta

import pytest
from client import Sandbox, eventually
from fleet import LEASE
from internet import A
from workload import Workload

from guest import policy, to
from server import process_status

pytestmark = pytest.mark.host

# Sends its name over one connection, five times a second.
BEACON = f"(exec 3<>/dev/tcp/{A}/22; while echo $0 >&3; do sleep 0.2; done) >/dev/null 2>&1 &"


def with_beacon(fleet, worker, name):
    work = Workload(fleet.create_on(worker, network_policy=policy(to(A, 22, protocol="tcp"))))
    work.sandbox.sh(["bash", "-c", BEACON, name])
    eventually(lambda: name.encode() in b"".join(fleet.internet.raw))
    return work


def is_silent(fleet):
    fleet.internet.raw.clear()
    time.sleep(2)
    return not fleet.internet.raw


def is_paused(pid):
    """A running workload wakes its vCPU twenty times a second."""

    def ticks():
        with open(f"/proc/{pid}/stat") as file:
            return sum(map(int, file.read().rsplit(")", 1)[1].split()[11:13]))

    before = ticks()
    time.sleep(2)
    return ticks() == before and process_status(pid, "State")[0] != "Z"


def note_of(sandbox):
    return sandbox.info()["conditions"][0]["message"]


@pytest.mark.slow
def test_a_replica_that_is_killed_has_each_of_its_operations_carried_out_once(fleet):
    work = Workload(fleet.a.create())
    sandbox = fleet.through_b(work.sandbox)
    build = fleet.a.call("POST", "/admin/api/v1/templates/cut/builds", {"dockerfile": "FROM base\nRUN sleep 600"})
    verbs = ["fork", "checkpoint", "suspend", "wake", "fork"]
    accepted = [fleet.a.call("POST", f"{sandbox.path}:{verb}")["operation_id"] for verb in verbs]
    accepted += [fleet.a.call("POST", "/v1/sandboxes", {})["operation_id"] for _ in range(3)]
    fleet.replicas[0].end(signal.SIGKILL)

    ended = [fleet.b.await_operation(operation) for operation in accepted]
    assert [operation["state"] for operation in ended] == ["succeeded"] * 8
    assert any(
        "operation.requeued" in str(list(fleet.b.stream("GET", f"/v1/operations/{one}/events"))) for one in accepted
    )
    for fork in (ended[0], ended[4]):
        Workload(Sandbox(fleet.b, fork["result"]["sandbox_ids"][0]), like=work).check()
    Workload(sandbox, like=work).check()
    assert len(fleet.b.sandboxes("state=running")) == 6 and len(sandbox.snapshots()) == 1
    eventually(lambda: sum(len(worker.vmms()) for worker in fleet.workers) == 6)
    eventually(lambda: fleet.b.get(f"/admin/api/v1/templates/cut/builds/{build['job_id']}")["state"] == "failed")


@pytest.mark.slow
def test_a_replica_that_stalls_past_its_lease_commits_nothing_more(fleet):
    sandbox = fleet.a.create()
    stalled = fleet.replicas[0].process
    fork = fleet.a.call("POST", f"{sandbox.path}:fork", {"count": 2})["operation_id"]
    stalled.send_signal(signal.SIGSTOP)
    assert fleet.b.await_operation(fork)["state"] == "succeeded"
    eventually(lambda: fleet.replicas[1].sql("SELECT COUNT(record) FROM replicas") == [(1,)], 60)
    stalled.send_signal(signal.SIGCONT)
    assert stalled.wait(60) == 1 and "has lost its lease" in fleet.replicas[0].log.read_text()
    assert len(fleet.b.sandboxes("state=running")) == 3
    eventually(lambda: sum(len(worker.vmms()) for worker in fleet.workers) == 3)


@pytest.mark.slow
def test_a_short_outage_of_postgresql_stops_no_vm_and_after_a_long_one_they_resume(fleet):
    one = fleet.workers[0]
    work = with_beacon(fleet, one, "here")
    (vmm,) = one.vmms().values()
    epoch = fleet.node(one)["epoch"]
    fork = fleet.b.call("POST", f"{work.sandbox.path}:fork")["operation_id"]
    fleet.postgres.crash()
    for api in (fleet.a, fleet.b):
        reply = api.request("GET", work.sandbox.path)
        assert (reply.status, reply.json["retryable"]) == (503, True)
    fleet.postgres.start()
    eventually(lambda: all(api.request("GET", work.sandbox.path).status == 200 for api in (fleet.a, fleet.b)))
    Sandbox(fleet.a, fleet.a.await_operation(fork)["result"]["sandbox_ids"][0]).delete()
    assert fleet.node(one)["epoch"] == epoch and not is_silent(fleet)

    fleet.postgres.crash()
    eventually(lambda: is_silent(fleet) and is_paused(vmm), 6 * LEASE)
    fleet.postgres.start()
    eventually(lambda: one.answers("/readyz"), 60)
    assert work.sandbox.state == "running" and fleet.node(one)["epoch"] > epoch
    work.check()
    work.sandbox.sh(["bash", "-c", BEACON, "again"])
    eventually(lambda: b"again" in b"".join(fleet.internet.raw))


@pytest.mark.slow
def test_an_outage_of_s3_fails_a_suspend_and_stops_no_vm(fleet):
    one, two = fleet.workers
    work = Workload(fleet.create_on(one))
    work.sandbox.sh("head -c 30M /dev/urandom >more")
    started = time.time()
    suspend = fleet.a.call("POST", f"{work.sandbox.path}:suspend")["operation_id"]
    eventually(lambda: fleet.s3.bytes_since(started), 120)
    fleet.s3.kill()
    failed = fleet.b.await_operation(suspend)
    assert failed["terminal_error_code"] == "service_unavailable" and work.sandbox.state == "running"
    work.check()
    fleet.s3.start()
    work.sandbox.do("suspend")
    with fleet.only(two):
        work.sandbox.do("wake")
    work.check()


@pytest.mark.slow
def test_a_partition_cuts_a_worker_off_before_anything_replaces_it_and_the_rest_resumes(fleet):
    one, two = fleet.workers
    kept, replaced = (with_beacon(fleet, one, name) for name in ("kept", "replaced"))
    snapshot = replaced.sandbox.snapshot()
    vmms = one.vmms()

    # From one replica alone: the other does its work.
    with fleet.partition(one, fleet.replicas[0]):
        kept.sandbox.do("pause")
        kept.sandbox.do("resume")
    fleet.reach(one, "ready")

    with fleet.partition(one):
        rollback = {"snapshot_name": snapshot, "auto_restart": True}
        replaced.sandbox.api.perform("POST", f"{replaced.sandbox.path}:rollback", rollback)
        assert fleet.node(one)["state"] == "lost" and "every VM is cut off" in one.log.read_text()
        assert is_silent(fleet) and all(map(is_paused, vmms.values()))
        assert fleet.home_of(replaced.sandbox) is two
        replaced.check()
        assert kept.sandbox.state == "failed" and "its worker one is lost" in note_of(kept.sandbox)
        assert "is lost" in kept.sandbox.attempt("start")["terminal_error"]["message"]
    kept.sandbox.reach("running", 60)
    kept.check()
    eventually(lambda: len(one.vmms()) == len(one.stored("vms")) == 1)
    assert one.vmms().items() <= vmms.items()


@pytest.mark.slow
def test_a_partition_costs_no_volume_its_writes_and_runs_no_service_twice(fleet):
    one, two = fleet.workers
    volume = fleet.a.call("POST", "/volumes", {"name": "kept"})
    file, owner = (
        f"/volumecontent/{volume['volumeID']}/file?path=/file",
        {"Authorization": f"Bearer {volume['token']}"},
    )
    service = f"exec 3<>/dev/tcp/{A}/22; while echo beacon >&3; do sleep 0.2; done; sleep 1000"
    check = "[ ! -e slow ] || sleep 100"
    commands = {"start_command": ["bash", "-c", service], "ready_command": check, "ready_timeout": "20s"}
    fleet.a.build("service", dockerfile="FROM base", **commands)
    booting = fleet.create_on(one, template="service", network_policy=policy(to(A, 22, protocol="tcp")))
    # So that its next boot is cut off before the commit, while a replica reads from the ready check.
    booting.sh("touch slow")
    booting.do("stop")
    with fleet.only(one):
        assert fleet.a.request("PUT", file, b"", owner).status == 201
        start = fleet.a.call("POST", f"{booting.path}:start")["operation_id"]
        eventually(lambda: fleet.internet.raw, 120)
        assert fleet.a.request("PUT", f"{file}&force=true", b"written", owner).status == 201
    keeper, logged = fleet.a.sandboxes()[0], len(one.log.read_text())

    with fleet.partition(one):
        eventually(lambda: two.stored("vms"), 120)
        assert "every VM is cut off" in one.log.read_text()[logged:] and fleet.node(one)["state"] == "lost"
        refused = fleet.a.request("GET", file, headers=owner)
        assert refused.status == 409 and keeper.id.encode() in refused.body
        assert fleet.a.get(keeper.path)["expires_at"] is None
        assert eventually(lambda: fleet.a.await_operation(start)["state"] == "succeeded", 180)
        healed_at = datetime.now(UTC)
    fleet.reach(one, "ready")
    assert datetime.fromisoformat(fleet.a.get(keeper.path)["expires_at"]) > healed_at + timedelta(seconds=29)
    assert fleet.a.request("GET", file, headers=owner).body == b"written"
    assert fleet.home_of(booting) is two
    fleet.a.call("DELETE", f"/volumes/{volume['volumeID']}")


@pytest.mark.slow
def test_a_worker_returns_though_its_policies_do_not_fit_in_one_message(fleet):
    one = fleet.workers[0]
    names = [{"domain": f"n{number}." + ".".join(["x" * 60] * 4)} for number in range(1000)]
    profiles = [f"large-{number}" for number in range(16)]
    for name in profiles:
        fleet.a.call(
            "PUT", f"/admin/api/v1/egress-profiles/{name}", {"allow": names, "tls_interception_exemptions": names}
        )
    first = fleet.create_on(one, egress_profiles=profiles)
    first.fork(7)
    last = with_beacon(fleet, one, "here").sandbox
    one.end(signal.SIGKILL)
    fleet.launch(one).wait()
    eventually(lambda: last.exec(f"echo again >/dev/tcp/{A}/22").code == 0 and b"again\n" in fleet.internet.raw, 120)


@pytest.mark.slow
def test_a_gateway_keeps_the_lease_without_its_worker_whose_successor_adopts_the_vms(fleet):
    one = fleet.workers[0]
    work = with_beacon(fleet, one, "here")
    doomed = fleet.create_on(one)
    one.end(signal.SIGKILL)
    assert not is_silent(fleet)
    work.sandbox.reach("failed", 6 * LEASE)
    assert is_silent(fleet) and len(one.gateways()) == 1
    doomed.delete()
    fleet.launch(one).wait()
    work.sandbox.reach("running")
    work.check()
    eventually(lambda: len(one.vmms()) == 1)

    work.sandbox.api.request(
        "POST", f"{work.sandbox.path}/exec", {"command": ["sudo", "sh", "-c", "echo c >/proc/sysrq-trigger"]}
    )
    work.sandbox.reach("failed")
    assert "Kernel panic" in note_of(work.sandbox)
    work.sandbox.do("start")
    assert work.sandbox.sh("echo back") == "back"


@pytest.mark.slow
def test_a_lost_workers_sandboxes_are_reported_and_restored_from_what_was_saved_last(fleet):
    one, two = fleet.workers
    work = Workload(fleet.create_on(one))
    work.sandbox.snapshot("disk")
    work.write("newer")
    with fleet.only(one):
        work.sandbox.do("suspend")
        work.sandbox.do("wake")
    bare, stopped = fleet.create_on(one), fleet.create_on(one)
    stopped.sh("echo kept >file")
    stopped.do("stop")
    fleet.wipe_out(one)

    fleet.reach(one, "lost")
    assert bare.state == work.sandbox.state == "failed" and "it has no snapshot" in note_of(bare)
    work.sandbox.do("rollback", snapshot_name=note_of(work.sandbox).split()[-1], auto_restart=True)
    work.check()
    stopped.do("start")
    assert stopped.sh("cat file") == "kept" and fleet.home_of(stopped) is fleet.home_of(work.sandbox) is two

    # It was only a reboot after all.
    fleet.launch(one).wait()
    bare.reach("stopped")
    bare.do("start")
    assert fleet.home_of(bare) is one
    eventually(lambda: len(one.stored("vms")) == 1)
