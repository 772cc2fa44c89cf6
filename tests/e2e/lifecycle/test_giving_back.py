"""Memory and disk space that a guest no longer uses go back to the host, and stay out of snapshots."""

import signal
import subprocess
import time
from pathlib import Path

import pytest
from client import SLOWDOWN, eventually
from test_volumes import mounts, new_volume
from workload import Workload

from server import RUNTIME, process_status

MIB = 1 << 20
LARGE = {"memory_mib": 1024}
USE_AND_FREE = ["python3", "-c", "b'x' * (300 << 20)"]

# Keeps some blocks, and frees and refills others all the time. It ends if one of them is not as it was written.
CHURN = """
import mmap, os, random, time, zlib
def block():
    area = mmap.mmap(-1, 8 << 20, mmap.MAP_PRIVATE)
    word = os.urandom(8)
    for page in range(0, len(area), 4096):
        area[page:page + 16] = word + page.to_bytes(8, "little")
    return area, word
def is_intact(area, word):
    return all(area[page:page + 16] == word + page.to_bytes(8, "little") for page in range(0, len(area), 4096))
blocks = [block() for _ in range(16)]
if os.fork() == 0:
    for turn in range(1, 100000):
        assert all(is_intact(*one) for one in blocks)
        open("/dev/shm/turn.new", "w").write(str(turn))
        os.rename("/dev/shm/turn.new", "/dev/shm/turn")
        random.shuffle(blocks)
        del blocks[4:]
        time.sleep(random.choice([0, 2.2]))
        blocks += [block() for _ in range(6)]
"""


def memory_mib(server, sandbox):
    return int(process_status(server.vmm_of(sandbox), "RssAnon")[0]) / 1024


def allocated_mib(path):
    return path.stat().st_blocks * 512 / MIB


def disk_of(server, sandbox, name="disk"):
    return server.pool / "vms" / server.record(sandbox)["vm"] / name


def write_blocks(path, mib):
    return f"yes $RANDOM | dd of={path} bs=1M count={mib} iflag=fullblock oflag=direct conv=fsync status=none"


def is_reporting(sandbox):
    return "virtio_balloon" in sandbox.sh("cat /proc/modules")


@pytest.fixture
def ballooned(api):
    sandbox = api.create(resources=LARGE)
    if "0x0005" not in sandbox.sh("cat /sys/bus/virtio/devices/*/device"):
        assert RUNTIME == "firecracker"
        pytest.skip("this Firecracker is not safe with a balloon")
    return sandbox


@pytest.mark.smoke
@pytest.mark.parametrize("booted", [None, 1024, pytest.param(4096, marks=pytest.mark.slow)])
def test_freed_memory_leaves_the_vmm_and_later_snapshots(server, ballooned, booted):
    if booted:
        ballooned.patch(resources={"memory_mib": booted})
        ballooned.do("stop")
        ballooned.do("start")
    work = Workload(ballooned)
    _, stream = ballooned.start(["python3", "-uc", "import time; held = b'x' * (300 << 20); print(); time.sleep(9999)"])
    stream.until("stdout")
    stream.close()
    held = memory_mib(server, ballooned)
    large = allocated_mib(server.replayed(ballooned.snapshot()) / "memory")
    ballooned.sh(["pkill", "-f", "held"])
    eventually(lambda: memory_mib(server, ballooned) < held - 240, 30, lambda: (held, memory_mib(server, ballooned)))
    # The guest may still be reporting.
    eventually(lambda: allocated_mib(server.replayed(ballooned.snapshot()) / "memory") < large - 240, 5)
    Workload(ballooned.fork()[0], like=work).check()


@pytest.mark.smoke
@pytest.mark.parametrize("memory", [1024, pytest.param(4096, marks=pytest.mark.slow)])
def test_checksums_survive_forks_and_wakes_while_memory_is_given_back(api, ballooned, memory):
    def assert_goes_on(sandbox):
        def turn():
            return int(sandbox.sh("pgrep python3 >/dev/null && { cat /dev/shm/turn || echo 0; }"))

        first = turn()
        eventually(lambda: turn() > first + 1, 60)

    sandbox = api.create(resources={"memory_mib": memory})
    sandbox.sh(["python3", "-c", CHURN])
    eventually(lambda: is_reporting(sandbox), 30)
    for delay in (2.1, 0.3, 1.2):
        time.sleep(delay)
        sandbox.do("checkpoint")
        parent, sandbox = sandbox, sandbox.fork()[0]
        for verb in ("suspend", "wake"):
            parent.do(verb)
        assert_goes_on(parent)
        parent.delete()
    assert_goes_on(sandbox)
    assert sandbox.sh("sudo dmesg | grep -cE 'BUG|Oops|Bad page|orrupt'; true") == "0"


@pytest.mark.smoke
def test_reporting_starts_in_a_woken_guest_that_had_freed_memory_before(server, ballooned):
    def saved_mib():
        return allocated_mib(server.replayed(ballooned.snapshot()) / "memory")

    before = saved_mib()
    assert not is_reporting(ballooned)
    ballooned.sh(USE_AND_FREE)
    for verb in ("suspend", "wake"):
        ballooned.do(verb)
    eventually(lambda: is_reporting(ballooned), 30)
    eventually(lambda: saved_mib() < before + 80, 30, lambda: (before, saved_mib()))


def test_an_idle_guest_gives_back_its_cache_and_its_deleted_files(server, ballooned):
    before = memory_mib(server, ballooned), allocated_mib(disk_of(server, ballooned))
    digest = ballooned.sh(f"head -c 200M /dev/zero >kept; {write_blocks('gone', 100)}; rm gone; md5sum kept")
    assert memory_mib(server, ballooned) > before[0] + 150
    eventually(lambda: allocated_mib(disk_of(server, ballooned)) < before[1] + 220, 30)
    # An emulator's own memory has grown too.
    eventually(lambda: memory_mib(server, ballooned) < before[0] + 70, 45, lambda: memory_mib(server, ballooned))
    assert ballooned.sh("md5sum kept") == digest


@pytest.mark.smoke
@pytest.mark.parametrize("kind", ["disk", "full"])
def test_deleted_files_stay_out_of_snapshots(server, api, kind):
    sandbox = api.create(volume_mounts=mounts(new_volume(api)))
    names = {"disk": "/home/user", "volume-0": "/v"}
    before = {name: allocated_mib(disk_of(server, sandbox, name)) for name in names}
    for folder in names.values():
        sandbox.sh(f"cd {folder}; {write_blocks('gone', 40)}; {write_blocks('kept', 2)}; md5sum kept >sum; rm gone")
    snapshot = sandbox.snapshot(kind)
    for name in names:
        assert allocated_mib(server.pool / "snapshots" / snapshot / name) < before[name] + 12
    sandbox.do("rollback", snapshot_name=snapshot, auto_restart=True, revert_volumes=True)
    for folder in names.values():
        sandbox.sh(f"cd {folder}; md5sum kept | cmp - sum; touch more")


@pytest.mark.smoke
def test_trims_lose_no_write_that_comes_meanwhile_nor_to_a_crash_of_the_server(server, sandbox):
    writer = """
    for i in $(seq 1000); do
        [ -e stop ] && break
        yes $i | head -c 1M >file-$i; head -c 6M /dev/zero >gone; sync gone file-$i; rm gone
    done; touch stopped
    """
    sandbox.sh(["sh", "-c", f"({writer}) >/dev/null 2>&1 &"])
    for _ in range(4):
        sandbox.snapshot("disk")
    server.api.call("POST", f"{sandbox.path}/snapshots", {"type": "disk"})
    server.restart(signal.SIGKILL)
    sandbox.sh("touch stop; until [ -e stopped ]; do sleep 0.1; done")
    sandbox.do("stop")
    subprocess.run(["e2fsck", "-fn", disk_of(server, sandbox)], check=True)
    sandbox.do("start")
    sandbox.sh("for file in file-*; do yes ${file#file-} | head -c 1M | cmp - $file || exit; done")


def test_a_filesystem_that_root_has_frozen_stays_so(sandbox):
    sandbox.sh(f"{write_blocks('gone', 20)}; rm gone")
    sandbox.sh(["fsfreeze", "--freeze", "/"], user="root")
    sandbox.do("checkpoint")
    for frozen in [*sandbox.fork(), sandbox]:
        frozen.sh(["fsfreeze", "--unfreeze", "/"], user="root")
        eventually(lambda frozen=frozen: frozen.exec("grep -q $(hostname) /etc/hosts").code == 0)


@pytest.mark.slow
def test_the_pool_and_its_image_shrink_when_files_are_deleted(own_server):
    server = own_server(host=("ext4", 8192)).start()
    image = server.data / "pool.img"
    sandbox = server.api.create()
    used, size = server.pool_bytes_used(), image.stat().st_size
    digest = sandbox.sh(f"{write_blocks('gone', 2400)}; {write_blocks('kept', 20)}; md5sum kept")
    assert image.stat().st_size > size + 1500 * MIB
    sandbox.sh("rm gone")
    eventually(lambda: server.pool_bytes_used() < used + 100 * MIB, 60)
    eventually(lambda: image.stat().st_size <= size + 512 * MIB, 90, lambda: image.stat().st_size)
    assert image.stat().st_blocks * 512 >= image.stat().st_size
    sandbox.do("stop")
    server.reboot_host()
    sandbox.do("start")
    assert sandbox.sh("md5sum kept") == digest


def test_a_host_that_is_short_of_memory_suspends_idle_sandboxes_and_any_use_wakes_them(server, api):
    idle, busy = api.create(), api.create()
    idle.sh("echo kept >/dev/shm/file")
    busy.sh(["sh", "-c", "while :; do head -c 1M /dev/zero | md5sum; sleep 0.2; done >/dev/null 2>&1 &"])
    total = int(Path("/proc/meminfo").read_text().split()[1]) // 1024
    server.restart_with(*server.flags, "--memory-reserve-mib", str(total))
    idle.reach("suspended", 60)
    assert "short of memory" in server.record(idle)["note"]
    time.sleep(2 * min(SLOWDOWN, 2))
    assert (idle.state, busy.state) == ("suspended", "running")
    assert idle.sh("cat /dev/shm/file") == "kept"


@pytest.mark.smoke
@pytest.mark.skipif(RUNTIME != "firecracker", reason="only Firecracker reports its changed pages")
def test_snapshots_from_firecrackers_own_diffs(server, api):
    server.restart_with(*server.flags, "--firecracker-diffs")
    work = Workload(api.create(resources=LARGE))
    assert not disk_of(server, work.sandbox, "userfaults").exists()
    work.sandbox.sh(USE_AND_FREE)
    for note in ("first", "second"):
        work.write(note)
        work.sandbox.do("checkpoint")
    Workload(work.sandbox.fork()[0], like=work).check()
    for verb in ("suspend", "wake"):
        work.sandbox.do(verb)
    work.check()


def test_a_template_may_ask_for_the_balloon(api):
    dockerfile = "FROM base\n"
    api.build(
        "light", dockerfile=dockerfile, build_config={"balloon": {"mode": "report", "stats_polling_interval_s": 5}}
    )
    body = {"dockerfile": dockerfile, "build_config": {"balloon": {"mode": "inflate"}}}
    refusal = api.request("POST", "/admin/api/v1/templates/light/builds", body)
    assert refusal.status in (400, 422) and b"balloon.mode" in refusal.body
