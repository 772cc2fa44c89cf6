"""`berth mcp`, through the protocol's official client, and by hand for what that would never send."""

import asyncio
import base64
import contextlib
import json
import select
import signal
import subprocess

import pytest
from client import Sandbox, eventually
from mcp import Client, StdioServerParameters

from server import BERTH


class Model:
    def __init__(self, client):
        self.client = client

    async def do(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    async def refused(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error, result.content
        return result.content[0].text

    async def create(self, **arguments):
        return (await self.do("create_sandbox", **arguments))["sandbox_id"]

    async def sh(self, sandbox, command, **more):
        return await self.do("run_command", sandbox_id=sandbox, command=command, **more)


def converse(server, script, *flags):
    async def main():
        launch = StdioServerParameters(command=str(BERTH), args=["mcp", *flags], env=server.environment)
        async with Client(launch) as client:
            await script(Model(client))

    asyncio.run(main())


@pytest.mark.smoke
def test_a_model_creates_runs_reads_writes_snapshots_forks_and_deletes(server, api):
    async def script(model):
        assert len((await model.client.list_tools()).tools) == 9
        box = await model.create()
        await model.do("write_file", sandbox_id=box, path="src/a.py", content="print('é' * 3)\n")
        ran = await model.sh(box, "python3 a.py; echo no >&2; sleep 1000 & exit 3", cwd="/home/user/src")
        assert ran == {"exit_code": 3, "status": "exited", "stdout": "ééé\n", "stderr": "no\n"}
        assert (await model.sh(box, "sleep 60", timeout_seconds=1))["status"] == "timed_out"
        long = (await model.sh(box, r"seq 100000; printf '\377'", user="root"))["stdout"]
        assert long.startswith("1\n2\n") and long.endswith("100000\n\\xff") and "556128 bytes left out" in long

        first = await model.do("read_file", sandbox_id=box, path="src/a.py", length=8)
        assert first == {"content": "print('", "encoding": "utf-8", "next_offset": 7}
        assert (await model.do("read_file", sandbox_id=box, path="src/a.py", offset=7))["content"] == "é' * 3)\n"
        binary = {"content": base64.b64encode(bytes(range(256))).decode(), "encoding": "base64"}
        await model.do("write_file", sandbox_id=box, path="b", **binary)
        assert await model.do("read_file", sandbox_id=box, path="b") == binary
        assert "No such file" in await model.refused("read_file", sandbox_id=box, path="missing")

        snapshot = (await model.do("snapshot_sandbox", sandbox_id=box))["snapshot_id"]
        await model.sh(box, "rm b")
        forks = (await model.do("fork_sandbox", sandbox_id=box, count=2))["sandbox_ids"]
        copies = [*forks, await model.create(snapshot_id=snapshot)]
        outputs = await asyncio.gather(*(model.sh(one, "pgrep -cx sleep; ls") for one in copies))
        assert [one["stdout"].split() for one in outputs] == [["1", "src"], ["1", "src"], ["1", "b", "src"]]
        await model.do("delete_sandbox", sandbox_id=box)
        listed = await model.do("list_sandboxes")
        assert [one["sandbox_id"] for one in listed["sandboxes"]] == sorted(copies)
        assert listed["snapshot_ids"] == [snapshot] and len(api.sandboxes()) == 3

    converse(server, script)
    assert api.sandboxes() == api.get("/v1/snapshots")["data"] == []


def test_the_model_cannot_widen_what_the_launcher_has_fixed(server, api):
    stored = [
        api.call("POST", "/v1/secrets", {"name": name, "value": "the real one", "hosts": ["a.test"]}) for name in "AB"
    ]
    theirs = api.create(secrets={"B": "B"})
    their_snapshot = theirs.snapshot("disk")

    async def script(model):
        assert "a.test" in model.client.instructions and "$A" in model.client.instructions
        for name in ("network_policy", "secrets", "template", "egress_profiles", "resources"):
            assert f"no argument '{name}'" in await model.refused("create_sandbox", **{name: {}})
        box = await model.create()
        for other in (theirs.id, f"{box}/../{theirs.id}", theirs.id[-8:]):
            for tool in ("fork_sandbox", "snapshot_sandbox", "delete_sandbox"):
                assert "you have no sandbox" in await model.refused(tool, sandbox_id=other)
            assert "you have no sandbox" in await model.refused("run_command", sandbox_id=other, command="env")
        for tool in ("create_sandbox", "delete_snapshot"):
            assert "you have no snapshot" in await model.refused(tool, snapshot_id=their_snapshot)

        snapshot = (await model.do("snapshot_sandbox", sandbox_id=box))["snapshot_id"]
        assert "you may have 1" in await model.refused("snapshot_sandbox", sandbox_id=box)
        assert "you may have 3" in await model.refused("fork_sandbox", sandbox_id=box, count=3)
        made = [box, await model.create(snapshot_id=snapshot)]
        racing = await asyncio.gather(*(model.client.call_tool("fork_sandbox", {"sandbox_id": box}) for _ in range(3)))
        (fork,) = (one.structured_content["sandbox_ids"] for one in racing if not one.is_error)
        for one in (Sandbox(api, id) for id in made + fork):
            assert api.get(f"{one.path}/network-policy")["egress"]["allow"] == [{"domain": "a.test"}]
            assert one.info()["secrets"] == {"A": "A"} and one.sh("echo $A") not in ("", "the real one")

    converse(server, script, "--allow", "a.test", "--secret", "A", "--max-sandboxes", "3", "--max-snapshots", "1")
    assert [one.id for one in api.sandboxes()] == [theirs.id]
    for secret in stored:
        api.call("DELETE", f"/v1/secrets/{secret['id']}")


def test_a_snapshot_brings_its_files_where_there_is_a_volume(server):
    async def script(model):
        box = await model.create()
        await model.sh(box, "echo kept >file; sync")
        copy = await model.create(snapshot_id=(await model.do("snapshot_sandbox", sandbox_id=box))["snapshot_id"])
        assert (await model.sh(copy, "cat file; mountpoint /data"))["stdout"] == "kept\n/data is a mountpoint\n"

    server.ok("volume", "create", "shared")
    converse(server, script, "--volume", "shared:/data:ro")


def test_the_launcher_is_told_of_options_that_cannot_work(server):
    for flags, key in [(["--template", "nope"], None), (["--secret", "nope"], None), ([], "e2b_00")]:
        done = server.cli("mcp", *flags, key=key, input=b"")
        assert done.returncode == 1 and (b"not valid" if key else b"nope") in done.stderr


@contextlib.contextmanager
def by_hand(server, *flags):
    with server.spawn("mcp", *flags, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:

        def send(message, wait=True):
            process.stdin.write((message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\r\n")
            return wait and json.loads(process.stdout.readline())

        def call(number, tool, wait=True, **arguments):
            return send({"id": number, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}, wait)

        yield process, send, call


def test_bad_messages_a_cancellation_and_a_signal(server, api):
    with by_hand(server) as (process, send, call):
        for bad, code in [(b"{", -32700), (b'"\xff"', -32700), (b"x" * (33 << 20), -32700), ([], -32600), ({}, -32600)]:
            assert send(bad)["error"]["code"] == code
        assert send({"id": "a", "method": "resources/list"})["error"]["code"] == -32601
        assert call(1, "set_policy")["error"] == {"code": -32602, "message": "there is no tool 'set_policy'"}
        old = send({"id": 0, "method": "initialize", "params": {"protocolVersion": "2024-11-05"}})
        assert (old["id"], old["result"]["protocolVersion"]) == (0, "2024-11-05")

        box = Sandbox(api, call(2, "create_sandbox")["result"]["structuredContent"]["sandbox_id"])
        assert "command" in call(3, "run_command", sandbox_id=box.id, command=5)["result"]["content"][0]["text"]
        call(4, "run_command", False, sandbox_id=box.id, command="sleep 100")
        eventually(lambda: box.exec("pgrep -x sleep").code == 0)
        server.process.send_signal(signal.SIGSTOP)
        try:
            send({"method": "notifications/cancelled", "params": {"requestId": 4}}, False)
            send({"id": 5, "method": "ping"}, False)
            assert select.select([process.stdout], [], [], 15)[0], "the cancellation waits for the server"
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert json.loads(process.stdout.readline()) == {"jsonrpc": "2.0", "id": 5, "result": {}}
        eventually(lambda: box.exec("pgrep -x sleep").code == 1)
        call(6, "run_command", False, sandbox_id=box.id, command="sleep 100")
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0 and api.sandboxes() == []

    with by_hand(server, "--keep") as (_, _, call):
        call(1, "create_sandbox")
    assert [one.info()["metadata"] for one in api.sandboxes()] == [{"made_by": "mcp"}]
