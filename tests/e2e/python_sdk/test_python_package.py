"""The SDK as users get it: installed, type-checked, and used as its page shows."""

import shutil
import subprocess
import sys

import pytest
from manual import blocks, run_example

from server import ROOT

pytestmark = pytest.mark.host

PAGE = "docs/python.md"


def run(*command, **more):
    done = subprocess.run(command, capture_output=True, text=True, timeout=500, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_first_example(server, tmp_path):
    (tmp_path / "first.py").write_text(blocks(PAGE, "python")[0])
    assert run_example(server, tmp_path / "first.py") == "prepared\n" * 3


@pytest.mark.slow
def test_the_whole_page_runs_and_has_the_right_types(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "project").mkdir()
    (tmp_path / "project/Dockerfile").write_text("FROM base\nCOPY . /app\n")
    (tmp_path / "page.py").write_text("\n".join(blocks(PAGE, "python")))
    run(sys.executable, "-m", "mypy", "--strict", "page.py", env={"MYPYPATH": str(ROOT / "sdk/python/src")})
    assert run_example(server, tmp_path / "page.py", API_KEY="not a real key").startswith("prepared\n")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installing(server, scratch, source):
    checkout = scratch / "berth"
    shutil.copytree(ROOT / "sdk/python", checkout / "sdk/python", ignore=shutil.ignore_patterns("__pycache__", ".*"))
    run(sys.executable, "-m", "venv", scratch / "venv")
    python = scratch / "venv/bin/python"
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", scratch, checkout / "sdk/python")
        (requirement,) = scratch.glob("berth_sandbox-*-py3-none-any.whl")
    else:
        run("git", "init", checkout)
        run("git", "-C", checkout, "add", ".")
        run("git", "-C", checkout, "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-m", "first")
        requirement = f"git+file://{checkout}#subdirectory=sdk/python"
    run(python, "-m", "pip", "install", requirement)
    shutil.rmtree(checkout)

    (scratch / "first.py").write_text(blocks(PAGE, "python")[0])
    assert run(python, scratch / "first.py", env={"BERTH_DATA_DIR": str(server.data)}) == "prepared\n" * 3
    run(sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "first.py", cwd=scratch)
    version = run(python, "-c", "import importlib.metadata as m; print(m.version('berth-sandbox'), end='')")
    assert version in server.ok("--version").split()
