"""The management API's contract: keys, ids, errors, paging, idempotency, capacity, and its own description."""

import re
import stat
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import openapi_spec_validator
import pytest
from client import WAIT, Sandbox, eventually

from server import RUNTIME

NOBODY = "/v1/sandboxes/sbx_00000000-0000-7000-8000-000000000000"
UUID = "[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"


def test_create_get_delete(api):
    body = {
        "name": "a'b\"\n<c>",
        "metadata": {"s": "x", "n": 2**62, "b": True},
        "env": {"SECRET": "hidden"},
        "future": None,
    }
    reply = api.request("POST", "/v1/sandboxes", body)
    assert reply.status == 202 and "operation" not in reply.json
    assert re.fullmatch(f"sbx_{UUID}", reply.json["sandbox_id"]) and re.fullmatch(
        f"op_{UUID}", reply.json["operation_id"]
    )
    sandbox = Sandbox(api, reply.json["sandbox_id"])
    operation = api.await_operation(reply.json["operation_id"])
    assert (operation["kind"], operation["state"], operation["target_id"]) == (
        "create_sandbox",
        "succeeded",
        sandbox.id,
    )
    assert (operation["result"]["state"], operation["result"]["action"]) == ("running", None)

    info = sandbox.info()
    assert (info["name"], info["metadata"], info["state"]) == (body["name"], body["metadata"], "running")
    assert info["resources"] == {"vcpu": None, "memory_mib": None, "disk_mib": None}
    assert info["effective_resources"] == {"vcpu": 1, "memory_mib": 512, "disk_mib": 8192}
    assert (info["idle_timeout"], info["idle_action"], info["runtime"]) == ("21600s", "suspend", RUNTIME)
    assert [(item["condition_type"], item["status"]) for item in info["conditions"]] == [
        ("ready", "true"),
        ("network_ready", "true"),
    ]
    assert "hidden" not in str(info) + str(operation)
    assert api.get(f"/api{sandbox.path}")["id"] == sandbox.id

    assert api.perform("DELETE", sandbox.path)["result"]["action"] == "delete"
    assert [api.request(method, sandbox.path).status for method in ("GET", "DELETE")] == [404, 404]


def test_a_delete_during_a_create_runs_after_it(api):
    created = api.call("POST", "/v1/sandboxes", {})
    api.perform("DELETE", f"/v1/sandboxes/{created['sandbox_id']}")
    assert api.await_operation(created["operation_id"])["state"] == "succeeded"
    assert api.sandboxes() == []


def test_every_route_but_the_open_ones_needs_a_key(api):
    spec = api.get("/openapi.json")
    for template, item in spec["paths"].items():
        prefix = item.pop("servers", spec["servers"])[0]["url"].rstrip("/")
        path = prefix + re.sub(r"\{\w+\}", "proc_00000000-0000-7000-8000-000000000000", template)
        for method, operation in item.items():
            for authorization in (None, "Bearer e2b_" + "0" * 40, api.key):
                reply = api.request(method.upper(), path, headers={"Authorization": authorization})
                assert reply.status == (401 if operation["security"] else 200), path
            assert operation["security"] or not prefix


def test_the_key_is_stored_only_as_a_hash_and_the_files_are_private(server, sandbox):
    assert re.fullmatch("e2b_[0-9a-f]{40}", server.api.key)
    for file in server.data.iterdir():
        assert stat.S_IMODE(file.stat().st_mode) & 0o077 == 0, file
    assert sandbox.id.encode() in server.dump() and server.api.key.encode()[4:] not in server.dump()
    assert server.api.key not in server.log.read_text()


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        ({"name": 5}, 422, "name"),
        ({"name": "x" * 257}, 400, "name"),
        ({"name": "a\0b"}, 400, "name"),
        ({"template": "../etc"}, 400, "template"),
        ({"runtime": "gvisor"}, 400, "runtime"),
        ({"resources": {"vcpu": 0}}, 400, "resources.vcpu"),
        ({"resources": {"vcpu": 33}}, 400, "resources.vcpu"),
        ({"resources": {"vcpu": 1.5}}, 422, "resources.vcpu"),
        ({"resources": {"memory_mib": 2**63}}, 400, "resources.memory_mib"),
        ({"resources": []}, 422, "resources"),
        ({"resources": {"memory": 1024}}, 422, "resources.memory"),
        ({"env": {"A=B": "x"}}, 400, "env.A=B"),
        ({"env": {f"K{n}": "" for n in range(257)}}, 400, "env"),
        ({"env": {f"K{n}": "x" * 8000 for n in range(9)}}, 400, "env"),
        ({"metadata": {"a": {"b": 1}}}, 422, "metadata.a"),
        ({"idle_timeout": "10"}, 400, "idle_timeout"),
        ({"idle_timeout": "1.5s"}, 400, "idle_timeout"),
        ({"idle_action": "delete"}, 400, "idle_action"),
        ({"idle_timeout": "1s", "auto_lifecycle": {}}, 400, "auto_lifecycle"),
        (
            {"auto_lifecycle": {"stages": [{"condition_set": "access_idle", "at": "1s", "action": "stop"}]}},
            400,
            "auto_lifecycle.stages[0].condition_set",
        ),
        ({"network_policy": {"egress": {"default_action": "ask"}}}, 400, "network_policy.egress.default_action"),
        ({"volume_mounts": [{"mount": "/data"}]}, 400, "volume_mounts[0]"),
    ],
)
def test_a_bad_field_is_named(api, body, status, field):
    reply = api.request("POST", "/v1/sandboxes", body)
    assert (reply.status, reply.json["code"], reply.json["retryable"]) == (status, "invalid_request", False)
    assert reply.details == {"field": field} and field in reply.json["message"]
    assert api.sandboxes() == []


@pytest.mark.parametrize(
    ("method", "path", "body", "headers", "status"),
    [
        ("GET", "/v1/sandboxes/12", None, {}, 400),
        ("GET", "/v1/sandboxes/..%2f..%2fetc", None, {}, 400),
        ("GET", "/v1/sandboxes/%ff%00", None, {}, 400),
        ("GET", NOBODY, None, {}, 404),
        ("GET", "/v1/nothing", None, {}, 404),
        ("PUT", "/v1/sandboxes", None, {}, 405),
        ("POST", f"{NOBODY}:explode", None, {}, 400),
        ("POST", f"{NOBODY}:delete", None, {}, 400),
        ("POST", f"{NOBODY}:pause", None, {}, 404),
        ("POST", f"{NOBODY}/exec", {}, {}, 422),
        ("POST", f"{NOBODY}/exec", {"command": []}, {}, 400),
        ("POST", f"{NOBODY}/exec", {"command": "ls"}, {}, 422),
        ("POST", f"{NOBODY}/exec", {"command": ["ls"], "stdin_base64": "a"}, {}, 400),
        ("POST", "/v1/sandboxes", b"{", {}, 400),
        ("POST", "/v1/sandboxes", b'{"name": "\xff"}', {}, 400),
        ("POST", "/v1/sandboxes", b"[]", {}, 422),
        ("POST", "/v1/sandboxes", {}, {"Content-Type": "text/plain"}, 415),
        ("POST", "/v1/sandboxes", {}, {"Idempotency-Key": "k" * 1025}, 400),
        ("POST", "/v1/sandboxes", {}, {"Prefer": "wait=soon"}, 400),
        ("GET", "/v1/sandboxes?limit=-1", None, {}, 400),
        ("GET", "/v1/sandboxes?cursor=pc1_e30.AAAA", None, {}, 400),
        ("GET", "/v1/sandboxes?state=asleep", None, {}, 400),
    ],
)
def test_a_bad_request_gets_its_status_and_has_no_effect(api, method, path, body, headers, status):
    reply = api.request(method, path, body, headers)
    assert reply.status == status
    assert reply.json["request_id"] == reply.headers["x-request-id"] and "Retry-After" not in reply.headers
    assert api.sandboxes() == []


def test_request_ids_are_echoed_only_if_harmless(api):
    def echoed(**headers):
        return api.request("GET", "/v1/sandboxes", headers=headers).headers["x-request-id"]

    assert echoed(**{"x-request-id": "a.B:1", "x-correlation-id": "c"}) == "a.B:1"
    assert echoed(**{"x-correlation-id": "c"}) == "c"
    assert re.fullmatch(f"req_{UUID}", echoed(**{"x-request-id": "<script>"}))


def test_idempotency_keys(api):
    key = {"Idempotency-Key": "the key"}
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: api.call("POST", "/v1/sandboxes", {"name": "a", "env": {}}, key), range(8)))
    assert all(reply == replies[0] for reply in replies)
    assert api.call("POST", "/v1/sandboxes", b'{ "env":{}, "name":"a" }', key) == replies[0]
    assert api.request("POST", "/v1/sandboxes", {"name": "b"}, key).json["code"] == "idempotency_conflict"
    [sandbox] = api.sandboxes()

    deleted = api.call("DELETE", sandbox.path, headers=key)
    api.await_operation(deleted["operation_id"])
    assert api.call("DELETE", sandbox.path, headers=key) == deleted
    assert api.request("DELETE", NOBODY, headers=key).status == 409
    assert api.request("DELETE", sandbox.path, headers={"Idempotency-Key": "new"}).status == 404


def test_lists_page_and_filter(api):
    odd = "' OR 1=1 -- &%+"
    ids = [api.create(metadata={"n": number, "k": odd if number % 2 else "even"}).id for number in range(5)]
    first = api.get("/v1/sandboxes?limit=2")
    Sandbox(api, ids[3]).delete()
    second = api.get(f"/v1/sandboxes?limit=3&cursor={first['next_cursor']}")
    assert [item["id"] for item in first["data"] + second["data"]] == ids[::-1] and second["next_cursor"] is None
    assert api.request("GET", f"/v1/snapshots?cursor={first['next_cursor']}").status == 400

    Sandbox(api, ids[0]).do("pause")
    for query, expected in [
        ("state=paused", [0]),
        ("state=paused,running&metadata.k=even", [4, 2, 0]),
        (f"metadata.k={quote(odd)}", [1]),
        ("metadata.n=2&template=seed", [2]),
        ("template=other", []),
    ]:
        assert [sandbox.id for sandbox in api.sandboxes(query)] == [ids[index] for index in expected]


def test_lists_search_and_bulk_calls_take_ids(api):
    # An unknown template gives a record at once, with no VM.
    made = [
        {"name": "Web-db"},
        {"name": "100%_é", "metadata": {"run": 4}},
        {"metadata": {"run": 42, "Team": "Web", "By": "Équipe"}},
    ]
    ids = [api.operate("POST", "/v1/sandboxes", {"template": "absent"} | body)["target_id"] for body in made]
    for words, expected in [
        ("wEB", [2, 0]),
        (" web  DB ", [0]),
        ("team", [2]),
        ("Équipe", [2]),
        ("run=4", [1]),
        ("%", [1]),
        ("_é", [1]),
        ("sbx", []),
        (ids[1][-8:].upper(), [1]),
        ("", [2, 1, 0]),
    ]:
        assert [one.id for one in api.sandboxes(f"search={quote(words)}")] == [ids[at] for at in expected], words
    assert [one.id for one in api.sandboxes(f"id={ids[0]},{ids[2]}")] == [ids[2], ids[0]]
    for query in ("id=", "id=web", "search=%00", "search=%ff", "search=" + "a+" * 9):
        assert api.request("GET", f"/v1/sandboxes?{query}").status == 400, query
    assert api.get(f"/v1/sandboxes/{ids[0]}")["has_disk"] is False

    assert api.request("POST", "/v1/sandboxes:delete", {"sandbox_ids": [], "metadata": {"run": 4}}).status == 400
    api.call("POST", "/v1/sandboxes:delete", {"sandbox_ids": ids[:2], "metadata": {"run": 42}}, WAIT)
    assert len(api.sandboxes()) == 3
    api.call("POST", "/v1/sandboxes:delete", {"sandbox_ids": ids[:2]}, WAIT)
    assert [one.id for one in api.sandboxes()] == [ids[2]]


def test_operation_events(api, sandbox):
    path = f"/v1/operations/{api.call('POST', f'{sandbox.path}:suspend')['operation_id']}/events"
    expected = ["operation.created", "operation.claimed", "operation.completed"]
    assert [event["event_type"] for event in api.stream("GET", path)] == expected
    assert [event["id"] for event in api.stream("GET", path, headers={"Last-Event-ID": "2"})] == [3]
    page = api.get(f"{path}?limit=2")
    rest = api.get(f"{path}?cursor={page['next_cursor']}")
    assert [event["event_type"] for event in page["data"] + rest["data"]] == expected


def test_a_missing_runtime_is_substituted_and_says_so(api):
    info = api.create(runtime="fc" if RUNTIME == "qemu" else "qemu").info()
    assert info["runtime"] == RUNTIME and info["conditions"][-1]["condition_type"] == "runtime_substituted"


def test_the_openapi_documents(api):
    for path in ("/openapi.json", "/api/openapi-m1.json", "/admin/api/openapi.json"):
        openapi_spec_validator.validate(api.get(path))
    stable = [
        operation["operationId"]
        for item in api.get("/openapi-m1.json")["paths"].values()
        for operation in item.values()
    ]
    expected = """createSandbox listSandboxes getSandbox deleteSandbox pauseSandbox suspendSandbox wakeSandbox
        getOperation createCommand listProcesses getProcess signalProcess killProcess streamSessionEvents"""
    assert sorted(stable) == sorted(expected.split())
    assert [api.request("GET", path).body for path in ("/healthz", "/readyz")] == [b"ok", b"ok"]
    assert b"POST /v1/sandboxes/{sandbox_id}/exec" in api.request("GET", "/llms.txt").body


def test_capacity_and_the_operators_limits(server):
    server.restart_with("--memory-overcommit", "0.00001")
    refusal = server.api.request("POST", "/v1/sandboxes", {})
    assert (refusal.status, refusal.json["code"], refusal.json["retryable"]) == (503, "capacity_unavailable", True)
    assert refusal.headers["Retry-After"] and server.api.sandboxes() == []

    # Room for three sandboxes of 512 MiB, and not for four.
    total = next(int(check["detail"].split()[0]) for check in server.doctor()["checks"] if check["check"] == "memory")
    server.flags = [
        "--memory-overcommit",
        str(2100 / (total - max(total // 20, 256))),
        "--max-vcpu",
        "2",
        "--strict-runtime",
    ]
    server.restart()
    api = server.api
    assert api.request("POST", "/v1/sandboxes", {"resources": {"vcpu": 3}}).status == 400
    assert api.request("POST", "/v1/sandboxes", {"runtime": "fc" if RUNTIME == "qemu" else "qemu"}).status == 412
    api.set_pool(3)
    eventually(lambda: api.pools()[0]["ready_slots"] == 3)
    key = {"Idempotency-Key": "first", "Prefer": "wait=60"}
    first = Sandbox(api, api.call("POST", "/v1/sandboxes", {}, key)["sandbox_id"])
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: api.request("POST", "/v1/sandboxes", {}, {"Prefer": "wait=60"}), range(6)))
    assert sorted(reply.status for reply in replies) == [202] * 2 + [503] * 4
    eventually(lambda: len(server.vmms()) == 3)
    assert api.call("POST", "/v1/sandboxes", {}, key)["sandbox_id"] == first.id
    assert api.request("POST", f"{first.path}:fork").status == 503

    first.do("suspend")
    other = api.create()
    assert first.attempt("wake")["terminal_error_code"] == "capacity_unavailable"
    other.delete()
    first.do("wake")
    assert first.sh("echo awake") == "awake"
