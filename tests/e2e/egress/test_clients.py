"""Ordinary clients in a user's own image, as that image's user, with no settings for the gateway."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from client import eventually
from images import build_image, debian, directory

from guest import policy

JAVA = """class Get { public static void main(String[] urls) throws Exception {
    for (var url : urls) java.net.http.HttpClient.newHttpClient().send(
        java.net.http.HttpRequest.newBuilder(java.net.URI.create(url)).build(),
        java.net.http.HttpResponse.BodyHandlers.discarding()); } }"""
CARGO = '[package]\\nname="a"\\nversion="0.1.0"\\n[dependencies]\\nb={git="https://a.test/cargo"}\\n'
BROWSING = "--headless --no-sandbox --disable-gpu --disable-background-networking --ipc-connection-timeout=600"
# Each asks for a path that starts with its name. The mock has no packages, so most then fail.
CLIENTS = {
    "curl": "curl https://a.test/curl",
    "git": "git ls-remote https://a.test/git",
    "pip": "pip download --index-url https://a.test/pip package",
    "uv": "echo package | uv pip compile --index-url https://a.test/uv -",
    "npm": "npm view --registry https://a.test/npm/ package",
    "go": "GOPROXY=https://a.test/go GOSUMDB=off go list -m example.test/module@latest",
    "cargo": f"mkdir src; touch src/lib.rs; printf '{CARGO}' >Cargo.toml; CARGO_NET_RETRY=0 cargo fetch",
    "java": f"echo '{JAVA}' >Get.java; java Get.java http://a.test/plain https://a.test/java",
    "chromium": f"chromium {BROWSING} --dump-dom https://a.test/chromium",
    "firefox": "firefox-esr --headless --screenshot page.png https://a.test/firefox",
}


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    if not os.environ.get("TEST_CHROMIUM"):
        pytest.skip("it downloads compilers and browsers, and takes many minutes: set TEST_CHROMIUM=1")
    folder = tmp_path_factory.mktemp("uv")
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, "uv"], check=True)
    packages = "curl git ca-certificates python3-pip npm golang-go cargo default-jdk-headless chromium firefox-esr"
    passwd = b"root:x:0:0::/root:/bin/bash\ndev:x:4000:4000::/home/dev:/bin/bash\n"
    own = {"usr/local/bin/uv": Path(shutil.which("uv", path=folder / "bin")), "etc/passwd": passwd}
    return debian(*packages.split()), own | {"home/dev": directory(uid=4000, gid=4000)}


@pytest.mark.host
@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_each_client_fetches_over_https_and_browsers_reach_an_exempt_host(layers, api, internet):
    size = {"memory_bytes": 3 << 30, "disk_bytes": 8 << 30, "vcpu": 2}
    build_image(api, "clients", *layers, resources=size, User="dev", WorkingDir="/home/dev")
    sandbox = api.create(template="clients", network_policy=policy("a.test", "b.test", exempt=["b.test"]))
    for name, command in CLIENTS.items():
        events = list(sandbox.start(command, timeout="10m")[1])
        assert any(one.sni == "a.test" and one.target.startswith(f"/{name}") for one in internet.take()), events
    for name in ("chromium", "firefox"):
        greeted = []
        internet.before_handshake = greeted.append
        process, events = sandbox.start(CLIENTS[name].replace("a.test", "b.test"))
        eventually(lambda greeted=greeted: "b.test" in greeted, 600)
        # The mock's own certificate is not trusted, and Firefox would stay on its warning.
        api.request("POST", f"{process}:signal", {"signal": 9})
        list(events)
    sandbox.delete()
    api.call("DELETE", "/admin/api/v1/templates/clients")
    api.call("DELETE", "/admin/api/v1/build-cache")
