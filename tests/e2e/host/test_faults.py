"""Full disks and power cuts, on filesystems that the tests make."""

import contextlib
import errno
import fcntl
import json
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import time

import pytest
from client import eventually
from tenants import Tenant
from workload import Workload

from server import RUNTIME

MIB = 1 << 20


@contextlib.contextmanager
def filled(directory, leave=0):
    # btrfs adds room for metadata as it fills, and later gives back what is unused. Small files keep it in use.
    pins = directory / "pins"
    pins.mkdir()
    for number in range(6000):
        (pins / str(number)).write_bytes(bytes(2000))
    os.sync()
    path = directory / "filler"
    with path.open("wb") as file:
        size, step = 0, 256 * MIB
        while step >= 4096:
            try:
                os.posix_fallocate(file.fileno(), size, step)
                size += step
            except OSError as error:
                assert error.errno == errno.ENOSPC
                step //= 4
        file.truncate(max(size - leave, 0))
    os.sync()
    try:
        yield
    finally:
        path.unlink()
        shutil.rmtree(pins)
        os.sync()


def is_stalled(sandbox):
    ready = sandbox.info()["conditions"][0]
    return (ready["status"], ready["reason"]) == ("false", "disk_full")


def wait_until_writes_are_safe(sandbox):
    """The filler takes the pool in an instant. Firecracker fails a write that comes before the server's next look."""
    if RUNTIME == "firecracker":
        eventually(lambda: is_stalled(sandbox))


@pytest.mark.slow
def test_the_largest_writer_is_held_first_and_an_operator_can_find_and_delete_it(own_server):
    server = own_server("--disk-reserve-mib", "100", host=("ext4", 2400)).start()
    greedy, modest = Tenant(server.api, "greedy"), Tenant(server.api, "modest")
    hog, neighbour = greedy.admin.create(), modest.admin.create()
    with filled(server.pool, 650 * MIB):
        hog.start("dd if=/dev/zero of=all bs=4M count=1000 oflag=direct")[1].close()
        eventually(lambda: is_stalled(hog), 120)
        neighbour.sh("dd if=/dev/urandom of=some bs=1M count=30 conv=fsync")
        assert not is_stalled(neighbour) and "stalled" in server.ok("ls", key=greedy.admin.key)

        listed = {one["org"]: one for one in json.loads(server.ok("ls", "--all-orgs", "--json"))}
        assert [(listed[org]["id"], listed[org]["stalled"]) for org in ("greedy", "modest")] == [
            (hog.id, True),
            (neighbour.id, False),
        ]
        assert listed["greedy"]["disk_written_mib"] > listed["modest"]["disk_written_mib"] >= 30
        assert modest.admin.request("DELETE", f"/admin/api/v1/sandboxes/{hog.id}").status == 403
        server.ok("rm", "--any-org", hog.id)
        assert not greedy.admin.sandboxes() and "operator" in json.dumps(greedy.admin.get("/v1/audit?limit=3"))


@pytest.mark.slow
def test_the_pool_grows_with_its_space_allocated_and_keeps_the_reserve(own_server):
    server = own_server("--disk-reserve-mib", "1600", host=("ext4", 4730)).start()
    image = server.data / "pool.img"
    chunks = subprocess.check_output(["btrfs", "filesystem", "df", "--raw", server.pool], text=True)
    assert 128 * MIB <= int(re.search(r"Metadata, single: total=(\d+)", chunks)[1]) <= 256 * MIB
    sandbox, neighbour = server.api.create(), server.api.create()
    before = image.stat().st_size
    # The image may have up to 768 MiB more than it keeps free, whatever the size of `base`.
    sandbox.sh("dd if=/dev/zero of=file bs=4M count=200 oflag=direct")
    eventually(lambda: image.stat().st_size > before)

    process, stream = sandbox.start("dd if=/dev/zero of=more bs=4M count=500 oflag=direct conv=fsync")
    eventually(lambda: is_stalled(sandbox), 120)
    assert image.stat().st_blocks * 512 >= image.stat().st_size
    host = os.statvfs(server.data)
    assert host.f_bavail * host.f_frsize >= 1590 * MIB
    assert neighbour.sh("echo alive") == "alive"

    # The writer waits for room, and sees no error.
    time.sleep(5)
    server.flags = ["--disk-reserve-mib", "0"]
    stream.close()
    server.restart()
    assert list(server.api.stream("GET", f"{process}/events"))[-2]["exit_code"] == 0


@pytest.mark.parametrize("leave_mib", [pytest.param(0, marks=pytest.mark.slow), 200])
def test_a_full_pool_fails_a_suspend_and_harms_nothing(own_server, leave_mib):
    # The host has no room for the pool to grow. With 200 MiB left, the snapshot fails half written.
    server = own_server("--disk-reserve-mib", "100", host=("ext4", 2400)).start()
    sandbox = server.api.create()
    work = Workload(sandbox)
    earlier = sandbox.snapshot()
    then = Workload(sandbox, like=work)
    sandbox.sh("head -c 220M /dev/urandom >/dev/shm/big; sync")
    digest = sandbox.sh("md5sum /dev/shm/big")

    with filled(server.pool, leave_mib * MIB):
        for verb in ("suspend", "checkpoint", "suspend"):
            assert sandbox.attempt(verb)["terminal_error_code"] == "capacity_unavailable"
            assert sandbox.state == "running"
        assert server.stored("snapshots") == [earlier]
        eventually(lambda: server.api.request("POST", "/v1/sandboxes", {"template": "nope"}).status == 503)
    work.check()
    eventually(lambda: sandbox.attempt("suspend")["state"] == "succeeded")
    sandbox.do("wake")
    assert sandbox.sh("md5sum /dev/shm/big") == digest
    sandbox.do("rollback", snapshot_name=earlier, auto_restart=True)
    then.check()


@pytest.mark.slow
def test_a_guest_that_finds_the_pool_full_waits_and_loses_nothing(own_server):
    server = own_server("--disk-reserve-mib", "100", "--guest-timeout", "3s", host=("ext4", 2400)).start()
    sandbox = server.api.create()
    with filled(server.pool, 20 * MIB):
        wait_until_writes_are_safe(sandbox)
        _, stream = sandbox.start(
            "yes | dd of=file bs=1M count=100 iflag=fullblock oflag=direct conv=fsync; md5sum <file"
        )
        time.sleep(10)
        assert sandbox.state == "running"
    assert stream.until("stdout")[-1]["data"].decode().strip() == sandbox.sh("yes | head -c 100M | md5sum")


@pytest.mark.slow
def test_a_full_host_disk_refuses_work_and_harms_nothing(own_server):
    server = own_server("--disk-reserve-mib", "100", host=("ext4", 2400)).start()
    sandbox = server.api.create()
    work = Workload(sandbox)
    with filled(server.data):
        statuses = [server.api.request("POST", f"{sandbox.path}:suspend").status for _ in range(3)]
        assert statuses == [503] * 3
        work.check()
    sandbox.do("suspend")
    sandbox.do("wake")
    work.check()


def cut_power(server):
    """Shuts the host's filesystem down without flushing its journal or its data, and then ends every process."""
    shutdown, no_log_flush = 0x8004587D, 2
    root = os.open(server.filesystem.path, os.O_RDONLY)
    fcntl.ioctl(root, shutdown, struct.pack("I", no_log_flush))
    os.close(root)
    server.wipe_out()
    server.filesystem.unmount()
    server.filesystem.mount()


@pytest.mark.parametrize("kind", ["ext4", pytest.param("xfs", marks=pytest.mark.slow)])
def test_a_power_cut_loses_nothing_that_was_acknowledged(own_server, kind):
    server = own_server(host=(kind, 6000)).start()
    assert (server.data / "pool.img").exists() == (kind == "ext4")
    work = Workload(server.api.create())
    for round_ in range(4):
        work.write(f"round{round_}")
        other = server.api.create()
        other.sh(f"echo {round_} >file; sync file .")
        snapshot = work.sandbox.snapshot()
        child = work.sandbox.fork()[0]
        work.sandbox.do("suspend")
        witness = server.filesystem.path / "witness"
        witness.write_text("never synced")
        cut_power(server)
        assert not witness.exists() or witness.read_bytes() != b"never synced"

        server.start()
        assert [sandbox.state for sandbox in (work.sandbox, other, child)] == ["suspended", "stopped", "stopped"]
        Workload(server.api.create(snapshot=snapshot), like=work).check()
        work.sandbox.do("wake")
        work.check()
        if round_ == 0:
            for sandbox in (other, child):
                sandbox.do("start")
            assert other.sh("cat file") == "0"
    assert server.end(signal.SIGTERM) == 0


@pytest.mark.slow
def test_a_guest_that_waits_for_space_survives_a_restart_and_refuses_to_be_stopped_gracefully(own_server):
    server = own_server("--disk-reserve-mib", "100", "--guest-timeout", "3s", host=("ext4", 2400)).start()
    sandbox = server.api.create()
    work = Workload(sandbox)
    with filled(server.pool, 20 * MIB):
        wait_until_writes_are_safe(sandbox)
        process, _ = sandbox.start("dd if=/dev/zero of=file bs=1M count=100 oflag=direct conv=fsync")
        time.sleep(5)
        server.restart()
        time.sleep(8)
        for verb in ("pause", "suspend", "stop"):
            assert sandbox.attempt(verb)["terminal_error_code"] == "capacity_unavailable"
        assert sandbox.state == "running"
    assert list(server.api.stream("GET", f"{process}/events"))[-2]["exit_code"] == 0
    work.check()


def resume_qemu(directory):
    # The path may be too long for a socket's address.
    descriptor = os.open(directory, os.O_PATH)
    with socket.socket(socket.AF_UNIX) as monitor:
        monitor.settimeout(30)
        monitor.connect(f"/proc/self/fd/{descriptor}/monitor.sock")
        os.close(descriptor)
        with monitor.makefile("rw") as stream:
            for command in ("qmp_capabilities", "cont"):
                print(json.dumps({"execute": command}), file=stream, flush=True)
                assert any("return" in json.loads(line) for line in stream)


@pytest.mark.slow
@pytest.mark.skipif(RUNTIME != "qemu", reason="only QEMU stops a VM that waits for space")
@pytest.mark.parametrize("resumed_by", ["the_next_server", "the_last_server"])
def test_a_guest_that_was_stopped_for_space_when_the_server_died_is_heard_again(own_server, resumed_by):
    server = own_server("--disk-reserve-mib", "100", host=("ext4", 2400)).start()
    sandbox = server.api.create()
    directory = server.pool / "vms" / server.record(sandbox)["vm"]
    with filled(server.pool, 400 * MIB):
        _, talker = sandbox.start("while sleep 0.01; do echo here; done")
        process, writer = sandbox.start("dd if=/dev/zero of=file bs=4M count=120 oflag=direct conv=fsync")
        eventually(lambda: is_stalled(sandbox), 120)
        server.end(signal.SIGKILL)
        talker.close()
        writer.close()
    if resumed_by == "the_last_server":
        # As if that server had died at once after it resumed the VM. The guest writes to a socket that nobody reads.
        resume_qemu(directory)
        time.sleep(2)
    server.start()
    assert sandbox.sh("echo heard") == "heard"
    assert list(server.api.stream("GET", f"{process}/events"))[-2]["exit_code"] == 0
