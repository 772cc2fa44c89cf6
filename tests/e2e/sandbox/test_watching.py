"""Events, streams of usage, `berth logs` and `berth top`."""

import http.client
import json
import signal
import subprocess

import pytest
from client import WAIT, eventually


def test_changes_of_state_can_be_listed_followed_and_resumed(server, api, tenant):
    stream = api.stream("GET", "/v1/events")
    stranger = tenant().admin
    sandbox = api.create()
    (fork,) = sandbox.fork()
    sandbox.do("suspend")
    sandbox.delete()
    events = stream.until("sandbox.deleted")
    stream.close()
    states = [event["state"] for event in events if event["sandbox_id"] == sandbox.id]
    assert states == ["creating", "running", "suspending", "suspended", "deleting", "deleted"]
    listed = api.get(f"/v1/events?sandbox_id={sandbox.id}")["data"]
    assert [event["previous_state"] for event in reversed(listed)] == [None, *states[:-1]]
    page = api.get("/v1/events?limit=2")
    assert api.get(f"/v1/events?limit=1&cursor={page['next_cursor']}")["data"][0]["sequence"] == events[-3]["id"]
    again = api.stream("GET", "/v1/events", headers={"Last-Event-ID": events[1]["id"]})
    assert again.until("sandbox.deleted") == events[2:]
    again.close()
    assert stranger.get("/v1/events")["data"] == stranger.get(f"/v1/events?sandbox_id={fork.id}")["data"] == []

    with server.spawn("events", fork.id, "--follow", "--json", stdout=subprocess.PIPE) as follower:
        assert json.loads(follower.stdout.readline())["state"] == "running"
        fork.do("pause")
        assert [json.loads(follower.stdout.readline())["state"] for _ in range(2)] == ["pausing", "paused"]
        follower.send_signal(signal.SIGTERM)


def test_a_stream_ends_with_its_key(api, tenant):
    acme = tenant()
    reader, builds = acme.key("admin"), "/admin/api/v1/templates/slow/builds"
    build = builds + "/" + reader.call("POST", builds, {"dockerfile": "FROM base\nRUN sleep 600"})["job_id"]
    streams = [reader.stream("GET", path) for path in ("/v1/events", "/v1/audit", f"{build}/logs")]
    api.call("DELETE", f"{acme.path}/api-keys/{reader.record['id']}")
    for stream in streams:
        with pytest.raises(http.client.IncompleteRead):
            stream.response.read()
        stream.close()
    acme.admin.call("POST", f"{build}:cancel", headers=WAIT)


def test_a_sandboxs_usage_and_operations_are_streamed_until_it_is_deleted(api, sandbox):
    usage, operations = (api.stream("GET", f"{sandbox.path}/{name}") for name in ("metrics-stream", "lifecycle-events"))
    first = next(usage)
    sandbox.exec("while :; do :; done", timeout="2s")
    sandbox.do("pause")
    sandbox.delete()
    assert list(usage)[-1]["cpu_usage_usec"] > first["cpu_usage_usec"]
    assert [(event["event"]["kind"], event["event_type"]) for event in operations] == [
        (f"{verb}_sandbox", f"operation.{step}")
        for verb in ("pause", "delete")
        for step in ("created", "claimed", "completed")
    ]


def test_each_listener_gets_every_event_from_when_it_came(api, sandbox):
    early = [api.stream("GET", f"{sandbox.path}/lifecycle-events") for _ in range(40)]
    sandbox.do("pause")
    assert next(early[0])["event"]["kind"] == "pause_sandbox"
    late = api.stream("GET", f"{sandbox.path}/lifecycle-events")
    sandbox.delete()
    assert [len(list(stream)) for stream in early] == [5] + [6] * 39
    assert [event["event"]["kind"] for event in late] == ["delete_sandbox"] * 3


@pytest.mark.smoke
def test_logs_shows_the_console_safely_and_also_after_a_panic(server, api, sandbox):
    assert b"console is empty" in server.cli("logs", sandbox.id).stderr
    sandbox.sh(r"printf 'one\033[2J\377\n' >/dev/console", user="root")
    eventually(lambda: server.ok("logs", sandbox.id) == r"one\x1b[2J\xff")
    with server.spawn("logs", "-f", sandbox.id, stdout=subprocess.PIPE) as follower:
        assert follower.stdout.readline().startswith(b"one")
        sandbox.sh("echo two >/dev/console", user="root")
        assert follower.stdout.readline() == b"two\n"
        sandbox.do("suspend")
        assert follower.wait(60) == 0
    sandbox.do("wake")
    sandbox.sh("seq 5000 >/dev/console", user="root")
    eventually(lambda: server.ok("logs", sandbox.id).endswith("\n5000"))
    assert len(server.ok("logs", sandbox.id)) <= 16384

    sandbox.sh("(sleep 1; echo c >/proc/sysrq-trigger) >/dev/null 2>&1 &", user="root")
    sandbox.reach("failed", 120)
    assert "Kernel panic" in server.ok("logs", sandbox.id)
    assert "Kernel panic" in api.get(f"/v1/events?sandbox_id={sandbox.id}")["data"][0]["message"]
    sandbox.do("start")
    assert "Kernel panic" not in server.ok("logs", sandbox.id)
    sandbox.do("suspend")
    assert b"suspended" in server.cli("logs", sandbox.id).stderr


def test_top_puts_the_busiest_first(server, api):
    busy, paused = api.create(name="busy\x1b[2J"), api.create()
    busy.sh("(while :; do :; done) >/dev/null 2>&1 &")
    paused.do("pause")
    rows = json.loads(server.ok("top", "--json"))
    assert [row["id"] for row in rows] == [busy.id, paused.id]
    assert rows[0]["cpu_percent"] > rows[1]["cpu_percent"] and rows[0]["memory_mib"] > 0
    assert server.ok("top").splitlines()[1].split()[:3] == [busy.id, r"busy\x1b[2J", "running"]
