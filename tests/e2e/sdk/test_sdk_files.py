import gzip
import io
import json
import os

import e2b
import pytest
from client import eventually
from flavours import IS_OLD, fetch, once, only_current

NOISE = os.urandom(300_000) + b"\r\n--\r\n"


@pytest.mark.smoke
def test_files_are_written_read_listed_moved_and_removed(box):
    files = box.files
    assert files.write("a/b/é.txt", "text").path == "/home/user/a/b/é.txt" and files.read("~/a/b/é.txt") == "text"
    odd = 'a/q"uo\\te; x=1'
    written = files.write_files([{"path": odd, "data": io.BytesIO(NOISE)}, {"path": "/srv/new/empty", "data": ""}])
    assert [item.path for item in written] == [f"/home/user/{odd}", "/srv/new/empty"]
    assert files.read(odd, format="bytes") == b"".join(files.read(odd, format="stream")) == NOISE
    assert files.read("/srv/new/empty") == "" and files.get_info("/srv/new").owner == "user"
    assert files.write("note", "", user="root").path == "/root/note"

    info = files.get_info("a/b/é.txt")
    assert (info.name, info.size, info.mode, info.permissions, info.group) == ("é.txt", 4, 0o644, "-rw-r--r--", "user")
    assert [entry.name for entry in files.list("a", depth=2)] == ["b", "é.txt", odd[2:]]
    box.commands.run("ln -s a/b link; ln -s nowhere dangling; touch $'a/\\xff'")
    assert files.get_info("link").symlink_target == "/home/user/a/b" and len(files.list("link")) == 1
    assert files.exists("dangling") and "\\xff" in [entry.name.lower() for entry in files.list("a")]
    assert files.make_dir("c/d") and not files.make_dir("c/d")
    assert files.rename("a", "e/f").type == e2b.FileType.DIR and not files.exists("a")
    files.remove("e")
    files.remove("e")
    for call in (files.read, files.get_info, files.list, lambda path: files.rename(path, "g/h")):
        with pytest.raises(e2b.NotFoundException):
            call("e")
    assert not files.exists("g")
    with pytest.raises(e2b.InvalidArgumentException):
        files.read("c")
    with pytest.raises(e2b.AuthenticationException):
        files.write("x", "", user="nobody7")
    box.commands.run("mkdir small; sudo mount -t tmpfs -o size=64k none small")
    with pytest.raises(e2b.NotEnoughSpaceException):
        files.write("small/x", NOISE)


@only_current
def test_each_encoding_and_metadata(box):
    for options in ({}, {"use_octet_stream": True}, {"gzip": True}):
        assert box.files.write("a", NOISE * 8, metadata={"Kind": "noise"}, **options).metadata == {"kind": "noise"}
        assert box.files.read("a", format="bytes", gzip=True) == NOISE * 8
        assert box.files.rename("a", "b").metadata == {"kind": "noise"}
    assert box.files.write("b", "plain").metadata is None


def test_a_watch_reports_each_change(sdk, box):
    box.files.write("top/old", "one")
    events = []
    options = {"recursive": True} | ({} if IS_OLD else {"include_entry": True})
    watch = box.files.watch_dir("top", *[events.append] * sdk.is_async, **options)

    def news(last):
        def arrived():
            events.extend([] if sdk.is_async else watch.get_new_events())
            return events and (events[-1].type.value, events[-1].name) == last

        eventually(arrived)
        return {(event.type.value, event.name) for event in events}

    box.files.write("top/old", "two")
    assert news(("write", "old")) == {("write", "old")} and (IS_OLD or events[-1].entry.path == "/home/user/top/old")
    box.files.make_dir("top/deep")
    eventually(lambda: news(("chmod", "deep")))
    box.files.write("top/deep/new", "")
    box.files.remove("top/old")
    assert news(("remove", "old")) >= {("create", "deep"), ("create", "deep/new"), ("write", "deep/new")}
    watch.stop()
    with pytest.raises(e2b.NotFoundException):
        box.files.watch_dir("missing", *[print] * sdk.is_async)
    with pytest.raises(e2b.InvalidArgumentException):
        box.files.watch_dir("top/deep/new", *[print] * sdk.is_async)


@once
def test_a_polled_watch_outlasts_a_pause_and_the_server(server, box):
    watch = box.files.watch_dir(".")
    box.files.write("before", "")
    box.pause()
    server.restart()
    box.connect()
    box.files.write("after", "")
    names = set()
    eventually(lambda: names.update(event.name for event in watch.get_new_events()) or names == {"before", "after"})


def test_a_signed_url_opens_one_file_of_one_sandbox_for_one_purpose(sdk):
    sdk.Sandbox.create().files.write("a b", "another's")
    box = sdk.Sandbox.create()
    host = os.environ["E2B_API_URL"]
    upload, download = box.upload_url("a b", use_signature_expiration=100), box.download_url("a b")
    form = b'--x\r\nContent-Disposition: form-data; name="file"\r\n\r\nmine\r\n--x--\r\n'
    status, reply = fetch(upload, "POST", form, Content_Type="multipart/form-data; boundary=x")
    assert (status, json.loads(reply)) == (200, [{"name": "a b", "path": "/home/user/a b", "type": "file"}])
    assert fetch(download) == (200, b"mine") and fetch(download, Range="bytes=1-2") == (206, b"in")

    for url, method in [(upload, "GET"), (download, "POST"), (download + "&username=root", "GET")]:
        assert fetch(url, method)[0] == 401
    assert (
        fetch(download.replace("path=a", "path=b"))[0]
        == fetch(f"{host}/files?path=a", E2b_Sandbox_Id=box.sandbox_id)[0]
        == 401
    )
    expired = fetch(box.download_url("a b", use_signature_expiration=-10))
    assert (expired[0], json.loads(expired[1])) == (401, {"code": 401, "message": "signature is already expired"})

    # A body that is cut short changes nothing.
    assert fetch(upload, "POST", form[:-9], Content_Type="multipart/form-data; boundary=x")[0] == 400
    assert fetch(upload, "POST", gzip.compress(NOISE)[:-4], Content_Encoding="gzip")[0] == 400
    packed = {"Content_Type": "multipart/form-data; boundary=x", "Content_Encoding": "gzip"}
    for start in (b"", b"--x\r\n\r\n"):
        assert fetch(upload, "POST", gzip.compress(start + bytes(4 << 20) + b"\r\n" + form), **packed)[0] == 413
    assert box.files.read("a b") == "mine"


def test_a_volume_is_filled_from_outside_and_from_a_sandbox(sdk, server):
    volume = sdk.Volume.create("data")
    assert [item.name for item in sdk.Volume.list()] == ["data"] and sdk.Volume.get_info(
        volume.volume_id
    ).name == "data"
    assert volume.make_dir("/a/b", mode=0o750, force=True).mode == 0o750
    assert volume.write_file("/a/noise", NOISE, uid=7).uid == 7 and volume.read_file("/a/noise", "bytes") == NOISE
    assert volume.update_metadata("/a/noise", mode=0o604).mode == volume.get_info("/a/noise").mode == 0o604
    with pytest.raises(Exception, match="exists"):
        volume.write_file("/a/noise", "other")
    with pytest.raises(e2b.NotFoundException):
        volume.write_file("/missing/file", "")
    assert sdk.Sandbox.list().next_items() == []
    assert (
        fetch(f"{server.api.url}/volumecontent/{volume.volume_id}/dir?path=/", Authorization="Bearer wrong")[0] == 401
    )

    box = sdk.Sandbox.create(volume_mounts={"/data": "data"})
    assert box.files.read("/data/a/noise", format="bytes") == NOISE and box.get_info().volume_mounts
    box.commands.run("echo inside >/data/note; ln -s /etc/passwd /data/out")
    assert volume.read_file("/note") == "inside\n"
    with pytest.raises(e2b.NotFoundException):
        volume.read_file("/out")
    with pytest.raises(e2b.SandboxException, match="409"):
        sdk.Sandbox.create(volume_mounts={"/data": "data"})
    with pytest.raises(e2b.SandboxException, match="filesystem"):
        box.create_snapshot()
    box.kill()

    again = sdk.Volume.connect(volume.volume_id)
    again.remove("/a")
    assert [entry.name for entry in again.list("/")] == ["note", "out"] and not again.exists("/a")
    assert sdk.Volume.destroy(volume.volume_id) and not sdk.Volume.destroy(volume.volume_id)
    assert server.api.sandboxes() == []


@only_current
def test_secrets_go_in_and_never_come_out(sdk):
    made = sdk.Secret.create("token", "first-value", {"owner": "a"})
    changed = sdk.Secret.update("token", "second-value")
    assert (changed.secret_id, changed.version, changed.metadata) == (made.secret_id, 2, {"owner": "a"})
    assert "-value" not in repr([sdk.Secret.get_info(made.secret_id), sdk.Secret.list().next_items()])
    assert sdk.Secret.exists("token") and sdk.Secret.destroy("token") and not sdk.Secret.exists("token")
    with pytest.raises(Exception, match="randomizedPlaceholder is not supported"):
        sdk.Secret.create("token", "value", randomized_placeholder=True)
