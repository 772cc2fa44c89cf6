"""A new user's way through the web console, in Chromium."""

import os
import re
from pathlib import Path

import pytest
from client import Sandbox, eventually
from console_page import MARKUP
from playwright.sync_api import expect

pytestmark = pytest.mark.host


def test_signing_in_creating_typing_forking_and_allowing_what_was_denied(console, api):
    page = console.page
    console.sign_in("e2b_wrong")
    console.see("The API key is not valid")
    console.look("sign-in")
    console.sign_in(f" {api.key} ")
    console.see("No sandboxes")
    console.look("empty")

    console.click("New sandbox")
    console.submit("Create", name="work", memory="1")
    console.see("Memory must be between")
    console.look("create")
    console.submit("Create", memory="", allow="kept.test:80,8080, *.kept.test")
    expect(page.locator(".xterm-rows")).to_contain_text("$")
    (work,) = api.sandboxes()
    console.type("X=kept; echo $((6 * 7)) é | tee answer", "42 é")
    console.type("curl -sS https://denied.test/", "Could not resolve host")
    console.type(f"echo '{MARKUP}' $((1 + 1))", f"{MARKUP} 2")
    console.look("terminal")
    page.reload()
    expect(page.locator(".xterm-rows")).to_contain_text("42 é")
    console.type("echo $X-$((COLUMNS > 100))", "kept-1")
    page.keyboard.press("Shift+Tab")
    expect(page.get_by_role("link", name="Details")).to_be_focused()

    console.click("Fork")
    console.submit("Fork")
    console.see("Forked work.")
    (fork,) = (one for one in api.sandboxes() if one.id != work.id)
    assert fork.read("answer").decode() == "42 é\n"
    page.get_by_label("Tabs").get_by_role("link", name="Snapshots").click()
    console.click("Take a snapshot")
    console.submit("Take", label="before")
    expect(page.locator(".tree li li")).to_have_text([re.compile("before"), re.compile(fork.id[-8:])])
    console.look("snapshots")

    console.open("Egress log")
    expect(console.row("denied.test").first).to_contain_text("denied")
    console.look("egress")
    api.call("PUT", "/admin/api/v1/egress-profiles/shared", {"allow": [{"domain": "profile.test"}]})
    work.patch(egress_profiles=["shared"])
    console.click("Allow…", console.row("denied.test"))
    console.submit("Add the rule")
    console.see("denied.test is now allowed")
    assert api.get(f"{work.path}/network-policy?own=true")["egress"]["allow"] == [
        {"domain": "kept.test", "ports": [80, 8080]},
        {"wildcard_domain": "*.kept.test"},
        {"domain": "denied.test"},
    ]
    api.call("DELETE", "/admin/api/v1/egress-profiles/shared")

    console.open("Sandboxes")
    console.click("Suspend", console.row(fork.id[-8:]))
    expect(console.row(fork.id[-8:])).to_contain_text("suspended")
    other = api.create(name=MARKUP)
    expect(console.row(MARKUP)).to_contain_text("running")
    console.look("sandboxes")
    console.click("Delete", console.row(MARKUP))
    console.submit("Delete")
    expect(console.row(MARKUP)).to_have_count(0)
    assert api.request("GET", other.path).status == 404


@pytest.mark.slow
def test_a_sandboxs_files_charts_and_console(console, api, scratch):
    page, sandbox = console.page, api.create(name="work", metadata={"note": MARKUP})
    sandbox.put(f"project/{MARKUP}.html", MARKUP.encode())
    sandbox.sh(r"printf odd >project/$'\xff'; ln -s project link")
    sandbox.sh(["sh", "-c", 'echo "$0" >/dev/console', MARKUP], user="root")
    console.sign_in(api.key)
    console.open("work")
    console.open("Files")
    console.click("link")
    console.click(f"{MARKUP}.html")
    expect(page.get_by_role("dialog").locator("pre")).to_have_text(MARKUP)
    console.look("preview")
    page.keyboard.press("Escape")
    with page.expect_download() as download:
        console.click("Download", console.row(r"\xff"))
    assert Path(download.value.path()).read_bytes() == b"odd"
    (scratch / "a #?.bin").write_bytes(content := os.urandom(100_000))
    with page.expect_file_chooser() as chooser:
        console.click("Upload")
    chooser.value.set_files(scratch / "a #?.bin")
    expect(console.row("a #?.bin")).to_be_visible()
    assert sandbox.read("project/a #?.bin") == content
    console.look("files")

    console.open("Usage")
    sandbox.exec("while :; do :; done", timeout="4s")
    points = page.locator("polyline").first.get_attribute("points").split()
    assert min(float(point.split(",")[1]) for point in points) < 95
    console.look("usage")
    console.open("Network")
    console.see("Nothing here yet")
    console.look("network")
    console.open("Details")
    expect(page.locator("pre")).to_contain_text(MARKUP)
    console.click("Theme")
    console.look("details")
    console.open("Terminal")
    console.see("Connected.")
    console.click("Suspend")
    console.see("The sandbox is suspended")
    console.look("suspended")
    console.click("Wake")
    expect(page.locator(".xterm-rows")).to_contain_text("$")
    page.keyboard.type("exit 3\n")
    console.see("The shell has ended with code 3")
    assert page.locator("html").get_attribute("data-theme") == "dark"


def test_a_guests_page_cannot_act_in_the_consoles_origin(console, api):
    made = api.call("POST", "/v2/sandboxes", {"templateID": "base"})
    sandbox = Sandbox(api, api.sandboxes()[0].id)
    script = (
        "let seen; try { seen = sessionStorage.length } catch { seen = 'refused' } document.title = `${origin} ${seen}`"
    )
    sandbox.put("index.html", f"<script>{script}</script>".encode())
    sandbox.sh("python3 -m http.server 8000 >/dev/null 2>&1 &")
    eventually(lambda: sandbox.exec("curl -s localhost:8000").code == 0, 120)
    console.sign_in(api.key)
    expect(console.row("running")).to_be_visible()

    attach = sandbox.session("port", port=8000, protocol="http")["attach"]
    console.page.set_extra_http_headers({"X-Berth-Token": attach["token"]})
    console.page.goto(console.url + attach["url"])
    assert console.page.title() == "null refused"

    elsewhere = console.page.context.new_page()
    origin = console.url.replace("127.0.0.1", f"8000-{made['sandboxID']}.localhost")
    elsewhere.goto(origin)
    assert elsewhere.title() == f"{origin} 0"
    assert (
        elsewhere.evaluate("url => fetch(url).then(() => 'read', () => 'refused')", f"{console.url}/console")
        == "refused"
    )
    assert "frame-ancestors 'none'" in api.request("GET", "/console").headers["Content-Security-Policy"]

    naming = {
        "E2b-Sandbox-Id": made["sandboxID"],
        "E2b-Sandbox-Port": "49983",
        "X-Access-Token": made["envdAccessToken"],
    }
    file = api.request("GET", "/files?path=index.html", headers=naming | {"Authorization": None})
    assert file.status == 200 and file.headers["Content-Type"] == "application/octet-stream"
    assert (file.headers["Content-Security-Policy"], file.headers["X-Content-Type-Options"]) == ("sandbox", "nosniff")
