"""The README's commands and the example that needs a host, against mock hosts."""

import json
import shlex
import subprocess

import pytest
from internet import A
from lab import RESOLVER
from manual import blocks, run_example
from test_secrets import basic
from test_tools import run, serve_git

from server import BERTH, CLEAN_ENVIRONMENT

pytestmark = pytest.mark.host


def follow_readme(readme, program, server, internet, scratch):
    internet.zone["example.com"] = [("example.com", A)]
    first, rest = blocks(readme, "sh")[:2]
    (scratch / "berth").symlink_to(program)
    (scratch / "project").mkdir()
    (scratch / "Dockerfile").write_text("FROM base\nRUN echo built >/tmp/built\n")
    (scratch / "token.txt").write_text("the-real-token\n")
    settings = {
        "DATA_DIR": server.data,
        "RESOLVER": RESOLVER,
        "UPSTREAM_CA": internet.authority.path,
        "LISTEN": "127.0.0.1:0",
    }
    env = CLEAN_ENVIRONMENT | {f"BERTH_{name}": str(value) for name, value in settings.items()}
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
