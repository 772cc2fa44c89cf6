"""Searching the audit log, and asking what blocks a rule. No traffic leaves a gateway."""

from urllib.parse import urlencode

from client import eventually

LOOK_UP = 'for name; do getent ahostsv4 "$name."; done; true'


def test_the_audit_log_is_searched_by_host_and_sandbox_and_names_its_sandboxes(server, tenant):
    acme, other = tenant().admin, tenant("other").admin
    named = acme.create(name="Crawler_1")
    (nameless,) = named.fork()
    named.sh(["sh", "-c", LOOK_UP, "sh", "api.first.test", "second.test"])
    nameless.sh(["sh", "-c", LOOK_UP, "sh", "cdn.first.test"])

    def found(client=acme, **query):
        records = client.get(f"/v1/audit?kind=egress_denied&{urlencode(query)}")["data"]
        return {(one["host"], one["sandbox_name"], one["sandbox_exists"]) for one in records}

    api, second = ("api.first.test", "Crawler_1", True), ("second.test", "Crawler_1", True)
    cdn = ("cdn.first.test", None, True)
    eventually(lambda: found() == {api, second, cdn})
    assert found(host="FIRST") == found(host="*.first.test") == {api, cdn}
    assert found(sandbox="crawler_") == {api, second} and found(sandbox="crawl", host="first") == {api}
    assert found(sandbox=nameless.id[-8:]) == found(sandbox=nameless.id) == {cdn}
    # "rule" is in each record's reason, and the others are SQL's or JSON's own characters.
    for text in ("rule", "%", "_", '"', "\\", "!"):
        assert found(host=text) == set()
    assert found(sandbox="%") == found(other, sandbox="Crawler") == found(other, host="first") == set()
    assert acme.request("GET", "/v1/audit?host=%00").details == {"field": "host"}
    printed = server.ok("audit", "--host", "second", key=acme.key)
    assert "second.test" in printed and "first.test" not in printed
    nameless.delete()
    assert found(sandbox=nameless.id[-8:]) == {("cdn.first.test", None, False)}
    named.delete()
    assert found(sandbox="crawl", host="second") == {("second.test", "Crawler_1", False)}
    assert found(sandbox="sequence") == set()

    for name in ("token", "TOKEN", "token2"):
        acme.call("POST", "/v1/secrets", {"name": name, "value": "a value", "hosts": ["a.test"]})
    assert [one["secret"] for one in acme.get("/v1/audit?secret=token")["data"]] == ["token"]


def test_the_check_of_a_rule_names_all_that_blocks_a_part_of_it(api):
    deny = [
        {"domain": "admin.a.test"},
        {"wildcard_domain": "*.deep.a.test", "ports": [443]},
        {"domain": "api.a.test", "methods": ["DELETE"], "paths": ["/repos/*/hooks"]},
        {"domain": "mail.a.test", "ports": [25]},
        {"cidr": "203.0.113.128/25"},
    ]

    def obstacles(rule, allow, *more):
        policy = {"egress": {"default_action": "deny", "allow": [allow, *more], "deny": deny}}
        reply = api.call("POST", "/v1/network-policy:check", {"rule": rule, "network_policy": policy})
        assert reply["allowed"] == (reply["obstacles"] == [])
        return [one["rule"] for one in reply["obstacles"]]

    by_request = "deny DELETE api.a.test/repos/*/hooks"
    wildcard, host = {"wildcard_domain": "*.a.test"}, {"domain": "api.a.test"}
    assert obstacles("*.a.test", wildcard) == ["deny admin.a.test", "deny *.deep.a.test:443", by_request]
    assert obstacles("www.a.test", wildcard) == obstacles("mail.a.test", wildcard) == []
    assert obstacles("api.a.test/repos/ours", host) == [by_request]
    assert obstacles("GET api.a.test", host) == obstacles("api.a.test/users", host) == []
    assert obstacles("b.test", host) == ["default_action deny"]
    assert obstacles("203.0.113.0/24", {"cidr": "203.0.113.0/24"}) == ["deny 203.0.113.128/25"]
    assert obstacles("10.1.2.3", {"ip": "10.1.2.3"}) == ["platform"]
    raw = {"wildcard_domain": "*.b.test", "protocol": "tcp", "ports": [443]}
    assert obstacles("tcp://*.b.test:443", raw) == []
    assert api.request("POST", "/v1/network-policy:check", {"rule": "a.test", "url": "a.test"}).status == 400
    assert api.request("POST", "/v1/network-policy:check", {}).details == {"field": "url"}


def test_a_new_profile_or_template_replaces_none(tenant):
    admin = tenant().admin
    profile = "/admin/api/v1/egress-profiles/shared"
    kept = admin.call("PUT", f"{profile}?if_absent=true", {"allow": [{"domain": "a.test"}]})
    assert admin.request("PUT", f"{profile}?if_absent=true", {}).status == 409
    assert admin.get("/admin/api/v1/egress-profiles") == [kept]
    admin.call("DELETE", profile)

    admin.call("POST", "/admin/api/v1/templates", {"name": "app"})
    for name in ("app", "docker"):
        path = f"/admin/api/v1/templates/{name}/builds?if_absent=true"
        assert admin.request("POST", path, {"dockerfile": "FROM base"}).status == 409
    assert admin.get("/admin/api/v1/builds")["data"] == []
    listed = {one["name"]: one["built_in"] for one in admin.get("/v1/templates?include_unbuilt=true")["data"]}
    assert listed.items() >= {"app": False, "base": True, "docker": True}.items()
    assert [one["name"] for one in admin.get("/v1/templates")["data"]] == ["app", "base"]
