"""What a rollout needs: forks that differ, a reset to a prepared state, results with causes, and cleaning up."""

import json

import pytest
from client import WAIT, Sandbox

ALLOW = {"egress": {"default_action": "deny", "allow": [{"domain": "a.example.com"}]}}
OFFLINE = {"egress": {"default_action": "deny"}}
# Two of these hold 40 MiB each at the same moment.
HOLD = b"""import os, sys, time
held = b"x" * (40 << 20)
open(sys.argv[1], "w")
while not (os.path.exists("a") and os.path.exists("b")):
    time.sleep(0.05)
"""


def children_of(parent, **body):
    return [Sandbox(parent.api, child) for child in parent.do("fork", **body)["result"]["sandbox_ids"]]


def allowed_by(sandbox):
    return [rule["domain"] for rule in sandbox.api.get(f"{sandbox.path}/network-policy")["egress"]["allow"]]


@pytest.mark.smoke
def test_each_child_has_its_own_variables_metadata_name_and_policy(server, api):
    parent = api.create(name="parent", env={"A": "parent", "B": "parent"}, metadata={"run": 7}, network_policy=ALLOW)
    each = [{"name": "one", "env": {"C": "own-value"}, "metadata": {"seed": 1}, "network_policy": OFFLINE}, {}]
    one, two = children_of(parent, name="all", env={"B": "all", "C": "all"}, metadata={"seed": 0}, children=each)
    assert [box.sh("echo $A $B $C") for box in (one, two, parent)] == [
        "parent all own-value",
        "parent all all",
        "parent parent",
    ]
    assert [(box.info()["name"], box.info()["metadata"], allowed_by(box)) for box in (one, two)] == [
        ("one", {"run": 7, "seed": 1}, []),
        ("all", {"run": 7, "seed": 0}, ["a.example.com"]),
    ]
    assert [box.id for box in api.sandboxes("metadata.seed=1")] == [one.id]
    assert b"own-value" not in server.dump()

    crowded = {f"K{n}": "" for n in range(256)}
    for body, field in (({"count": 3, "children": each}, "children"), ({"children": [{"env": crowded}]}, "env")):
        refusal = api.request("POST", f"{parent.path}:fork", body)
        assert refusal.status == 400 and refusal.details["field"].startswith(field)

    [named] = server.ok("fork", "parent", "--name", "cli", "-e", "A=cli", "-m", "k=v", "--deny", "*").split()
    assert server.ok("exec", "cli", "--", "printenv", "A") == "cli" and allowed_by(Sandbox(api, named)) == []


@pytest.mark.smoke
def test_a_child_resets_to_an_ancestors_snapshot_and_keeps_its_identity(api):
    root = api.create()
    root.sh("echo prepared >/dev/shm/state")
    root.snapshot(label="start")
    [middle] = root.fork()
    [child] = children_of(middle, env={"SEED": "3"})
    for gone in (root, middle):
        gone.delete()
    identity = child.sh("hostname; cat /etc/machine-id")
    for restart in (True, False):
        child.sh("echo played >/dev/shm/state")
        child.do("rollback", snapshot_name="start", auto_restart=restart)
        child.do("wake")
        assert child.sh("cat /dev/shm/state; echo $SEED") == "prepared\n3"
        assert child.sh("hostname; cat /etc/machine-id") == identity

    copy = api.create(snapshot="start")
    copy.sh("echo newer >/dev/shm/state")
    newer = copy.snapshot(label="start")
    assert api.create(snapshot="start").sh("cat /dev/shm/state") == "newer"
    assert len(api.get("/v1/snapshots?label=start")["data"]) == 2
    assert child.attempt("rollback", snapshot_name=newer)["terminal_error_code"] == "not_found"
    assert api.request("POST", "/v1/sandboxes", {"snapshot": "no such label"}).status == 404


def test_a_label_and_a_rollback_reach_no_snapshot_of_another_scope(tenant):
    acme = tenant()
    source = acme.admin.create()
    handed_down = acme.admin.create(snapshot=source.snapshot(), scope="/team")
    source.snapshot("disk", label="private")
    attempt = Sandbox(acme.key(scope="/team"), handed_down.id).attempt("rollback", snapshot_name="private")
    assert attempt["terminal_error_code"] == "not_found"

    handed_up = acme.admin.create(snapshot=handed_down.snapshot(label="planted"))
    assert handed_up.attempt("rollback", snapshot_name="planted")["terminal_error_code"] == "not_found"
    assert acme.admin.request("POST", "/v1/sandboxes", {"snapshot": "planted"}).status == 404
    assert acme.admin.request("POST", "/v2/sandboxes", {"templateID": "planted"}).status == 404
    assert acme.admin.create(snapshot="planted", scope="/team").state == "running"


@pytest.mark.smoke
def test_a_result_has_its_cpu_time_and_peak_memory_and_says_when_memory_ran_out(api):
    sandbox = api.create()

    def run(script):
        return api.call("POST", f"{sandbox.path}/exec", {"command": ["sh", "-c", script]})

    sandbox.put("hold.py", HOLD)
    pair = run("python3 hold.py a & python3 hold.py b; wait")
    assert pair["exit_code"] == 0 and 80 << 20 < pair["peak_memory_bytes"] < 140 << 20
    busy = run("python3 -c 'import time\nwhile time.process_time() < 1: pass'")
    idle = run("true")
    assert busy["cpu_time_ms"] >= 1000 > 2 * idle["cpu_time_ms"] and 0 < idle["peak_memory_bytes"] < 10 << 20

    hog = run("python3 -c '[bytes([n % 256]) * (1 << 20) for n in range(1000)]' || exit 9")
    assert (hog["exit_code"], hog["oom_killed"]) == (9, True) and hog["peak_memory_bytes"] > 300 << 20
    assert api.get(f"{sandbox.path}/processes/{hog['process_id']}")["oom_killed"]
    _, stream = sandbox.start("kill -9 $$")
    killed = stream.until("process_exited")[-1]
    assert (killed["exit_code"], killed["oom_killed"]) == (137, False) and killed["cpu_time_ms"] is not None


def test_one_call_suspends_or_deletes_all_that_match_and_no_other(server, api, tenant):
    stranger = tenant().admin.create(metadata={"run": 1})
    parent = api.create(metadata={"run": 1, "role": "parent"})
    children = children_of(parent, count=2, metadata={"role": "child"})
    for body in ({}, {"metadata": {}}):
        assert api.request("POST", "/v1/sandboxes:delete", body).status == 400

    once = WAIT | {"Idempotency-Key": "once"}
    chosen = {"metadata": {"run": 1, "role": "child"}}
    reply = api.call("POST", "/v1/sandboxes:suspend", chosen, once)["operations"]
    assert {(item["sandbox_id"], item["operation"]["state"]) for item in reply} == {
        (child.id, "succeeded") for child in children
    }
    assert [box.state for box in (parent, *children)] == ["running", "suspended", "suspended"]
    assert api.call("POST", "/v1/sandboxes:suspend", chosen, once)["operations"] == reply
    assert api.call("POST", "/v1/sandboxes:suspend", chosen)["operations"] == []

    assert len(json.loads(server.ok("rm", "-m", "run=1", "--json"))) == 3
    assert api.sandboxes() == [] and stranger.state == "running"
    assert server.cli("rm").returncode == 2
