"""A build's steps are a sandbox like any other, and a browser works through the gateway."""

import hashlib
import json
import os

import pytest
from client import eventually
from images import debian, oci_archive
from internet import response
from test_tools import run, serve_git

from guest import audit, policy


@pytest.fixture
def api(server):
    yield server.api
    for template in server.api.get("/v1/templates")["data"]:
        if template["name"] != "base":
            server.api.call("DELETE", f"/admin/api/v1/templates/{template['name']}")
    server.api.call("DELETE", "/admin/api/v1/build-cache")


@pytest.mark.slow
def test_steps_and_downloads_obey_the_builds_policy_and_its_secret_stays_outside(api, internet, store):
    secret = store()
    internet.routes["/tool.txt"] = lambda request: response(b"downloaded")
    checksum = hashlib.sha256(b"downloaded").hexdigest()
    dockerfile = f"""FROM base
        ADD --checksum=sha256:{checksum} https://a.test/tool.txt?v=1 /opt/
        RUN echo $TOKEN >/token && curl -fsS -H "Authorization: Bearer ${{TOKEN:-none}}" https://a.test/private"""
    denied = api.attempt_build("fetch", dockerfile=dockerfile)
    assert "line 2" in denied["error"] and internet.take() == []
    eventually(lambda: audit(api, sandbox_id=denied["sandbox_id"], kind="egress_denied"))

    allowed = {"network_policy": policy("a.test"), "secrets": {"TOKEN": "token"}}
    assert (
        "the checksum differs"
        in api.attempt_build("fetch", dockerfile=dockerfile.replace(checksum, "0"), **allowed)["log"]
    )
    api.build("fetch", dockerfile=dockerfile, **allowed)
    assert internet.take()[-1]["authorization"] == f"Bearer {secret.value}"

    without_secret = api.build("plain", dockerfile=dockerfile, network_policy=policy("a.test"))
    assert without_secret["steps_run"] == 1 and internet.take()[-1]["authorization"] == "Bearer none"

    sandbox = api.create(template="fetch")
    assert sandbox.sh("stat -c %a /opt/tool.txt; cat /opt/tool.txt", user="root").split() == ["600", "downloaded"]
    assert secret.value not in sandbox.sh("cat /token")
    assert sandbox.exec("curl -fsS https://a.test/").code != 0 and internet.take() == []


def test_a_secret_mount_holds_the_placeholder_and_a_steps_network_is_never_wider(api, internet, store):
    secret = store()
    dockerfile = """FROM base
        RUN --mount=type=secret,id=token --mount=type=secret,id=token,env=OTHER --mount=type=secret,id=absent \\
            curl -fsS -H "Authorization: Bearer $(cat /run/secrets/token)" https://a.test/file && \\
            curl -fsS -H "Authorization: Bearer $OTHER" https://a.test/variable && [ ! -e /run/secrets/absent ]
        RUN --network=none ! curl -fsS https://a.test/none && [ ! -e /run/secrets ]
        RUN --network=host curl -fsS https://a.test/host && ! curl -fsS https://b.test/host"""
    api.build("fetch", dockerfile=dockerfile, network_policy=policy("a.test"), secrets={"TOKEN": "token"})
    seen = [(request.target, request.all("authorization")) for request in internet.take()]
    assert seen == [("/file", [f"Bearer {secret.value}"]), ("/variable", [f"Bearer {secret.value}"]), ("/host", [])]


@pytest.mark.slow
def test_add_takes_a_git_repository_at_a_ref(api, internet, tmp_path):
    repository = tmp_path / "repo.git"
    (repository / "docs").mkdir(parents=True)
    git = ["git", "-C", repository, "-c", "user.name=a", "-c", "user.email=a@a.test"]
    run(*git, "init", "-b", "main")
    for version in ("old", "new"):
        (repository / "docs/page").write_text(version + "\n")
        for words in (["add", "."], ["commit", "-m", version], ["tag", version]):
            run(*git, *words)
    serve_git(internet, tmp_path, "agent:open")
    url = "https://agent:open@git.test/repo.git"
    dockerfile = f"FROM base\nADD {url} /head\nADD {url}#old:docs /part\nADD --keep-git-dir {url}#old /whole"
    api.build("cloned", dockerfile=dockerfile, network_policy=policy("git.test"))
    script = "cat /head/docs/page /part/page; ls -A /head; git -C /whole log --format=%s"
    assert api.create(template="cloned").sh(script, user="root").split() == ["new", "old", "docs", "old"]

    pinned = f"FROM base\nADD --checksum=0000000 {url} /head"
    assert (
        "the checksum differs"
        in api.attempt_build("cloned", dockerfile=pinned, network_policy=policy("git.test"))["log"]
    )


@pytest.fixture(scope="module")
def chromium_image(tmp_path_factory):
    """Made out here, since the server's namespace has no way to a package mirror."""
    if not os.environ.get("TEST_CHROMIUM"):
        pytest.skip("it downloads Chromium and takes many minutes: set TEST_CHROMIUM=1")
    folder = tmp_path_factory.mktemp("chromium")
    (folder / "image.tar").write_bytes(oci_archive(debian("chromium", "curl", "ca-certificates", "passwd")))
    return folder / "image.tar"


@pytest.mark.host
@pytest.mark.timeout(3600)
def test_the_browser_example_loads_an_https_page_through_the_gateway(chromium_image, manual, server, api, internet):
    page = b"<title>before</title><script>document.title = 'ran ' + location.protocol</script>"
    internet.routes["/page"] = lambda request: response(page, headers={"Content-Type": "text/html"})
    server.ok("template", "build", "debian", "--archive", chromium_image)
    options = ["--build-arg", "BASE=debian", "--memory", 2048, "--ready-timeout", "20m"]
    assert server.spawn("template", "build", "browser", manual / "examples/browser", *options).wait(2400) == 0

    sandbox = api.create(template="browser", network_policy=policy("a.test"))
    session = sandbox.session("protocol", protocol="cdp", port=9222)["attach"]
    tab = api.call("PUT", f"{session['url']}/json/new?about:blank", headers={"X-Berth-Token": session["token"]})
    with api.websocket(f"{session['url']}/devtools/page/{tab['id']}", session["token"], ping_interval=None) as devtools:

        def ask(method, **parameters):
            devtools.send(json.dumps({"id": 1, "method": method, "params": parameters}))
            while "id" not in (reply := json.loads(devtools.recv(600))):
                pass
            return reply["result"]

        assert "errorText" not in ask("Page.navigate", url="https://a.test/page")
        eventually(lambda: ask("Runtime.evaluate", expression="document.title")["result"]["value"] == "ran https:", 300)
    assert any(request.sni == "a.test" and "HeadlessChrome" in request["user-agent"] for request in internet.take())
