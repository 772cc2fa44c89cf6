"""Real servers for the tests, and what they own on the host."""

import base64
import contextlib
import hashlib
import json
import os
import re
import select
import signal
import sqlite3
import subprocess
import tempfile
from pathlib import Path

from client import SLOWDOWN, Api, eventually
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.serialization import load_pem_private_key

ROOT = Path(__file__).resolve().parents[2]
BERTH = Path(os.environ.get("BERTH_PROGRAM", ROOT / "build/release/bin/berth"))
RUNTIME = os.environ.get("BERTH_RUNTIME", "qemu")
CLEAN_ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith("BERTH_") or name in ("BERTH_ACCELERATOR", "BERTH_FIRECRACKER")
} | {"BERTH_RUNTIME": RUNTIME}


def run_cli(*arguments, env=None, **more):
    command = [BERTH, *map(str, arguments)]
    return subprocess.run(
        command, env=CLEAN_ENVIRONMENT | (env or {}), capture_output=True, timeout=300 * SLOWDOWN, **more
    )


def kill_and_wait(pid):
    with contextlib.suppress(ProcessLookupError), open(os.pidfd_open(pid)) as handle:
        signal.pidfd_send_signal(handle.fileno(), signal.SIGKILL)
        assert select.select([handle], [], [], 60)[0]


def process_status(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split(":")[1].split() for line in lines if line.startswith(f"{field}:"))


class Server:
    def __init__(self, data, *flags):
        self.data, self.flags = Path(data), list(flags)
        self.pool = self.data / "pool"
        self.log = self.data.parent / f"{self.data.name}.log"
        self.listen = "127.0.0.1:0"
        self.process = None
        self.api = Api("", "")
        self.installation = hashlib.sha256(bytes(self.data)).hexdigest()[:12]
        self.firewall_table = f"berth_{self.installation}"
        self.group = 0x79000000 + int(self.installation[:6], 16)
        self.expects_dead_gateways = False

    def start(self, ready=True):
        """A restart keeps the port."""
        command = [BERTH, "serve", "--data-dir", self.data, "--listen", self.listen, *self.flags]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=CLEAN_ENVIRONMENT)
        eventually(lambda: self.answers("/readyz" if ready else "/healthz"), 1800)
        return self

    def answers(self, path):
        assert self.process.poll() is None, self.log.read_text()
        try:
            record = json.loads((self.data / "server.lock").read_text())
            if record["pid"] != self.process.pid or not record["url"]:
                return False
            self.api.url, self.api.key = record["url"], (self.data / "admin.token").read_text().strip()
            self.listen = record["url"].removeprefix("http://")
            return self.api.request("GET", path).status == 200
        except (OSError, ValueError):
            return False

    def end(self, number):
        self.process.send_signal(number)
        return self.process.wait(60)

    def restart(self, number=signal.SIGKILL):
        self.end(number)
        self.start()

    def reboot_host(self):
        """As far as Berth can tell: every process has gone, and the pool is not mounted."""
        self.wipe_out()
        self.start()

    def wipe_out(self):
        if self.process:
            self.end(signal.SIGKILL)
        for pid in [*self.vmms().values(), *self.gateways().values()]:
            kill_and_wait(pid)
        for group in [*self.cgroups(), *self.cgroup_subtrees()]:
            with contextlib.suppress(OSError):
                group.rmdir()
        if self.has_firewall_table():
            subprocess.run(["nft", "delete", "table", "inet", self.firewall_table], check=True)
        for mount in self.mounts():
            subprocess.run(["umount", "--lazy", mount], check=True)
        eventually(lambda: not self.loop_devices())

    @property
    def environment(self):
        return {"BERTH_URL": self.api.url, "BERTH_TOKEN": self.api.key}

    def cli(self, *arguments, **more):
        return run_cli(*arguments, env=self.environment, **more)

    def vmms(self):
        """The pid of each VMM, by its VM's id."""
        return self.processes(gateways=False)

    def gateways(self):
        return self.processes(gateways=True)

    def has_firewall_table(self):
        return (
            subprocess.run(["nft", "list", "table", "inet", self.firewall_table], capture_output=True).returncode == 0
        )

    def root_key(self):
        """The private number of the root CA, in the forms in which it could lie around."""
        with contextlib.closing(sqlite3.connect(f"file:{self.data}/berth.db?mode=ro", uri=True)) as database:
            sealed = base64.b64decode(
                json.loads(database.execute("SELECT record FROM authorities").fetchone()[0])["key"]["base64"]
            )
        key = base64.b64decode(json.loads((self.data / "master.key").read_text())["keys"][-1]["base64"])
        pem = AESGCM(key).decrypt(sealed[:12], sealed[28:] + sealed[12:28], b"root CA key")
        number = load_pem_private_key(pem, None).private_numbers().private_value
        return [number.to_bytes(32, "big"), number.to_bytes(32, "little"), pem.splitlines()[2]]

    def processes(self, gateways):
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if entry.stat().st_gid == self.group and (entry / "exe").readlink():
                    line = (entry / "cmdline").read_text(errors="replace")
                    named = re.search(r"[0-9a-f]{8}(-[0-9a-f]+){4}", line)
                    if ("berth-gateway" in line) == gateways:
                        found[f"vm_{named[0]}" if named else entry.name] = int(entry.name)
        return found

    def cgroup_subtrees(self):
        name = f"berth-{self.installation}"
        return [Path(parent, name) for parent, children, _ in os.walk("/sys/fs/cgroup") if name in children]

    def cgroups(self):
        """Those of its VMs and gateways."""
        return [group for subtree in self.cgroup_subtrees() for group in subtree.glob("vm_*")]

    def record(self, sandbox):
        with contextlib.closing(sqlite3.connect(f"file:{self.data}/berth.db?mode=ro", uri=True)) as database:
            return json.loads(database.execute("SELECT record FROM sandboxes WHERE id = ?", [sandbox.id]).fetchone()[0])

    def vmm_of(self, sandbox):
        return self.vmms().get(self.record(sandbox).get("vm"))

    def mounts(self):
        points = (line.split()[1].replace("\\040", " ") for line in Path("/proc/mounts").read_text().splitlines())
        return [point for point in points if point.startswith(f"{self.data}/")]

    def loop_devices(self):
        found = []
        for file in Path("/sys/block").glob("loop*/loop/backing_file"):
            with contextlib.suppress(OSError):
                if file.read_text().startswith(f"{self.data}/"):
                    found.append(file.parts[3])
        return found

    def stored(self, kind):
        return sorted(os.listdir(self.pool / kind))

    def pool_bytes_used(self):
        subprocess.run(["sync", "--file-system", self.pool], check=True)
        status = os.statvfs(self.pool)
        return (status.f_blocks - status.f_bfree) * status.f_frsize

    def descriptors(self):
        """Those that last: the pool's upkeep opens some for an instant."""
        return min(len(os.listdir(f"/proc/{self.process.pid}/fd")) for _ in range(20))

    def spare_namespaces(self):
        count = 0
        for link in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                count += str(link.readlink()).startswith("net:")
        return count

    def assert_empty(self):
        eventually(lambda: not (self.vmms() or self.gateways() or self.stored("vms") or self.stored("snapshots")))
        eventually(lambda: not self.cgroups())
        for children in Path(f"/proc/{self.process.pid}/task").glob("*/children"):
            assert children.read_text() == ""

    def doctor(self):
        return json.loads(run_cli("doctor", "--json", "--data-dir", self.data).stdout)


def build_template():
    """Into the host's cache, for servers that will have no way to the package mirror."""
    script = BERTH.with_name("berth-build-base").read_bytes()
    if Path(f"/var/cache/berth/templates/base-{hashlib.sha256(script).hexdigest()[:16]}").exists():
        return
    with tempfile.TemporaryDirectory(prefix="berth-test-", dir="/var/tmp") as directory:
        server = Server(Path(directory) / "data")
        try:
            server.start()
        finally:
            server.wipe_out()
