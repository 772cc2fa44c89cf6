"""Files: the JSON operations, streams of any size, and watching."""

import base64
import hashlib
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from client import eventually

MIB = 1 << 20
MARKER = b"\xffBERTH\xff\x00\xff\xfeSYNC\xfe\xff"


def b64(data):
    return base64.b64encode(data).decode()


def refused(sandbox, operation, **body):
    return sandbox.api.request("POST", f"{sandbox.path}/files:{operation}", body)


@pytest.mark.smoke
def test_report_13_every_byte_value_and_the_channels_own_marker_round_trip(sandbox):
    for content in [bytes(range(256)) * 3, MARKER, b"x" * 65530 + MARKER * 9000 + MARKER[:7]]:
        assert sandbox.put("data", content) == {"bytes_written": len(content)}
        assert sandbox.read("/home/user/data") == content
        sandbox.files("write", path="copy", data_base64=b64(content))
        assert refused(sandbox, "read", path="copy", length=MIB).body == content


@pytest.mark.slow
def test_reports_11_and_12_files_from_nothing_to_1_gib_round_trip_with_flat_memory(server, sandbox):
    block = random.Random(1).randbytes(MIB)
    peak = 0

    def pieces(size, digest):
        nonlocal peak
        for offset in range(0, size, MIB):
            piece = (offset.to_bytes(8) + block[8:])[: size - offset]
            digest.update(piece)
            peak = max(peak, server.memory_kib())
            yield piece

    before = server.memory_kib()
    for size in [0, 1, 18_433, 65_536, 33 * MIB + 1, 1024 * MIB]:
        sent, received = hashlib.sha256(), hashlib.sha256()
        assert sandbox.put("big", pieces(size, sent)) == {"bytes_written": size}
        connection, response = sandbox.api.open("GET", sandbox.file_url("big"))
        assert response.headers["Content-Length"] == str(size)
        while piece := response.read(MIB):
            received.update(piece)
            peak = max(peak, server.memory_kib())
        connection.close()
        assert received.digest() == sent.digest()
        if size < 100 * MIB:
            assert sandbox.sh("sha256sum big").split()[0] == sent.hexdigest()
    print(f"the server grew by {peak - before} KiB")
    assert peak - before < 16 << 10

    assert sandbox.files("write", path="most", data_base64=b64(block * 16)) == {"bytes_written": 16 * MIB}
    too_much = refused(sandbox, "write", path="more", data_base64=b64(block * 16 + b"x"))
    assert too_much.status == 400 and "16777216 bytes" in too_much.json["message"]


def test_each_operation(sandbox):
    assert sandbox.files("mkdir", path="a/b") == sandbox.files("mkdir", path="a/b", parents=False) == {"ok": True}
    sandbox.files("write", path="a/b/one", data_base64=b64(b"12"))
    sandbox.files("write", path="a/b/one", data_base64=b64(b"345"), append=True)
    entries = [{"path": f"a/{name}/file", "data_base64": b64(name.encode())} for name in "cd"]
    assert sandbox.files("write_batch", entries=entries, parents=True) == {"files_written": 2}
    sandbox.files("write", path="a/c/file", data_base64="", mode="4751")
    sandbox.sh("ln -s b/one a/link")

    one = sandbox.files("stat", path="a/b/one")["entry"]
    expected = {"path": "/home/user/a/b/one", "name": "one", "file_type": "file", "size_bytes": 5, "mode": 0o644}
    assert one.items() >= (expected | {"owner_uid": 1000, "owner_gid": 1000, "link_count": 1}).items()
    assert sandbox.files("stat", path="a/link")["entry"]["symlink_target"] == "b/one"
    assert sandbox.files("stat", path="a/c/file")["entry"]["mode"] == 0o4751
    assert [entry["name"] for entry in sandbox.files("list", path="a")["entries"]] == ["b", "c", "d", "link"]
    assert len(sandbox.files("list", path="a/", depth=2)["entries"]) == 7
    assert refused(sandbox, "read", path="a/link", offset=1, length=3).body == b"234"
    assert refused(sandbox, "read", path="a/link", offset=9, length=3).body == b""

    sandbox.files("rename", old_path="a/d", new_path="a/e")
    assert sandbox.read("a/e/file") == b"d"
    assert refused(sandbox, "remove", path="a/e").status == 409
    for _ in range(2):
        assert sandbox.files("remove", path="a/e", recursive=True) == {"ok": True}
    assert sandbox.sh("ls a").split() == ["b", "c", "link"]


def test_a_listing_of_any_length_comes_whole_or_in_pages(sandbox):
    sandbox.sh("mkdir /dev/shm/many; cd /dev/shm/many; seq 12000 | xargs touch")
    names = [entry["name"] for entry in sandbox.files("list", path="/dev/shm/many")["entries"]]
    assert names == sorted(map(str, range(1, 12001)))

    sandbox.sh("mkdir -p tree/a/b tree/a-b tree/c; touch tree/a/{1,b/2} tree/a.txt")
    whole = [entry["path"] for entry in sandbox.files("list", path="tree", depth=3)["entries"]]
    for limit in (1, 3, 7):
        pages = [sandbox.files("list", path="tree", depth=3, limit=limit)]
        while cursor := pages[-1]["next_cursor"]:
            pages.append(sandbox.files("list", path="tree", depth=3, limit=limit, cursor=cursor))
        assert [entry["path"] for page in pages for entry in page["entries"]] == whole
        assert len(whole) == 7 and len(pages) == -(-7 // limit)


def test_a_listing_passes_a_dead_mount_and_refuses_a_directory_that_cannot_be_entered(sandbox):
    sandbox.sh("mkdir -p top/dead top/closed; touch top/closed/file; chmod 444 top/closed")
    options = "fd=3,rootmode=40000,user_id=0,group_id=0,allow_other"
    sandbox.sh(f"mount -i -t fuse -o {options} none /home/user/top/dead 3<>/dev/fuse", user="root")
    assert [entry["name"] for entry in sandbox.files("list", path="top", depth=2)["entries"]] == ["closed"]
    assert "Permission denied" in refused(sandbox, "list", path="top/closed").json["message"]


def test_a_refusal_names_its_cause(api):
    sandbox = api.create(resources={"disk_mib": 600})
    missing = refused(sandbox, "stat", path="nothing")
    assert (missing.status, missing.details) == (404, {"resource": "path"})
    sandbox.sh("mkfifo pipe; mkdir many")
    for operation, body, status, cause in [
        ("write", {"path": "no/dir", "data_base64": ""}, 404, "No such file"),
        ("write", {"path": "/etc/passwd", "data_base64": ""}, 403, "Permission denied"),
        ("write", {"path": "many", "data_base64": ""}, 400, "Is a directory"),
        ("write", {"path": "x", "data_base64": "!"}, 400, "base64"),
        ("read", {"path": "/etc/shadow", "length": 1}, 403, "Permission denied"),
        ("read", {"path": "pipe", "length": 1}, 400, "not a regular file"),
        ("read", {"path": "pipe"}, 422, "length"),
        ("stat", {"path": "x", "user": "ghost"}, 400, "no user 'ghost'"),
        ("stat", {"path": "x" * 256}, 400, "too long"),
        ("stat", {"path": ""}, 400, "path"),
        ("list", {"path": "many", "cursor": "!"}, 400, "cursor"),
        ("remove", {"path": "/", "recursive": True, "user": "root"}, 400, "root directory"),
    ]:
        reply = refused(sandbox, operation, **body)
        assert (reply.status, cause in reply.json["message"]) == (status, True), reply.body

    for url in [sandbox.file_url("new/"), sandbox.file_url("new", "&apend=true"), sandbox.file_url("new", "&mode=9")]:
        assert api.request("PUT", url, b"").status == 400

    sandbox.put("kept", b"old")
    sandbox.exec("fallocate -l $(($(df --output=avail -B1 . | tail -1) - 1000000)) ballast")
    full = api.request("PUT", sandbox.file_url("kept"), bytes(4 * MIB))
    assert (full.status, full.details["reason"], sandbox.read("kept")) == (412, "no_space", b"old")
    sandbox.do("suspend")
    assert refused(sandbox, "stat", path="kept").details["reason"] == "sandbox_not_running"


def test_any_name_that_linux_allows_works(sandbox):
    names = [
        b"a b+c",
        b"-rf",
        b"new\nline",
        b"%41?#&=;",
        b"'\"$(x)\\",
        "日本語".encode(),
        b"\xff\xfe",
        b"x" * 255,
        b"~",
    ]
    for name in names:
        sandbox.put(b"odd/" + name, name)
        assert sandbox.read(b"odd/" + name) == name
        assert sandbox.files("stat", path_base64=b64(b"odd/" + name))["entry"]["size_bytes"] == len(name)
    listed = [
        base64.b64decode(entry["name_base64"]) if "name_base64" in entry else entry["name"].encode()
        for entry in sandbox.files("list", path="odd")["entries"]
    ]
    assert listed == sorted(names)


def test_a_write_is_owned_by_its_user_and_keeps_modes_and_links(sandbox):
    sandbox.put("/srv/deep/file", b"root's", "&user=root")
    sandbox.put("new/script", b"#!/bin/sh", "&mode=750")
    sandbox.sh("ln -s new/script link")
    sandbox.put("link", b"echo changed")
    assert sandbox.sh("stat -c '%U %a %F' /srv/deep/file new new/script link; cat new/script").splitlines() == [
        "root 644 regular file",
        "user 755 directory",
        "user 750 regular file",
        "user 777 symbolic link",
        "echo changed",
    ]
    sandbox.put("/proc/sys/kernel/domainname", b"kernel", "&user=root")
    assert sandbox.read("/proc/sys/kernel/domainname") == b"kernel\n"
    sandbox.put("/etc/hostname", b"mounted", "&user=root")
    assert sandbox.read("/etc/hostname") == b"mounted"


def begin_upload(sandbox, path):
    address = urlsplit(sandbox.api.url)
    client = socket.create_connection((address.hostname, address.port))
    head = (
        f"PUT {sandbox.file_url(path)} HTTP/1.1\r\nAuthorization: Bearer {sandbox.api.key}\r\nContent-Length: {2 * MIB}"
    )
    client.sendall(head.encode() + b"\r\n\r\n" + b"n" * MIB)
    eventually(lambda: sandbox.sh("sudo find /proc/[0-9]*/fd -lname '/home/user/work/*' 2>/dev/null || true"))
    return client


def test_an_interrupted_upload_leaves_the_old_file_and_nothing_else(sandbox):
    def untouched(which):
        return which.sh("ls -A work; cat work/file; pgrep -c -P 1 -x init || true").split() == ["file", "old0"]

    sandbox.put("work/file", b"old")
    begin_upload(sandbox, "work/file").close()
    eventually(lambda: untouched(sandbox))

    with begin_upload(sandbox, "work/file") as client:
        (child,) = sandbox.fork()
        client.sendall(b"n" * MIB)
        assert client.recv(100).startswith(b"HTTP/1.1 200")
    assert sandbox.read("work/file") == b"n" * 2 * MIB
    eventually(lambda: untouched(child))

    with begin_upload(child, "work/file"):
        child.do("suspend")
    child.do("wake")
    eventually(lambda: untouched(child))


@pytest.mark.slow
def test_an_upload_can_refuse_to_overwrite_even_a_file_that_appears_meanwhile(sandbox):
    def upload(name, body):
        return sandbox.api.request("PUT", sandbox.file_url(name, "&overwrite=false"), body).status

    def overtaken():
        # More than the buffers on the way hold, so the guest has begun to write by the end of it.
        yield bytes(32 << 20)
        sandbox.put("late", b"first")
        yield b"end"

    assert (upload("new", b"first"), upload("new", b"second"), upload("late", overtaken())) == (200, 409, 409)
    assert sandbox.read("new") == sandbox.read("late") == b"first"


def test_a_write_that_was_acknowledged_survives_a_kill(sandbox):
    sandbox.put("file", b"durable")
    sandbox.do("kill")
    sandbox.do("start")
    assert sandbox.read("file") == b"durable"


def test_ranges(sandbox):
    sandbox.put("digits", b"0123456789")
    for wanted, status, given, body in [
        ("bytes=2-4", 206, "bytes 2-4/10", b"234"),
        ("bytes=7-", 206, "bytes 7-9/10", b"789"),
        ("bytes=-2", 206, "bytes 8-9/10", b"89"),
        ("bytes=8-99", 206, "bytes 8-9/10", b"89"),
        ("bytes=1-2,4-5", 200, None, b"0123456789"),
        ("bytes=10-", 416, "bytes */10", None),
    ]:
        reply = sandbox.api.request("GET", sandbox.file_url("digits"), headers={"Range": wanted})
        assert (reply.status, reply.headers["Content-Range"]) == (status, given)
        assert body in (None, reply.body)
    assert sandbox.api.request("HEAD", sandbox.file_url("digits")).headers["Content-Length"] == "10"


def test_a_repeated_append_takes_effect_once(sandbox):
    def append(data):
        body = {"path": "log", "data_base64": b64(data), "append": True}
        return sandbox.api.request("POST", f"{sandbox.path}/files:write", body, {"Idempotency-Key": "once"})

    with ThreadPoolExecutor(4) as threads:
        assert {reply.status for reply in threads.map(append, [b"line"] * 4)} == {200}
    assert append(b"other").json["code"] == "idempotency_conflict"
    assert sandbox.read("log") == b"line"


def test_a_sandbox_has_more_watches_than_the_kernels_default(sandbox):
    streams = []
    for _ in range(135):
        streams.append(sandbox.attach(sandbox.session("file-watch", path="/tmp")))
        assert next(streams[-1])["type"] == "attached"
    sandbox.sh("touch /tmp/seen")
    for stream in streams:
        assert next(stream)["path"] == "/tmp/seen"
        stream.close()


def test_a_watch_reports_changes_and_says_when_it_has_restarted(sandbox):
    def until(kind, name):
        seen = []
        while seen[-1:] != [(kind, f"/home/user/src/{name}")]:
            event = next(stream)
            seen.append((event.get("kind", event["type"]), event.get("path")))
        return seen

    sandbox.sh("mkdir -p src/old")
    session = sandbox.session("file-watch", path="src", recursive=True)
    assert session["id"].startswith("watch_")
    stream = sandbox.attach(session)
    assert next(stream)["type"] == "attached"
    for command, kind, name in [
        ("touch old/a", "created", "old/a"),
        ("echo x >>old/a", "modified", "old/a"),
        ("chmod +x old/a", "chmod", "old/a"),
        ("mkdir -p new/deep; touch new/deep/b", "created", "new/deep/b"),
        ("mv new moved", "renamed", "new"),
        ("rm moved/deep/b", "removed", "moved/deep/b"),
    ]:
        sandbox.sh(command, cwd="src")
        until(kind, name)
    sandbox.do("suspend")
    sandbox.do("wake")
    assert stream.until("resync_required")[-1]["reason"] == "file_watch_restarted"
    sandbox.put("src/later", b"")
    until("created", "later")
    sandbox.api.call("DELETE", f"{sandbox.path}/sessions/{session['id']}")
    assert stream.until("closed")[-1]["reason"] == "revoked"


def test_changes_are_recorded_with_nobody_listening(sandbox):
    def changed(**body):
        return {file["path"].removeprefix("/home/user/") for file in sandbox.files("modified", **body)["files"]}

    assert sandbox.files("modified")["monitoring_enabled"] is False
    assert refused(sandbox, "changes_enable", roots=["/missing"]).status == 404
    assert sandbox.files("changes_enable", exclude_globs=["*.log"])["monitoring_enabled"]
    sandbox.sh("mkdir .git; touch a.py b.log .git/index")
    eventually(lambda: changed() == {"a.py"})
    cursor = sandbox.files("modified")["cursor"]
    sandbox.do("suspend")
    sandbox.do("wake")
    sandbox.sh("echo >c.py")
    eventually(lambda: changed(cursor=cursor) == {"c.py"})
    assert changed(window_seconds=3600) == {"a.py", "c.py"} and not changed(since="2999-01-01T00:00:00Z")
    assert refused(sandbox, "modified", cursor=cursor, window_seconds=1).status == 400
    assert sandbox.files("changes_disable")["monitoring_enabled"] is False and not changed()
