"""Berth as a user gets it, with this checkout out of reach. `scripts/test package` runs these."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from server import BERTH, CLEAN_ENVIRONMENT, ROOT, Server

pytestmark = pytest.mark.timeout(3600)

ALONE = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
ENTER = """set -e; mount --bind "$0" "$0"; cd "$0"
mount -t proc proc proc; mount --rbind /sys sys; mount --rbind /dev dev
pivot_root . mnt; cd /; umount --lazy /mnt
env -i PATH=/usr/sbin:/usr/bin HOME=/root DEBIAN_FRONTEND=noninteractive bash -ec "$1"
"""


def run(*command, **more):
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace", **more
    )
    assert done.returncode == 0, done.stdout[-8000:]
    return done.stdout


def inside(root, script):
    return run(*ALONE, "bash", "-c", ENTER, root, script)


@pytest.fixture(scope="module")
def directory():
    with tempfile.TemporaryDirectory(prefix="berth-test-", dir="/var/tmp") as name:
        yield Path(name)


@pytest.fixture(scope="module")
def root(directory):
    """A minimal Debian, in which apt has installed the package and nothing that it only recommends."""
    root = directory / "root"
    sources = run(
        "apt-get", "indextargets", "--format", "deb $(REPO_URI) $(RELEASE) main", "Origin: Debian", "Component: main"
    )
    run(*ALONE, "mmdebstrap", "--variant=apt", "--include=mount", "", root, *sorted(set(sources.splitlines())))
    shutil.copy("/etc/hosts", root / "etc")
    for revision in "12":
        shutil.move(run(ROOT / "scripts/package", revision).split()[-1], root / f"{revision}.deb")
    inside(root, "apt-get update && apt-get install -y --no-install-recommends /1.deb")
    return root


def test_the_package_runs_a_command_in_a_clean_root(root, directory):
    # The host's own server may have the usual directory, and its cgroups and firewall table follow from that.
    script = f"export BERTH_DATA_DIR={directory} BERTH_LISTEN=127.0.0.1:0; test ! -e {ROOT}; berth --version\n"
    output = inside(root, script + "trap 'berth down' EXIT; berth run -- uname -a")
    assert output.startswith("berth 0.") and "\nLinux sbx-" in output
    shutil.rmtree(root / directory.relative_to("/"))
    page = run("zcat", root / "usr/share/man/man1/berth.1.gz")
    assert run("groff", "-man", "-ww", "-z", input=page) == "" and "berth template build" in page
    for shell, script in [
        ("fish", "source /usr/share/fish/vendor_completions.d/berth.fish; complete -C 'berth template bu'"),
        ("zsh", "compadd() { print -l ${(P)2} }; autoload _berth; words=(berth template bu) CURRENT=3; _berth"),
    ]:
        (root / "script").write_text(script)
        assert (
            inside(root, f"apt-get install -qq --no-install-recommends {shell} >/dev/null 2>&1; {shell} /script")
            == "build\nbuilds\n"
        )


def test_only_root_can_read_the_settings(root):
    assert inside(root, "stat -c %a:%U /etc/berth/berth.toml").strip() == "600:root"


def test_a_file_in_the_data_directory_adds_to_the_packages(root):
    script = """mount -t tmpfs settings /etc/berth; mount -t tmpfs data /srv
    echo 'warm_pool = "many"' >/etc/berth/berth.toml
    echo 'log_level = "debug"' >/srv/berth.toml; berth doctor --data-dir /srv || true
    echo 'warm_pool = "few"' >>/srv/berth.toml; berth doctor --data-dir /srv || true"""
    first, second = inside(root, script).splitlines()
    assert "warm-pool in /etc/berth/berth.toml must be" in first and "warm-pool in /srv/berth.toml must be" in second


def test_a_clone_runs_a_command(directory):
    run("git", "clone", f"file://{ROOT}", directory / "clone")
    server = Server(directory / "data")
    script = f"mount -t tmpfs hidden {ROOT}; trap './berth down' EXIT; ./berth run -- uname -a"
    env = CLEAN_ENVIRONMENT | {"BERTH_DATA_DIR": str(server.data), "BERTH_LISTEN": "127.0.0.1:0"}
    assert "\nLinux sbx-" in run(*ALONE, "bash", "-ec", script, cwd=directory / "clone", env=env)


def test_a_restart_and_an_upgrade_leave_vms_running_and_a_reboot_suspends_them(root, directory):
    """Under systemd, on the distribution's kernel, in an emulated host whose KVM works."""
    script = BERTH.with_name("berth-build-base")
    if not (root / "var/cache/berth/templates").exists():
        digest = run("sha256sum", script)[:16]
        (root / "var/cache/berth/templates").mkdir(parents=True)
        run("cp", "-a", f"/var/cache/berth/templates/base-{digest}", root / "var/cache/berth/templates")
    for name in ("trial", "trial.service"):
        shutil.copy(Path(__file__).with_name(name), root / "etc")
    inside(
        root,
        """dpkg --purge berth
        apt-get install -y --no-install-recommends systemd-sysv udev linux-image-cloud-amd64 procps
        systemctl mask serial-getty@ttyS0.service
        systemctl enable /etc/trial.service""",
    )
    run("mkfs.ext4", "-q", "-d", root, directory / "host.ext4", "24G")
    kernel, initrd = (next(root.glob(f"boot/{name}-*")) for name in ("vmlinuz", "initrd.img"))
    run(
        *(ROOT / "scripts/kvm-lab-host", "root=/dev/vda quiet", "-m", "3072", "-kernel", kernel, "-initrd", initrd),
        *("-drive", f"if=virtio,format=raw,cache=unsafe,file={directory}/host.ext4"),
        *("-serial", f"file:{directory}/console"),
        timeout=3000,
    )
    output = (directory / "console").read_text(errors="replace")
    print(output)
    steps = [line.split("PASSED ")[1] for line in output.splitlines() if line.startswith("PASSED ")]
    assert steps == ["install", "restart", "crash", "upgrade", "stop", "reboot", "removal"]


def test_the_package_has_the_licence_of_each_library_in_the_console(root, tmp_path):
    # From the file, since another test removes the package from the root.
    run("dpkg-deb", "--extract", root / "1.deb", tmp_path)
    licences = (tmp_path / "usr/share/doc/berth/copyright.console").read_text()
    for name, version in json.loads((ROOT / "console/package.json").read_text())["dependencies"].items():
        assert f"==== {name}@{version}: LICENSE" in licences
