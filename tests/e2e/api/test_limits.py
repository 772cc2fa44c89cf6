"""One sandbox that misbehaves, and the limits that keep it from harming the rest."""

import os
import re
import signal
import threading
from pathlib import Path

import pytest
from client import SLOWDOWN, eventually

from server import RUNTIME, process_status

MIB = 1 << 20

# Root takes the agent's own descriptor of the channel, stops the agent, and speaks in its place.
ROGUE_AGENT = r"""
import ctypes, os, select, socket, struct, sys
libc = ctypes.CDLL(None)
def borrow(number):
    return libc.syscall(438, os.pidfd_open(1), int(number), 0)
def is_channel(number):
    target = os.readlink(f"/proc/1/fd/{number}")
    if not target.startswith("socket:"):
        return target.startswith("/dev/vport")
    with socket.socket(fileno=borrow(number)) as other:
        return other.family == socket.AF_VSOCK and not other.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
channel = borrow(next(filter(is_channel, os.listdir("/proc/1/fd"))))
def frame(kind, stream, payload=b"", length=None):
    return struct.pack(">II", kind << 24 | (len(payload) if length is None else length), stream) + payload
def send(data):
    while data:
        select.select([], [channel], [])
        data = data[os.write(channel, data):]
def endlessly(data):
    for _ in range(100000):
        send(data)
seize, interrupt = 0x4206, 0x4207
assert libc.ptrace(seize, 1, 0, 0) == libc.ptrace(interrupt, 1, 0, 0) == 0
exec(sys.argv[1])
select.select([], [], [], 3000)
"""


def stats(sandbox):
    return sandbox.api.get(f"{sandbox.path}/stats")


def drain(stream):
    while stream.response.read(MIB):
        pass
    stream.close()


def others_are_served(server, neighbour):
    assert neighbour.sh("echo alive >file; sync; cat file") == "alive"
    server.api.create().delete()


@pytest.mark.parametrize(
    ("attack", "cause"),
    [
        ("send(b'\\xee' * 99)", "channel failed"),
        ("send(frame(3, 1, length=0xffffff))", "channel failed"),
        ("send(frame(2, 1, b'{}'))", "only the host may send"),
        ("endlessly(frame(3, 0x7fffffff, bytes(60000)))", "nobody asked for"),
        ("endlessly(frame(6, 0x7fffffff) * 999)", "nobody asked for"),
        (
            "send(frame(3, 1, length=1 << 20)); import time; [time.sleep(0.1) or send(b'x') for _ in range(9999)]",
            "hangs",
        ),
    ],
    ids=["malformed", "oversized", "unrequested", "endless data", "endless empty frames", "endless frame"],
)
def test_an_agent_that_breaks_the_protocol_harms_only_its_own_sandbox(server, api, sandbox, attack, cause):
    if cause == "hangs":
        server.flags.append(f"--guest-timeout={5 * SLOWDOWN}s")
        server.restart(signal.SIGTERM)
        server.flags.pop()
    neighbour = api.create()
    before = int(process_status(server.process.pid, "VmRSS")[0])
    reply = api.request(
        "POST", f"{sandbox.path}/exec", {"command": ["python3", "-c", ROGUE_AGENT, attack], "user": "root"}
    )
    assert reply.status == 409, reply.body
    sandbox.reach("failed")
    assert cause in sandbox.info()["conditions"][0]["message"]
    assert int(process_status(server.process.pid, "VmRSS")[0]) < before + (32 << 10)
    assert list(server.vmms().values()) == [server.vmm_of(neighbour)]
    if cause == "hangs":
        server.restart(signal.SIGTERM)
    others_are_served(server, neighbour)


@pytest.mark.parametrize(
    "abuse",
    [
        "for _ in 1 2 3 4; do while :; do :; done & done; wait",
        "while :; do dd if=/dev/zero of=file bs=1M; done",
        "yes",
        "yes >/dev/console",
        "exec 3>/dev/udp/100.127.0.1/9; while :; do yes >&3; done",
    ],
    ids=["cpu", "disk", "channel", "console", "network"],
)
@pytest.mark.slow
def test_a_sandbox_that_floods_leaves_the_api_and_its_neighbour_served(server, api, abuse):
    flooder, neighbour = api.create(resources={"disk_mib": 1024}), api.create()
    before = int(process_status(server.process.pid, "VmRSS")[0])
    process, stream = flooder.start(f"exec 2>/dev/null; {abuse}", user="root", timeout="20m")
    threading.Thread(target=drain, args=[stream], daemon=True).start()
    start = stats(flooder)["cpu_usage_usec"]
    eventually(lambda: stats(flooder)["cpu_usage_usec"] > start + 500_000)
    if "dd" in abuse:
        eventually(lambda: flooder.sh("df --output=pcent / | tail -1", user="root") in ("99%", "100%"), 120)
    others_are_served(server, neighbour)
    assert api.get(process)["state"] == "running"
    assert int(process_status(server.process.pid, "VmRSS")[0]) < before + (32 << 10)


@pytest.mark.smoke
def test_stats_are_the_hosts_own_figures_and_survive_a_restart(server, api):
    sandbox = api.create(resources={"disk_mib": 1024})
    first = stats(sandbox)
    assert (first["cpu_max"], first["memory_max"], first["pids_max"]) == ("150000 100000", 912 * MIB, 98)
    assert (first["net_gateway_reachable"], first["tcp_total_connections"]) == (True, 0)
    sandbox.sh("head -c 100M /dev/zero >/dev/shm/file; curl -s http://100.127.0.1/")
    server.restart()
    second = stats(sandbox)
    assert second["memory_current"] > first["memory_current"] + 90 * MIB
    assert second["cpu_usage_usec"] > first["cpu_usage_usec"]
    assert second["network_tx_bytes"] > first["network_tx_bytes"] and second["network_rx_bytes"] > 0
    assert (second["tcp_total_connections"], second["tcp_denied_connections"]) == (1, 1)
    assert 1 < second["pids_current"] <= second["pids_max"]
    sandbox.do("suspend")
    assert api.request("GET", f"{sandbox.path}/stats").details["reason"] == "sandbox_not_running"
    assert server.cgroups() == []


@pytest.mark.slow
def test_a_guest_can_fill_its_memory_and_write_more_than_its_limit(api):
    sandbox = api.create(resources={"memory_mib": 256})
    sandbox.sh("head -c 110M /dev/zero >/dev/shm/file; dd if=/dev/zero of=file bs=1M count=600; sync")
    assert stats(sandbox)["memory_current"] <= stats(sandbox)["memory_max"] < 700 * MIB


def test_the_disk_rate_holds_also_for_a_sandbox_that_was_saved_without_it(server):
    sandbox = server.api.create()
    sandbox.sh("dd --version")
    sandbox.do("suspend")
    server.flags += ["--disk-mib-per-second", "2"]
    server.restart(signal.SIGTERM)
    sandbox.do("wake")
    # A limit can only make it slower, so a busy host cannot fail this.
    assert sandbox.exec("dd if=/dev/zero of=file bs=256K count=80 oflag=direct", timeout="6s").status == "timed_out"
    assert sandbox.sh("dd if=/dev/zero of=file bs=256K count=2 oflag=direct && echo written") == "written"


def test_without_cgroups_the_server_warns_and_stats_say_so(own_server):
    server = own_server("--cgroup-parent", "none").start()
    figures = stats(server.api.create())
    assert (figures["cpu_max"], figures["memory_max"]) == ("max 100000", 0) and figures["memory_current"] > 0
    assert "VMs have no limits" in server.log.read_text()


@pytest.mark.smoke
def test_a_vmm_sees_only_its_own_files_and_processes(server, sandbox):
    pid = server.vmm_of(sandbox)
    for kind in ("mnt", "pid", "ipc", "uts", "net"):
        assert os.readlink(f"/proc/{pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
    root = Path(f"/proc/{pid}/root")
    files = [Path(folder, name).relative_to(root) for folder, _, names in os.walk(root) for name in names]
    own = r"firecracker(\.pid)?|dev/.*|\w+\.sock|disk|modules|memory|(new-)?state|changes"
    own += r"|.*\.so[.\d]*|berth/.*|etc/ld.so.cache|.*/qemu-system-x86_64"
    assert files and [file for file in files if not re.fullmatch(own, str(file))] == []
    if RUNTIME == "firecracker":
        assert os.statvfs(root / "modules").f_flag & os.ST_RDONLY
    for line in Path(f"/proc/{pid}/mounts").read_text().splitlines():
        _, point, kind, options, *_ = line.split()
        assert options.startswith("ro") or point in ("/disk", "/changes", "/new-state") or "nr_inodes=64" in options, (
            kind
        )
