"""The console's pages of templates and builds."""

import pytest
from client import WAIT
from console_forms import cancel_once_made, control, refusal_beside
from console_page import MARKUP
from playwright.sync_api import expect

pytestmark = [pytest.mark.host, pytest.mark.slow]

BUILDS = "/admin/api/v1/builds"


@pytest.fixture
def admin(tenant):
    """Of a new organization, since builds outlive the templates of earlier tests."""
    return tenant().admin


def title(console):
    return console.page.get_by_role("heading", level=1)


def test_a_failed_build_is_corrected_after_a_reload_and_keeps_its_settings(console, admin):
    page, broken = console.page, f"FROM base\nARG WORD\nRUN echo '{MARKUP}' $WORD && false\n"
    policy = {"egress": {"default_action": "deny", "allow": [{"domain": "a.test"}], "deny": [{"domain": "b.test"}]}}
    settings = {"network_policy": policy, "publish_tags": ["v1"], "build_config": {"memory_bytes": 384 << 20}}
    failed = admin.attempt_build("app", dockerfile=broken, build_args={"WORD": "unkept"}, **settings)
    assert admin.get(f"{BUILDS}/{failed['job_id']}")["settings"] == settings | {"build_args": None}

    console.sign_in(admin.key)
    console.open("Templates")
    console.open("Builds")
    console.open(failed["job_id"][-8:])
    page.reload()
    expect(page.get_by_label("Build log")).to_contain_text(f"{MARKUP} unkept")
    console.look("build-failed")
    console.click("Correct and rebuild")
    expect(control(console, "dockerfile")).to_have_value(broken)
    expect(control(console, "allow")).to_have_value("a.test")
    console.submit("Build", dockerfile=broken.replace("RUN", "RNU"), args="WORD=again")
    expect(refusal_beside(console, "dockerfile")).to_contain_text("Dockerfile line 3")
    console.look("build-form")
    console.submit("Build", dockerfile=broken.replace("false", "true"))
    expect(title(console)).to_contain_text("succeeded", timeout=180_000)
    expect(page.get_by_label("Build log")).to_contain_text(f"{MARKUP} again")

    newest = admin.get(BUILDS)["data"][0]
    assert admin.get(f"{BUILDS}/{newest['job_id']}")["settings"] == settings | {"build_args": None}
    (release,) = admin.get("/v1/templates/app")["variants"]
    assert (release["tags"], release["resources"]["memory_mib"]) == (["v1"], 384)
    console.open("← app")
    expect(console.row("v1")).to_contain_text("384 MiB")
    console.look("template")


def test_a_typed_dockerfile_outlasts_escape_and_back_but_not_cancel(console, admin):
    page, text = console.page, console.page.locator("[name=dockerfile]")
    console.sign_in(admin.key)
    console.open("Templates")
    console.click("New template")
    sample = text.input_value()
    text.fill("FROM base\nRUN long work\n")
    for leave in (lambda: page.keyboard.press("Escape"), lambda: (page.go_back(), console.open("Templates"))):
        leave()
        console.click("New template")
        expect(text).to_have_value("FROM base\nRUN long work\n")
    console.click("Cancel")
    console.click("New template")
    expect(text).to_have_value(sample)


def test_a_cut_log_goes_on_with_no_gap_and_no_repeat(console, admin):
    page, cuts = console.page, []
    build = admin.attempt_build("app", dockerfile="FROM base\nRUN seq 300; false\n")

    def cut(route):
        """Ends in the middle of an event, fails in two ways, ends between two events, and then passes."""
        cuts.append(route.request.headers["last-event-id"])
        if len(cuts) == 2:
            return route.fulfill(status=503, json={"message": "away"})
        if len(cuts) == 3:
            return route.abort()
        text = route.fetch().text()
        ends = {1: text.find('"text":"100"'), 4: text.find("\n\n", text.find('"text":"200"')) + 2}
        route.fulfill(content_type="text/event-stream", body=text[: ends.get(len(cuts))])

    page.route("**/logs", cut)
    console.sign_in(admin.key)
    console.open("Templates")
    page.goto(f"{console.url}/console#/templates/app/{build['job_id']}")
    console.see("The log was cut off")
    log = page.get_by_label("Build log")
    expect(log).to_contain_text("Failed:")
    assert log.text_content().splitlines() == build["log"]
    assert len(cuts) == 5 and cuts[1] == cuts[2] == cuts[3] != cuts[0]
    expect(page.get_by_text("The log was cut off")).to_have_count(0)


def test_a_new_template_replaces_none_and_a_rebuild_is_listed_and_cancelled(console, admin):
    page, slow = console.page, "FROM base\nRUN sleep 600\n"
    admin.call("POST", "/admin/api/v1/templates", {"name": "app", "description": "Ours"})
    console.sign_in(admin.key)
    console.open("Templates")
    console.click("New template")
    for name, refusal in (("app", "'app' already"), ("docker", "comes with Berth"), ("a b/c", "Name takes letters")):
        console.submit("Build", name=name, dockerfile=slow)
        expect(refusal_beside(console, "name")).to_contain_text(refusal)
    expect(control(console, "dockerfile")).to_have_value(slow)
    assert admin.get(BUILDS)["data"] == []
    page.keyboard.press("Escape")

    console.open("app")
    console.click("New build")
    console.submit("Build", dockerfile=slow)
    expect(title(console)).to_contain_text("running")
    console.open("Templates")
    console.open("Builds")
    console.click("Cancel build", console.row("app"))
    console.submit("Cancel build")
    expect(console.row("app")).to_contain_text("the build was cancelled")
    console.look("builds")
    assert [one["state"] for one in admin.get(BUILDS)["data"]] == ["failed"]

    console.click("New template")
    cancel_once_made(console, "POST", "**/builds?*", "Build", name="unwanted", dockerfile=slow)
    assert admin.request("GET", "/v1/templates/unwanted").status == 404
    assert admin.call("GET", f"{BUILDS}/{admin.get(BUILDS)['data'][0]['job_id']}", headers=WAIT)["state"] == "failed"
    expect(title(console)).to_have_text("Templates")


def test_built_in_templates_are_seen_before_they_are_built(console, tenant):
    reader = tenant().key("read_only")
    console.sign_in(reader.key)
    console.open("Templates")
    expect(console.row("Docker, with Compose")).to_contain_text("Not built yet")
    assert console.page.get_by_role("button", name="New template").count() == 0
    console.look("templates")
    console.open("docker")
    console.see("berth create -t docker")
    console.look("template-unbuilt")
    assert [one["name"] for one in reader.get("/v1/templates")["data"]] == ["base"]
