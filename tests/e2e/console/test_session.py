"""Signing in and out of the console, and its menu."""

import pytest
from console_page import DESKTOP, PHONE
from playwright.sync_api import expect

pytestmark = [pytest.mark.host, pytest.mark.slow]

OUTAGE = {"status": 503, "json": {"code": "service_unavailable", "message": "the database is away"}}


@pytest.mark.parametrize("fault", ["503", "unreachable"])
def test_a_reload_during_an_outage_stays_signed_in(console, api, fault):
    page = console.page
    console.sign_in(api.key)
    console.open("Volumes")
    console.see("No volumes")
    page.route("**/v1/**", lambda route: route.fulfill(**OUTAGE) if fault == "503" else route.abort())
    for _ in range(2):
        page.reload()
        console.see("The database is away" if fault == "503" else "The server does not answer")
        console.see("You are still signed in")
    console.look("outage")
    with page.expect_request("**/v1/me"):
        console.click("Try again")
    page.unroute("**/v1/**")
    console.see("No volumes")


def test_a_reload_with_a_revoked_key_signs_out(console, tenant):
    acme, page = tenant(), console.page
    member = acme.key()
    console.sign_in(member.key)
    console.see("No sandboxes")
    page.goto(f"{console.url}/healthz")
    acme.admin.call("DELETE", f"{acme.path}/api-keys/{member.record['id']}")
    page.goto(f"{console.url}/console")
    expect(page.get_by_label("API key")).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("API key")
    assert page.evaluate("sessionStorage.length") == 0


def test_signing_out_leaves_nothing_of_the_last_user(console, api, tenant):
    page, other = console.page, tenant().key()
    api.operate("POST", "/v1/sandboxes", {"name": "private-plan", "template": "absent"})
    console.sign_in(api.key)
    page.get_by_label("Search").fill("private")
    console.click("Delete", console.row("private-plan"))
    console.click("Cancel")
    page.get_by_label("Select private-plan").check()
    console.click("Suspend selected")
    console.submit("Suspend")
    console.see("1 was not in memory")

    console.click("Sign out")
    expect(page.get_by_label("API key")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0 and "private" not in page.url + page.content()
    page.get_by_label("API key").fill(other.key)
    page.keyboard.press("Enter")
    console.see("No sandboxes")
    assert "private" not in page.url + page.content() and "not in memory" not in page.content()


def test_the_menu_reaches_every_page_on_a_phone(console, api):
    page = console.page
    console.sign_in(api.key)
    console.see("No sandboxes")
    links = page.get_by_role("navigation", name="Pages").get_by_role("link")
    titles = links.all_inner_texts()
    assert {"Sandboxes", "Snapshots", "Volumes", "API reference"} < set(titles)
    page.set_viewport_size(PHONE)
    for title in reversed(titles):
        expect(links).to_have_count(0)
        assert page.locator("main").bounding_box()["y"] < 70
        console.click("Menu")
        expect(links.filter(has_text=title)).to_be_in_viewport(ratio=1)
        console.open(title)
        expect(page).to_have_title(f"{title} · Berth")
    console.click("Menu")
    console.look("menu")
    page.set_viewport_size(DESKTOP | {"height": 400})
    console.click("Sign out")
    expect(page.get_by_label("API key")).to_be_visible()
