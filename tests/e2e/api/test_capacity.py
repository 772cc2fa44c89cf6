"""Waiting for room, as clients see it. The orders and the races are in the simulation."""

import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from client import WAIT, eventually


def waiting(api):
    return int(re.search(rb"^berth_waiting_requests (\d+)", api.request("GET", "/metrics").body, re.MULTILINE)[1])


@pytest.mark.smoke
def test_a_request_waits_for_room_and_one_that_leaves_or_runs_out_of_time_makes_nothing(api, tenant):
    member = tenant(quota={"vcpu": 2, "storage_mib": 40 << 10}).key()
    resting = member.create()
    resting.do("suspend")
    parent = member.create()
    [child] = parent.fork()

    late = member.request("POST", "/v1/sandboxes?queue_timeout=0.2s", {})
    assert (late.status, late.json["code"], late.details["quota"]) == (429, "quota_exceeded", "vcpu")
    assert "waited" in late.details
    huge = {"volume_mounts": [{"size_gib": 50, "mount": "/v"}]}
    for path, body in ((f"{parent.path}:fork", {"count": 2}), ("/v1/sandboxes", huge)):
        hopeless = member.request("POST", f"{path}?queue_timeout=1h", body)
        assert hopeless.status == 429 and "waiting would not help" in hopeless.json["message"]
    for bad in ("soon", "0s", "25h"):
        assert member.request("POST", f"/v1/sandboxes?queue_timeout={bad}", {}).details == {"field": "queue_timeout"}

    server = urlsplit(api.url)
    with socket.create_connection((server.hostname, server.port)) as leaver:
        head = f"POST /v1/sandboxes?queue_timeout=1h HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {member.key}\r\n\r\n"
        leaver.sendall(head.encode())
        eventually(lambda: waiting(api) == 1)
    eventually(lambda: waiting(api) == 0)

    with ThreadPoolExecutor(2) as pool:
        woken = pool.submit(member.call, "POST", f"{resting.path}:wake?queue_timeout=1h", None, WAIT)
        eventually(lambda: waiting(api) == 1)
        once = WAIT | {"Idempotency-Key": "fork"}
        forked = pool.submit(member.call, "POST", f"{parent.path}:fork?queue_timeout=1h", {}, once)
        eventually(lambda: waiting(api) == 2)
        child.delete()
        assert woken.result()["operation"]["state"] == "succeeded" and not forked.done()
        resting.delete()
        assert forked.result()["operation"]["state"] == "succeeded"
    repeated = member.call("POST", f"{parent.path}:fork?queue_timeout=1h", {}, once)
    assert repeated["operation_id"] == forked.result()["operation_id"] and len(member.sandboxes()) == 2


def test_the_command_line_says_that_it_waits_and_e2b_clients_are_told_to(server, api, tenant):
    member = tenant(quota={"sandboxes": 1}).key()
    first = member.create()
    full = member.request("POST", "/v2/sandboxes", {"templateID": "base"})
    assert (full.status, full.json["code"], full.headers["Should-Retry"]) == (429, 429, "false")
    assert "maximum number of concurrent" in full.json["message"] and "quota of sandboxes" in full.json["message"]
    assert server.cli("create", "--queue-timeout", "0", key=member.key).returncode == 1

    def run():
        command = [server.program, "run", "--", "echo", "ran"]
        environment = server.environment | {"BERTH_TOKEN": member.key}
        process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=-1, stderr=-1)
        assert b"waiting up to 600s for room: the organization's quota" in process.stderr.readline()
        eventually(lambda: waiting(api) == 1)
        return process

    with run() as interrupted:
        interrupted.send_signal(signal.SIGINT)
    assert interrupted.returncode == 130
    eventually(lambda: waiting(api) == 0)
    with run() as patient:
        first.delete()
        assert patient.stdout.read() == b"ran\n"
    assert patient.returncode == 0 and member.sandboxes() == []
