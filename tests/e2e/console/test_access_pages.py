"""The console's pages of keys and organizations."""

from datetime import UTC, datetime, timedelta

import pytest
from client import Api
from console_forms import cancel_once_made, control, expect_no_dialog, refusal_beside
from playwright.sync_api import expect
from tenants import ORGS

pytestmark = [pytest.mark.host, pytest.mark.slow]


def copy_new_key(console):
    console.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    console.click("Copy", console.page.get_by_role("dialog"))
    console.see("Copied")
    console.look("new-key")
    console.click("Close")
    return Api(console.url, console.page.evaluate("navigator.clipboard.readText()"))


def test_a_key_with_a_scope_and_an_end_is_copied_and_revoked(console, tenant):
    acme = tenant()
    console.sign_in(acme.admin.key)
    console.open("Keys")
    console.click("New key")
    control(console, "surface").select_option("native")
    console.submit("Create", name="ci", scope="/team/ci", expiry="a month", rate="50")
    expect(refusal_beside(console, "expiry")).to_contain_text("Lifetime must be")
    console.look("key-form")
    console.submit("Create", expiry="30d")
    client = copy_new_key(console)
    key = client.get("/v1/me")["api_key"]
    assert (key["scope"], key["allowed_surfaces"], key["requests_per_second"]) == ("/team/ci", ["native"], 50)
    assert abs(datetime.fromisoformat(key["expires_at"]) - datetime.now(UTC) - timedelta(30)) < timedelta(hours=1)
    assert client.key not in console.page.content()

    console.click("New key")
    cancel_once_made(console, "POST", "**/api-keys", "Create", name="unwanted")
    expect(console.row("unwanted")).to_contain_text("revoked")
    console.look("keys")
    console.click("Revoke", console.row("/team/ci"))
    console.submit("Revoke")
    expect(console.row("/team/ci")).to_contain_text("revoked")
    assert client.request("GET", "/v1/me").status == 401


def test_a_reader_is_offered_nothing_more_and_is_signed_out_once_revoked(console, tenant):
    page, acme = console.page, tenant()
    reader = acme.key("read_only")
    console.sign_in(reader.key)
    console.see("No sandboxes")
    assert page.get_by_role("button", name="New sandbox").count() == 0
    for name in ("Keys", "Pools", "Profiles", "Organizations", "Nodes"):
        assert page.get_by_role("link", name=name).count() == 0
    page.goto(f"{console.url}/console#/keys")
    console.see("Your key cannot see this")
    page.goto(f"{console.url}/console#/sandboxes/..%2Fme")
    console.see("There is no such page")
    console.open("Secrets")
    console.see("No secrets")
    assert page.get_by_role("button", name="New secret").count() == 0
    acme.admin.call("DELETE", f"{acme.path}/api-keys/{reader.record['id']}")
    expect(page.get_by_label("API key")).to_be_visible()


def test_an_operator_makes_limits_and_deletes_an_organization(console, api):
    page = console.page
    console.sign_in(api.key)
    console.open("Organizations")
    console.click("New organization")
    console.submit("Create", name="default", sandboxes="20", storage="4096", paths="secret/data/agents")
    expect(refusal_beside(console, "paths")).to_contain_text("Paths in secret stores: entry 1 must be vault:PATH")
    console.submit("Create", paths="vault:secret/data/agents\r\n")
    expect(refusal_beside(console, "name")).to_contain_text("already")
    console.look("organization-form")
    console.submit("Create", name="globex")
    console.click("New key")
    control(console, "role").select_option("admin")
    console.submit("Create", name="owner")
    owner = copy_new_key(console)
    volume = owner.call("POST", "/v1/volumes", {"name": "data", "size_mib": 1024})["volume_id"]
    console.see("1 GiB of 4 GiB")
    console.click("Edit limits")
    console.submit("Save", sandboxes="", vcpu="0")
    expect_no_dialog(console)
    console.look("organization")
    org = owner.get("/v1/me")["org"]
    assert org["quota"] == {"sandboxes": None, "vcpu": 0, "memory_mib": None, "storage_mib": 4096}
    assert (org["name"], org["secret_paths"], org["registries"]) == (
        "globex",
        ["vault:secret/data/agents"],
        ["docker.io"],
    )

    console.open("← Organizations")
    expect(console.row("globex")).to_contain_text("1 GiB of 4 GiB")
    console.look("organizations")
    console.click("New organization")
    cancel_once_made(console, "POST", "**/orgs", "Create", name="unwanted")
    console.open("globex")
    console.click("Delete")
    console.submit("Delete")
    expect(page.get_by_role("dialog")).to_contain_text("still has volumes")
    owner.call("DELETE", f"/v1/volumes/{volume}")
    console.submit("Delete")
    expect(console.row("default")).to_be_visible()
    assert [one["name"] for one in api.get(ORGS)] == ["default"]


def test_an_admin_sees_only_their_own_quota_and_usage(console, api, tenant):
    page, acme = console.page, tenant(quota={"storage_mib": 512})
    acme.admin.call("POST", "/v1/volumes", {"name": "data", "size_mib": 128})
    console.sign_in(acme.admin.key)
    console.open("Organizations")
    console.see("128 MiB of 512 MiB")
    console.look("own-organization")
    assert acme.usage["storage_mib"] == 128 and page.locator("main").get_by_role("button").count() == 0
    page.goto(f"{console.url}/console#/organizations/{api.get('/v1/me')['org']['id']}")
    console.see("There is no organization")
