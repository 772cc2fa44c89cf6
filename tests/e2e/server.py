"""Real servers for the tests, and what they own on the host."""

import contextlib
import hashlib
import json
import os
import select
import signal
import sqlite3
import subprocess
from pathlib import Path

from client import Api, eventually

ROOT = Path(__file__).resolve().parents[2]
BERTH = Path(os.environ.get("BERTH_PROGRAM", ROOT / "build/release/bin/berth"))
CLEAN_ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("BERTH_")}


def run_cli(*arguments, env=None, **more):
    command = [BERTH, *map(str, arguments)]
    return subprocess.run(command, env=CLEAN_ENVIRONMENT | (env or {}), capture_output=True, timeout=300, **more)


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
        for pid in self.vmms().values():
            kill_and_wait(pid)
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
        mark = f"berth-{hashlib.sha256(bytes(self.data)).hexdigest()[:12]}-"
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                words = (entry / "cmdline").read_text(errors="replace").split("\0")
                if len(words) > 2 and words[1] == "-name" and words[2].startswith(mark):
                    found[words[2].removeprefix(mark)] = int(entry.name)
        return found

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

    def assert_empty(self):
        eventually(lambda: not (self.vmms() or self.stored("vms") or self.stored("snapshots")))
        for children in Path(f"/proc/{self.process.pid}/task").glob("*/children"):
            assert children.read_text() == ""

    def doctor(self):
        return json.loads(run_cli("doctor", "--json", "--data-dir", self.data).stdout)
