"""The docs and the examples, run as they are written."""

import http.server
import json
import re
import subprocess
import threading

import pytest
from manual import blocks, run_example

from server import BERTH, CLEAN_ENVIRONMENT, ROOT, run_cli

pytestmark = pytest.mark.host


def test_the_command_reference_is_current():
    assert (ROOT / "docs/cli.md").read_text() == run_cli("manual", "markdown").stdout.decode()


def test_every_setting_is_described_with_its_default():
    rows = [line for line in (ROOT / "docs/configuration.md").read_text().splitlines() if line.startswith("| `")]
    shown = re.sub(r"\n {8,}", " ", run_cli("serve", "--help").stdout.decode().split("\nSettings")[1])
    settings = re.findall(r"^  --([a-z-]+) .*?(?: \[([^ \]]+)\])?$", shown, re.M)
    assert len(settings) > 40
    for name, default in settings:
        (row,) = (row for row in rows if row.startswith(f"| `{name}` |"))
        assert default in row.split("|")[2], row


def test_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page, path, anchor)


def test_each_berth_toml_of_the_docs_is_taken(own_server, scratch):
    pages = [page.relative_to(ROOT) for page in ROOT.glob("docs/*.md")]
    packaged = re.sub(r"^# (?=\w+ = )", "", (ROOT / "deploy/debian/berth.toml").read_text(), flags=re.M)
    for text in [packaged, *(block for page in pages for block in blocks(page, "toml"))]:
        (scratch / "berth.toml").write_text(text)
        done = run_cli("doctor", "--json", "--config", scratch / "berth.toml", "--data-dir", scratch)
        assert json.loads(done.stdout) and done.stderr == b"", text

    server = own_server()
    server.data.mkdir()
    (server.data / "berth.toml").write_text(blocks("docs/configuration.md", "toml")[0])
    api = server.start().api
    assert api.pools()[0]["target_ready_slots"] == 2
    assert (
        "between 256 and 4096"
        in api.request("POST", "/v1/sandboxes", {"resources": {"memory_mib": 4097}}).json["message"]
    )
    assert json.loads(server.log.read_text().splitlines()[0])["level"]


def test_completion():
    def complete(*words):
        script = (
            'source <("$1" completion bash); COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _berth; echo ${COMPREPLY[*]}'
        )
        done = subprocess.run(["bash", "-c", script, "-", BERTH, *words], env=CLEAN_ENVIRONMENT, capture_output=True)
        return done.stdout.decode().split()

    assert complete("sn") == ["snapshot"] and complete("template", "bu") == ["build", "builds"]
    assert (
        complete("--json", "run", "--all") == ["--allow-plain-http", "--allow"] and complete("run", "--", "--all") == []
    )


def test_best_of_n(server, manual):
    output = run_example(server, manual / "examples/best_of_n.py")
    assert output.startswith("scores: 3 0 4\nbest: def is_leap(y): return y % 4 == 0 and")


class ModelHost(http.server.BaseHTTPRequestHandler):
    """It asks for two commands, and then answers with what the second printed."""

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        results = [message["content"] for message in messages if message["role"] == "tool"]
        reply = {"role": "assistant", "content": " ".join(results[1:])}
        if len(results) < 2:
            arguments = json.dumps(
                {"command": ["echo $((6 * 7)) >file", "cat file; echo ${MODEL_KEY-none}"][len(results)]}
            )
            reply["tool_calls"] = [
                {"id": "a", "type": "function", "function": {"name": "shell", "arguments": arguments}}
            ]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": reply}]}).encode())


def test_the_agent_loop(server, manual):
    with http.server.HTTPServer(("127.0.0.1", 0), ModelHost) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        variables = {"MODEL_URL": f"http://127.0.0.1:{host.server_port}/v1", "MODEL": "any", "MODEL_KEY": "key"}
        output = run_example(server, manual / "examples/agent_loop.py", "a task", **variables)
        assert output == "exit code 0\n42\nnone\n\n"
        host.shutdown()
