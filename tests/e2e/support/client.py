"""A client of the native API. It checks every JSON reply against the server's own OpenAPI document."""

import base64
import http.client
import json
import os
import re
import time
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

import jsonschema
from websockets.sync.client import connect

# How many times slower than usual this host is. It stretches the waits after which a test gives up.
SLOWDOWN = int(os.environ.get("SLOWDOWN", "1"))
WAIT = {"Prefer": f"wait={170 * SLOWDOWN}"}


def eventually(probe, timeout=30, explain=str):
    """Returns the first true result of `probe`."""
    deadline = time.monotonic() + timeout * SLOWDOWN
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still false after {timeout} s {explain()}"
        time.sleep(0.05 * SLOWDOWN)
    return result


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def details(self):
        return {pair["key"]: pair["value"] for pair in self.json["details"]}


@dataclass
class Result:
    code: int
    status: str
    stdout: bytes
    stderr: bytes
    dropped: int
    output_open: bool | None = field(default=None, compare=False)


class Stream:
    """Server-sent events, each as its JSON plus `id`, and `data` for output."""

    def __init__(self, connection, response):
        self.connection, self.response = connection, response
        self.last_id = None

    def __iter__(self):
        return self

    def __next__(self):
        fields = {}
        while line := self.response.readline():
            if line == b"\n" and fields:
                event = json.loads(fields["data"])
                assert fields["event"] == event.get("type", event.get("event_type"))
                event["id"] = int(fields["id"]) if "id" in fields else None
                if event["id"] is not None:
                    assert self.last_id is None or event["id"] > self.last_id
                    self.last_id = event["id"]
                event["data"] = base64.b64decode(event.get("data_base64", ""), validate=True)
                return event
            if line != b"\n" and not line.startswith(b":"):
                name, value = line.decode().rstrip("\n").split(": ", 1)
                fields[name] = value
        self.close()
        raise StopIteration

    def until(self, kind):
        events = []
        for event in self:
            events.append(event)
            if event["type"] == kind:
                return events
        raise AssertionError(f"no {kind} in {events[-3:]}")

    def close(self):
        self.response.close()
        self.connection.close()


def output(events, kind="stdout"):
    return b"".join(event["data"] for event in events if event["type"] == kind)


def kinds(events):
    return [event["type"] for event in events]


class Api:
    def __init__(self, url, key):
        self.url, self.key = url, key
        self.spec = None

    def open(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=180 * SLOWDOWN)
        sent = {"Authorization": f"Bearer {self.key}"}
        if body is not None:
            sent["Content-Type"] = "application/json"
        sent = {name: value for name, value in (sent | (headers or {})).items() if value is not None}
        connection.request(method, path, json.dumps(body) if isinstance(body, dict | list | str | int) else body, sent)
        return connection, connection.getresponse()

    def request(self, method, path, body=None, headers=None):
        connection, response = self.open(method, path, body, headers)
        reply = Reply(response.status, response.headers, response.read())
        connection.close()
        if reply.headers["Content-Type"] == "application/json" and "openapi" not in path:
            self.check_schema(method, path, reply)
        return reply

    def check_schema(self, method, path, reply):
        self.spec = self.spec or self.request("GET", "/openapi.json").json
        for template, item in self.spec["paths"].items():
            prefix = item.get("servers", self.spec["servers"])[0]["url"].rstrip("/")
            pattern = re.sub(r"\{\w+\}", "[^/:]+", prefix + template)
            if method.lower() in item and re.fullmatch(pattern, path.split("?")[0]):
                responses = item[method.lower()]["responses"]
                described = responses[str(reply.status) if reply.status < 400 else "default"]
                schema = described["content"]["application/json"]["schema"] | {"components": self.spec["components"]}
                jsonschema.Draft202012Validator(schema).validate(reply.json)

    def call(self, method, path, body=None, headers=None):
        reply = self.request(method, path, body, headers)
        assert reply.status < 300, reply.body
        return reply.json if reply.body else None

    def get(self, path):
        return self.call("GET", path)

    def stream(self, method, path, body=None, headers=None):
        connection, response = self.open(method, path, body, {"Accept": "text/event-stream"} | (headers or {}))
        assert response.status < 300, response.read()
        assert response.headers["Content-Type"] == "text/event-stream"
        return Stream(connection, response)

    def operate(self, method, path, body=None):
        """Returns the operation once it has ended, well or badly."""
        return self.call(method, path, body, WAIT)["operation"]

    def perform(self, method, path, body=None):
        operation = self.operate(method, path, body)
        assert operation["state"] == "succeeded", operation
        return operation

    def await_operation(self, operation_id):
        return self.call("GET", f"/v1/operations/{operation_id}", headers=WAIT)

    def create(self, **body):
        return Sandbox(self, self.perform("POST", "/v1/sandboxes", body)["target_id"])

    def create_e2b(self, **body):
        """Through E2B's API. The sandbox has that API's id, and the whole reply as `connection`."""
        connection = self.call("POST", "/v2/sandboxes", {"templateID": "base"} | body)
        sandbox = Sandbox(self, connection["sandboxID"])
        sandbox.connection = connection
        return sandbox

    def sandboxes(self, query=""):
        return [Sandbox(self, item["id"]) for item in self.get(f"/v1/sandboxes?limit=1000&{query}")["data"]]

    def set_pool(self, size, **more):
        body = {"template_name": "base", "target_ready_slots": size} | more
        return self.call("PUT", "/admin/api/v1/warm-pools", body)

    def pools(self):
        return self.get("/admin/api/v1/warm-pools")

    def websocket(self, path, token=None, **more):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        url = self.url.replace("http", "ws") + path
        return connect(
            url, additional_headers=headers, open_timeout=180 * SLOWDOWN, max_size=None, proxy=None, legacy=True, **more
        )

    def attempt_build(self, name, **body):
        """Returns the build once it has ended, with its `log`."""
        build = self.call("POST", f"/admin/api/v1/templates/{name}/builds", body)
        *lines, ended = self.stream("GET", f"/admin/api/v1/templates/{name}/builds/{build['job_id']}/logs")
        return ended | {"log": [line["text"] for line in lines]}

    def build(self, name, **body):
        build = self.attempt_build(name, **body)
        assert build["state"] == "succeeded", build
        return build

    def upload(self, content):
        return self.call("POST", "/admin/api/v1/uploads", content)["digest"]

    def delete_everything(self):
        for sandbox in self.sandboxes():
            self.request("DELETE", sandbox.path, headers=WAIT)
        while snapshots := self.get("/v1/snapshots?limit=1")["data"]:
            self.call("DELETE", f"/v1/snapshots/{snapshots[0]['id']}")
        for pool in self.pools():
            self.call("DELETE", f"/admin/api/v1/warm-pools/{pool['id']}")
        for volume in self.get("/v1/volumes")["volumes"]:
            self.call("DELETE", f"/v1/volumes/{volume['id']}")
        for template in self.get("/v1/templates")["data"]:
            if template["name"] != "base":
                self.call("DELETE", f"/admin/api/v1/templates/{template['name']}")
        self.call("DELETE", "/admin/api/v1/build-cache")


def argv(command):
    return ["bash", "-c", command] if isinstance(command, str) else command


class Sandbox:
    def __init__(self, api, sandbox_id):
        self.api, self.id = api, sandbox_id
        self.path = f"/v1/sandboxes/{sandbox_id}"

    def info(self):
        return self.api.get(self.path)

    @property
    def state(self):
        return self.info()["state"]

    def reach(self, state, timeout=30):
        eventually(lambda: self.state == state, timeout)

    def exec(self, command, **more):
        reply = self.api.call("POST", f"{self.path}/exec", {"command": argv(command)} | more)
        streams = (base64.b64decode(reply[f"{name}_base64"]) for name in ("stdout", "stderr"))
        return Result(reply["exit_code"], reply["status"], *streams, reply["dropped_bytes"], reply.get("output_open"))

    def sh(self, command, **more):
        result = self.exec(command, **more)
        assert result.code == 0, result
        return result.stdout.decode().strip()

    def command(self, command, **more):
        return self.api.call("POST", f"{self.path}/commands", {"command": argv(command)} | more)

    def attach(self, session, after=None):
        headers = {"Authorization": f"Bearer {session['attach']['token']}", "Last-Event-ID": after}
        return self.api.stream("GET", session["attach"]["events_url"], headers=headers)

    def start(self, command, **more):
        """Returns the path of a process that has started, and its stream."""
        session = self.command(command, **more)
        stream = self.attach(session)
        stream.until("process_started")
        return f"{self.path}/processes/{session['process_id']}", stream

    def files(self, operation, **body):
        return self.api.call("POST", f"{self.path}/files:{operation}", body)

    def file_url(self, path, query="", route="files"):
        return f"{self.path}/{route}?path={quote(path)}{query}"

    def put(self, path, content, query=""):
        return self.api.call("PUT", self.file_url(path, query), content)

    def read(self, path, query=""):
        reply = self.api.request("GET", self.file_url(path, query))
        assert reply.status == 200, reply.body
        return reply.body

    def session(self, kind, **body):
        return self.api.call("POST", f"{self.path}/{kind}-sessions", body)

    def host(self, port):
        return f"{port}-{self.id.removeprefix('sbx_').replace('-', '')}.localhost"

    def attempt(self, verb, **body):
        return self.api.operate("POST", f"{self.path}:{verb}", body or None)

    def do(self, verb, **body):
        return self.api.perform("POST", f"{self.path}:{verb}", body or None)

    def patch(self, **body):
        return self.api.perform("PATCH", self.path, body)

    def fork(self, count=1):
        return [Sandbox(self.api, child) for child in self.do("fork", count=count)["result"]["sandbox_ids"]]

    def snapshot(self, kind="full", **more):
        operation = self.api.perform("POST", f"{self.path}/snapshots", {"type": kind} | more)
        return operation["result"]["controller_response"]["snapshot_id"]

    def snapshots(self):
        return self.api.get(f"{self.path}/snapshots")["data"]

    def delete(self):
        self.api.perform("DELETE", self.path)
