"""The console's egress log, a sandbox's Network tab, and egress profiles. The guests only look up denied names."""

import re

import pytest
from client import eventually
from console_forms import cancel_once_made, control, expect_no_dialog, refusal_beside
from playwright.sync_api import expect

pytestmark = [pytest.mark.host, pytest.mark.slow]

PROFILES = "/admin/api/v1/egress-profiles"
LOOK_UP = """
import socket, sys
for name in sys.argv[1:]:
    try: socket.gethostbyname(name + ".")
    except OSError: pass
"""


def look_up(sandbox, *names):
    sandbox.sh(["python3", "-c", LOOK_UP, *names])
    eventually(lambda: sandbox.api.get(f"/v1/audit?sandbox_id={sandbox.id}&host={names[-1]}")["data"])


def own_policy(sandbox):
    return sandbox.api.get(f"{sandbox.path}/network-policy?own=true")["egress"]


def test_the_whole_log_is_searched_and_paged_and_its_filters_survive(console, tenant):
    page, admin = console.page, tenant().admin
    quiet, noisy = admin.create(name="quiet"), admin.create(name="crawler")
    look_up(quiet, "needle.example.test")
    look_up(noisy, *(f"host{number}.test" for number in range(70)))
    console.sign_in(admin.key)
    console.open("Egress log")
    rows = page.locator("tbody tr")
    expect(console.row("host69.test")).to_contain_text("crawler")
    assert rows.count() == 50 and console.row("needle").count() == 0
    console.look("egress")
    console.click("Older")
    expect(console.row("needle")).to_contain_text("quiet")
    console.click("Newer")
    expect(rows).to_have_count(50)
    console.click("Older")
    expect(rows).to_have_count(21)
    page.reload()
    expect(rows).to_have_count(21)

    page.get_by_label("Host", exact=True).fill("https://Needle.example.test:8443/path")
    expect(rows).to_have_text([re.compile("quiet.*needle")])
    page.get_by_label("Host", exact=True).fill("host6")
    page.get_by_label("Sandbox", exact=True).fill("craw")
    page.get_by_label("Decision").select_option("denied")
    expect(rows).to_have_count(11)
    console.open("crawler")
    console.see("Everything is denied")
    page.go_back()
    page.reload()
    expect(page.get_by_label("Sandbox", exact=True)).to_have_value("craw")
    expect(rows).to_have_count(11)
    page.get_by_label("Sandbox", exact=True).fill("quiet")
    console.see("No record matches")


def test_a_rule_that_is_still_blocked_gives_a_warning_that_names_the_cause(console, tenant):
    page, admin = console.page, tenant().admin
    deny = [{"domain": "admin.a.test"}, {"domain": "api.b.test", "methods": ["DELETE"]}]
    sandbox = admin.create(name="work", network_policy={"egress": {"default_action": "deny", "deny": deny}})
    look_up(sandbox, "www.a.test")
    console.sign_in(admin.key)
    console.open("Egress log")

    def allow(rule):
        console.click("Allow…", console.row("www.a.test"))
        console.submit("Add the rule", rule=rule)

    for rule, cause in (
        ("*.a.test", "deny admin.a.test"),
        ("*.b.test", "deny DELETE api.b.test"),
        ("10.1.0.0/16", "The platform"),
    ):
        allow(rule)
        expect(page.get_by_role("dialog", name="still blocked")).to_contain_text(cause)
        console.look("still-blocked")
        assert page.get_by_text("is now allowed").count() == 0
        console.click("Close")

    page.route("**/network-policy:check", lambda route: route.fulfill(status=503, json={"message": "away"}), times=1)
    allow("c.test")
    console.see("whether another blocks it is unknown")
    assert page.get_by_text("is now allowed").count() == 0
    allow("a..test")
    expect(refusal_beside(console, "rule")).to_contain_text(re.compile("^Rule must be a host name"))
    console.submit("Add the rule", rule="GET api.b.test/docs")
    console.see("GET api.b.test/docs is now allowed for work")
    assert len(own_policy(sandbox)["allow"]) == 5 and own_policy(sandbox)["deny"] == deny

    # Only a gateway learns where a name leads, so such a refusal is known from the record alone.
    log = admin.get("/v1/audit?kind=egress_denied")
    log["data"][0] |= {
        "rule": "platform",
        "reason": "www.a.test resolves only to addresses that are reserved, private or denied",
    }
    page.route("**/v1/audit?*", lambda route: route.fulfill(json=log))
    page.reload()
    allow("www.a.test")
    expect(page.get_by_role("dialog", name="still blocked")).to_contain_text("resolves only to addresses")
    assert page.get_by_text("is now allowed").count() == 0


def test_the_network_tab_shows_rules_by_request_and_a_suggested_policy(console, tenant):
    page, admin = console.page, tenant().admin
    allow = [{"domain": "api.a.test", "methods": ["GET", "HEAD"], "paths": ["/repos/*/issues", "/rate"]}]
    deny = [{"domain": "admin.a.test"}]
    header = {"header_name": "X-Team", "value": "research"}
    header_rule = {
        "rule_id": "team",
        "destination": {"exact_host": "api.a.test"},
        "credential_header_bindings": [header],
    }
    policy = {
        "egress": {"default_action": "deny", "allow": allow, "deny": deny},
        "network_credential_rules": [header_rule],
    }
    sandbox = admin.create(name="work", network_policy=policy)
    look_up(sandbox, "wanted.test")
    console.sign_in(admin.key)
    console.open("work")
    console.open("Network")
    console.see("GET, HEAD under /repos/*/issues, /rate")
    console.see("X-Team from a fixed value")
    expect(console.row("wanted.test")).to_contain_text("denied")
    console.look("network-tab")
    console.click("Suggest a policy")
    expect(page.get_by_role("dialog")).to_contain_text("wanted.test")
    console.look("suggestion")
    console.submit("Use these rules")
    expect(page.locator("dl")).to_contain_text("wanted.test")
    assert own_policy(sandbox) == {"default_action": "deny", "allow": [{"domain": "wanted.test"}], "deny": deny}


def test_profiles_are_made_edited_and_deleted(console, tenant):
    admin = tenant().admin
    odd = [{"ip": "2001:db8::1", "ports": [443]}, {"domain": "root.test", "paths": ["/"]}]
    admin.call("PUT", f"{PROFILES}/odd", {"allow": odd})
    console.sign_in(admin.key)
    console.open("Profiles")
    console.click("New profile")
    typed = "a.test, *.b.test:8443\r\n\r\nGET,HEAD api.c.test/v1 /status\n"
    console.submit("Create", name="odd", allow=typed, exempt="a.test")
    expect(refusal_beside(console, "name")).to_contain_text("already")
    console.submit("Create", name="tools", exempt="a..test")
    expect(refusal_beside(console, "exempt")).to_contain_text("Exemptions: entry 1 must be")
    console.look("profile-form")
    console.submit("Create", exempt="a.test")
    expect(console.row("tools")).to_contain_text("GET, HEAD under /v1, /status")
    console.look("profiles")
    assert admin.get(PROFILES)[1] == {
        "name": "tools",
        "allow": [
            {"domain": "a.test"},
            {"wildcard_domain": "*.b.test", "ports": [8443]},
            {"domain": "api.c.test", "methods": ["GET", "HEAD"], "paths": ["/v1", "/status"]},
        ],
        "tls_interception_exemptions": [{"domain": "a.test"}],
    }

    console.click("Edit", console.row("odd"))
    console.submit("Save", allow=control(console, "allow").input_value() + "\nnew.test")
    expect_no_dialog(console)
    assert admin.get(PROFILES)[0]["allow"] == [*odd, {"domain": "new.test"}]
    console.click("New profile")
    cancel_once_made(console, "PUT", "**/egress-profiles/*", "Create", name="unwanted")
    for name in ("odd", "tools"):
        console.click("Delete", console.row(name))
        console.submit("Delete")
        expect_no_dialog(console)
    console.see("No egress profiles")
    assert admin.get(PROFILES) == []
