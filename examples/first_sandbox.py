#!/usr/bin/env python3
"""Creates a sandbox, runs a command in it, streams the output, and deletes it. Standard library only.

Usage: BERTH_URL=http://127.0.0.1:8080 BERTH_TOKEN=$(cat /var/lib/berth/admin.token) first_sandbox.py [COMMAND...]
"""

import base64
import json
import os
import sys
import time
import urllib.error
import urllib.request
from http.client import HTTPResponse
from typing import Any

URL = os.environ.get("BERTH_URL", "http://127.0.0.1:8080").rstrip("/")


def send(method: str, path: str, token: str, body: object = None) -> HTTPResponse:
    request = urllib.request.Request(
        URL + path,
        method=method,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
    )
    try:
        response: HTTPResponse = urllib.request.urlopen(request, timeout=60)
    except urllib.error.HTTPError as error:
        sys.exit(f"{method} {path}: {error.code} {error.read().decode()}")
    return response


def call(method: str, path: str, body: object = None) -> Any:
    with send(method, path, os.environ["BERTH_TOKEN"], body) as response:
        return json.load(response)


def wait_for(operation_id: str) -> None:
    """Polls. A `Prefer: wait=60` header on the first request would save the trouble."""
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        operation = call("GET", f"/v1/operations/{operation_id}")
        if operation["state"] == "succeeded":
            return
        if operation["terminal_error"]:
            sys.exit(operation["terminal_error"]["message"])
        time.sleep(0.02)
    sys.exit(f"{operation_id} did not end in time")


def attach(attachment: dict[str, str]) -> int:
    """Starts the command, passes its output on, and returns its exit code."""
    with send("GET", attachment["events_url"], attachment["token"]) as stream:
        for line in stream:
            if not line.startswith(b"data: "):
                continue
            event = json.loads(line.removeprefix(b"data: "))
            if event["type"] in ("stdout", "stderr"):
                output = sys.stdout if event["type"] == "stdout" else sys.stderr
                output.buffer.write(base64.b64decode(event["data_base64"]))
                output.flush()
            elif event["type"] == "process_exited":
                return int(event["exit_code"])
            elif event["type"] == "error":
                sys.exit(event["message"])
    sys.exit("the stream ended before the command did")


def main() -> int:
    if "BERTH_TOKEN" not in os.environ:
        sys.exit("set BERTH_TOKEN to the key in the server's admin.token")
    created = call("POST", "/v1/sandboxes", {"template": "base"})
    sandbox = f"/v1/sandboxes/{created['sandbox_id']}"
    try:
        wait_for(created["operation_id"])
        session = call("POST", f"{sandbox}/commands", {"command": sys.argv[1:] or ["uname", "-a"]})
        return attach(session["attach"])
    finally:
        wait_for(call("DELETE", sandbox)["operation_id"])


if __name__ == "__main__":
    sys.exit(main())
