#!/usr/bin/env python3
"""A model works on a task by running commands in a sandbox. Its key stays here, and the sandbox has no network.

Usage: MODEL_URL=http://127.0.0.1:8000/v1 MODEL=NAME [MODEL_KEY=KEY] agent_loop.py TASK

MODEL_URL is any server with the chat completions API and tool calls. This needs the Python SDK: see docs/python.md.
"""

import json
import os
import sys
import urllib.request
from typing import Any

from berth import Client

MAX_TURNS = 20
SHELL = {
    "name": "shell",
    "description": "Run a shell command on a Linux machine of your own.",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
}


def ask_model(messages: list[Any]) -> Any:
    body = {"model": os.environ["MODEL"], "messages": messages, "tools": [{"type": "function", "function": SHELL}]}
    headers = {"Authorization": f"Bearer {os.environ.get('MODEL_KEY', 'none')}", "Content-Type": "application/json"}
    request = urllib.request.Request(os.environ["MODEL_URL"] + "/chat/completions", json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=600) as response:
        return json.load(response)["choices"][0]["message"]


def main(task: str) -> None:
    messages: list[Any] = [{"role": "user", "content": task}]
    with Client() as client, client.create() as sandbox:
        for _ in range(MAX_TURNS):
            messages.append(reply := ask_model(messages))
            if not reply.get("tool_calls"):
                print(reply["content"])
                return
            for wish in reply["tool_calls"]:
                command = json.loads(wish["function"]["arguments"])["command"]
                print(f"$ {command!r}", file=sys.stderr)
                done = sandbox.run(f"exec 2>&1\n{command}", timeout=300)
                result = f"exit code {done.exit_code}\n{done.stdout[-8000:]}"
                messages.append({"role": "tool", "tool_call_id": wish["id"], "content": result})
    sys.exit(f"no answer after {MAX_TURNS} turns")


if __name__ == "__main__":
    if len(sys.argv) != 2 or not {"MODEL_URL", "MODEL"} <= os.environ.keys():
        sys.exit(__doc__)
    main(sys.argv[1])
