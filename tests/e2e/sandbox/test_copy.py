"""`berth cp`."""

import os
import pty
import stat
import subprocess
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from images import directory, entry, link, tar_of

from server import run_cli


def describe(root):
    def one(path):
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and (path.read_bytes(), status.st_nlink)
        return status.st_mode, int(status.st_mtime), content

    return {path.relative_to(root): one(path) for path in root.rglob("*")}


@pytest.mark.smoke
def test_a_tree_goes_in_and_comes_back_the_same(server, sandbox, scratch):
    tree = scratch / "tree"
    (tree / "empty").mkdir(parents=True)
    (tree / "locked").mkdir()
    for name in ["plain", "a b\n日本語", os.fsdecode(b"\xff"), "x" * 255, "locked/inside"]:
        (tree / name).write_bytes(os.urandom(70_000))
    (tree / "plain").chmod(0o751)
    (tree / "locked").chmod(0o555)
    (tree / "relative").symlink_to("plain")
    (tree / "absolute").symlink_to("/etc/passwd")
    (tree / "hard").hardlink_to(tree / "plain")

    server.ok("cp", tree, f"{sandbox.id}:")
    assert sandbox.sh("stat -c '%U %a' tree/plain") == "user 751"
    server.ok("cp", f"{sandbox.id}:tree", scratch / "back")
    assert describe(scratch / "back") == describe(tree)


def test_destinations_are_chosen_as_cp_does(server, sandbox, scratch):
    (scratch / "dir").mkdir()
    (scratch / "dir/file").write_text("text")
    sandbox.sh("mkdir -p w/exists; ln -s exists w/link")
    for source, target in [
        ("dir/file", "named"),
        ("dir/file", "link"),
        ("dir", "new/"),
        ("dir/.", "only"),
        ("dir", "as"),
    ]:
        server.ok("cp", f"{scratch}/{source}", f"{sandbox.id}:w/{target}")
    found = sandbox.sh("cd w; find * -type f | sort").split()
    assert found == ["as/file", "exists/file", "named", "new/dir/file", "only/file"]
    server.ok("cp", f"{sandbox.id}:w/named", scratch / "dir")
    server.ok("cp", f"{sandbox.id}:w/as/.", scratch / "fresh")
    assert (scratch / "dir/named").read_text() == (scratch / "fresh/file").read_text() == "text"

    server.ok("cp", f"{sandbox.id}:w/link", scratch / "link")
    os.mkfifo(scratch / "pipe")
    for arguments, cause in [
        ([f"{sandbox.id}:missing", scratch / "no/where"], "No such file"),
        ([scratch / "missing", f"{sandbox.id}:"], "No such file"),
        ([scratch / "dir", f"{sandbox.id}:/etc"], "Permission denied"),
        ([f"{sandbox.id}:/etc", scratch], "Permission denied"),
        ([f"{sandbox.id}:w/named", scratch / "link"], "is a symbolic link"),
        ([f"{sandbox.id}:w/named", scratch / "pipe"], "neither a file nor a directory"),
        (["a", "b"], "SANDBOX:PATH"),
    ]:
        failed = server.cli("cp", *arguments)
        assert failed.returncode == 1 and cause in failed.stderr.decode(), failed.stderr
    assert not (scratch / "no").exists()


def test_progress_shows_on_a_terminal(server, sandbox, scratch):
    (scratch / "file").write_bytes(bytes(3 << 20))
    terminal, device = pty.openpty()
    assert (
        server.spawn("cp", scratch / "file", f"{sandbox.id}:", stdin=subprocess.DEVNULL, stderr=device).wait(120) == 0
    )
    assert b"file: 3.0 MiB" in os.read(terminal, 65536)
    os.close(terminal)
    os.close(device)


@pytest.mark.parametrize("source", ["top", "top/."])
def test_nothing_that_a_guest_sends_is_written_outside_the_destination(scratch, source):
    """The server passes on a guest's tar unread, so a stand-in for both can send what no real agent would."""
    outside, attacks = scratch / "outside", []
    outside.mkdir()
    (outside / "victim").write_text("untouched")
    for entries in [
        [("../outside/victim", b"x")],
        [("top/../../outside/victim", b"x")],
        [(f"{outside}/victim", b"x")],
        [("top/door", link(str(outside))), ("top/door/victim", b"x")],
        [("top", link(str(outside))), ("top/victim", b"x")],
        [("top/door", link(f"{outside}/victim")), ("top/door", b"x")],
        [("top/door", link(str(outside))), ("top/door", directory(0o777))],
        [("top/door", link(f"{outside}/victim", tarfile.LNKTYPE) | {"mode": 0o777}), ("top/door", b"x")],
        [("top/door", link(str(outside))), ("top/hard", link("top/door/victim", tarfile.LNKTYPE))],
        [("outside/victim", b"x")],
        [("top/root", entry(mode=0o6755)), ("top/disk", entry(tarfile.BLKTYPE, devmajor=8, mode=0o666))],
    ]:
        attacks.append(tar_of(entries))

    class Guest(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(attacks.pop())

    before = describe(outside), outside.stat().st_mode
    with HTTPServer(("127.0.0.1", 0), Guest) as stand_in:
        threading.Thread(target=stand_in.serve_forever, daemon=True).start()
        environment = {"BERTH_URL": f"http://127.0.0.1:{stand_in.server_port}", "BERTH_TOKEN": "key"}
        for number in range(len(attacks)):
            run_cli(
                "cp", f"sbx_{'0' * 8}-0000-7000-8000-{'0' * 12}:{source}", scratch / f"copy{number}", env=environment
            )
        stand_in.shutdown()
    assert not attacks and (describe(outside), outside.stat().st_mode) == before
    assert all(path.name == "outside" or path.name.startswith("copy") for path in scratch.iterdir())
    modes = [path.lstat().st_mode for path in (scratch / "copy0").rglob("*")]
    assert modes and not any(mode & 0o6000 or stat.S_ISBLK(mode) for mode in modes)


def test_links_the_kernels_files_and_habits_from_other_tools(server, sandbox, scratch):
    assert b"-L" in server.cli("cp", f"{sandbox.id}:/etc/os-release", scratch / "link").stderr
    server.ok("cp", "-L", f"{sandbox.id}:/etc/os-release", scratch / "file")
    server.ok("cp", f"{sandbox.id}:/proc/version", scratch)
    assert "Debian" in (scratch / "file").read_text() and (scratch / "version").read_text().startswith("Linux")
    for arguments in [[f"{sandbox.id}:.bashrc", "-"], [scratch / "file", f"{sandbox.id}:~/"]]:
        assert server.cli("cp", *arguments, cwd=scratch).returncode == 1
