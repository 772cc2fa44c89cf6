"""The idle policy on real VMs. Its timers are tested in tests/sim/scenarios."""

import time

import pytest
from client import eventually
from workload import Workload

SETS = {
    "access_idle": {"kind": "inactivity", "activity_source": "access"},
    "command_idle": {"kind": "inactivity", "activity_source": "command"},
    "guest_activity": {"kind": "guest_activity"},
}


def lifecycle(name, *stages, wake=(), **more):
    return {
        "wake": {"on": list(wake)},
        "condition_sets": {name: SETS[name] | more},
        "stages": [{"condition_set": name, "at": at, "action": action} for at, action in stages],
    }


def gone(sandbox):
    return sandbox.api.request("GET", sandbox.path).status == 404


@pytest.mark.smoke
def test_an_automatic_suspend_keeps_everything_and_access_wakes_it(api):
    sandbox = api.create(idle_timeout="2s")
    work = Workload(sandbox)
    for round_ in range(2):
        work.write(f"round{round_}")
        sandbox.reach("suspended")
        assert sandbox.info()["expires_at"] is None
        work.check()


def test_the_default_policy_does_not_wake(api, sandbox):
    reply = api.call("POST", f"{sandbox.path}:set_timeout", {"timeout": "1s"})
    assert reply["idle_timeout"] == "1s" and reply["expires_at"] == sandbox.info()["expires_at"]
    sandbox.reach("suspended")
    assert api.request("POST", f"{sandbox.path}/exec", {"command": ["true"]}).status == 409


def test_a_command_that_somebody_waits_for_is_use(api):
    sandbox = api.create(idle_timeout="4s", idle_action="delete")
    assert sandbox.sh("sleep 10; echo done") == "done"
    eventually(lambda: gone(sandbox))


def test_command_idleness_ignores_other_access_and_only_a_command_wakes(api):
    sandbox = api.create(auto_lifecycle=lifecycle("command_idle", ("1s", "pause"), wake=["command"]))
    eventually(lambda: api.request("GET", f"{sandbox.path}/processes").status == 409)
    assert sandbox.sh("echo woken") == "woken"


def test_work_in_the_guest_defers_the_stage(api):
    sandbox = api.create(auto_lifecycle=lifecycle("guest_activity", ("5s", "pause")))
    sandbox.sh("yes >/dev/null &")
    time.sleep(8)
    assert sandbox.state == "running"
    sandbox.sh("pkill yes")
    sandbox.reach("paused")


def test_a_policy_of_stages_is_shown_as_given_and_has_no_timeout_to_set(api):
    stages = ("100s", "pause"), ("200s", "suspend"), ("300s", "stop"), ("400s", "delete")
    policy = lifecycle("guest_activity", *stages, max_guest_idle_extension="2s")
    sandbox = api.create(auto_lifecycle=policy)
    assert sandbox.info()["auto_lifecycle"] == policy
    assert api.request("POST", f"{sandbox.path}:set_timeout", {"timeout": "1h"}).status == 412


def test_a_patch_replaces_the_policy(sandbox):
    sandbox.patch(auto_lifecycle={"mode": "set", "policy": {}})
    assert (sandbox.info()["expires_at"], sandbox.info()["idle_timeout"]) == (None, None)
    sandbox.patch(auto_lifecycle={"mode": "set", "policy": lifecycle("access_idle", ("1s", "pause"))})
    sandbox.reach("paused")
    sandbox.patch(auto_lifecycle={"mode": "inherit_template_default"})
    assert sandbox.info()["idle_timeout"] == "21600s"
