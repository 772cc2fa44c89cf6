"""Warm pools."""

import json
import os
import signal
import time

import pytest
from client import Sandbox, eventually
from workload import assert_clock_is_right


def create(api, **body):
    operation = api.perform("POST", "/v1/sandboxes", body)
    return Sandbox(api, operation["target_id"]), operation["result"]["controller_response"]["pooled"]


def wait_for_slots(api, count):
    eventually(lambda: [(pool["ready_slots"], pool["warming_slots"]) for pool in api.pools()] == [(count, 0)])


@pytest.mark.smoke
def test_a_pooled_vm_serves_one_sandbox_and_gets_its_identity_at_the_claim(server, api):
    api.set_pool(2)
    wait_for_slots(api, 2)
    warm = set(server.vmms().values())
    time.sleep(1.5)
    first, pooled = create(api, env={"WHO": "first"})
    assert pooled and server.vmm_of(first) in warm
    assert first.sh("echo $WHO; hostname; touch used").split() == ["first", f"sbx-{first.id[-12:]}"]
    assert_clock_is_right(first)
    pid = server.vmm_of(first)
    first.delete()
    wait_for_slots(api, 2)
    assert pid not in server.vmms().values()
    for _ in range(2):
        assert create(api)[0].sh("ls; echo $WHO") == ""


def test_a_miss_or_a_dead_vm_falls_back_to_a_restore(server, api):
    pool = api.set_pool(1)
    wait_for_slots(api, 1)
    assert not create(api, resources={"vcpu": 2, "memory_mib": 1024, "disk_mib": 2000})[1]
    known = {server.vmm_of(sandbox) for sandbox in api.sandboxes()}
    [warm] = set(server.vmms().values()) - known
    os.kill(warm, signal.SIGKILL)
    assert create(api)[0].sh("echo fine") == "fine"
    wait_for_slots(api, 1)
    assert api.call("DELETE", f"/admin/api/v1/warm-pools/{pool['id']}")["enabled"] is False
    assert not create(api)[1]
    wait_for_slots(api, 0)
    assert (
        api.request("PUT", "/admin/api/v1/warm-pools", {"template_name": "nope", "target_ready_slots": 1}).status == 404
    )


def test_the_flag_the_policy_route_and_sigterm(own_server):
    server = own_server("--warm-pool", "2").start()
    wait_for_slots(server.api, 2)
    sandbox, pooled = create(server.api)
    assert pooled
    assert server.end(signal.SIGTERM) == 0
    assert list(server.vmms()) == [server.record(sandbox)["vm"]]

    server.flags = []
    server.start()
    assert server.api.pools() == []
    policy = {"template_name": "seed", "min_ready_slots": 0, "max_ready_slots": 2}
    server.api.call("PUT", "/admin/api/v1/warm-pool-policies", policy)
    server.restart()
    assert server.api.get("/admin/api/v1/warm-pool-policies")[0]["max_ready_slots"] == 2
    for _ in range(3):
        create(server.api)
    wait_for_slots(server.api, 2)


def test_a_resize_changes_only_the_count_and_a_new_pool_replaces_none(server, api):
    pools = "/admin/api/v1/warm-pools"
    digest = api.get("/v1/templates/base")["variants"][0]["content_hash"]
    pool = api.set_pool(0, content_hash=digest, refill_per_tick=3, max_warming_slots=2)
    api.call("PUT", f"{pools[:-1]}-policies", {"template_name": "base", "min_ready_slots": 0, "max_ready_slots": 4})
    kept = {"pinned_content_hash": digest, "max_ready_slots": 4, "refill_per_tick": 3, "max_warming_slots": 2}

    refusal = api.request("PUT", f"{pools}?if_absent=true", {"template_name": "seed", "target_ready_slots": 9})
    assert (refusal.status, refusal.details) == (409, {"pool_id": pool["id"]})
    resized = json.loads(server.ok("pool", "set", "1", "--json"))
    assert resized.items() >= (kept | {"id": pool["id"], "target_ready_slots": 1}).items()
    path = f"{pools}/{pool['id']}"
    assert api.request("PATCH", path, {"content_hash": "0" * 64}).status == 412
    assert api.call("PATCH", path, {"target_ready_slots": 0}).items() >= (kept | {"target_ready_slots": 0}).items()
    freed = api.call("PATCH", path, {"content_hash": None, "max_ready_slots": None})
    assert (freed["pinned_content_hash"], freed["max_ready_slots"], freed["refill_per_tick"]) == (None, None, 3)
