"""What a key is given ends with it, what a reader sees opens nothing, and the database holds no plain value."""

import base64
import hashlib
import json
import struct
import time

import pytest
from client import Sandbox, eventually
from test_ports import SERVERS

LITERAL, VARIABLE = "Bearer literal-0123456789", "variable-0123456789"


def to_sandbox(api, sandbox_id, port=49983, path="/files?path=/etc/hostname", **headers):
    """The status of a request that has no API key."""
    sent = {"Authorization": None, "E2b-Sandbox-Id": sandbox_id, "E2b-Sandbox-Port": str(port)}
    return api.request("GET", path, headers=sent | {name.replace("_", "-"): headers[name] for name in headers}).status


def signed_url(token, path="/etc/hostname"):
    digest = base64.b64encode(hashlib.sha256(f"{path}:read::{token}".encode()).digest()).decode().rstrip("=")
    return f"/files?path={path}&signature=v1_{digest.replace('+', '%2B')}"


def serve(sandbox):
    _, stream = sandbox.start(["python3", "-c", SERVERS.decode()])
    stream.until("stdout")
    stream.close()


def literal_policy(value=LITERAL, secret=None, host="a.test", header="Authorization"):
    binding = {"header_name": header} | ({"secret": secret} if secret else {"value": value})
    rule = {"rule_id": "r", "destination": {"exact_host": host}, "credential_header_bindings": [binding]}
    return {"egress": {"default_action": "allow"}, "network_credential_rules": [rule]}


@pytest.mark.smoke
def test_tokens_and_signed_urls_end_with_the_key_that_was_given_them(api, tenant):
    acme = tenant()
    leaver, sandbox = acme.key(), acme.admin.create()
    serve(sandbox)
    volume = acme.admin.call("POST", "/volumes", {"name": "files"})
    given, kept = (key.call("POST", f"/sandboxes/{sandbox.id}/connect", {}) for key in (leaver, acme.admin))
    volume_token = leaver.get(f"/volumes/{volume['volumeID']}")["token"]
    assert leaver.get(f"/sandboxes/{sandbox.id}")["envdAccessToken"] == given["envdAccessToken"]

    def statuses(tokens, for_volume):
        name, access = tokens["sandboxID"], tokens["envdAccessToken"]
        # With no path, a request that has the right is refused before a VM is started for it.
        content = f"/volumecontent/{volume['volumeID']}/file"
        return [
            to_sandbox(api, name, X_Access_Token=access),
            to_sandbox(api, name, 8000, "/", E2B_Traffic_Access_Token=tokens["trafficAccessToken"]),
            api.request("GET", signed_url(access), headers={"Authorization": None}).status,
            api.request("GET", content, headers={"Authorization": f"Bearer {for_volume}"}).status,
        ]

    assert statuses(given, volume_token) == [200, 200, 200, 400]
    message = json.dumps({"process": {"cmd": "sleep", "args": ["600"]}}).encode()
    headers = {"X-Access-Token": given["envdAccessToken"], "Content-Type": "application/connect+json"}
    connection, stream = api.open(
        "POST", "/process.Process/Start", struct.pack(">BI", 0, len(message)) + message, headers
    )
    assert b"start" in stream.read1()

    acme.admin.call("DELETE", f"{acme.path}/api-keys/{leaver.record['id']}")
    assert statuses(given, volume_token) == [401, 403, 401, 401]
    assert b"revoked" in stream.read()
    connection.close()
    assert statuses(kept, volume["token"]) == [200, 200, 200, 400]
    issued = [
        one for one in acme.admin.get("/v1/audit?kind=access_changed")["data"] if one["actor"] == leaver.record["id"]
    ]
    assert {one["rule"] for one in issued} == {f"sandbox {sandbox.id}", f"volume {volume['volumeID']}"}

    brief = acme.key(expires_in="3s")
    token = brief.get(f"/sandboxes/{sandbox.id}")["envdAccessToken"]
    eventually(lambda: to_sandbox(api, given["sandboxID"], X_Access_Token=token) == 401)


def test_the_url_of_a_builds_upload_ends_with_its_key(api, tenant):
    acme = tenant()
    leaver = acme.key("admin")
    url = leaver.get("/templates/t/files/abc")["url"].removeprefix(api.url)
    assert api.request("PUT", url, b"tar", {"Authorization": None}).status == 200
    acme.admin.call("DELETE", f"{acme.path}/api-keys/{leaver.record['id']}")
    assert api.request("PUT", url, b"tar", {"Authorization": None}).status == 401


def test_no_id_that_a_reader_sees_opens_a_sandbox(server, api, tenant):
    acme = tenant()
    reader, sandbox = acme.key("read_only"), acme.admin.create_e2b(secure=False)
    serve(sandbox)

    def by_host(label):
        return api.request("GET", "/", headers={"Authorization": None, "Host": f"8000-{label}.localhost"}).status

    assert len(f"65535-{sandbox.id}") <= 63
    assert [by_host(sandbox.id), to_sandbox(api, sandbox.id, 8000, "/"), to_sandbox(api, sandbox.id)] == [200] * 3
    assert [one["sandboxID"] for one in acme.key().get("/v2/sandboxes")] == [sandbox.id]
    assert sandbox.sh("true") == "" and sandbox.id in server.ok("port", "ls", sandbox.id, key=acme.admin.key)

    listed, native = reader.get("/v2/sandboxes")[0]["sandboxID"], reader.sandboxes()[0].id
    for name in (listed, native, native[4:].replace("-", ""), listed.ljust(len(sandbox.id), "0")):
        assert by_host(name) in (401, 403), name
    for name in (listed, native):
        assert (to_sandbox(api, name), to_sandbox(api, name, 8000, "/")) == (401, 403)
        assert to_sandbox(api, name, 49999, "/execute") == 401

    sandbox.sh(f"curl -s -m 5 http://100.127.0.1/{sandbox.id} -H 'Host: 8000-{sandbox.id}.test' || true")
    eventually(lambda: reader.get("/v1/audit?kind=egress_denied")["data"])
    paths = [f"/sandboxes/{listed}{rest}" for rest in ("", "/logs", "/metrics")]
    paths += [f"/v1/sandboxes/{native}{rest}" for rest in ("", "/ports")] + ["/v1/audit", "/v1/events"]
    shown = [json.dumps(reader.get(path)) for path in paths]
    shown += [server.log.read_text(), api.request("GET", "/metrics").body.decode()]
    assert not [text for text in shown if sandbox.id[33:] in text]
    assert "public" in server.ok("port", "ls", native, key=reader.key)

    # One that is public on purpose has its plain name, and one that is closed stays so in a fork.
    acme.admin.call("POST", f"{sandbox.path}/ports/8000/open", {"visibility": "public"})
    assert by_host(listed[1:]) == 200
    acme.admin.call("POST", f"{sandbox.path}/ports/8000/close")
    assert by_host(acme.admin.call("POST", f"/sandboxes/{listed}/fork", {})[0]["sandbox"]["sandboxID"]) == 403


def test_a_reader_gets_no_literal_header(tenant):
    acme = tenant()
    reader = acme.key("read_only")
    acme.admin.call("PATCH", "/admin/api/v1/templates/base", {"network_policy": literal_policy()})
    sandbox = acme.admin.create()
    for path in (f"{sandbox.path}/network-policy", f"/sandboxes/{sandbox.id}", "/v1/templates", "/v1/templates/base"):
        assert LITERAL in json.dumps(acme.key().get(path))
        assert "Authorization" in (text := json.dumps(reader.get(path))) and LITERAL not in text
    update = {"network_policy": {"mode": "set", "policy": reader.get(f"{sandbox.path}/network-policy")}}
    assert "lacks its value" in acme.admin.request("PATCH", sandbox.path, update).json["message"]


def test_only_its_maker_or_an_admin_chooses_where_a_secret_goes(tenant):
    acme = tenant()
    maker, other = acme.key(), acme.key(scope="/team")
    maker.call("POST", "/secrets", {"name": "free", "value": "sk-0123456789"})
    hosted = maker.call("POST", "/v1/secrets", {"name": "hosted", "value": "sk-0123456789", "hosts": ["a.test"]})

    def status(key, **rule):
        body = {"url": "https://a.test", "network_policy": literal_policy(**rule)}
        return key.request("POST", "/v1/network-policy:check", body).status

    rules = {"mine.test": [{"transform": {"headers": {"Authorization": "${e2b.secrets.free}"}}}]}
    assert other.request("POST", "/v2/sandboxes", {"templateID": "base", "network": {"rules": rules}}).status == 403
    assert [status(key, secret="free") for key in (maker, acme.admin, other)] == [200, 200, 403]
    assert [status(key, secret="hosted", header="X-Note") for key in (maker, other)] == [200, 403]
    assert status(other, secret="hosted") == 200

    # Its maker might put the real value back.
    path, peer = f"/v1/secrets/{hosted['id']}", acme.key()
    for change in ({"hosts": ["a.test", "mine.test"], "value": "anything"}, {"headers": ["x-note"]}):
        assert [key.request("PUT", path, change).status for key in (peer, maker)] == [403, 200]


def test_a_value_that_is_too_short_to_redact_is_refused(api):
    for path, body in {
        "/v1/secrets": {"name": "short", "value": "12345", "hosts": ["a.test"]},
        "/secrets": {"name": "short", "value": "12345"},
        "/v1/sandboxes": {"network_policy": literal_policy("12345")},
    }.items():
        refused = api.request("POST", path, body)
        assert refused.status == 400 and "redacted" in refused.json["message"]


def test_the_database_holds_no_variable_command_or_literal_and_a_new_key_covers_them(server, api):
    api.call("POST", "/admin/api/v1/templates", {"name": "ruled", "network_policy": literal_policy()})
    create = {"env": {"OWN": VARIABLE}, "network_policy": literal_policy()}
    sandbox = Sandbox(
        api, api.call("POST", "/v1/sandboxes", create, {"Idempotency-Key": str(time.time())})["sandbox_id"]
    )
    patched = sandbox.patch(network_policy={"mode": "set", "policy": literal_policy(host="b.test")})
    snapshot = sandbox.snapshot("disk")
    session = sandbox.command(f"echo $OWN $MORE {VARIABLE}", env={"MORE": VARIABLE})

    def check_sealed():
        stored = server.dump()
        assert VARIABLE.encode() not in stored and LITERAL.encode() not in stored

    check_sealed()
    server.ok("secret", "rekey")
    server.restart()
    check_sealed()
    assert sandbox.attach(session).until("stdout")[-1]["data"].split() == [VARIABLE.encode()] * 3
    assert LITERAL in json.dumps([api.get("/v1/templates/ruled")]) and api.get(f"/v1/snapshots/{snapshot}")
    assert LITERAL in json.dumps(api.get(f"{sandbox.path}/network-policy"))
    assert api.await_operation(patched["id"]) == patched
