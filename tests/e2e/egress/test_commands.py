"""The commands for policies, secrets and the audit log, and what the API makes of a policy."""

import json
import subprocess

import pytest
from internet import A

from guest import binding, policy, to
from server import BERTH, CLEAN_ENVIRONMENT, run_cli


def out(result, code=0):
    assert result.returncode == code, result
    return result.stdout.decode().strip()


def test_run_takes_rules_and_a_secret_and_audit_says_what_happened(server, internet, tmp_path):
    out(server.cli("secret", "set", "API_KEY", "--host", "a.test", "--rate-limit", "9/m", input=b"piped-value\n"))
    script = f'curl -s -H "X-Api-Key: $API_KEY" https://a.test; curl -s --resolve x.test:80:{A} http://x.test/a?b'
    printed = out(
        server.cli("run", "--allow", "*.test", "--deny", "x.test", "--secret", "API_KEY", "--", "sh", "-c", script)
    )
    assert printed == "okBerth's gateway refused this request: x.test:80 is denied\nRule: deny x.test"
    assert [request["x-api-key"] for request in internet.take()] == ["piped-value"]
    lines = out(server.cli("audit", "-n", "1", "--kind", "egress_denied")).splitlines()
    assert [line.split(" ", 2)[2] for line in lines] == [
        "egress_denied http GET x.test:80/a [deny x.test] x.test:80 is denied"
    ]

    (tmp_path / "value").write_bytes(b"\xef\xbb\xbffiled-value\r\n")
    out(server.cli("secret", "set", "API_KEY", "--file", tmp_path / "value"))
    (listed,) = json.loads(out(server.cli("secret", "ls", "--json")))
    assert (listed["version"], listed["hosts"], listed["rate_limit"]) == (2, ["a.test"], {"requests": 9, "per": "60s"})
    out(server.cli("create", "--name", "work", "--secret", "KEY=API_KEY"))
    out(server.cli("policy", "set", "work", "--allow", "a.test:80,443,b.test", "--secret", "KEY=API_KEY"))
    assert json.loads(out(server.cli("policy", "show", "work")))["egress"]["allow"] == [
        to("a.test", 80, 443),
        to("b.test"),
    ]
    assert out(server.cli("exec", "work", "--", "sh", "-c", 'curl -s -H "X-Api-Key: $KEY" https://a.test')) == "ok"
    assert [request["x-api-key"] for request in internet.take()] == ["filed-value"]
    out(server.cli("secret", "rm", "API_KEY"))
    assert b"has no secret 'API_KEY'" in server.cli("secret", "rm", "API_KEY").stderr


def test_a_value_is_never_taken_as_an_argument_or_printed(server):
    for arguments in (["name", "hunter2"], ["name=hunter2"]):
        refusal = server.cli("secret", "set", *arguments, "--host", "a.test", input=b"")
        assert refusal.returncode == 2 and b"never an argument" in refusal.stderr and b"hunter2" not in refusal.stderr
    assert (
        b"not UTF-8" in server.cli("secret", "set", "name", "--host", "a.test", input="value".encode("utf-16")).stderr
    )


def test_audit_follows_across_a_restart(server, launch):
    guest = launch()
    assert guest.status("http://first.test/", to=A) == 403
    command = [BERTH, "audit", guest.id, "--follow", "--json", "--kind", "egress_denied"]
    with subprocess.Popen(command, env=CLEAN_ENVIRONMENT | server.environment, stdout=subprocess.PIPE) as follower:
        try:
            assert json.loads(follower.stdout.readline())["host"] == "first.test"
            server.restart()
            assert guest.status("http://second.test/", to=A) == 403
            assert json.loads(follower.stdout.readline())["host"] == "second.test"
        finally:
            follower.kill()


def test_policy_check_explains_a_decision_and_sends_nothing(server, store, internet, tmp_path):
    store()
    file = tmp_path / "policy.json"
    rules = policy(
        "*.test", to("b.test", 22, protocol="tcp"), deny=["evil.test"], rules=[binding("token", path_prefix="/v1")]
    )
    file.write_bytes(b"\xef\xbb\xbf" + json.dumps(rules, indent=2).replace("\n", "\r\n").encode())
    for url, code, explanation in [
        (
            "https://A.test/v1/x?y",
            0,
            "allowed by the rule: allow *.test\neach request is checked\nthe credential rule rule applies",
        ),
        ("http://evil.test", 3, "denied by the rule: deny evil.test\nevil.test:80 is denied"),
        ("a.test:8443", 3, "denied by the rule: default_action deny\nno rule allows a.test:8443"),
        (
            "tcp://b.test:22",
            0,
            "allowed by the rule: allow tcp://b.test:22\nbytes are relayed unread, and get no secret",
        ),
    ]:
        assert out(server.cli("policy", "check", "--policy", file, url), code) == explanation
    out(server.cli("profile", "set", "extra", "--allow", "c.example"))
    assert "profile extra: allow c.example" in out(server.cli("policy", "check", "--profile", "extra", "c.example"))
    out(server.cli("profile", "rm", "extra"))
    assert internet.queries == internet.connections == []


@pytest.mark.parametrize(
    ("rules", "field"),
    [
        ({"egress": {"default_action": "deny", "alow": []}}, "egress.alow"),
        (policy(tls_intercept="off"), "tls_intercept"),
        (policy({"domain": "a.test", "ip": A}), "egress.allow[0]"),
        (policy({"domain": "*.a.test"}), "egress.allow[0].domain"),
        (policy({"wildcard_domain": "*"}), "egress.allow[0].wildcard_domain"),
        (policy({"cidr": f"{A}/33"}), "egress.allow[0].cidr"),
        (policy({"domain": "a.test", "ports": []}), "egress.allow[0].ports"),
        (policy(to("a.test", 0)), "egress.allow[0].ports[0]"),
        (policy(to("a.test", 53, protocol="udp")), "egress.allow[0]"),
        (policy(to("a.test", protocol="tcp")), "egress.allow"),
        (policy(rules=[binding("t")], tls_interception="off"), "network_credential_rules"),
        (
            policy(rules=[binding("t", header="Host")]),
            "network_credential_rules[0].credential_header_bindings[0].header_name",
        ),
        (
            policy(rules=[binding("t", format="{}\r\nX: y")]),
            "network_credential_rules[0].credential_header_bindings[0].format",
        ),
        (policy(rules=[binding("t", methods=["TRACE"])]), "network_credential_rules[0].supported_http_methods[0]"),
        (policy(rules=[binding("t", path_prefix="/a/../b")]), "network_credential_rules[0].destination.path_prefix"),
    ],
)
def test_a_bad_policy_is_refused_by_its_field(api, rules, field):
    refusal = api.request("POST", "/v1/sandboxes", {"network_policy": rules})
    assert refusal.status in (400, 422) and refusal.details["field"] == f"network_policy.{field}"


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--resolver", "dns.test"),
        ("--open-ranges", "169.254.0.0/16"),
        ("--upstream-ca", "/dev/null"),
        ("--upstream-proxy", "ftp://me:hunter2@a.test:1"),
    ],
)
def test_a_bad_network_setting_is_named(scratch, flag, value):
    refusal = run_cli("serve", "--data-dir", scratch / "data", "--listen", "127.0.0.1:0", flag, value)
    assert refusal.returncode == 1 and flag[2:].encode() in refusal.stderr and b"hunter2" not in refusal.stderr
