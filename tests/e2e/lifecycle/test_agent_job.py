"""A coding agent's whole job, and a container inside a sandbox."""

import json
import subprocess
import sysconfig
from pathlib import Path

import pytest
import websockets
from client import eventually
from images import LOGIN, busybox, oci_archive, tar_of, tool, with_libraries

APP = """
from pathlib import Path
from websockets.sync.server import serve

def greeting():
    return Path("greeting.txt").read_text()

def page(connection, request):
    return None if request.path == "/live" else connection.respond(200, greeting())

def live(connection):
    for name in connection:
        connection.send(f"{greeting()}, {name}")

if __name__ == "__main__":
    serve(live, "127.0.0.1", 3000, process_request=page, compression=None).serve_forever()
"""

TESTS = """
import unittest, app

class Greeting(unittest.TestCase):
    def test_it_is_polite(self):
        self.assertEqual(app.greeting(), "hello")
"""


def python_layer():
    library = Path(sysconfig.get_path("stdlib"))
    files = with_libraries("/usr/bin/python3", *library.glob("lib-dynload/*.so"))
    unneeded = ("test", "config-", "lib2to3", "pydoc_data", "tkinter", "idlelib", "lib-dynload", "sitecustomize.py")
    return files | {str(part).lstrip("/"): part for part in library.iterdir() if not part.name.startswith(unneeded)}


@pytest.mark.slow
@pytest.mark.host
def test_a_coding_agent_does_its_whole_job(server, api, registry, scratch):
    image = registry.push("python:test", oci_archive(busybox(), python_layer(), Env=["PATH=/usr/bin:/bin"]))
    dockerfile = f"FROM {image}\nENV PYTHONPATH=/deps\nCOPY websockets /deps/websockets\nUSER app\nWORKDIR /work"
    context = api.upload(tar_of({"websockets": Path(websockets.__file__).parent}))
    api.build("dev", dockerfile=dockerfile, context=context, registry_auth={registry.host: LOGIN})

    repository = scratch / "repository"
    repository.mkdir()
    for name, text in {"app.py": APP, "test_app.py": TESTS, "greeting.txt": "hello"}.items():
        (repository / name).write_text(text)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-C"]
    for arguments in [["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]]:
        subprocess.run([*git, repository, *arguments], check=True)
    sandbox = api.create(template="dev")
    server.ok("cp", f"{repository}/.", f"{sandbox.id}:")
    assert b"Ran 1 test" in sandbox.exec(["python3", "-B", "-m", "unittest"]).stderr

    def talk(copy):
        session = copy.session("port", port=3000)["attach"]
        with api.websocket(session["url"] + "/live", session["token"]) as live:
            live.send("agent")
            return api.request("GET", "/", headers={"Host": copy.host(3000)}).body.decode(), live.recv(60)

    sandbox.start(["python3", "-B", "app.py"])[1].close()
    eventually(lambda: api.request("GET", "/", headers={"Host": sandbox.host(3000)}).status == 200, 60)
    assert talk(sandbox) == ("hello", "hello, agent")

    copies = dict(zip(["salut", "hola"], [sandbox, *sandbox.fork()], strict=True))
    for word, copy in copies.items():
        copy.put("greeting.txt", word.encode())
    for word, copy in copies.items():
        assert talk(copy) == (word, f"{word}, agent")
        assert copy.exec(["python3", "-B", "-m", "unittest"]).code == 1
        server.ok("cp", f"{copy.id}:/work", scratch / word)
        changes = subprocess.run([*git, scratch / word, "status", "--short"], capture_output=True, check=True).stdout
        assert (changes, (scratch / word / "greeting.txt").read_text()) == (b" M greeting.txt\n", word)


CONTAINER = """
set -e
cd /box
mkdir upper work rootfs
mount -t overlay overlay -o lowerdir=image,upperdir=upper,workdir=work rootfs
ip link add br0 up type bridge
ip address add 172.18.0.1/24 dev br0
ip netns add box
ip link add host up master br0 type veth peer name eth0 netns box
ip -n box -batch - <<<$'address add 172.18.0.2/24 dev eth0\\nlink set eth0 up\\nroute add default via 172.18.0.1'
echo 1 >/proc/sys/net/ipv4/ip_forward
./run nft 'table ip nat { chain in { type nat hook output priority -100; tcp dport 8080 dnat to 172.18.0.2:80; }; }'
./run nft 'table ip nat { chain out { type nat hook postrouting priority 100; ip saddr 172.18.0.2 masquerade; }; }'
./run runc run --detach box </dev/null >log 2>&1 || cat log
"""


@pytest.mark.host
def test_report_23_runc_starts_a_container_with_bridge_networking(api, sandbox, scratch):
    subprocess.run([tool("runc"), "spec"], cwd=scratch, check=True)
    spec = json.loads((scratch / "config.json").read_text())
    spec["root"]["readonly"] = False
    spec["process"] |= {"terminal": False, "args": ["sh", "-c", "echo $$ $(hostname) >/index.html; httpd -f -h /"]}
    spec["linux"]["resources"]["memory"] = {"limit": 64 << 20}
    next(space for space in spec["linux"]["namespaces"] if space["type"] == "network")["path"] = "/run/netns/box"
    files = {f"image/{name}": what for name, what in busybox().items()} | {"config.json": json.dumps(spec).encode()}
    files |= {f"tools/{Path(name).name}": what for name, what in with_libraries(tool("runc"), "/usr/sbin/nft").items()}
    api.call("PUT", sandbox.file_url("/box", "&user=root", "archive"), tar_of(files))
    sandbox.put("/box/run", b'#!/bin/sh\nLD_LIBRARY_PATH=/box/tools PATH=/box/tools exec "$@"', "&user=root&mode=755")
    sandbox.sh("cp /box/tools/libseccomp* /usr/lib/", user="root")
    assert sandbox.sh(CONTAINER, user="root") == ""

    assert eventually(lambda: sandbox.exec("curl -s 172.18.0.1:8080").stdout) == b"1 runc\n"
    (child,) = sandbox.fork()
    assert child.sh("curl -s 172.18.0.2; cat /box/upper/index.html").split() == ["1", "runc"] * 2
    outward = ["/box/run", "runc", "exec", "box", "wget", "-O-", "http://198.51.100.10/"]
    assert b"403" in child.exec(outward, user="root").stderr, "its traffic meets the gateway, which denies it"


def test_modules_load_on_demand_and_by_name_after_a_wake(sandbox):
    sandbox.do("suspend")
    sandbox.do("wake")
    script = """
import ctypes, os
device = os.open("/dev/fuse", os.O_RDWR)
assert ctypes.CDLL(None).mount(b"x", b"/mnt", b"fuse", 0, b"fd=%d,rootmode=40000,user_id=0,group_id=0" % device) == 0
print(int.from_bytes(os.read(device, 1 << 20)[4:8], "little"))"""
    fuse_init = "26"
    assert sandbox.sh(["python3", "-c", script], user="root") == fuse_init
    sandbox.sh(": <>/dev/fuse; : <>/dev/net/tun; sudo modprobe dummy; grep ^dummy /proc/modules")
