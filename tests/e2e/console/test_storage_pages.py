"""The console's pages of snapshots and volumes."""

import re

import pytest
from console_page import MARKUP
from playwright.sync_api import expect

pytestmark = [pytest.mark.host, pytest.mark.slow]


def test_a_deleted_sandboxs_snapshot_is_found_used_labelled_and_deleted(console, api):
    page, rows = console.page, console.page.locator("tbody tr")
    console.sign_in(api.key)
    console.open("Snapshots")
    console.see("No snapshots")
    gone, alive = api.create(name="trial"), api.create(name="builder")
    gone.sh("echo kept >mark")
    snapshot = gone.snapshot(label="Golden")
    alive.snapshot("disk", label=MARKUP)
    gone.delete()
    expect(console.row("Golden")).to_contain_text("deleted")
    expect(console.row(MARKUP)).to_contain_text("builder")
    console.look("all-snapshots")
    for words, found in [
        ("build", MARKUP),
        (gone.id, "Golden"),
        ("%", None),
        ("TRIAL", "Golden"),
        ("labelled", None),
        ("gold", "Golden"),
    ]:
        page.get_by_label("Search").fill(words)
        expect(rows).to_have_text([re.compile(re.escape(found))] if found else [])

    console.click("New sandbox")
    console.look("create-from-snapshot")
    console.submit("Create", name="revived")
    expect(page.get_by_role("heading", level=1)).to_have_text("revived running")
    (revived,) = api.sandboxes("name=revived")
    assert revived.sh("cat mark") == "kept" and revived.info()["ancestor_ids"] == [gone.id]

    page.go_back()
    expect(rows).to_have_count(1)
    console.click("Label")
    console.submit("Save", label="gold-2")
    expect(rows).to_contain_text("gold-2")
    console.click("Delete")
    console.submit("Delete")
    console.see("No snapshot matches")
    assert api.request("GET", f"/v1/snapshots/{snapshot}").status == 404


def test_volumes_are_made_grown_cloned_and_deleted_and_show_who_has_them(console, api):
    page, alert = console.page, console.page.get_by_role("dialog").get_by_role("alert")
    console.sign_in(api.key)
    console.open("Volumes")
    console.see("No volumes")
    console.click("New volume")
    console.submit("Create", name="data", size="0.01")
    expect(alert).to_have_text(re.compile("^Size "))
    console.look("new-volume")
    console.submit("Create", size="0.5")
    expect(console.row("data")).to_contain_text("512 MiB")
    console.click("Grow")
    console.submit("Grow", size="1")
    expect(console.row("data")).to_contain_text("1 GiB")
    console.click("Clone")
    console.submit("Clone", name="data")
    expect(page.locator(".field").get_by_role("alert")).to_contain_text("already")
    console.submit("Clone", name="copy")
    expect(console.row("copy")).to_contain_text("available")

    copy, data = api.get("/v1/volumes")["volumes"]
    assert (copy["name"], copy["size_mib"], data["size_mib"]) == ("copy", 1024, 1024)
    writer = api.create(name="scribe", volume_mounts=[{"volume_id": data["id"], "mount": "/data"}])
    expect(console.row("data")).to_contain_text(re.compile("attached.*scribe.*read and write"))
    console.look("volumes")
    console.click("Delete", console.row("data"))
    console.submit("Delete")
    expect(alert).to_contain_text(writer.id)
    console.click("Cancel")
    page.get_by_label("Search").fill("COP")
    expect(page.locator("tbody tr")).to_have_count(1)
    console.click("Delete")
    console.submit("Delete")
    console.see("No volume matches")
    assert [one["name"] for one in api.get("/v1/volumes")["volumes"]] == ["data"]

    writer.snapshot("disk", label="before")
    page.goto(f"{console.url}/console#/sandboxes/{writer.id}/snapshots")
    expect(page.locator(".heading button")).to_have_text(["Pause", "Suspend", "Stop", "Delete"])
    console.click("Roll back")
    console.submit("Roll back")
    expect(alert).to_have_text("Tick this to go on")
    page.get_by_label("Discard what it has written").check()
    page.get_by_label("Run it afterwards").uncheck()
    console.submit("Roll back")
    console.see("Rolled back to before.")
    assert writer.state == "stopped"


def test_a_reader_sees_both_pages_without_their_buttons(console, tenant):
    acme = tenant()
    acme.admin.create(name="work").snapshot("disk", label="nightly")
    acme.admin.call("POST", "/v1/volumes", {"name": "data", "size_mib": 64})
    console.sign_in(acme.key("read_only").key)
    for title, row in [("Snapshots", "nightly"), ("Volumes", "data"), ("Sandboxes", "work")]:
        console.open(title)
        expect(console.row(row)).to_be_visible()
        expect(console.page.locator("main").locator("button, [type=checkbox]")).to_have_count(0)
