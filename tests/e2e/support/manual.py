"""Takes the code out of the docs, and runs the examples."""

import re
import subprocess
import sys

from server import ROOT


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def steps(page):
    """Each block of commands, with the block of text that directly follows it as its output, or else with none."""
    return re.findall(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", (ROOT / page).read_text(), re.M | re.S)


def run_example(server, script, *arguments, **variables):
    command = [sys.executable, "-B", script, *arguments]
    env = server.environment | {"PYTHONPATH": str(ROOT / "sdk/python/src")} | variables
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert server.api.sandboxes() == []
    return done.stdout
