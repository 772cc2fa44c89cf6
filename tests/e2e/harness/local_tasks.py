"""Tiny images and tasks for the harnesses, which need nothing but this host's loopback."""

import ctypes
import json
import os
import signal
import subprocess
import textwrap
from unittest import mock

from images import Registry, busybox, directory, entry, oci_archive, with_libraries

# No harness may report to its makers, or fetch its table of prices.
os.environ |= {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}

BUILD_POLICY = {"egress": {"default_action": "deny", "allow": [{"domain": "registry.internal"}]}}
# Both names lead to the registry, which answers this path.
PROBE = "timeout 30 wget -q -O /dev/null http://{}.internal/v2/"
ADDUSER = b"""#!/bin/sh
for name; do :; done
[ "$name" = --help ] || echo "$name:x:2000:2000::/:/bin/sh" >>/etc/passwd
"""
USERDEL = b'#!/bin/sh\nsed -i "/^$2:/d" /etc/passwd\n'
launched = []


def system_call(*arguments):
    if (result := ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, arguments))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


# The tests' servers end their VMs with these two, which conda-forge's Python is built without.
if not hasattr(os, "pidfd_open"):
    os.pidfd_open = lambda pid: system_call(434, pid, 0)
    signal.pidfd_send_signal = lambda handle, number: system_call(424, handle, number, 0, 0)


def root_files():
    """BusyBox, the Bash that Harbor needs, and the two commands for accounts that Inspect's checks call."""
    return (
        busybox()
        | with_libraries("/bin/bash")
        | {
            "usr/bin/env": entry(content=b'#!/bin/sh\nexec /bin/env "$@"\n', mode=0o755),
            "usr/bin/install": entry(content=b'#!/bin/sh\nmkdir -p -m "$3" "$4"\n', mode=0o755),
            "usr/sbin/adduser": entry(content=ADDUSER, mode=0o755),
            "usr/sbin/userdel": entry(content=USERDEL, mode=0o755),
            "home/app": directory(uid=1234, gid=2345),
            "tmp": directory(0o1777),
        }
    )


class OpenRegistry(Registry):
    """It has the image `tools`, which a sandbox pulls from registry.internal, and the host by `image`."""

    def __init__(self, folder):
        with mock.patch.dict(os.environ, REGISTRY_AUTH="none"):
            super().__init__(folder)
        self.image = self.push("tools:1", oci_archive(root_files(), Env=["PATH=/usr/sbin:/usr/bin:/bin"]))
        self.flags = ["--services", ",".join(f"{name}.internal=http://{self.host}" for name in ("registry", "site"))]


def start_in_foreground(command, **more):
    """As a terminal would, even if the tests run in the background, where SIGINT is ignored."""
    launched.append(subprocess.Popen(["env", "--default-signal=INT", *command], start_new_session=True, **more))
    return launched[-1]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    return folder


def harbor_task(folder, solution, check, files=(), settings="", more=""):
    """It scores 1 if `check` succeeds after `solution`."""
    network = "" if "network_mode" in settings else 'network_mode = "no-network"\n'
    (folder / "environment").mkdir(parents=True)
    reward = f"if ({check}); then echo 1; else echo 0; fi >/logs/verifier/reward.txt"
    return write(
        folder,
        {
            "task.toml": f"[environment]\nbuild_timeout_sec = 3000\n{network}{settings}\n{more}\n",
            "instruction.md": "Do what the solution does.\n",
            "solution/solve.sh": f"#!/bin/bash\nset -ex\n{solution}\n",
            "tests/test.sh": f"#!/bin/bash\nset -x\n{reward}\n",
        }
        | {f"environment/{name}": text for name, text in dict(files).items()},
    )


def stack_task(folder):
    """The main service is built, and waits for a pulled one. Each attempt has to find the other's file unchanged."""
    compose = """
        services:
          main:
            depends_on: {web: {condition: service_healthy}}
            environment: ["GREETING=${GREETING:-hello}"]
          web:
            image: registry.internal/tools:1
            command: sh -c 'cp -r /pages /site && cat /proc/sys/kernel/random/uuid >/site/start && httpd -f -h /site'
            volumes: ["./pages:/pages:ro"]
            healthcheck: {test: "wget -qO- http://127.0.0.1/start", interval: 5m, start_period: 5m, start_interval: 1s}
        """
    files = {
        "Dockerfile": "FROM registry.internal/tools:1\nWORKDIR /app\nCOPY built .\n",
        "built": "built\n",
        "docker-compose.yaml": compose,
        "pages/index.html": "page\n",
    }
    solution = 'test ! -e answer; echo "$GREETING $(cat built) $(wget -qO- http://web/)" >answer'
    solution += "; wget -qO /logs/agent/start http://web/start"
    check = f'test "$(cat /app/answer)" = "hello built page" && ! {PROBE.format("registry")}'
    artifacts = 'artifacts = [{source = "/site/index.html", service = "web"}]\n'
    task = harbor_task(folder, solution, check, files)
    (task / "task.toml").write_text(artifacts + (task / "task.toml").read_text())
    return task


def harbor_options(**options):
    options = {"build_network_policy": BUILD_POLICY} | options
    words = ["--env", "berth.harness.harbor:BerthEnvironment"]
    return words + [word for name, value in options.items() for word in ("--ek", f"{name}={json.dumps(value)}")]
