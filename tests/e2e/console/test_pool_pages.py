"""The console's pages of pools and nodes, on a single server."""

import re

import pytest
from client import eventually
from console_forms import cancel_once_made, control, expect_no_dialog, refusal_beside
from playwright.sync_api import expect

pytestmark = [pytest.mark.host, pytest.mark.slow]


def enabled(api):
    return [pool for pool in api.pools() if pool["enabled"]]


def test_a_resize_changes_only_the_count_and_a_new_pool_replaces_none(console, api):
    digest = api.get("/v1/templates/base")["variants"][0]["content_hash"]
    api.set_pool(0, content_hash=digest, max_warming_slots=2)
    policy = {"template_name": "base", "min_ready_slots": 0, "max_ready_slots": 3, "retain_releases": 5}
    api.call("PUT", "/admin/api/v1/warm-pool-policies", policy)
    (before,) = enabled(api)
    console.sign_in(api.key)
    console.open("Pools")
    console.click("New pool")
    console.submit("Create", count="7")
    expect(refusal_beside(console, "template")).to_contain_text("already")
    expect(control(console, "count")).to_have_value("7")
    console.submit("Create", memory="1")
    expect(refusal_beside(console, "memory")).to_contain_text("Memory must be")
    console.look("pool-form")
    cancel_once_made(console, "PUT", "**/warm-pools?*", "Create", count="0", memory="300")
    assert enabled(api) == [before]

    console.click("Resize")
    console.submit("Resize", count="1")
    expect(console.row("pinned to")).to_contain_text("1 of 1")
    console.look("pools")
    assert enabled(api) == [before | {"target_ready_slots": 1, "ready_slots": 1}]
    assert api.get("/admin/api/v1/warm-pool-policies")[0].items() >= (policy | {"min_ready_slots": 1}).items()
    console.click("Remove")
    console.submit("Remove")
    console.see("No warm pools")
    assert enabled(api) == []


def test_a_host_full_of_pools_shows_it_and_the_stuck_pool_says_why(console, server, api):
    (roomy,) = api.get("/admin/api/v1/nodes")
    server.restart_with("--memory-overcommit", f"{64 * 1000 / roomy['memory_mib']:.3f}")
    console.sign_in(api.key)
    console.open("Pools")
    console.click("New pool")
    console.submit("Create", count="3")
    expect_no_dialog(console)
    expect(console.row("base")).to_contain_text(re.compile("1 of 3.*No room.*MiB of memory left"))
    assert enabled(api)[0]["problem"]["reason"] == "memory_full"
    assert "is not filling: the host has" in server.cli("pool", "ls").stderr.decode()

    (node,) = api.get("/admin/api/v1/nodes")
    pooled = node["pooled_memory_mib"]
    assert node["committed_memory_mib"] == 0 and 512 <= pooled <= node["memory_mib"]
    titles, values = (line.split() for line in server.ok("node", "ls").splitlines())
    assert values[titles.index("POOLED_MIB")] == str(pooled)
    assert f"\nberth_memory_pooled_bytes {pooled << 20}\n" in api.request("GET", "/metrics").body.decode()
    console.open("Nodes")
    expect(console.row("local")).to_contain_text(re.compile(f"{pooled} MiB of .*{pooled} MiB for warm pools"))
    console.look("nodes")

    api.set_pool(1)
    assert enabled(api)[0]["problem"] is None


def test_a_pool_whose_template_fails_or_is_gone_says_so(console, api):
    # The start command runs in each VM, and works only at the size of its build.
    start = "test $(awk '/MemTotal/ {print $2}' /proc/meminfo) -gt 400000 && touch /tmp/up && sleep 1d"
    dockerfile = "FROM base\nENV BERTH_WARM_START=never\n"
    api.build("app", dockerfile=dockerfile, start_command=start, ready_command="test -e /tmp/up")
    api.set_pool(1, template_name="app", memory_mib=300)
    console.sign_in(api.key)
    console.open("Pools")
    assert eventually(lambda: enabled(api)[0]["problem"], 180)["reason"] == "start_failed"
    expect(console.row("app")).to_contain_text(re.compile("VMs fail to start.*start command"))
    console.look("pools-stuck")
    api.call("DELETE", "/admin/api/v1/templates/app")
    expect(console.row("app")).to_contain_text(re.compile("No release.*no template 'app'"))
    assert enabled(api)[0]["problem"]["reason"] == "no_release"
