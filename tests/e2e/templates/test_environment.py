"""Every template is an ordinary Linux, whatever its image holds."""

import json
import os
import subprocess

import pytest
from client import eventually
from images import build_image, busybox, debian, directory

from server import BERTH

DOCKER = "Docker's default container"
UDEV = "udev's rules, or the kernel's devtmpfs, on a Debian VM"
SYSTEMD = "systemd's settings on a Debian 13 VM"


def sysctl(name):
    return f"cat /proc/sys/{name.replace('.', '/')}"


# Each is a command for the template's own user, what it prints, and where that value is from. A number is the least.
CHECKS = [
    ("cd /dev; stat -Lc %a null zero full random urandom tty ptmx fuse net/tun | uniq", "666", UDEV),
    ("cd /dev; stat -c %a kmsg console", "644 600", UDEV),
    ("true <>/dev/fuse && true <>/dev/net/tun && echo opened", "opened", UDEV),
    ("cd /dev; for f in fd stdin core; do readlink $f; done", "/proc/self/fd /proc/self/fd/0 /proc/kcore", DOCKER),
    ("stat -c %a /tmp /dev/shm /dev/mqueue | uniq", "1777", DOCKER),
    ("stat -fc %T /proc /sys /dev/pts /dev/shm", "proc sysfs devpts tmpfs", DOCKER),
    ("grep -c '^proc /proc ' /etc/mtab", "1", DOCKER),
    ('[ "$(cat /etc/hostname)" = "$(uname -n)" ] && grep -cw "$(uname -n)" /etc/hosts', "1", DOCKER),
    ("grep -c sbx- /etc/hosts; grep -cw localhost /etc/hosts; grep -c ^nameserver /etc/resolv.conf", "1 2 1", DOCKER),
    ("wc -c </etc/machine-id", "33", SYSTEMD),
    ("umask", "0022", DOCKER),
    ("ulimit -Hn", 1048576, DOCKER),
    ("ulimit -Sn", 65536, "what Elasticsearch and MongoDB ask for"),
    ("grep -E 'processes|locked' /proc/self/limits | grep -c 'unlimited *unlimited'", "2", DOCKER),
    (sysctl("net.ipv4.ip_unprivileged_port_start"), "0", DOCKER),
    (sysctl("net.ipv4.ping_group_range"), "0 2147483647", DOCKER),
    (sysctl("fs.file-max"), 2**63 - 1, SYSTEMD),
    (sysctl("kernel.pid_max"), 4194304, SYSTEMD),
    (sysctl("vm.max_map_count"), 1048576, SYSTEMD),
    (sysctl("net.unix.max_dgram_qlen"), 512, SYSTEMD),
    (sysctl("net.core.somaxconn"), 4096, SYSTEMD),
    (sysctl("fs.inotify.max_user_watches"), 524288, "what VS Code and webpack ask for"),
    (sysctl("fs.inotify.max_user_instances"), 512, "what kind asks for"),
    (sysctl("fs.aio-max-nr"), 1048576, "what MySQL and ScyllaDB ask for"),
    (sysctl("net.core.rmem_max"), 7500000, "what quic-go asks for"),
]


def make_template(api, kind):
    if kind == "busybox":
        build_image(api, kind, busybox(), User="app", Env=["PATH=/bin"])
    elif kind == "debian":
        passwd = b"root:x:0:0::/root:/bin/bash\ndev:x:4000:4000::/home/dev:/bin/bash\n"
        account = {"etc/passwd": passwd, "etc/shadow": b"root:*:1::::::\ndev:*:1::::::\n", "home/dev": directory()}
        build_image(api, kind, debian("sudo"), account | {"etc/sudoers": b"dev ALL=NOPASSWD: ALL\n"}, User="dev")


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("base", marks=pytest.mark.smoke),
        pytest.param("busybox", marks=pytest.mark.host),
        pytest.param("debian", marks=[pytest.mark.host, pytest.mark.slow]),
    ],
)
def test_a_sandbox_and_its_fork_have_what_docker_or_a_vm_would_give(api, kind):
    make_template(api, kind)
    checks = list(CHECKS)
    if kind != "busybox":
        checks.append(("sudo sh -c 'ulimit -Sn' 2>&1", "65536", "the limit without sudo"))
        checks.append(('getent -s files hosts "$(uname -n)" | cut -d" " -f1', "127.0.1.1", "Debian's installer"))
        checks.append(("stat -c %a:%G /dev/vda /dev/ptmx", "660:disk 666:tty", UDEV))
    names = "env | cut -d= -f1 | grep -xE 'HOME|HOSTNAME|LANG|LOGNAME|SHELL|USER' | sort"
    if kind == "base":
        checks.append((names, "HOME LANG LOGNAME SHELL USER", "a login's set"))
    else:
        checks += [(names, "HOME HOSTNAME", DOCKER), ('[ "$HOSTNAME" = "$(uname -n)" ] && echo same', "same", DOCKER)]
    sandbox = api.create(template=kind)
    script = "; echo @; ".join(f"({command})" for command, _, _ in checks)
    for one in [sandbox, *sandbox.fork()]:
        assert one.sh(["id", "-u"]) != "0"
        outputs = [" ".join(part.split()) for part in one.exec(["sh", "-c", script]).stdout.decode().split("@")]
        differences = [
            f"`{command}` gives {found!r}, and {source} is {expected!r}"
            for (command, expected, source), found in zip(checks, outputs, strict=True)
            if not (found.isdigit() and int(found) >= expected if isinstance(expected, int) else found == expected)
        ]
        assert differences == []


def test_edits_of_the_hosts_and_a_resolver_that_is_a_link_into_run_survive_a_restart(sandbox):
    sandbox.sh(
        "sed -i '$a 192.0.2.1 mine' /etc/hosts; ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf",
        user="root",
    )
    sandbox.do("stop")
    sandbox.do("start")
    assert sandbox.sh("cat /etc/resolv.conf") == "nameserver 100.127.0.1"
    assert sandbox.sh("grep -E 'mine|sbx-' /etc/hosts").split() == [
        "127.0.1.1",
        sandbox.sh("uname -n"),
        "192.0.2.1",
        "mine",
    ]


@pytest.mark.slow
def test_a_boot_neither_repeats_lines_in_a_large_hosts_file_nor_follows_a_users_link(sandbox):
    sandbox.sh("sudo mkdir /opt/closed; rm -r .pki; ln -s /opt/closed .pki")
    for size in (5_000_000, 20_000_000):
        before = sandbox.sh(f"yes 0.0.0.0 blocked.test | head -c {size} >>/etc/hosts; wc -c /etc/hosts", user="root")
        sandbox.do("stop")
        sandbox.do("start")
        assert sandbox.sh("wc -c /etc/hosts; ls /opt/closed") == before


LEASE = """
import fcntl, os, shutil, signal, subprocess, time
signal.signal(signal.SIGIO, signal.SIG_IGN)
held = os.open(shutil.copy("/bin/true", "leased"), os.O_RDONLY)
fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_WRLCK)
subprocess.Popen("./leased; touch tried", shell=True)
time.sleep(600)
"""


def test_a_program_that_is_leased_does_not_hold_the_agent(sandbox):
    sandbox.start(["python3", "-c", LEASE])
    eventually(lambda: sandbox.exec("ls tried").code == 0, 20)


def test_a_browser_gets_a_policy_that_no_user_can_choose(sandbox):
    sandbox.sh("""mkdir distribution; echo '{"policies": {"Planted": 1}}' >distribution/policies.json
        for name in firefox chrome; do cp /bin/true $name; ./$name; done""")
    firefox = json.loads(sandbox.read("/etc/firefox/policies/policies.json"))["policies"]
    assert firefox.keys() == {"Certificates", "DisableEncryptedClientHello"}
    assert b'"security.tls.ech.grease_probability", 0' in sandbox.read("/etc/firefox/defaults/pref/berth.js")
    assert (
        json.loads(sandbox.read("/etc/opt/chrome/policies/managed/berth.json"))["EncryptedClientHelloEnabled"] is False
    )


def test_base_has_the_small_tools(sandbox):
    tools = ["wget", "jq", "unzip", "zip", "patch", "rg", "nano", "vi", "ssh"]
    assert len(sandbox.sh(f"command -v {' '.join(tools)}").split()) == len(tools)


def test_a_command_takes_as_many_arguments_as_linux_does(api, sandbox):
    count = ["sh", "-c", "echo $#", "sh"]
    assert sandbox.sh(count + ["x" * 131_000] * 15) == "15"
    assert sandbox.sh(count + [f"file-{number}" for number in range(50_000)]) == "50000"
    for arguments, cause in [
        (["x" * 131_072], "too long"),
        (["x" * 131_000] * 17, "2 MiB"),
        (["\1" * 131_000] * 8, "3 MiB"),
    ]:
        reply = api.request("POST", f"{sandbox.path}/exec", {"command": count + arguments})
        assert reply.status in (400, 413) and cause in reply.json["message"], reply.body[:300]
    sandbox.start(["sh", "-c", "sleep 60; :", *["x" * 131_000] * 15])
    assert api.get(f"{sandbox.path}/processes")["data"][0]["command"][:2] == ["sh", "-c"]


@pytest.mark.host
@pytest.mark.parametrize(
    ("name", "sources"),
    [
        ("one.list", "deb http://mirror.test/debian stable main"),
        ("one.sources", "Types: deb deb-src\nURIs: http://mirror.test/debian\nSuites: stable\nComponents: main"),
        ("cloud.sources", "Types: deb\nURIs: mirror+file://FOLDER/mirrors\nSuites: stable\nComponents: main"),
    ],
)
@pytest.mark.parametrize(
    ("origin", "expected"), [("Debian", "deb http://mirror.test/debian stable main"), ("Ubuntu", "")]
)
def test_base_takes_debians_mirror_from_the_hosts_sources_in_any_format(tmp_path, name, sources, origin, expected):
    (tmp_path / "mirrors").write_text(
        "# The nearest first.\nhttp://mirror.test/debian\tpriority:1\nhttp://far.test/debian\n"
    )
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / name).write_text(sources.replace("FOLDER", str(tmp_path)) + "\n")
    settings = {
        "Etc::SourceList": "none",
        "Etc::SourceParts": "parts",
        "Etc::Parts": "none",
        "State::Lists": "",
        "Cache": "",
    }
    (tmp_path / "apt.conf").write_text(
        "".join(f'Dir::{key} "{tmp_path / value}";\n' for key, value in settings.items())
    )
    environment = os.environ | {"APT_CONFIG": str(tmp_path / "apt.conf")}

    def output(*command):
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout

    # What `apt-get update` would have left, with no request to any mirror.
    targets = output("apt-get", "indextargets", "--no-release-info", "--format", "$(FILENAME)", "Identifier: Packages")
    for packages in targets.split():
        with open(packages, "w"), open(packages.partition("_main_")[0] + "_Release", "w") as release:
            release.write(f"Origin: {origin}\nSuite: stable\nComponents: main\nArchitectures: amd64\n")
    assert output(BERTH.with_name("berth-build-base"), "--sources").replace("/ ", " ").strip() == expected
