"""The console's page of nodes, in a cluster."""

import pytest
from client import eventually
from playwright.sync_api import expect
from roles import Split

pytestmark = [pytest.mark.host, pytest.mark.slow]


@pytest.fixture
def server(scratch):
    cluster = Split(scratch / "data", "--memory-overcommit", "64")
    try:
        cluster.start().api = cluster.replicas[0].api
        yield cluster
    finally:
        cluster.wipe_out()


def test_a_worker_is_cordoned_and_drained_and_a_pool_without_one_says_so(console, server, api):
    def node():
        return api.get("/admin/api/v1/nodes")[0]

    console.sign_in(api.key)
    console.open("Nodes")
    row = console.row("worker")
    console.click("Cordon", row)
    expect(row).to_contain_text("cordoned")
    assert node()["cordoned"]

    pool = api.set_pool(1, max_warming_slots=2)
    resized = server.replicas[1].api.call("PATCH", f"/admin/api/v1/warm-pools/{pool['id']}", {"target_ready_slots": 2})
    assert resized["max_warming_slots"] == 2 and pool["problem"]["reason"] == "no_worker"
    console.open("Pools")
    expect(console.row("0 of 2")).to_contain_text("No worker")
    api.call("DELETE", f"/admin/api/v1/warm-pools/{pool['id']}")

    console.open("Nodes")
    console.click("Uncordon", row)
    expect(row).to_contain_text("ready")
    sandbox = api.create()
    console.click("Drain", row)
    console.page.get_by_label("Stop a sandbox that cannot be suspended").check()
    console.look("drain")
    console.submit("Drain")
    expect(row).to_contain_text("drained", timeout=300_000)
    assert (node()["drain_mode"], sandbox.state) == ("forced", "suspended")
    console.look("nodes-cluster")
    console.click("Undrain", row)
    eventually(lambda: node()["state"] == "ready")
