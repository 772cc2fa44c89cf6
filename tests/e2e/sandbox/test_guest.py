"""What a sandbox is: its kernel, its size, its template, its identity, and how it fails."""

import base64
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from client import eventually, kinds
from workload import assert_clock_is_right

from server import process_status


def test_the_kernel_is_not_the_hosts(sandbox):
    assert sandbox.sh("uname -r").endswith("cloud-amd64")
    assert (
        sandbox.sh("cat /proc/sys/kernel/random/boot_id") != Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    )
    assert sandbox.sh("cat /proc/1/cmdline | tr -d '\\0'") == "/init"
    host_value = Path("/proc/sys/kernel/domainname").read_text()
    assert (
        sandbox.sh("echo guest >/proc/sys/kernel/domainname; cat /proc/sys/kernel/domainname", user="root") == "guest"
    )
    assert Path("/proc/sys/kernel/domainname").read_text() == host_value


def test_two_sandboxes_share_no_files(api):
    first, second = api.create(), api.create()
    places = "/etc/mark /tmp/mark /dev/shm/mark /run/mark /home/user/mark"
    first.sh(f"touch {places}; echo changed >>/etc/passwd; rm /usr/bin/git; sync", user="root")
    for other in (second, api.create()):
        assert other.exec(f"ls {places}").stdout == b""
        assert other.exec("grep -c changed /etc/passwd").stdout == b"0\n"
        assert other.sh("git --version").startswith("git version")


def test_each_sandbox_has_its_own_identity_and_the_right_clock(api):
    seen = []
    for _ in range(3):
        sandbox = api.create()
        seen.append(
            sandbox.sh(
                "head -c16 /dev/urandom | base64; hostname; cat /etc/machine-id /proc/sys/kernel/random/boot_id"
            ).split()
        )
        assert_clock_is_right(sandbox)
        assert sandbox.sh("cat /etc/hostname") == seen[-1][1]
        assert len(seen[-1][2]) == 32
    assert all(len(set(values)) == 3 for values in zip(*seen, strict=True))


def test_the_shape_is_as_requested(api):
    sandbox = api.create(resources={"vcpu": 2, "memory_mib": 1024, "disk_mib": 2000})
    assert sandbox.sh("nproc") == "2"
    assert 940 < int(sandbox.sh("awk '/MemTotal/ { print int($2 / 1024) }' /proc/meminfo")) <= 1024
    assert int(sandbox.sh("cat /sys/block/vda/size")) * 512 == 2000 << 20
    assert 1880 < int(sandbox.sh("df -m --output=size / | tail -1")) <= 2000
    assert sandbox.info()["effective_resources"] == {"vcpu": 2, "memory_mib": 1024, "disk_mib": 2000}


@pytest.mark.slow
def test_a_kernel_that_patches_its_code_on_one_cpu_survives_on_the_other(api):
    sandbox = api.create(resources={"vcpu": 2})
    script = """taskset 2 sh -c 'yes | dd bs=1 | dd bs=1 of=/dev/null' >/dev/null 2>&1 &
        cd /proc/sys/kernel
        taskset 1 timeout 20 sh -c 'while :; do for on in 1 0; do echo $on >sched_schedstats; done; done'
        echo $?"""
    assert sandbox.sh(script, user="root") == "124"


def test_a_disk_smaller_than_the_template_is_refused_by_name(api):
    operation = api.operate("POST", "/v1/sandboxes", {"resources": {"disk_mib": 10}})
    assert operation["terminal_error_code"] == "invalid_request"
    assert "disk_mib must be at least" in operation["terminal_error"]["message"]


def test_the_base_template_has_the_usual_tools(sandbox):
    assert sandbox.sh("id -un; echo $HOME; pwd; umask").split() == ["user", "/home/user", "/home/user", "0022"]
    root = sandbox.exec("sudo -n id -u")
    assert (root.stdout, root.stderr) == (b"0\n", b"")
    sandbox.sh(
        "git --version && curl --version && pip --version && python3 -V && test -s /etc/ssl/certs/ca-certificates.crt"
    )
    sandbox.sh(["python", "-c", "import socket, pty; socket.gethostbyname(socket.gethostname()); pty.openpty()"])
    assert sandbox.exec("echo a >/dev/stdout; echo b >/dev/stderr").stderr == b"b\n"
    assert sandbox.sh("ls /sys/class/net").split() == ["eth0", "lo"]


def test_the_base_template_has_nothing_of_the_hosts(sandbox):
    found = sandbox.sh(
        "cat /etc/resolv.conf;"
        " find /root /etc/apt/auth.conf* /etc/ssl/private /usr/local/share/ca-certificates /var/log"
        " -type f ! -name .bashrc ! -name .profile 2>/dev/null | sort;"
        " grep -rE '://[^/ ]*@|Proxy|netrc' /etc/apt; true",
        user="root",
    )
    assert found.splitlines() == [
        "nameserver 100.127.0.1",
        "/root/.pki/nssdb/cert9.db",
        "/root/.pki/nssdb/key4.db",
        "/usr/local/share/ca-certificates/berth.crt",
    ]
    assert set(sandbox.sh("env -0 | cut -z -d= -f1 | tr '\\0' ' '").split()) == {
        "PATH",
        "HOME",
        "USER",
        "LOGNAME",
        "SHELL",
        "LANG",
        "PWD",
        "SHLVL",
        "_",
        "NODE_EXTRA_CA_CERTS",
        "SSL_CERT_FILE",
        "REQUESTS_CA_BUNDLE",
        "PIP_CERT",
        "CURL_CA_BUNDLE",
        "GIT_SSL_CAINFO",
        "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    }


def test_templates_go_by_alias_tag_and_digest(api):
    digest = api.create().info()["template_digest"]
    for reference in ("seed", "seed:latest", f"base@{digest[:19]}"):
        assert api.create(template=reference).info()["template_digest"] == digest
    assert api.operate("POST", "/v1/sandboxes", {"template": "nope"})["terminal_error_code"] == "not_found"
    operation = api.operate("POST", "/v1/sandboxes", {"template": "base:v9"})
    assert operation["terminal_error_code"] == "failed_precondition"
    assert operation["terminal_error"]["reason"] == "template_release_not_found"


def test_no_vmm_can_write_to_the_shared_memory_file(server, api):
    sandboxes = [api.create(), api.create()]
    files = [server.pool / "vms" / server.record(sandbox)["vm"] / "memory" for sandbox in sandboxes]
    assert files[0].samefile(files[1])
    pids = [server.vmm_of(sandbox) for sandbox in sandboxes]
    uids = [int(process_status(pid, "Uid")[0]) for pid in pids]
    assert len({0, *uids}) == 3
    for pid, uid in zip(pids, uids, strict=True):
        assert process_status(pid, "CapPrm") == ["0000000000000000"]
        assert process_status(pid, "Seccomp") == ["2"]
        assert os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net")
        held = [link for link in Path(f"/proc/{pid}/fd").iterdir() if link.samefile(files[0])]
        assert held and all(link.lstat().st_mode & 0o200 == 0 for link in held)
        # Nor could its uid reopen such a descriptor for writing.
        with files[0].open("rb") as file:
            reopened = subprocess.run(
                ["/bin/sh", "-c", "true >>/proc/self/fd/0"], stdin=file, user=uid, group=uid, capture_output=True
            )
        assert b"Permission denied" in reopened.stderr


def test_the_agent_outlives_a_memory_hog(sandbox):
    result = sandbox.exec(["python3", "-c", "hog = []\nwhile True: hog.append(b'x' * 2**23)"], user="root")
    assert (result.status, result.code) == ("signaled", 137)
    assert sandbox.sh("echo alive") == "alive"


FILL_MEMORY = """
import json, sys, time
limit = int(open("/sys/fs/cgroup/workload/memory.max").read())
ballast = b"x" * (limit - (int(sys.argv[1]) << 20))
"""


def test_a_program_that_creeps_up_to_the_memory_limit_is_killed_and_does_not_thrash(sandbox):
    creep = FILL_MEMORY + "hog = []\nwhile True: hog.append(json.dumps([1.5] * 20) * 20)"
    result = sandbox.exec(["python3", "-c", creep, "20"])
    assert (result.status, result.code) == ("signaled", 137)
    assert b"Killed process" in base64.b64decode(sandbox.api.call("GET", f"{sandbox.path}/console")["data_base64"])


@pytest.mark.slow
def test_a_program_near_the_memory_limit_may_read_a_large_file_again_and_again(sandbox):
    sandbox.sh("head -c 64M /dev/zero >data; sync")
    reread = """
end = time.monotonic() + 17
while time.monotonic() < end:
    with open("data", "rb") as file:
        while file.read(65536): pass
"""
    assert sandbox.exec(["python3", "-c", FILL_MEMORY + reread, "22"]).code == 0


def test_the_agent_outlives_a_full_process_table(api, sandbox):
    filler = """
import signal, threading, time
threading.stack_size(32768)
try:
    while True:
        threading.Thread(target=signal.pause).start()
except RuntimeError:
    print("full", flush=True)
time.sleep(600)
"""
    process, stream = sandbox.start(["python3", "-c", filler], user="root")
    assert stream.until("stdout")[-1]["data"].startswith(b"full")
    assert sandbox.sh("echo alive") == "alive"
    api.call("POST", f"{process}:kill")
    assert stream.until("process_exited")[-1]["exit_code"] == 137


def test_a_timeout_ends_a_fork_bomb(sandbox):
    assert (
        sandbox.exec(
            "b() { b | b & }; b 2>/dev/null; read -t 600 <> <(:); while :; do :; done", timeout="5s", user="root"
        ).status
        == "timed_out"
    )
    eventually(lambda: sandbox.exec("pgrep -x bash").code == 1, 60)


def test_the_agent_outlives_signals_and_a_wrecked_system(sandbox):
    sandbox.exec("kill -9 1; kill -STOP 1; kill -9 -1", user="root")
    sandbox.sh("rm /etc/passwd /etc/group; mkfifo /etc/passwd; : >/etc/machine-id", user="root")
    assert sandbox.sh("echo alive", user="root") == "alive"
    assert sandbox.fork()[0].sh("wc -c </etc/machine-id", user="root") == "33"


@pytest.mark.parametrize(("key", "cause"), [("c", "Kernel panic"), ("o", "halted"), ("b", "halted")])
def test_a_guest_that_dies_says_so_and_ends_its_streams(server, sandbox, key, cause):
    _, stream = sandbox.start("echo kept >file; sync; echo ready; sleep 600")
    stream.until("stdout")
    killer = server.api.request(
        "POST",
        f"{sandbox.path}/exec",
        {"command": ["sh", "-c", f"echo {key} >/proc/sysrq-trigger; sleep 60"], "user": "root"},
    )
    assert killer.status == 409
    events = list(stream)
    assert kinds(events)[-2:] == ["error", "closed"]
    assert cause in events[-2]["message"]
    info = sandbox.info()
    assert (info["state"], info["failure_code"]) == ("failed", "runtime_failure")
    assert cause in info["conditions"][0]["message"]
    assert not server.vmms()
    if key == "c":
        sandbox.do("start")
        assert sandbox.sh("cat file") == "kept"


def test_a_vmm_that_is_killed_fails_its_sandbox_alone(server, api, sandbox):
    neighbour = api.create()
    os.kill(server.vmm_of(sandbox), signal.SIGKILL)
    sandbox.reach("failed")
    assert neighbour.sh("echo alive") == "alive"


def test_a_delete_that_meets_the_death_of_its_vmm_leaves_nothing(server, api):
    for round_ in range(12):
        sandbox = api.create()
        directory = server.pool / "vms" / server.record(sandbox)["vm"]
        # These slow the removal, so that the console's last words are saved in the middle of it.
        for number in range(500):
            (directory / f"padding-{number}").touch()
        os.kill(server.vmm_of(sandbox), signal.SIGKILL)
        time.sleep(round_ / 1000)
        sandbox.delete()
        assert not directory.exists()


def test_a_silent_guest_fails_but_a_paused_one_does_not(server):
    server.restart_with("--guest-timeout", "6s")
    paused, halted, stuck = (server.api.create() for _ in range(3))
    paused.do("pause")
    halted.sh("sudo sh -c '(sleep 1; echo 0 >/proc/sys/kernel/panic; echo c >/proc/sysrq-trigger) &'")
    os.kill(server.vmm_of(stuck), signal.SIGSTOP)
    for sandbox in (halted, stuck):
        sandbox.reach("failed")
        assert "hangs" in sandbox.info()["conditions"][0]["message"]
    time.sleep(6)
    paused.do("resume")
    assert paused.sh("echo alive") == "alive"


@pytest.mark.slow
def test_a_guest_cannot_veto_its_lifecycle_or_hold_up_a_restart(server):
    server.restart_with("--guest-timeout", "5s")
    suspended, stopped, neighbour = (server.api.create() for _ in range(3))
    for sandbox in (suspended, stopped):
        os.kill(server.vmm_of(sandbox), signal.SIGSTOP)
    operation = server.api.call("POST", f"{suspended.path}:suspend")["operation_id"]
    stopped.do("stop")
    assert "did not shut down cleanly" in stopped.info()["conditions"][0]["message"]
    assert server.api.await_operation(operation)["state"] == "failed"
    suspended.reach("failed")

    os.kill(server.vmm_of(neighbour), signal.SIGSTOP)
    server.restart()
    assert neighbour.state == "stopped" and not server.vmms()
