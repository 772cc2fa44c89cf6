"""A sandbox's page in the console, in each state."""

import re

import pytest
from playwright.sync_api import expect

pytestmark = [pytest.mark.host, pytest.mark.slow]


def open_page(console, api, sandbox_id, tab=""):
    console.sign_in(api.key)
    console.see("Sign out")
    console.page.goto(f"{console.url}/console#/sandboxes/{sandbox_id}/{tab}")


def verbs(console):
    return console.page.locator(".heading button")


def refusals(page):
    refused = []
    page.on("response", lambda reply: reply.ok or refused.append(reply.url))
    return refused


def test_each_state_has_its_verbs_and_no_tab_wakes_the_sandbox_or_is_refused(console, api):
    app = {"name": "web", "command": ["sh", "-c", "echo listening; exec sleep 3600"]}
    steps = [{"set_runtime": {"schema_version": 2, "apps": [app]}}]
    api.build("app", recipe={"origin": {"from_template": {"base": "base"}}, "steps": steps})
    page, sandbox = console.page, api.create(name="work", template="app", idle_timeout="1h")
    refused = refusals(page)
    open_page(console, api, sandbox.id, "details")
    expect(verbs(console)).to_have_text(["Pause", "Suspend", "Fork", "Stop", "Delete"])
    expect(console.row("web")).to_contain_text("running")
    console.click("Output")
    expect(page.get_by_role("dialog")).to_contain_text("listening")
    console.click("Close")
    console.row("web").scroll_into_view_if_needed()
    console.look("details-apps")

    for verb, state, offered in [
        ("Pause", "paused", ["Resume", "Suspend", "Fork", "Stop", "Delete"]),
        ("Suspend", "suspended", ["Wake", "Fork", "Stop", "Delete"]),
        ("Stop", "stopped", ["Start", "Delete"]),
    ]:
        console.click(verb)
        if verb == "Stop":
            page.get_by_label("Kill it at once").check()
            console.look("stop")
            console.submit("Stop")
        expect(verbs(console)).to_have_text(offered)
        changes = api.get(f"/v1/events?sandbox_id={sandbox.id}")["data"]
        for tab in reversed(page.get_by_role("navigation", name="Tabs").get_by_role("link").all_inner_texts()):
            page.get_by_role("navigation", name="Tabs").get_by_role("link", name=tab).click()
            expect(page.get_by_role("region", name=tab.lower(), exact=True)).not_to_be_empty()
            expect(page.get_by_text("Loading…")).to_have_count(0)
        console.see(f"The sandbox is {state}")
        console.look(f"state-{state}")
        assert sandbox.state == state and api.get(f"/v1/events?sandbox_id={sandbox.id}")["data"] == changes
    assert refused == []


def test_a_failed_sandbox_says_why_and_is_started_only_if_it_has_a_disk(console, api):
    page, sandbox = console.page, api.create(name="crashed")
    never = api.operate("POST", "/v1/sandboxes", {"name": "never", "template": "absent"})
    open_page(console, api, never["target_id"])
    expect(page.locator("main .problem")).to_contain_text("absent")
    console.see("It has no disk")
    expect(verbs(console)).to_have_text(["Delete"])
    console.look("state-never-created")

    page.goto(f"{console.url}/console#/sandboxes/{sandbox.id}/usage")
    expect(page.locator("figure")).to_have_count(3)
    api.request(
        "POST", f"{sandbox.path}/exec", {"command": ["sh", "-c", "echo c >/proc/sysrq-trigger"], "user": "root"}
    )
    console.see("The sandbox has failed")
    expect(page.locator("main .problem")).to_contain_text(sandbox.info()["conditions"][0]["message"], ignore_case=True)
    expect(verbs(console)).to_have_text(["Start", "Delete"])
    console.look("state-failed")


def test_a_sandbox_that_waits_for_the_storage_pool_can_only_be_killed_or_deleted(console, api):
    sandbox = api.create()
    held = {"condition_type": "ready", "status": "false", "reason": "disk_full", "message": "it waits for room"}
    console.page.route(f"**{sandbox.path}", lambda route: route.fulfill(json=sandbox.info() | {"conditions": [held]}))
    open_page(console, api, sandbox.id)
    console.see("The sandbox is stalled")
    console.see("It waits for room")
    expect(verbs(console)).to_have_text(["Kill", "Delete"])
    console.click("Kill")
    console.submit("Kill")
    console.see("The sandbox is stopped")


def test_the_growing_console_stays_where_it_was_scrolled_to(console, api):
    sandbox, text = api.create(), console.page.get_by_label("Console", exact=True)
    sandbox.sh("seq 1000 1200 >/dev/console", user="root")
    open_page(console, api, sandbox.id, "details")
    expect(text).to_contain_text("1200")
    text.focus()
    text.evaluate("text => { text.scrollTop = 300 }")
    sandbox.sh("echo later >/dev/console", user="root")
    expect(text).to_contain_text("later")
    expect(text).to_be_focused()
    assert text.evaluate("text => text.scrollTop") == 300


def test_a_sandbox_that_is_deleted_while_open_says_so_and_is_asked_for_no_more(console, api):
    page, sandbox = console.page, api.create(name="work")
    sandbox.snapshot("disk", label="kept")
    page.clock.install()
    open_page(console, api, sandbox.id, "details")
    console.see("Changes of state")
    sandbox.delete()
    expect(page.get_by_role("heading", level=1)).to_have_text("work deleted")
    expect(verbs(console)).to_have_count(0)
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.clock.run_for(30_000)
    console.look("state-deleted")
    assert asked == []

    page.reload()
    console.see("The sandbox has been deleted")
    console.open("Look for its snapshots")
    expect(console.row("kept")).to_contain_text("deleted")
    page.goto(f"{console.url}/console#/sandboxes/sbx_00000000-0000-7000-8000-000000000000")
    console.see("There is no such sandbox")


def test_a_sandbox_rolls_back_to_its_own_snapshot_and_to_a_deleted_ancestors(console, api):
    page, first = console.page, api.create(name="first")
    first.sh("echo start >mark")
    first.snapshot(label="start")
    (second,) = first.fork()
    (third,) = second.fork()
    first.delete()
    second.delete()
    third.sh("echo own >mark")
    open_page(console, api, third.id, "snapshots")
    console.click("Take a snapshot")
    console.look("take-snapshot")
    console.submit("Take", label="own")
    expect(page.locator(".snapshot")).to_have_text([re.compile("^start"), re.compile("^own.*Roll back")])
    console.look("family")

    for label in ("start", "own"):
        third.sh("echo later >mark")
        console.click("Roll back", page.locator(".snapshot", has_text=label))
        console.look("roll-back")
        console.submit("Roll back")
        console.see(f"Rolled back to {label}.")
        assert third.sh("cat mark") == label
