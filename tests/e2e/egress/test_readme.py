"""The commands of the README and the tutorial, and the example that needs a host, against mock hosts."""

import json
import re
import shlex
import subprocess

import pytest
from internet import A
from lab import RESOLVER
from manual import blocks, run_example, steps
from test_secrets import basic
from test_tools import run, serve_git

from server import BERTH, CLEAN_ENVIRONMENT

pytestmark = pytest.mark.host

# What differs from run to run: times, ids, digests and placeholders.
VARYING = re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}Z|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{12,}")


def set_up_checkout(program, server, internet, scratch):
    """Returns the variables with which `./berth` in `scratch` starts a server that reaches only the mock hosts."""
    internet.zone |= {name: [(name, A)] for name in ("example.com", "www.example.com")}
    (scratch / "berth").symlink_to(program)
    settings = {
        "DATA_DIR": server.data,
        "RESOLVER": RESOLVER,
        "UPSTREAM_CA": internet.authority.path,
        "LISTEN": "127.0.0.1:0",
    }
    return CLEAN_ENVIRONMENT | {f"BERTH_{name}": str(value) for name, value in settings.items()}


def follow_readme(readme, program, server, internet, scratch):
    first, rest = blocks(readme, "sh")[:2]
    (scratch / "project").mkdir()
    (scratch / "Dockerfile").write_text("FROM base\nRUN echo built >/tmp/built\n")
    (scratch / "token.txt").write_text("the-real-token\n")
    env = set_up_checkout(program, server, internet, scratch)
    # This test is part of it.
    script = "".join(line for line in (first + rest).splitlines(True) if not line.startswith("scripts/test"))
    script += f"{shlex.quote(str(BERTH))} ls --json >list; ./berth down"
    done = subprocess.run(["bash", "-ec", script], cwd=scratch, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert done.stdout.startswith(b"Linux sbx-")
    assert [request.all("authorization") for request in internet.take()] == [[basic("me:the-real-token")]]
    assert [one["state"] for one in json.loads((scratch / "list").read_text())] == ["suspended"] * 4
    assert not server.vmms() and not server.mounts()


def test_the_readmes_commands(manual, internet, own_server, scratch):
    follow_readme(manual / "README.md", BERTH, own_server(), internet, scratch)


@pytest.mark.upgrade
def test_the_last_releases_command_line_works_with_todays_server(release, internet, own_server, scratch):
    server = own_server("--resolver", RESOLVER, "--upstream-ca", internet.authority.path).start()
    follow_readme(release.root / "README.md", release.program, server, internet, scratch)
    assert server.process.wait(60) == 0


def is_as_shown(printed, shown):
    """In `shown`, a line of three dots stands for any number of lines."""
    lines = VARYING.sub("ID", shown).splitlines(True)
    pattern = "".join(r"(.*\n)*" if line == "...\n" else re.escape(line) for line in lines)
    return re.fullmatch(pattern, VARYING.sub("ID", printed))


@pytest.mark.slow
def test_the_tutorial(internet, own_server, scratch):
    server = own_server()
    env = set_up_checkout(BERTH, server, internet, scratch)
    for commands, shown in steps("docs/tutorial.md"):
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", commands],
            cwd=scratch,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        printed = done.stdout.replace(str(server.data), "/var/lib/berth")
        assert is_as_shown(printed, shown), f"{commands}printed:\n{printed}but the page shows:\n{shown}"
        failure = re.match(r"curl: \((\d+)\)", shown)
        assert done.returncode == (int(failure[1]) if failure else 0), commands

    # The refused requests are absent. The last request is the fork's.
    assert [(request.method, request.sni, request.all("authorization")) for request in internet.take()] == [
        ("GET", "example.com", []),
        ("GET", "example.com", ["Bearer not-a-real-token"]),
        ("GET", "example.com", ["Bearer not-a-real-token"]),
    ]
    assert not server.vmms() and not server.gateways() and not server.mounts()
    assert not (scratch / "tutorial").exists()
    api = server.start().api
    assert api.sandboxes() == api.get("/v1/secrets")["data"] == api.get("/v1/snapshots")["data"] == []
    assert api.request("GET", "/v1/templates/counter").status == 404


def test_the_private_repository(server, manual, internet, tmp_path):
    repository = tmp_path / "repo.git"
    run("git", "init", repository)
    (repository / "private.txt").touch()
    run("git", "-C", repository, "add", ".")
    run("git", "-C", repository, "-c", "user.name=a", "-c", "user.email=a@a.test", "commit", "-m", "first")
    serve_git(internet, tmp_path, "x-access-token:the-real-token")
    example = manual / "examples/private_repository.py"
    output = run_example(server, example, "https://git.test/repo.git", GIT_TOKEN="the-real-token")
    assert output.endswith("\nprivate.txt\n") and "the-real-token" not in output
