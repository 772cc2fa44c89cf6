"""Pause, suspend, wake, stop and start. "Report N" is a fault that other sandboxes had."""

import hashlib
import random
import time
from pathlib import Path

import pytest
from client import Sandbox, kinds, output
from workload import Workload, assert_clock_is_right, generator


def cpu_ticks(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15]))


def test_a_paused_sandbox_keeps_its_process_and_uses_no_cpu(server, sandbox):
    sandbox.sh("while :; do :; done >/dev/null 2>&1 &")
    pid = server.vmm_of(sandbox)
    sandbox.do("pause")
    before = cpu_ticks(pid)
    time.sleep(2)
    assert cpu_ticks(pid) - before <= 1
    refusal = sandbox.api.request("POST", f"{sandbox.path}/commands", {"command": ["true"]})
    assert refusal.status == 409
    assert refusal.details == {"reason": "sandbox_not_running", "state": "paused", "wake": f"POST {sandbox.path}:wake"}
    sandbox.do("resume")
    assert server.vmm_of(sandbox) == pid
    assert_clock_is_right(sandbox)


def test_report_16_a_suspended_sandbox_has_no_process_and_wakes_with_the_right_clock(server, sandbox):
    work = Workload(sandbox)
    work.write("unsynced")
    sandbox.do("suspend")
    assert not server.vmms() and server.stored("vms") == []
    time.sleep(3)
    sandbox.do("wake")
    assert_clock_is_right(sandbox)
    work.check()


def test_reports_14_and_15_every_cycle_keeps_every_write(sandbox):
    work = Workload(sandbox)
    for cycle in range(10):
        work.write(f"cycle{cycle}")
        sandbox.do("suspend")
        sandbox.do("restore")
    work.check()


def mixed_cycle(work, kind):
    """Returns the workload to go on with."""
    sandbox = work.sandbox
    if kind == "fork":
        child = Workload(sandbox.fork()[0], like=work)
        work.write("parent-only")
        work.check()
        sandbox.delete()
        return child
    if kind == "checkpoint":
        snapshot = sandbox.snapshot()
        sandbox.sh("echo undone >>notes")
        sandbox.do("rollback", snapshot_name=snapshot, auto_restart=True)
        sandbox.api.call("DELETE", f"/v1/snapshots/{snapshot}")
    else:
        sandbox.do(kind)
        sandbox.do("wake")
    return work


@pytest.mark.slow
def test_25_mixed_cycles_lose_nothing(sandbox):
    work = Workload(sandbox)
    plan = ["pause", "suspend", "checkpoint", "fork"] * 6 + ["suspend"]
    random.Random(25).shuffle(plan)
    for number, kind in enumerate(plan):
        work.write(f"{kind}{number}")
        work = mixed_cycle(work, kind)
        work.check()


@pytest.mark.slow
def test_forks_five_generations_deep_survive_mixed_cycles(sandbox):
    family = [Workload(sandbox)]
    for generation in range(5):
        family[-1].write(f"generation{generation}")
        family.append(Workload(family[-1].sandbox.fork()[0], like=family[-1]))
    chance = random.Random(5)
    while family:
        work = family.pop(0)
        for number in range(25 if not family else 5):
            work.write(f"own{number}")
            work = mixed_cycle(work, chance.choice(["pause", "suspend", "checkpoint", "fork"]))
            work.check()
        work.sandbox.delete()


@pytest.mark.smoke
def test_a_stream_crosses_every_transition_with_no_gap_or_repeat(sandbox):
    command, expected = generator(40)
    _, stream = sandbox.start(command)
    events = []
    for verbs in [["pause", "resume"], ["suspend", "wake"], ["checkpoint"], ["fork"], ["pause", "suspend", "wake"]] * 2:
        events += [next(stream) for _ in range(30)]
        for verb in verbs:
            sandbox.do(verb)
    events += stream
    assert hashlib.sha256(output(events)).hexdigest() == expected
    assert "backend_reconnected" in kinds(events) and "resync_required" not in kinds(events)
    assert kinds(events)[-2:] == ["process_exited", "closed"]


@pytest.mark.smoke
def test_stop_keeps_unsynced_files_and_kill_keeps_synced_ones(sandbox):
    identity = sandbox.sh("hostname; cat /etc/machine-id")
    sandbox.sh("(trap 'echo polite >term; exit' TERM; while :; do sleep 0.1; done) & echo one >unsynced")
    sandbox.do("suspend")
    sandbox.do("stop")
    refusal = sandbox.api.request("GET", f"{sandbox.path}/processes")
    assert refusal.details["wake"].endswith(":start")
    sandbox.patch(resources={"memory_mib": 768}, metadata={"new": 1})
    assert sandbox.info()["effective_resources"]["memory_mib"] == 512
    sandbox.do("start")
    assert sandbox.sh("cat unsynced term; pgrep -c sleep; true").split() == ["one", "polite", "0"]
    assert sandbox.sh("hostname; cat /etc/machine-id") == identity
    assert int(sandbox.sh("awk '/MemTotal/ { print $2 }' /proc/meminfo")) > 700 << 10
    assert [found.id for found in sandbox.api.sandboxes("metadata.new=1")] == [sandbox.id]
    assert sandbox.api.request("PATCH", sandbox.path, {"resources": {"disk_mib": 9000}}).status == 400

    sandbox.sh("echo two >synced; sync")
    sandbox.do("kill")
    sandbox.do("wake")
    assert sandbox.sh("cat synced") == "two"


def test_operations_of_one_sandbox_run_in_order(api, sandbox):
    verbs = ["pause", "suspend", "pause", "wake", "suspend", "restore", "pause"]
    queued = [api.call("POST", f"{sandbox.path}:{verb}")["operation_id"] for verb in verbs]
    done = [api.await_operation(operation) for operation in queued]
    assert [operation["terminal_error_code"] for operation in done] == [None, None, "conflict", None, None, None, None]
    assert [operation["completed_at"] for operation in done] == sorted(operation["completed_at"] for operation in done)
    assert sandbox.state == "paused"


def test_a_sandbox_that_was_never_created_can_only_be_deleted(api):
    sandbox = Sandbox(api, api.operate("POST", "/v1/sandboxes", {"template": "nope"})["target_id"])
    assert sandbox.state == "failed"
    assert [sandbox.attempt(verb)["terminal_error_code"] for verb in ("start", "stop", "checkpoint")] == [
        "conflict"
    ] * 3
    [snapshot] = sandbox.snapshots()
    assert snapshot["state"] == "failed" and "never created" in snapshot["failure_reason"]
    sandbox.delete()
    assert api.get("/v1/snapshots")["data"] == []


# From each state, the verbs that succeed and where they lead. All others must fail with `conflict`.
STOPS = {"stop": "stopped", "kill": "stopped"}
RULES = {
    "running": {"pause": "paused", "suspend": "suspended"}
    | dict.fromkeys(["resume", "restore", "wake", "start", "checkpoint"], "running")
    | STOPS,
    "paused": {
        "pause": "paused",
        "checkpoint": "paused",
        "suspend": "suspended",
        "resume": "running",
        "wake": "running",
    }
    | STOPS,
    "suspended": {"suspend": "suspended", "checkpoint": "suspended", "restore": "running", "wake": "running"} | STOPS,
    "stopped": {"start": "running", "wake": "running"} | STOPS,
}


@pytest.mark.slow
def test_random_verbs_agree_with_a_simple_model(server, sandbox):
    chance, state, in_memory, on_disk = random.Random(3), "running", [], []
    verbs = ["pause", "resume", "suspend", "restore", "wake", "start", "checkpoint"] * 3 + ["stop", "kill"]
    for step in range(80):
        if state == "running":
            seen = sandbox.sh(
                f"touch /dev/shm/m disk; cat /dev/shm/m; echo /; cat disk; echo {step} | tee -a /dev/shm/m >>disk; sync"
            )
            assert [part.split() for part in seen.split("/")] == [in_memory, on_disk]
            in_memory, on_disk = [*in_memory, str(step)], [*on_disk, str(step)]
        verb = chance.choice(verbs)
        assert sandbox.attempt(verb)["terminal_error_code"] == (None if verb in RULES[state] else "conflict"), (
            state,
            verb,
        )
        state = RULES[state].get(verb, state)
        in_memory = [] if state == "stopped" else in_memory
        assert sandbox.state == state
        assert len(server.vmms()) == (state in ("running", "paused"))
