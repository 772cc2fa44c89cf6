"""Installing Firecracker, and choosing between it and QEMU. The local server stands for the release's site."""

import hashlib
import http.server
import io
import json
import os
import shutil
import signal
import subprocess
import tarfile
import threading

import pytest
from workload import Workload

from server import BERTH, CLEAN_ENVIRONMENT, ROOT, RUNTIME, run_cli


def banner_program(name, version):
    return f"#!/bin/sh\necho '{name.title()} v{version}'\n".encode()


@pytest.fixture
def site():
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name in ("firecracker", "jailer"):
            member = tarfile.TarInfo(f"release-v1.16.1-x86_64/{name}-v1.16.1-x86_64")
            member.size = len(content := banner_program(name, "1.16.1"))
            tar.addfile(member, io.BytesIO(content))

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            host.asked.append(self.path)
            self.send_response({"/v1.16.1/firecracker-v1.16.1-x86_64.tgz": 302, "/asset": 200}.get(self.path, 404))
            self.send_header("Location", "/asset")
            self.end_headers()
            self.wfile.write(archive.getvalue() if self.path == "/asset" else b"")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as host:
        host.url, host.asked = f"http://127.0.0.1:{host.server_port}", []
        host.sha256 = hashlib.sha256(archive.getvalue()).hexdigest()
        threading.Thread(target=host.serve_forever, daemon=True).start()
        yield host
        host.shutdown()


def test_install_takes_only_the_pinned_archive_and_downloads_it_once(site, scratch):
    def install(*flags, mirror=site.url):
        return run_cli("runtime", "install", "firecracker", "--cache-dir", scratch, "--mirror", mirror, *flags)

    for refusal, cause in [
        (install(), f"has the SHA-256 {site.sha256}, not 382a02a8"),
        (install(mirror=site.url + "/x"), "404"),
    ]:
        assert refusal.returncode == 1 and cause in refusal.stderr.decode()
        assert [path.name for path in scratch.iterdir()] == ["firecracker.lock"]
    site.asked.clear()
    for _ in range(2):
        assert json.loads(install("--sha256", site.sha256, "--json").stdout)["version"] == "1.16.1"
    assert len(site.asked) == 2
    assert sorted(os.listdir(scratch / "firecracker")) == ["firecracker", "jailer"]


@pytest.mark.parametrize(
    ("versions", "cause"),
    [
        (["1.9.1", "1.9.1"], "Firecracker 1.16 or later is needed, and {}/firecracker is version '1.9.1'"),
        (["1.17.0", "1.16.1"], "needs the same jailer"),
        (["1.16.1"], "there is no program {}/jailer"),
    ],
)
def test_an_unfit_firecracker_is_refused_by_name(scratch, versions, cause):
    for name, version in zip(("firecracker", "jailer"), versions, strict=False):
        (scratch / name).write_bytes(banner_program(name, version))
        (scratch / name).chmod(0o755)
    flags = ["--runtime", "auto", "--firecracker", scratch, "--data-dir", scratch / "data"]
    assert cause.format(scratch) in run_cli("doctor", *flags).stdout.decode()
    refusal = run_cli("serve", "--listen", "127.0.0.1:0", *flags)
    assert refusal.returncode == 1 and cause.format(scratch) in refusal.stderr.decode()


@pytest.mark.host
@pytest.mark.parametrize("flags", ["fpu vmx", "fpu"])
def test_the_launcher_tries_once_on_a_kvm_host_and_says_when_it_falls_back(site, scratch, flags):
    for name in ("src", "CMakeLists.txt", "CMakePresets.json", "scripts/setup", "build/release/bin/.built"):
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).touch()
    shutil.copy(ROOT / "berth", scratch)
    (scratch / "build/release/bin/berth").symlink_to(BERTH)
    (scratch / "cpuinfo").write_text(f"flags : {flags}\n")
    script = "mount --bind cpuinfo /proc/cpuinfo && ./berth --version && ./berth --version"
    settings = {
        "BERTH_RUNTIME": "",
        "BERTH_FIRECRACKER": "",
        "BERTH_FIRECRACKER_MIRROR": site.url,
        "BERTH_CACHE_DIR": str(scratch),
    }
    result = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script],
        cwd=scratch,
        env=CLEAN_ENVIRONMENT | settings,
        capture_output=True,
        check=True,
    )
    assert result.stderr.count(b"falling back to QEMU") == site.asked.count("/asset") == ("vmx" in flags)


@pytest.mark.smoke
@pytest.mark.skipif(RUNTIME != "firecracker", reason="it needs KVM and BERTH_FIRECRACKER")
def test_auto_prefers_firecracker_and_keeps_what_qemu_ran_or_saved(own_server):
    server = own_server("--runtime", "qemu").start()
    running, suspended = Workload(server.api.create()), Workload(server.api.create())
    suspended.sandbox.do("suspend")
    server.flags = ["--runtime", "auto"]
    server.restart(signal.SIGTERM)
    suspended.sandbox.do("wake")
    child = Workload(running.sandbox.fork()[0], like=running)
    for work in (running, suspended, child):
        work.check()
        assert work.sandbox.info()["runtime"] == "qemu"
    running.sandbox.do("stop")
    running.sandbox.do("start")
    assert running.sandbox.info()["runtime"] == server.api.create().info()["runtime"] == "firecracker"


@pytest.mark.smoke
def test_a_guest_gets_no_nested_virtualization(server, sandbox):
    if sandbox.info()["accelerator"] != "kvm":
        pytest.skip("it needs KVM")
    assert sandbox.exec("grep -wE 'vmx|svm' /proc/cpuinfo").code == 1


def test_the_kernel_avoids_the_instruction_that_qemu_7_gets_wrong_and_programs_still_have_it(sandbox):
    version = subprocess.run(["qemu-system-x86_64", "--version"], capture_output=True, text=True).stdout.split()[3]
    if sandbox.info()["accelerator"] != "emulated" or not version.startswith("7."):
        pytest.skip("it needs emulation by QEMU 7")
    assert "cx16" not in sandbox.sh("cat /proc/cpuinfo").split()
    assert "x86-64-v2 (supported" in sandbox.sh("/lib64/ld-linux-x86-64.so.2 --help")
