"""The little of Berth's API that the examples share. Standard library only.

They need BERTH_TOKEN, and BERTH_URL unless the server is at its usual address.
"""

import base64
import json
import os
import sys
import urllib.error
import urllib.request
from dataclasses import dataclass
from typing import Any, Self


def call(method: str, path: str, body: object = None) -> Any:
    token = os.environ.get("BERTH_TOKEN") or sys.exit("set BERTH_TOKEN to the key in the server's admin.token")
    request = urllib.request.Request(
        os.environ.get("BERTH_URL", "http://127.0.0.1:8080").rstrip("/") + "/v1" + path,
        method=method,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json", "Prefer": "wait=300"},
    )
    try:
        with urllib.request.urlopen(request, timeout=600) as response:
            return json.loads(response.read() or "null")
    except urllib.error.HTTPError as error:
        sys.exit(f"{method} {path}: {json.load(error)['message']}")


def perform(method: str, path: str, body: object = None) -> Any:
    """Returns the result of the operation that the request starts."""
    operation = call(method, path, body).get("operation") or sys.exit(f"{method} {path} did not end in time")
    return operation["result"] or sys.exit(operation["terminal_error"]["message"])


@dataclass
class Sandbox:
    """At the end of a `with`, it is deleted."""

    id: str

    @classmethod
    def create(cls, **options: object) -> Self:
        return cls(perform("POST", "/sandboxes", options)["sandbox_id"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        perform("DELETE", f"/sandboxes/{self.id}")

    def run(self, script: str, *arguments: str) -> tuple[int, str]:
        """Returns a shell script's exit code and its output."""
        command = ["sh", "-c", f"exec 2>&1\n{script}", "sh", *arguments]
        result = call("POST", f"/sandboxes/{self.id}/exec", {"command": command, "timeout": "5m"})
        return result["exit_code"], base64.b64decode(result["stdout_base64"]).decode(errors="replace")

    def write(self, path: str, text: str) -> None:
        content = base64.b64encode(text.encode()).decode()
        call("POST", f"/sandboxes/{self.id}/files:write", {"path": path, "data_base64": content})

    def fork(self, count: int) -> list[Self]:
        forked = perform("POST", f"/sandboxes/{self.id}:fork", {"count": count})
        return [type(self)(child) for child in forked["sandbox_ids"]]
