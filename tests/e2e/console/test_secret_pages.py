"""The console's pages of secrets."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from console_forms import cancel_once_made, control, expect_no_dialog, refusal_beside
from playwright.sync_api import expect

pytestmark = [pytest.mark.host, pytest.mark.slow]


@pytest.fixture
def origin():
    """A host on loopback, which keeps the Authorization header of each request in `seen`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            made.seen.append(self.headers["Authorization"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as made:
        made.seen, made.url = [], f"http://127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, daemon=True).start()
        yield made
        made.shutdown()


def secrets(client):
    return {one["name"]: one for one in client.get("/v1/secrets")["data"]}


def paste(console, field, text):
    console.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    console.page.evaluate("text => navigator.clipboard.writeText(text)", text)
    control(console, field).fill("")
    control(console, field).press("Control+v")


def test_a_value_of_several_lines_reaches_the_server_and_is_refused(console, tenant):
    page, member = console.page, tenant().key()
    console.sign_in(member.key)
    console.open("Secrets")
    console.click("New secret")
    for pasted in ("-----BEGIN KEY-----\nabcdef\n-----END KEY-----", "first line\r\nsecond line"):
        paste(console, "value", pasted)
        with page.expect_request(lambda request: request.method == "POST") as sent:
            console.submit("Store", name="TOKEN", hosts="a.test")
        assert sent.value.post_data_json["value"] == pasted
        expect(refusal_beside(console, "value")).to_contain_text("have a line break")
    console.look("secret-form")
    assert secrets(member) == {}
    console.submit("Store", value="one line")
    console.click("Rotate")
    paste(console, "value", "two\nlines again")
    console.submit("Rotate")
    expect(refusal_beside(console, "value")).to_contain_text("have a line break")
    assert secrets(member)["TOKEN"]["version"] == 1


def test_a_cancelled_store_makes_nothing_and_a_new_secret_replaces_none(console, tenant):
    member = tenant().key()
    kept = member.call("POST", "/v1/secrets", {"name": "TOKEN", "value": "the first", "hosts": ["a.test"]})
    console.sign_in(member.key)
    console.open("Secrets")
    console.click("New secret")
    console.submit("Store", name="TOKEN", value="the second", hosts="b.test")
    expect(refusal_beside(console, "name")).to_contain_text("rotate it instead")
    expect(control(console, "value")).to_have_value("the second")
    cancel_once_made(console, "POST", "**/v1/secrets", "Store", name="OTHER")
    assert secrets(member) == {"TOKEN": kept}


def test_a_secret_is_limited_rotated_and_edited_and_its_uses_are_shown(console, server, tenant, origin):
    server.restart_with(*server.flags, "--services", f"api.internal={origin.url}")
    page, admin = console.page, tenant().admin
    console.sign_in(admin.key)
    console.open("Secrets")
    console.click("New secret")
    page.get_by_text("Scope, headers and rate limit").click()
    console.submit(
        "Store", name="TOKEN", value="first value", hosts="api.internal, b.test:80,443", requests="2", per="x"
    )
    expect(refusal_beside(console, "per")).to_contain_text("Period must be")
    console.submit("Store", per="1h", headers="Authorization")
    expect(console.row("TOKEN")).to_contain_text("2 requests in 1h")
    assert "first value" not in page.content()

    policy = {"egress": {"default_action": "deny", "allow": [{"domain": "api.internal"}]}}
    sandbox = admin.create(name="agent", secrets={"T": "TOKEN"}, network_policy=policy)
    fetch = "curl -s -o /dev/null -w '%{http_code}' -H \"Authorization: $T\" https://api.internal/me"
    assert sandbox.sh(fetch) == "204"
    console.click("Rotate")
    console.submit("Rotate", value="second value")
    expect(console.row("TOKEN")).to_contain_text("version 2")
    assert (sandbox.sh(fetch), sandbox.sh(fetch), origin.seen) == ("204", "429", ["first value", "second value"])
    console.open("TOKEN")
    expect(console.row("injected").first).to_contain_text("agent")
    expect(console.row("limited")).to_contain_text("api.internal")
    console.look("secret")

    console.click("Edit")
    console.submit("Save", hosts="api.internal c.test", requests="")
    expect(refusal_beside(console, "hosts")).to_contain_text("only together with the value")
    page.get_by_label("Give the secret again").check()
    console.submit("Save", value="third value")
    expect_no_dialog(console)
    changed = {"hosts": ["api.internal", "c.test"], "headers": ["authorization"], "rate_limit": None, "version": 3}
    assert secrets(admin)["TOKEN"].items() >= changed.items()
    console.click("Revoke")
    console.submit("Revoke")
    console.see("No secrets")
    assert secrets(admin) == {}

    # The platform keeps a wildcard from reaching a service.
    check = {"rule": "*.internal", "network_policy": {"egress": {"default_action": "allow"}}}
    assert admin.call("POST", "/v1/network-policy:check", check)["rule"] == "platform"


def test_each_kind_of_secret_is_made_shown_and_rotated(console, server, tenant, origin):
    server.restart_with(*server.flags, "--vault-url", origin.url)
    arn = "arn:aws:secretsmanager:eu-west-1:123456789012:secret:agents-"
    page, admin = console.page, tenant(secret_paths=["vault:secret/data/agents", f"aws_secrets_manager:{arn}*"]).admin
    console.sign_in(admin.key)
    console.open("Secrets")

    def begin(kind):
        console.click("New secret")
        control(console, "kind").select_option(kind)

    def store(name, **fields):
        console.submit("Store", name=name, hosts="api.a.test", **fields)
        expect(console.row(name).first).to_be_visible()
        expect_no_dialog(console)

    begin("aws")
    console.look("secret-aws")
    store(
        "bucket", access_key_id="AKIDEXAMPLE", secret_access_key="not a real key", services="s3, bedrock", regions="*"
    )
    begin("oauth2")
    client = {"token_url": "https://login.a.test/token", "client_id": "agent"}
    console.submit("Store", name="crm", hosts="api.a.test", scopes="read write", **client)
    expect(refusal_beside(console, "client_secret")).to_contain_text("a refresh token or both")
    store("crm", client_secret="not a real secret", audience="crm-api")
    begin("vault")
    expect(page.get_by_role("dialog")).to_contain_text("Your organization may read secret/data/agents")
    console.submit("Store", name="github", hosts="api.a.test", path="secret/data/other")
    expect(refusal_beside(console, "path")).to_contain_text("has not let this organization read")
    console.look("secret-vault")
    store("github", path="secret/data/agents/github", member="token")
    begin("aws_secrets_manager")
    store("managed", arn=f"{arn}one")
    console.look("secrets")

    console.open("crm")
    console.see("https://login.a.test/token")
    console.click("Rotate")
    console.submit("Rotate", client_secret="another secret")
    expect_no_dialog(console)
    made = secrets(admin)
    assert made["bucket"]["aws"] == {"services": ["s3", "bedrock"], "regions": ["*"]}
    assert made["crm"]["oauth2"].items() >= (client | {"scopes": ["read", "write"], "audience": "crm-api"}).items()
    assert made["github"]["reference"] == {"store": "vault", "path": "secret/data/agents/github", "field": "token"}
    assert (made["managed"]["reference"]["path"], made["crm"]["version"]) == (f"{arn}one", 2)
