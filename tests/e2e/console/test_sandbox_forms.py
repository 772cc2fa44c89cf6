"""The console's forms that make sandboxes, forks, snapshots and volumes, and cancelling them."""

import re

import pytest
from client import Sandbox, eventually
from playwright.sync_api import expect

pytestmark = [pytest.mark.host, pytest.mark.slow]

CREATE = re.compile(r"/v1/sandboxes(\?queue_timeout=.*)?$")


def field(console, name):
    return console.page.get_by_role("dialog").locator(f"[name={name}]")


def refusal(console, name):
    return field(console, name).locator("..").get_by_role("alert")


def unfold(console, title):
    console.page.get_by_role("dialog").locator("summary", has_text=title).click()


def add_row(console, name, *values):
    field(console, name).get_by_role("button", name="Add a").click()
    cells = field(console, name).locator(".row").last.locator("input, select, textarea")
    for cell, value in zip(cells.all(), values, strict=False):
        (cell.select_option if cell.evaluate("cell => cell.tagName") == "SELECT" else cell.fill)(value)


def waiting_requests(api):
    return int(re.search(r"^berth_waiting_requests (\d+)", api.request("GET", "/metrics").body.decode(), re.M)[1])


def submit_and_hold(console, url, verb, **fields):
    """Gives a function that lets the form's request go on to the server, and waits for the request that undoes it."""
    page, held = console.page, []

    def hold(route):
        held.append(route)
        page.evaluate("window.held = true")

    def release():
        with page.expect_response(lambda reply: reply.request.method == "DELETE" or ":delete" in reply.url) as undoing:
            held[0].continue_()
        assert undoing.value.ok

    page.route(url, hold, times=1)
    console.submit(verb, **fields)
    page.wait_for_function("() => window.held")
    return release


@pytest.mark.parametrize("how", ["Cancel", "Escape", "Back"])
def test_a_cancelled_create_makes_nothing_and_no_page_jumps(console, api, how):
    page = console.page
    console.sign_in(api.key)
    console.open("Volumes")
    console.open("Sandboxes")
    console.click("New sandbox")
    release = submit_and_hold(console, CREATE, "Create", name="unwanted")
    {"Cancel": lambda: console.click(how), "Escape": lambda: page.keyboard.press(how), "Back": page.go_back}[how]()
    expect(page.get_by_role("dialog")).to_have_count(0)
    place = page.url
    release()
    eventually(lambda: api.sandboxes() == [], 120)
    console.see("No volumes" if how == "Back" else "No sandboxes")
    assert page.url == place


def test_a_create_that_is_cancelled_while_it_starts_is_undone_before_signing_out(console, api):
    page = console.page
    console.sign_in(api.key)
    console.click("New sandbox")
    page.route("**/v1/operations/*", lambda _: None)
    console.submit("Create")
    console.see("Starting")
    assert len(api.sandboxes()) == 1
    held = []
    page.route("**/v1/sandboxes/sbx_*", lambda route: held.append(route))
    with page.expect_request(lambda request: request.method == "DELETE"):
        console.click("Cancel")
    console.click("Sign out")
    console.see("Signing out…")
    assert page.evaluate("sessionStorage.getItem('berth-key')") is None
    held[0].continue_()
    expect(page.get_by_label("API key")).to_be_visible()
    eventually(lambda: api.sandboxes() == [], 120)


def test_a_create_whose_answer_is_lost_makes_one_sandbox(console, api):
    console.sign_in(api.key)
    console.click("New sandbox")
    console.page.route(CREATE, lambda route: (route.fetch(), route.abort()), times=1)
    console.submit("Create", name="once")
    expect(console.page.get_by_role("heading", level=1)).to_have_text("once running")
    assert len(api.sandboxes()) == 1


def test_a_create_says_what_room_it_waits_for_and_can_leave_the_queue(console, api, tenant):
    acme, page = tenant(quota={"sandboxes": 1}), console.page
    blocker = acme.admin.create()
    console.sign_in(acme.key().key)
    console.click("New sandbox")
    unfold(console, "waiting")
    field(console, "patience").select_option(label="Do not wait")
    console.submit("Create", name="unwanted")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("quota")
    field(console, "patience").select_option("10m")
    console.submit("Create")
    expect(page.locator(".waiting")).to_contain_text(re.compile("Waiting for room.*quota"))
    eventually(lambda: waiting_requests(api) == 1)
    console.look("create-waiting")
    with page.expect_response(lambda reply: reply.status == 429):
        console.click("Cancel")
    eventually(lambda: waiting_requests(api) == 0)

    console.click("New sandbox")
    console.submit("Create", name="wanted")
    console.see("Waiting for room")
    blocker.delete()
    expect(page.get_by_role("heading", level=1)).to_have_text("wanted running")
    assert [one.info()["name"] for one in acme.admin.sandboxes()] == ["wanted"]


def test_a_create_that_got_its_room_just_before_the_cancel_is_undone(console, tenant):
    acme, page = tenant(quota={"sandboxes": 1}), console.page
    blocker, held = acme.admin.create(), []
    console.sign_in(acme.key().key)
    console.click("New sandbox")
    page.route(
        "**/v1/sandboxes?queue_timeout=10m", lambda route: (held.append(route), page.evaluate("window.held = 1"))
    )
    console.submit("Create")
    page.wait_for_function("() => window.held")
    blocker.delete()
    made = held[0].fetch().json()["sandbox_id"]
    with page.expect_response(lambda reply: reply.request.method == "DELETE" and made in reply.url):
        console.click("Cancel")
    eventually(lambda: acme.admin.sandboxes() == [], 120)


def test_a_built_in_templates_first_build_is_shown_and_can_be_left(console, tenant):
    # The quota holds the build back, which would otherwise fetch packages.
    acme, page = tenant(quota={"vcpu": 2}), console.page
    blockers = {acme.admin.create().id, acme.admin.create().id}
    builds = "/admin/api/v1/templates/docker/builds"
    console.sign_in(acme.key().key)
    console.click("New sandbox")
    field(console, "template").select_option(label="docker (built on first use)")
    console.submit("Create")
    try:
        expect(page.locator(".waiting")).to_contain_text(re.compile("Building docker for its first use.*quota of vcpu"))
        console.look("create-building")
        with page.expect_event("requestfailed", lambda request: request.method == "POST"):
            console.click("Cancel")
    finally:
        for build in acme.admin.get(builds)["data"]:
            acme.admin.call("POST", f"{builds}/{build['job_id']}:cancel")
            list(acme.admin.stream("GET", f"{builds}/{build['job_id']}/logs"))
    assert {one.id for one in acme.admin.sandboxes()} == blockers


@pytest.mark.parametrize("what", ["fork", "snapshot", "volume"])
def test_a_cancelled_fork_snapshot_or_volume_makes_nothing(console, api, what):
    console.sign_in(api.key)
    kept = [] if what == "volume" else [api.create(name="work").id]
    if what == "fork":
        console.click("Fork")
        release = submit_and_hold(console, re.compile(":fork"), "Fork", count="2")
    elif what == "snapshot":
        console.page.goto(f"{console.url}/console#/sandboxes/{kept[0]}/snapshots")
        console.click("Take a snapshot")
        release = submit_and_hold(console, f"**/{kept[0]}/snapshots", "Take")
    else:
        console.open("Volumes")
        console.click("New volume")
        release = submit_and_hold(console, "**/v1/volumes", "Create", name="data")
    console.click("Cancel")
    release()
    eventually(lambda: [one.id for one in api.sandboxes()] == kept, 120)
    assert api.get("/v1/snapshots")["data"] == api.get("/v1/volumes")["volumes"] == []


def test_a_delete_cannot_be_cancelled_and_moves_no_page_that_was_opened_meanwhile(console, api):
    page, held = console.page, []
    api.operate("POST", "/v1/sandboxes", {"name": "old", "template": "absent"})
    console.sign_in(api.key)
    console.open("old")
    console.see("It has no disk")
    console.click("Delete")
    page.route(
        "**/v1/sandboxes/sbx_*",
        lambda route: held.append(route) if route.request.method == "DELETE" else route.fallback(),
    )
    console.submit("Delete")
    console.see("can no longer be cancelled")
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Cancel")).to_be_disabled()
    page.goto(f"{console.url}/console#/volumes")
    console.see("No volumes")
    with page.expect_request_finished(lambda request: request.method == "DELETE"):
        held[0].continue_()
    page.wait_for_event("response", lambda reply: "/v1/volumes" in reply.url)
    assert page.url.endswith("#/volumes") and api.sandboxes() == []


def test_a_refusal_stands_beside_its_field_in_the_forms_words(console, api):
    console.sign_in(api.key)
    console.click("New sandbox")
    for name, value, words in [
        ("memory", "1", "^Memory must be between"),
        ("vcpu", "999", "^vCPUs must be"),
        ("name", "n" * 300, "^Name "),
        ("allow", "example.com:port", "is not a rule such as"),
        ("allow", "example.com a..b", "^Hosts that it may reach: entry 2 "),
    ]:
        console.submit("Create", **{name: value})
        expect(refusal(console, name)).to_have_text(re.compile(words))
        expect(field(console, name)).to_be_focused()
        field(console, name).fill("")
        expect(console.page.get_by_role("alert")).to_have_count(0)

    unfold(console, "profiles")
    console.submit("Create", profiles="absent")
    expect(refusal(console, "profiles")).to_contain_text("absent")
    field(console, "profiles").fill("")
    unfold(console, "Variables")
    add_row(console, "env", "name.1", "x")
    unfold(console, "Variables")
    console.submit("Create")
    expect(refusal(console, "env")).to_contain_text("“name.1” is not a variable name")
    expect(refusal(console, "env")).to_be_in_viewport()
    console.look("create-refused")
    add_row(console, "env", "name.1", "y")
    console.submit("Create")
    expect(refusal(console, "env")).to_have_text("“name.1” is given twice")
    assert api.sandboxes() == []


def test_a_create_that_fails_leaves_no_record_behind(console, api):
    api.build("brief", dockerfile="FROM base\nENV A=1\n")
    console.sign_in(api.key)
    console.click("New sandbox")
    field(console, "template").select_option("brief")
    api.call("DELETE", "/admin/api/v1/templates/brief")
    console.submit("Create")
    expect(refusal(console, "template")).to_contain_text("brief")
    eventually(lambda: api.sandboxes() == [])


def test_the_create_form_sets_everything_and_the_details_show_it(console, tenant):
    acme, page = tenant(), console.page
    api = acme.admin
    api.call("POST", "/v1/secrets", {"name": "prod-token", "value": "never shown", "hosts": ["api.example.com"]})
    api.call("PUT", "/admin/api/v1/egress-profiles/mirrors", {"allow": [{"domain": "mirror.example.com"}]})
    volume = api.call("POST", "/v1/volumes", {"name": "data", "size_mib": 64})["volume_id"]
    console.sign_in(api.key)
    console.click("New sandbox")
    expect(field(console, "name")).to_be_focused()
    console.look("create-empty")
    for title in ("Secrets", "Volumes", "Variables", "Idle"):
        unfold(console, title)
    add_row(console, "secrets", "prod-token", "API_TOKEN")
    add_row(console, "volumes", volume, "/data", "read_only")
    console.look("create-rows")
    add_row(console, "env", "NOTE", "two\n lines é")
    add_row(console, "env")
    add_row(console, "metadata", " run ", "42")
    field(console, "idle").select_option("delete")
    console.look("create-more")
    console.submit("Create", name="full", profiles="mirrors", idleTimeout="2h")
    expect(page.get_by_role("heading", level=1)).to_have_text("full running", timeout=240_000)

    (sandbox,) = api.sandboxes()
    info = sandbox.info()
    assert (info["secrets"], info["egress_profiles"]) == ({"API_TOKEN": "prod-token"}, ["mirrors"])
    assert (info["metadata"], info["idle_timeout"], info["idle_action"]) == ({"run": "42"}, "7200s", "delete")
    assert api.get(f"/v1/volumes/{volume}")["readers"] == [sandbox.id]
    assert sandbox.sh('test -n "$API_TOKEN" && mountpoint -q /data && echo "$NOTE"') == "two\n lines é"
    console.open("Details")
    for fact in ("prod-token as $API_TOKEN", "data at /data, read only", "Delete after 2h without access", "mirrors"):
        expect(page.locator("dl")).to_contain_text(fact)
    console.look("details-full")
    console.open("data")
    expect(console.row("data")).to_contain_text(re.compile("attached.*full.*read only"))


def test_forks_get_names_variables_and_metadata_of_their_own(console, api):
    parent = api.create(name="work", metadata={"run": "42"})
    console.sign_in(api.key)
    console.click("Fork")
    console.submit("Fork", count="101")
    expect(refusal(console, "count")).to_contain_text("100")
    unfold(console, "What differs")
    add_row(console, "env", "SEED", "seed-{n}")
    add_row(console, "metadata", "role", "trial")
    field(console, "count").fill("2")
    console.look("fork")
    console.submit("Fork", name="try")
    console.open("Show the 2 forks")
    expect(console.page.locator(".tree li li strong")).to_have_text(["try-1", "try-2"])
    for number in (1, 2):
        (info,) = api.get(f"/v1/sandboxes?name=try-{number}")["data"]
        assert (info["parent_id"], info["metadata"]) == (parent.id, {"run": "42", "role": "trial"})
        assert Sandbox(api, info["id"]).sh("echo $SEED") == f"seed-{number}"
