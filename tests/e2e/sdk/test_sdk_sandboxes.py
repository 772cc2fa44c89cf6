import json
import os
import subprocess
from datetime import UTC, datetime, timedelta

import e2b
import pytest
from client import Sandbox as Native
from client import eventually
from flavours import IS_OLD, everything, fetch, once, only_current

ECHO = """
import http.server as h
class Echo(h.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers(); self.wfile.write(str(self.headers).encode())
h.HTTPServer(("127.0.0.1", 8000), Echo).serve_forever()
"""


def boot_id(box):
    return box.files.read("/proc/sys/kernel/random/boot_id")


def serve(box, **headers):
    box.files.write("echo.py", ECHO)
    box.commands.run("python3 echo.py 2>/dev/null", background=True, timeout=0).disconnect()
    url = f"http://{box.get_host(8000)}/"
    eventually(lambda: fetch(url, **headers)[0] == 200, 90)
    return url


@pytest.mark.smoke
def test_a_sandbox_is_made_found_paused_resumed_and_killed(sdk):
    odd = {"team a": "50% & more/é=+"}
    box = sdk.Sandbox.create(timeout=600, metadata=odd, envs={"GREETING": "hi"})
    other = sdk.Sandbox.create()
    info = box.get_info()
    assert (info.template_id, info.metadata, info.state, info.memory_mb) == ("base", odd, "running", 512)
    assert timedelta(seconds=599) < info.end_at - info.started_at < timedelta(seconds=660)
    assert box.commands.run("echo $GREETING $E2B_SANDBOX_ID").stdout == f"hi {box.sandbox_id}\n"

    def found(limit=None, **query):
        return [item.sandbox_id for item in everything(sdk.Sandbox.list(e2b.SandboxQuery(**query), limit))]

    assert found(limit=1) == [other.sandbox_id, box.sandbox_id] and found(metadata=odd) == [box.sandbox_id]
    assert sdk.Sandbox.connect(box.sandbox_id, timeout=5).get_info().end_at == info.end_at
    box.set_timeout(100)
    assert box.get_info().end_at < info.end_at

    sleeper = box.commands.run("sleep 600", background=True, timeout=0)
    box.pause()
    assert not box.is_running() and found(state=[e2b.SandboxState.PAUSED]) == [box.sandbox_id]
    with pytest.raises(e2b.SandboxException):
        box.commands.run("true")
    box.connect()
    assert box.is_running() and [process.pid for process in box.commands.list()] == [sleeper.pid]
    other.beta_pause()
    assert other.kill() and box.kill() and not box.kill() and not sdk.Sandbox.kill("unknown")
    assert not box.is_running()
    with pytest.raises(e2b.NotFoundException):
        box.get_info()
    with pytest.raises(e2b.TimeoutException):
        box.files.exists("a")


def test_a_timeout_kills_or_pauses_and_traffic_resumes(sdk):
    killed = sdk.Sandbox.create(timeout=1)
    if IS_OLD:
        paused = sdk.Sandbox.beta_create(timeout=1, auto_pause=True)
    else:
        paused = sdk.Sandbox.create(timeout=1, lifecycle={"on_timeout": "pause"})
    resumed = sdk.Sandbox.create(timeout=1, lifecycle={"on_timeout": "pause", "auto_resume": True})
    eventually(lambda: not killed.is_running() and paused.get_info().state == resumed.get_info().state == "paused")
    assert not paused.is_running() and resumed.commands.run("echo back").stdout == "back\n"
    assert resumed.get_info().end_at > datetime.now(UTC) + timedelta(minutes=4)
    assert {item.sandbox_id for item in everything(sdk.Sandbox.list())} == {paused.sandbox_id, resumed.sandbox_id}


@once
def test_a_timeout_outlasts_the_server_and_tokens_do_too(sdk, server):
    short, long = sdk.Sandbox.create(), sdk.Sandbox.create()
    short.set_timeout(1)
    server.restart()
    eventually(
        lambda: [sandbox.id for sandbox in server.api.sandboxes()] == [Native(server.api, long.sandbox_id).info()["id"]]
    )
    assert long.commands.run("echo here").stdout == "here\n"


@once
@only_current
@pytest.mark.slow
def test_only_a_pause_that_was_asked_for_stops_the_clock(sdk, server):
    sdk.Volume.create("data")
    writer = sdk.Sandbox.create(timeout=1, volume_mounts={"/data": "data"})
    eventually(lambda: server.api.sandboxes() == [], 90)
    assert not writer.kill()

    lost, paused = sdk.Sandbox.create(), sdk.Sandbox.create()
    kept = sdk.Sandbox.create(lifecycle={"on_timeout": "pause", "paused_retention": 3600})
    paused.set_timeout(10)
    paused.pause()
    lost.set_timeout(10)
    server.reboot_host()
    eventually(
        lambda: {one.sandbox_id for one in everything(sdk.Sandbox.list())} == {paused.sandbox_id, kept.sandbox_id}
    )
    assert kept.connect().files.exists("/") and paused.get_info().state == "paused"


@once
@only_current
def test_a_pause_without_memory_boots_again_in_a_new_size_and_retention_deletes(sdk):
    box = sdk.Sandbox.create()
    box.commands.run("echo unsynced >note")
    before = boot_id(box)
    assert box.pause(mode="filesystem", strict=True) and not box.pause()
    box.connect(on_resume={"action": "reboot", "memory_mb": 640})
    assert (box.files.read("note"), box.get_info().memory_mb) == ("unsynced\n", 640) and boot_id(box) != before
    box.set_paused_retention(1)
    box.pause()
    eventually(lambda: everything(sdk.Sandbox.list()) == [])


@only_current
def test_forks_have_the_parents_state_and_their_own_tokens_and_time(sdk, box):
    box.files.write("note", "before")
    first, second = box.fork(count=2, timeout=100)
    first.files.write("note", "after")
    assert [one.files.read("note") for one in (box, first, second)] == ["before", "after", "before"]
    assert first.get_info().end_at < box.get_info().end_at
    oldest_first = [item.sandbox_id for item in everything(sdk.Sandbox.list(order="asc", limit=2))]
    assert oldest_first[0] == box.sandbox_id and len(oldest_first) == 3
    later = e2b.SandboxQuery(started_after=box.get_info().started_at + timedelta(milliseconds=1), template="base")
    assert len(everything(sdk.Sandbox.list(later))) == 2
    url = os.environ["E2B_SANDBOX_URL"] + "/files?path=note"
    assert fetch(url, E2b_Sandbox_Id=first.sandbox_id, X_Access_Token=box._envd_access_token)[0] == 401
    box.set_paused_retention(None)
    box.update_network({"deny_out": [e2b.ALL_TRAFFIC]})
    assert box.get_info().allow_internet_access is False and first.get_info().allow_internet_access


def test_a_snapshot_is_a_template_that_outlives_its_sandbox(sdk, box):
    box.files.write("note", "kept")
    snapshot = box.create_snapshot(**({} if IS_OLD else {"name": "saved"}))
    assert [item.snapshot_id for item in everything(box.list_snapshots())] == [snapshot.snapshot_id]
    box.kill()
    assert sdk.Sandbox.create(snapshot.snapshot_id if IS_OLD else "saved").files.read("note") == "kept"
    assert sdk.Sandbox.delete_snapshot(snapshot.snapshot_id) and not sdk.Sandbox.delete_snapshot(snapshot.snapshot_id)


def test_metrics_follow_the_work(box):
    box.files.write("large", bytes(range(256)) * 16384)
    box.commands.run("while :; do :; done", background=True, timeout=0).disconnect()
    busy = eventually(lambda: [sample for sample in box.get_metrics() if sample.cpu_used_pct > 80])[0]
    assert 4 << 20 < busy.disk_used < busy.disk_total <= 8 << 30 and 0 < busy.mem_used < busy.mem_total <= 512 << 20
    assert box.get_metrics(end=datetime.now(UTC) - timedelta(hours=1)) == []


@once
def test_ports_are_public_unless_they_ask_for_the_traffic_token(sdk, server):
    box = sdk.Sandbox.create(network={"allow_public_traffic": False, "mask_request_host": "app:${PORT}"})
    url = serve(box, E2B_Traffic_Access_Token=box.traffic_access_token)
    seen = fetch(url, E2B_Traffic_Access_Token=box.traffic_access_token, X_API_Key=server.api.key)[1].decode()
    assert "host: app:8000" in seen.lower() and box.traffic_access_token not in seen and server.api.key not in seen
    public = sdk.Sandbox.create()
    assert fetch(url)[0] == fetch(url, E2B_Traffic_Access_Token=public.traffic_access_token)[0] == 403

    url = serve(public)
    assert fetch(os.environ["E2B_SANDBOX_URL"], E2b_Sandbox_Id=public.sandbox_id, E2b_Sandbox_Port="8000")[0] == 200
    secure = ["curl", "-fsS", "--cacert", server.data / "tls-ca.pem", url.replace("http:", "https:")]
    assert public.get_host(8000).encode() in subprocess.run(secure, capture_output=True, check=True).stdout
    assert b"port is not open" in fetch(f"http://{public.get_host(8001)}")[1]
    # Neither of its names leads to the interpreter without a token.
    assert (
        fetch(f"http://{public.get_host(49999)}/execute", E2B_Traffic_Access_Token=public.traffic_access_token)[0]
        == 401
    )
    assert fetch(f"http://49999-{public.sandbox_id[1:33]}.localhost/execute")[0] == 401
    public.kill()
    status, body = fetch(url)
    assert (status, json.loads(body)) == (
        502,
        {"code": 502, "message": "The sandbox was not found", "sandboxId": public.sandbox_id},
    )


@once
def test_each_api_sees_the_others_sandboxes(sdk, server, box):
    box.files.write("note", "from e2b")
    assert server.ok("exec", box.sandbox_id, "--", "cat", "note") == "from e2b"
    native = server.api.create(metadata={"number": 7})
    native.do("suspend")
    listed = everything(sdk.Sandbox.list(e2b.SandboxQuery(metadata={"number": "7"})))
    assert [item.state for item in listed] == ["paused"]
    sdk.Sandbox.connect(listed[0].sandbox_id, timeout=1).files.write("note", "by e2b")
    assert native.sh("cat note") == "by e2b" and native.info()["idle_timeout"] == "21600s"
    assert fetch(f"http://8000-{listed[0].sandbox_id}.localhost/")[0] == 403


def test_errors_raise_the_proper_exceptions(sdk, box):
    with pytest.raises(e2b.AuthenticationException):
        sdk.Sandbox.create(api_key="e2b_" + "0" * 40)
    with pytest.raises(e2b.SandboxException, match="template 'missing' not found"):
        sdk.Sandbox.create("missing")
    with pytest.raises(e2b.NotFoundException):
        sdk.Sandbox.connect("i" + "0" * 32)
    with pytest.raises(e2b.SandboxException, match=r"0\.0\.0\.0/0"):
        sdk.Sandbox.create(network={"allow_out": ["a.test"]})
    box.files.write("/etc/mcp-gateway/.token", "token")
    assert box.get_mcp_token() == "token" and box.get_mcp_url() == f"https://{box.get_host(50005)}/mcp"


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"iam": {"tokens": {}}}, "iam is not supported"),
        ({"network": {"egressProxy": {"address": "proxy.test:1080"}}}, "network.egressProxy is not supported"),
        ({"network": {"dnsServers": []}}, "network.dnsServers is not supported"),
        ({"network": {"httpsPorts": [443]}}, "network.httpsPorts is not supported"),
        ({"network": {"exposeLocalhostPorts": False}}, "network.exposeLocalhostPorts is not supported"),
        ({"network": {"rules": {"*.a.test": []}}}, "exact host name"),
        ({"network": {"rules": {"a.test": [{"transform": {"headers": {"Host": "b"}}}]}}}, "headers.Host"),
        ({"network": {"rules": {"a.test": [{"transform": {"headers": {"A": "${e2b.secrets.x}"}}}]}}}, "no secret 'x'"),
        ({"network": {"denyOut": ["a.test"]}}, "network.denyOut"),
        ({"network": {"maskRequestHost": "a\r\nb: c"}}, "network.maskRequestHost"),
        ({"fromTheFuture": True}, "fromTheFuture is unknown"),
        ({"timeout": -1}, "timeout"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(server, body, named):
    headers = {"X_API_Key": server.api.key, "Content_Type": "application/json"}
    status, reply = fetch(
        f"{server.api.url}/v2/sandboxes", "POST", json.dumps({"templateID": "base"} | body), **headers
    )
    assert status == json.loads(reply)["code"] == 400 and named in json.loads(reply)["message"]
    assert server.api.sandboxes() == []
