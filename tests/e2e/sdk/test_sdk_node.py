"""The packages from npm: the SDK and the interpreter through node/*.test.js, and the CLI."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from client import eventually
from flavours import IS_OLD

MODULES = os.environ.get("TEST_NODE_MODULES")
pytestmark = [
    pytest.mark.host,
    pytest.mark.skipif(IS_OLD, reason="the run with the current Python SDK has these"),
    pytest.mark.skipif(
        not MODULES, reason="E2B's packages need npm and Node.js 20.18, which scripts/test did not find"
    ),
]


@pytest.mark.timeout(2400)
@pytest.mark.parametrize("name", ["sandbox", pytest.param("interpreter", marks=pytest.mark.slow)])
def test_the_javascript_sdk(server, name):
    """Over TLS, which the Python tests leave out."""
    secure = {key: value.replace("http:", "https:") for key, value in os.environ.items() if re.match("E2B_.*URL", key)}
    trust = {"NODE_PATH": MODULES, "NODE_EXTRA_CA_CERTS": str(server.data / "tls-ca.pem")}
    script = Path(__file__).parent / f"node/{name}.test.js"
    done = subprocess.run(
        ["node", script], env=os.environ | secure | trust, capture_output=True, text=True, timeout=2300
    )
    assert done.returncode == 0 and re.search(r"pass [1-9]", done.stdout), done.stdout + done.stderr


@pytest.fixture
def cli(server, tmp_path):
    def run(*arguments, status=0, **more):
        command = [f"{MODULES}/.bin/e2b", *arguments]
        quiet = {"HOME": str(tmp_path), "NO_UPDATE_NOTIFIER": "1", "CI": "1", "NO_COLOR": "1"}
        more = {"input": ""} | more
        done = subprocess.run(
            command, env=os.environ | quiet, cwd=tmp_path, capture_output=True, text=True, timeout=400, **more
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + (done.stderr if status else "")

    return run


def test_the_cli_manages_a_sandbox(cli):
    [sandbox] = set(re.findall(r"i[0-9a-f]{56}", cli("sandbox", "create", "base", "--detach", "--timeout", "300")))
    assert cli("sandbox", "exec", sandbox, "tr a-z A-Z; exit 3", input="piped\n", status=3).startswith("PIPED\n")
    cli("sandbox", "pause", sandbox)
    assert [item["sandboxId"] for item in json.loads(cli("sandbox", "list", "-s", "paused", "-f", "json"))] == [sandbox]
    cli("sandbox", "resume", sandbox)
    assert "running" in cli("sandbox", "info", sandbox).lower()
    assert "suspend succeeded" in cli("sandbox", "logs", sandbox) and "Memory" in cli("sandbox", "metrics", sandbox)
    cli("sandbox", "snapshot", "create", sandbox, "--name", "saved")
    [snapshot] = re.findall(r"snap_[0-9a-f-]+", cli("sandbox", "snapshot", "list", sandbox))
    cli("sandbox", "snapshot", "delete", snapshot)
    cli("sandbox", "kill", sandbox)
    assert json.loads(cli("sandbox", "list", "-f", "json")) == []


def test_the_cli_opens_a_terminal(server, tmp_path):
    sandbox = server.api.create()
    master, device = os.openpty()
    command = [f"{MODULES}/.bin/e2b", "sandbox", "connect", sandbox.id]
    environment = os.environ | {"HOME": str(tmp_path), "NO_UPDATE_NOTIFIER": "1"}
    with open(master, "wb", 0) as keys, open(device, "wb") as screen:
        subprocess.run(["stty", "rows", "24", "cols", "80"], stdin=screen, check=True)
        process = subprocess.Popen(command, env=environment, stdin=screen, stdout=screen, stderr=screen)
        try:
            eventually(lambda: "bash -i -l" in sandbox.sh(["ps", "-eo", "args"]), 60)
            keys.write(b"stty size >size; exit\r")
            assert process.wait(60) == 0 and sandbox.sh("cat size") == "24 80"
        finally:
            process.kill()


@pytest.mark.slow
def test_the_cli_builds_lists_and_deletes_a_template(cli, tmp_path):
    (tmp_path / "e2b.Dockerfile").write_text("FROM e2bdev/base\n")
    cli("template", "create", "from-cli", "--cpu-count", "1", "--memory-mb", "512")
    assert "from-cli" in cli("template", "list")
    assert "public is not supported" in cli("template", "publish", "from-cli", "--yes", status=1)
    cli("template", "unpublish", "from-cli", "--yes")
    cli("template", "delete", "from-cli", "--yes")
    assert "from-cli" not in cli("template", "list")
