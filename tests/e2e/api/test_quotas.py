"""Quotas, request rates, and the registries that an organization may use."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from client import eventually

SANDBOX_MIB = 8192 + 512


def refused(reply):
    """The quota that a request or an operation ran into."""
    if isinstance(reply, dict):
        assert (reply["state"], reply["terminal_error_code"]) == ("failed", "quota_exceeded"), reply
        return reply["terminal_error"]["message"].split()[4]
    assert (reply.status, reply.json["code"], reply.json["retryable"]) == (429, "quota_exceeded", False), reply
    assert "Retry-After" not in reply.headers
    return reply.details["quota"]


def test_creates_and_forks_that_race_stay_within_the_count(tenant):
    acme = tenant(quota={"sandboxes": 3})
    api = acme.key()
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: api.request("POST", "/v1/sandboxes", {}), range(8)))
    assert [refused(reply) for reply in replies if reply.status != 202] == ["sandboxes"] * 5
    assert api.request("POST", "/v2/sandboxes", {"templateID": "base"}).status == 429

    acme.limit(sandboxes=5)
    parents = api.sandboxes()
    assert refused(api.request("POST", f"{parents[0].path}:fork", {"count": 3})) == "sandboxes"
    with ThreadPoolExecutor(3) as pool:
        list(
            pool.map(
                lambda parent: api.request("POST", f"{parent.path}:fork", {"count": 2}, {"Prefer": "wait=100"}), parents
            )
        )
    assert len(api.sandboxes()) == 5
    assert acme.usage == {"sandboxes": 5, "vcpu": 5, "memory_mib": 5 * 512, "storage_mib": 5 * SANDBOX_MIB}


@pytest.mark.smoke
def test_only_sandboxes_in_memory_count_for_cpus_and_memory_and_every_way_back_is_checked(tenant):
    acme = tenant(quota={"vcpu": 1})
    api = acme.key()
    first = api.create(idle_timeout="1h")
    first.snapshot(label="before")
    first.do("pause")
    assert refused(api.request("POST", "/v1/sandboxes", {})) == "vcpu"
    first.do("suspend")
    second = api.create()
    assert (
        refused(first.attempt("wake"))
        == refused(first.attempt("rollback", snapshot_name="before", auto_restart=True))
        == "vcpu"
    )
    assert api.request("POST", f"{first.path}/exec", {"command": ["true"]}).json["code"] == "quota_exceeded"
    assert first.state == "suspended"

    second.do("suspend")
    wakes = [api.call("POST", f"{sandbox.path}:wake")["operation_id"] for sandbox in (first, second)]
    assert sorted(api.await_operation(wake)["state"] for wake in wakes) == ["failed", "succeeded"]

    acme.limit(vcpu=None, memory_mib=1000)
    for sandbox in (first, second):
        sandbox.do("kill")
    first.patch(resources={"memory_mib": 1024})
    assert refused(first.attempt("start")) == "memory_mib"
    assert (acme.usage["vcpu"], acme.usage["memory_mib"]) == (0, 0)


def test_storage_counts_every_disk_and_a_lowered_quota_blocks_no_way_down(tenant):
    acme = tenant(quota={"storage_mib": SANDBOX_MIB + 8192 + 100})
    api = acme.key()
    sandbox = api.create()
    assert refused(api.request("POST", f"{sandbox.path}/snapshots", {"type": "full"})) == "storage_mib"
    snapshot = sandbox.snapshot("disk")
    volume = "/v1/volumes/" + api.call("POST", "/v1/volumes", {"size_mib": 64})["volume_id"]
    for method, path, body in (
        ("POST", "/v1/volumes", {"size_mib": 64}),
        ("POST", f"{volume}:clone", {}),
        ("PATCH", volume, {"size_mib": 101}),
        ("POST", "/v1/sandboxes", {}),
        ("POST", f"{sandbox.path}:checkpoint", None),
    ):
        assert refused(api.request(method, path, body)) == "storage_mib"
    assert refused(api.operate("PATCH", sandbox.path, {"snapshot_schedule": {"keep": 4}})) == "storage_mib"
    assert acme.usage["storage_mib"] == SANDBOX_MIB + 8192 + 64

    acme.limit(storage_mib=0, sandboxes=0)
    sandbox.do("suspend")
    sandbox.do("wake")
    api.call("DELETE", f"/v1/snapshots/{snapshot}")
    sandbox.patch(snapshot_schedule={"interval": "1s"})
    eventually(lambda: sandbox.sh("date >>log") or len(sandbox.snapshots()) > 1)
    sandbox.patch(snapshot_schedule={"enabled": False, "keep": 1})
    periodic = sandbox.snapshots()
    assert len(periodic) == 1
    assert refused(api.request("PATCH", f"/v1/snapshots/{periodic[0]['id']}", {"label": "pinned"})) == "storage_mib"
    acme.limit(storage_mib=None)
    pinned = f"/v1/snapshots/{periodic[0]['id']}"
    api.call("PATCH", pinned, {"label": "pinned"})
    sandbox.delete()
    api.call("PATCH", pinned, {"label": None})
    assert acme.usage["storage_mib"] == 8192 + 64
    api.call("DELETE", pinned)
    api.call("DELETE", volume)
    assert set(acme.usage.values()) == {0}


def test_a_rate_limit_slows_its_key_or_organization_and_no_other(server, api, tenant):
    acme = tenant()
    slow, usual = acme.key(requests_per_second=1), acme.key()

    def refusals(client):
        return [reply for reply in (client.request("GET", "/v1/sandboxes") for _ in range(30)) if reply.status != 200]

    reply = refusals(slow)[0]
    assert (reply.status, reply.json["code"], reply.headers["Retry-After"]) == (429, "rate_limited", "2")
    assert refusals(usual) == []
    api.call("PATCH", acme.path, {"requests_per_second": 1})
    assert "organization" in refusals(usual)[0].json["message"] and refusals(api) == []
    assert server.cli("key", "ls", key=acme.admin.key).returncode == 0


def test_builds_fetch_only_from_the_registries_that_the_operator_lists(api, tenant, registry):
    acme = tenant()
    body = {"dockerfile": f"FROM {registry.host}/absent"}
    assert "has not given the organization the registry" in acme.admin.attempt_build("t", **body)["error"]
    api.call("PATCH", acme.path, {"registries": [registry.host]})
    assert "cannot get the image" in acme.admin.attempt_build("t", **body)["error"]
    acme.limit(storage_mib=0)
    assert refused(acme.admin.request("POST", "/admin/api/v1/templates/t/builds", body)) == "storage_mib"


def test_pools_uploads_builds_and_their_cache_count(tenant):
    acme = tenant(quota={"vcpu": 1, "storage_mib": 20})
    pool = {"template_name": "base", "target_ready_slots": 2}
    assert refused(acme.admin.request("PUT", "/admin/api/v1/warm-pools", pool)) == "vcpu"
    acme.admin.upload(bytes(10 << 20))
    assert refused(acme.admin.request("POST", "/admin/api/v1/uploads", bytes(11 << 20))) == "storage_mib"
    assert acme.usage["storage_mib"] == 10

    acme.limit(vcpu=0, storage_mib=None)
    dockerfile = "FROM base\nRUN head -c 20M /dev/urandom >/file\nRUN false"
    assert "quota of vcpu" in acme.admin.attempt_build("t", dockerfile=dockerfile)["error"]
    acme.limit(vcpu=1)
    assert "exited with code 1" in acme.admin.attempt_build("t", dockerfile=dockerfile)["error"]
    assert acme.usage["vcpu"] == 0 and 10 + 20 <= acme.usage["storage_mib"] < 10 + 100
    acme.admin.call("DELETE", "/admin/api/v1/build-cache")
    assert acme.usage["storage_mib"] == 0
