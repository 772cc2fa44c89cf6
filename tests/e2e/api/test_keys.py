"""The life of organizations and keys, and the commands for them."""

import json
import stat

import pytest
from client import Api, eventually
from tenants import ORGS

from server import run_cli


def test_a_key_works_until_it_is_revoked_or_expires_and_is_stored_only_as_a_hash(server, tenant):
    acme = tenant()
    revoked, brief = (
        acme.key(),
        acme.key("admin", expires_in="6s", requests_per_second=1000, allowed_surfaces=["native"]),
    )
    heir = brief.call("POST", f"{acme.path}/api-keys", {"name": "heir", "expires_in": "9d"})["api_key"]
    assert all(
        heir[limit] == brief.record[limit] for limit in ("expires_at", "requests_per_second", "allowed_surfaces")
    )
    assert revoked.get("/v1/me")["org"]["name"] == "acme"
    for _ in range(2):
        acme.admin.call("DELETE", f"{acme.path}/api-keys/{revoked.record['id']}")
    server.restart()
    assert "revoked" in revoked.request("GET", "/v1/me").json["message"]
    eventually(lambda: brief.request("GET", "/v2/sandboxes").status == 401)
    listed = acme.admin.get(f"{acme.path}/api-keys")
    assert [key["state"] for key in listed] == ["active", "revoked", "expired", "expired"]
    assert listed[1]["hint"] == revoked.key[-4:]
    log = acme.admin.get("/v1/audit?kind=access_changed")["data"]
    assert (log[0]["rule"], log[0]["actor"], log[0]["reason"]) == (
        revoked.record["id"],
        acme.admin.record["id"],
        "revoked: member",
    )
    assert revoked.key[4:].encode() not in server.dump() + server.log.read_bytes() + str([listed, log]).encode()


def test_replacing_the_first_key_voids_it_and_its_session_tokens(own_server):
    server = own_server().start()
    old, sandbox = Api(server.api.url, server.api.key), server.api.create()
    port = sandbox.session("port", port=9, protocol="http")["attach"]
    visit = Api(server.api.url, port["token"])
    server.restart()
    assert visit.request("GET", port["url"]).status == 502
    (server.data / "admin.token").unlink()
    server.restart()
    assert old.request("GET", "/v1/me").status == visit.request("GET", port["url"]).status == 401
    assert sandbox.sh("echo kept") == "kept"


def test_no_key_makes_or_revokes_a_stronger_one(api, tenant):
    keys = f"{ORGS}/default/api-keys"
    made = [api.call("POST", keys, {"name": role, "role": role}) for role in ("admin", "operator")]
    admin = Api(api.url, made[0]["secret"])
    assert admin.request("POST", keys, {"name": "x", "role": "operator"}).status == 403
    assert admin.request("DELETE", f"{keys}/{made[1]['api_key']['id']}").status == 403
    assert api.request("DELETE", f"{keys}/admin").status == 409
    acme = tenant()
    assert [org["name"] for org in admin.get(ORGS)] == ["default"] and len(
        Api(api.url, made[1]["secret"]).get(ORGS)
    ) == 2
    assert acme.admin.request("DELETE", f"{acme.path}/api-keys/{made[0]['api_key']['id']}").status == 404
    for key in made:
        api.call("DELETE", f"{keys}/{key['api_key']['id']}")


def test_a_key_can_be_for_one_api(tenant):
    acme = tenant()
    for surface, statuses in (("native", [200, 403]), ("e2b", [403, 200])):
        client = acme.key(allowed_surfaces=[surface], user_id="u-1")
        assert [client.request("GET", path).status for path in ("/v1/sandboxes", "/v2/sandboxes")] == statuses


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"name": " "}, "name"),
        ({"role": "root"}, "role"),
        ({"role": "operator"}, "role"),
        ({"role": "admin", "scope": "/team"}, "scope"),
        ({"scope": "team"}, "scope"),
        ({"scope": "/a/../b"}, "scope"),
        ({"expires_at": "2020-01-01T00:00:00Z"}, "expires_at"),
        ({"expires": "1d"}, "expires"),
        ({"allowed_surfaces": []}, "allowed_surfaces"),
        ({"requests_per_second": 0}, "requests_per_second"),
    ],
)
def test_a_bad_key_request_names_its_field(api, tenant, body, field):
    reply = api.request("POST", f"{tenant().path}/api-keys", {"name": "x"} | body)
    assert reply.status in (400, 422) and reply.details["field"] == field


def test_only_an_empty_organization_can_be_deleted(api, tenant):
    acme = tenant()
    assert api.request("POST", ORGS, {"name": "acme"}).status == api.request("DELETE", f"{ORGS}/default").status == 409
    acme.admin.call("POST", "/v1/volumes", {"size_mib": 64})
    assert "still has volumes" in api.request("DELETE", acme.path).json["message"]
    api.call("POST", ORGS, {"name": "gone"})
    key = api.call("POST", f"{ORGS}/gone/api-keys", {"name": "x"})["secret"]
    api.call("DELETE", f"{ORGS}/gone")
    assert Api(api.url, key).request("GET", "/v1/me").status == 401


def test_the_commands_take_a_team_from_nothing_to_a_sandbox(server, scratch):
    server.ok("org", "create", "acme", "--sandboxes", "1", "--memory", "2G", "--registry", "ghcr.io,quay.io")
    server.ok("org", "set", "acme", "--sandboxes", "none", "--storage", "1T")
    assert server.ok("org").splitlines()[1].split() == ["acme", "0", "0", "0/2048", "0/1048576", "-", "ghcr.io,quay.io"]
    key = server.ok("key", "create", "ci", "--org", "acme", "--scope", "/team", "--expires", "30d")

    def user(*arguments, **more):
        done = run_cli(*arguments, env={"XDG_CONFIG_HOME": str(scratch)}, **more)
        return done.returncode, (done.stdout + done.stderr).decode()

    for typed in (["login", server.api.url, key], ["login", key]):
        code, said = user(*typed)
        assert code == 1 and "never an argument" in said and key not in said
    assert user("login", server.api.url, input=b"e2b_00")[0] == 1 and not (scratch / "berth/login.json").exists()
    assert user("login", server.api.url + "/", input=f"\ufeff{key}\r\n".encode())[0] == 0
    assert stat.S_IMODE((scratch / "berth/login.json").stat().st_mode) == 0o600
    assert "ci: member of acme in scope /team" in user("whoami")[1]
    assert json.loads(user("secret", "set", "t", "--host", "a.test", "--json", input=b"a value")[1])["scope"] == "/team"
    assert user("run", "--secret", "T=t", "--", "echo", "hello") == (0, "hello\n")
    assert user("secret", "rm", "t")[0] == 0 and "role admin" in user("key", "ls")[1]
    assert "set BERTH_TOKEN" in user("ls", "--url", "http://127.0.0.1:1")[1]
    assert "no server runs" in user("down", "--data-dir", scratch / "none")[1]
    local = run_cli("whoami", "--data-dir", server.data, env={"BERTH_TOKEN": key})
    assert b"member of acme" in local.stdout

    server.ok("key", "rm", "ci", "--org", "acme")
    assert "revoked" in user("ls")[1]
    assert user("logout")[0] == 0 and not (scratch / "berth/login.json").exists()
    server.ok("org", "rm", "acme")
