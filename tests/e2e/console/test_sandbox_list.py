"""The console's list of sandboxes: searching, paging, selecting, and keeping the user's place."""

import re

import pytest
from client import WAIT, eventually
from console_page import MARKUP
from playwright.sync_api import expect

pytestmark = [pytest.mark.host, pytest.mark.slow]


def record(api, name, **metadata):
    """A failed sandbox, which takes no VM."""
    return api.operate("POST", "/v1/sandboxes", {"name": name, "template": "absent", "metadata": metadata})["target_id"]


def names(console):
    return console.page.locator("tbody td:first-child a")


def test_search_and_state_survive_back_and_a_reload(console, api):
    page, search = console.page, console.page.get_by_label("Search")
    api.create(name="Web front", metadata={"run": 42})
    ids = [record(api, "web & db", run=4), record(api, "other", team="Web", note=MARKUP, a=1, b=2)]
    console.sign_in(api.key)
    for words, expected in [
        ("run=4", ["web & db"]),
        ("front WEB", ["Web front"]),
        (ids[1][-8:], ["other"]),
        ("&", ["web & db"]),
        ("web", ["other", "web & db", "Web front"]),
    ]:
        search.fill(words)
        expect(names(console)).to_have_text(expected)
    page.set_viewport_size({"width": 920, "height": 720})
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    console.look("list-search")
    page.get_by_label("State").select_option("running")
    expect(names(console)).to_have_text(["Web front"])

    for back in (page.go_back, lambda: console.open("← Sandboxes"), lambda: (page.go_back(), page.reload())):
        console.open("Web front")
        console.see("Details")
        back()
        expect(search).to_have_value("web")
        expect(page.get_by_label("State")).to_have_value("running")
        expect(names(console)).to_have_text(["Web front"])
    search.fill("nothing")
    console.see("No sandbox matches")
    console.look("list-no-match")
    console.click("Show all")
    expect(names(console)).to_have_count(3)
    expect(search).to_have_value("")


def test_selected_sandboxes_are_suspended_and_deleted_together(console, api):
    page = console.page
    one, two, spared = (api.create(name=name) for name in ("one", "two", "spared"))
    failed = record(api, "failed")
    console.sign_in(api.key)
    page.get_by_label("Select spared").check()
    page.get_by_label("Search").fill("one")
    expect(names(console)).to_have_text(["one"])
    page.get_by_label("Search").fill("")
    for name in ("failed", "two", "one"):
        page.get_by_label(f"Select {name}").check()
    console.see("3 selected")
    console.look("list-selected")
    console.click("Suspend selected")
    console.look("list-suspend")
    console.submit("Suspend")
    console.see("Suspended 2 sandboxes. 1 was not in memory.")
    assert (one.state, two.state, spared.state) == ("suspended", "suspended", "running")

    page.get_by_label("Select all on this page").check()
    page.get_by_label("Select spared").uncheck()
    api.perform("DELETE", f"/v1/sandboxes/{failed}")
    console.see("2 selected")
    console.click("Delete selected")
    console.submit("Delete")
    console.see("Deleted 2 sandboxes.")
    assert [left.id for left in api.sandboxes()] == [spared.id]


def test_thousands_are_paged_searched_and_deleted(console, api):
    page, count = console.page, 2100
    for number in range(count):
        body = {"name": f"trial-{number}", "template": "absent", "metadata": {"odd": number % 2}}
        api.open("POST", "/v1/sandboxes", body, WAIT)[0].close()
    console.sign_in(api.key)
    expect(names(console)).to_have_count(50)
    for first in (2049, 1999):
        console.click("Older")
        expect(names(console).first).to_have_text(f"trial-{first}")
    page.reload()
    expect(names(console).first).to_have_text("trial-1999")
    console.click("Newer")
    expect(names(console).first).to_have_text("trial-2049")
    page.get_by_label("Search").fill("trial-0")
    expect(names(console)).to_have_text(["trial-0"])

    page.get_by_label("Search").fill("odd=0")
    expect(names(console).first).to_have_text("trial-2098")
    page.get_by_label("Select all on this page").check()
    console.click("Select all that match")
    console.see("1050 selected, 1000 of them not on this page")
    console.look("list-many")
    console.click("Delete selected")
    console.submit("Delete")
    expect(page.get_by_text("Deleted 1050 sandboxes.")).to_be_visible(timeout=240_000)
    assert api.sandboxes("metadata.odd=0") == []
    assert len(api.call("POST", "/v1/sandboxes:delete", {"metadata": {"odd": 1}}, WAIT)["operations"]) == 1050
    eventually(lambda: api.sandboxes() == [])


def test_the_focus_returns_after_a_dialog(console, api):
    page = console.page
    ids = {name: record(api, name) for name in ("last", "middle", "first")}
    console.sign_in(api.key)
    console.click("Delete", console.row("middle"))
    record(api, "newer")
    expect(names(console)).to_have_count(4)
    page.keyboard.press("Escape")
    expect(console.row("middle").get_by_role("button", name="Delete")).to_be_focused()

    page.keyboard.press("Enter")
    console.submit("Delete")
    expect(page.get_by_label("Select last")).to_be_focused()

    console.click("New sandbox")
    console.click("Cancel")
    expect(page.get_by_role("button", name="New sandbox")).to_be_focused()

    console.click("Delete", console.row("first"))
    api.call("POST", "/v1/sandboxes:delete", {"sandbox_ids": [one.id for one in api.sandboxes()]}, WAIT)
    expect(page.locator(f"[data-key={ids['first']}], tbody tr")).to_have_count(0)
    console.click("Cancel")
    expect(page.locator("main")).to_be_focused()


def test_a_live_refresh_keeps_the_focus_the_selections_typed_text_and_a_click(console, api):
    page, search = console.page, console.page.get_by_label("Search")
    first = record(api, "item-0")
    console.sign_in(api.key)

    def refresh():
        count = names(console).count()
        record(api, f"item-{count}")
        expect(names(console)).to_have_count(count + 1)

    page.get_by_label("Select item-0").check()
    refresh()
    expect(page.get_by_label("Select item-0")).to_be_checked()
    expect(page.get_by_label("Select item-0")).to_be_focused()

    page.get_by_text(first[-8:]).dblclick(position={"x": 5, "y": 5})
    refresh()
    assert page.evaluate("getSelection().toString()").strip() == first[-8:]

    search.press_sequentially("it")
    refresh()
    page.keyboard.type("em")
    expect(search).to_have_value("item")

    console.row("item-0").get_by_role("button", name="Delete").hover()
    page.mouse.down()
    with page.expect_response(re.compile(r"/v1/sandboxes\?limit=50")):
        record(api, "item-late")
    page.mouse.up()
    expect(page.get_by_role("dialog", name="Delete item-0?")).to_be_visible()
