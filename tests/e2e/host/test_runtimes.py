"""Installing Firecracker, and choosing between it and QEMU. The local server stands for the release's site."""

import contextlib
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
from pathlib import Path

import pytest
from workload import Workload

from server import BERTH, CLEAN_ENVIRONMENT, ROOT, RUNTIME, run_cli

PINNED = "1.18.0"
OLD_FIRECRACKER = os.environ.get("TEST_OLD_FIRECRACKER")


def banner_program(name, version):
    return f"#!/bin/sh\necho '{name.title()} v{version}'\n".encode()


@contextlib.contextmanager
def release_site(version, content_of):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
        for name in ("firecracker", "jailer"):
            member = tarfile.TarInfo(f"release-v{version}-x86_64/{name}-v{version}-x86_64")
            member.size = len(content := content_of(name))
            tar.addfile(member, io.BytesIO(content))

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            host.asked.append(self.path)
            self.send_response(
                {f"/v{version}/firecracker-v{version}-x86_64.tgz": 302, "/asset": 200}.get(self.path, 404)
            )
            self.send_header("Location", "/asset")
            self.end_headers()
            self.wfile.write(archive.getvalue() if self.path == "/asset" else b"")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as host:
        host.url, host.asked = f"http://127.0.0.1:{host.server_port}", []
        host.sha256 = hashlib.sha256(archive.getvalue()).hexdigest()
        threading.Thread(target=host.serve_forever, daemon=True).start()
        yield host
        host.shutdown()


@pytest.fixture
def site():
    with release_site(PINNED, lambda name: banner_program(name, PINNED)) as host:
        yield host


def test_install_takes_only_the_pinned_archive_and_downloads_it_once(site, scratch):
    def install(*flags, mirror=site.url):
        return run_cli("runtime", "install", "firecracker", "--cache-dir", scratch, "--mirror", mirror, *flags)

    for refusal, cause in [
        (install(), f"has the SHA-256 {site.sha256}, not 1ac8eec8"),
        (install(mirror=site.url + "/x"), "404"),
    ]:
        assert refusal.returncode == 1 and cause in refusal.stderr.decode()
        assert [path.name for path in scratch.iterdir()] == ["firecracker.lock"]
    site.asked.clear()
    for _ in range(2):
        assert json.loads(install("--sha256", site.sha256, "--json").stdout)["version"] == PINNED
    assert len(site.asked) == 2
    assert sorted(os.listdir(scratch / "firecracker")) == ["firecracker", "jailer"]


def test_install_keeps_the_version_that_it_replaces_and_adds_others_beside(site, scratch):
    def install(host, *flags):
        return run_cli("runtime", "install", "firecracker", "--cache-dir", scratch, "--mirror", host.url, *flags)

    def versions():
        programs = scratch.glob("firecracker*/firecracker")
        return {path.parent.name: subprocess.check_output(path).split()[-1].decode() for path in programs}

    (scratch / "firecracker").mkdir()
    for name in ("firecracker", "jailer"):
        (scratch / "firecracker" / name).write_bytes(banner_program(name, "1.16.1"))
        (scratch / "firecracker" / name).chmod(0o755)
    assert install(site, "--sha256", site.sha256).returncode == 0
    with release_site("1.16.2", lambda name: banner_program(name, "1.16.2")) as other:
        assert "give it with --sha256" in install(other, "--release", "1.16.2").stderr.decode()
        assert "such as 1.16.1" in install(other, "--release", "../x").stderr.decode()
        assert install(other, "--release", "1.16.2", "--sha256", other.sha256).returncode == 0
    assert versions() == {"firecracker": f"v{PINNED}", "firecracker-1.16.1": "v1.16.1", "firecracker-1.16.2": "v1.16.2"}


@pytest.mark.smoke
@pytest.mark.skipif(RUNTIME != "firecracker" or not OLD_FIRECRACKER, reason="it needs KVM and TEST_OLD_FIRECRACKER")
def test_what_the_last_release_ran_or_saved_outlives_an_upgrade_of_berth_and_firecracker(release, own_server, scratch):
    def version_of(sandbox):
        return server.record(sandbox)["placement"]["machine"]["version"]

    cache = scratch / "cache"
    shutil.copytree(OLD_FIRECRACKER, cache / "firecracker")
    (cache / "templates").symlink_to("/var/cache/berth/templates")
    server = own_server("--cache-dir", cache)
    server.program, server.variables = release.program, {"BERTH_FIRECRACKER": ""}
    running, suspended = Workload(server.start().api.create()), Workload(server.api.create())
    suspended.write("before")
    suspended.sandbox.do("suspend")

    newer = Path(os.environ["BERTH_FIRECRACKER"])
    with release_site(PINNED, lambda name: (newer / name).read_bytes()) as host:
        flags = ["--cache-dir", cache, "--mirror", host.url, "--sha256", host.sha256]
        assert run_cli("runtime", "install", "firecracker", *flags).returncode == 0
    server.program = BERTH
    server.restart(signal.SIGTERM)
    suspended.sandbox.do("wake")
    child = Workload(running.sandbox.fork()[0], like=running)
    for work in (running, suspended, child):
        work.check()
        for verb in ("pause", "resume", "suspend", "wake"):
            work.sandbox.do(verb)
        work.check()
        assert version_of(work.sandbox) == "1.16.1"
        assert "0x0005" not in work.sandbox.sh("cat /sys/bus/virtio/devices/*/device"), "it has a balloon"

    # The server has its own copy of each version that it has run.
    fresh = Workload(server.api.create())
    assert version_of(fresh.sandbox) != "1.16.1"
    fresh.sandbox.do("suspend")
    shutil.rmtree(cache / "firecracker")
    server.restart_with("--cache-dir", cache, "--firecracker", OLD_FIRECRACKER)
    fresh.sandbox.do("wake")
    fresh.check()
    assert "0x0005" not in server.api.create().sh("cat /sys/bus/virtio/devices/*/device"), "it has a balloon"


@pytest.mark.smoke
def test_a_cpu_baseline_hides_what_lies_beyond_it_for_good(server, sandbox):
    def flags_of(guest):
        return set(guest.sh("grep -m1 ^flags /proc/cpuinfo").split())

    if sandbox.info()["accelerator"] != "kvm":
        pytest.skip("it needs KVM")
    beyond = flags_of(sandbox) & {"avx512f", "pku", "vaes", "sha_ni", "la57", "umip"}
    server.restart_with(*server.flags, "--cpu-baseline", "x86-64-v3")
    modest = server.api.create()
    assert beyond and not beyond & flags_of(modest) and {"sse4_2", "bmi2", "aes"} <= flags_of(modest)
    modest.do("suspend")
    server.restart_with(*server.flags[:-2])
    modest.do("wake")
    machine = server.record(modest)["placement"]["machine"]
    assert machine["cpu_vendor"] in Path("/proc/cpuinfo").read_text() and not beyond & set(machine["cpu_features"])
    assert modest.sh("python3 -c 'print(6 * 7)'") == "42"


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
