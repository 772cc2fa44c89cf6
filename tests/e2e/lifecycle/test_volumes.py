"""Disks that outlive sandboxes."""

import json
import os
import signal
import time

import pytest
from client import WAIT


def new_volume(api, name="data", size_mib=256):
    reply = api.call("POST", "/v1/volumes", {"name": name, "size_mib": size_mib})
    assert api.await_operation(reply["operation_id"])["state"] == "succeeded"
    return reply["volume_id"]


def mounts(*volumes, permissions="read_write"):
    return [
        {"volume_id": volume, "mount": f"/v{n or ''}", "permissions": permissions} for n, volume in enumerate(volumes)
    ]


def reader(api, volume):
    return api.create(volume_mounts=mounts(volume, permissions="read_only"))


def content_of(api, volume):
    sandbox = reader(api, volume)
    text = sandbox.sh("cat /v/file")
    sandbox.delete()
    return text


def is_locked(api, volume, permissions):
    reply = api.request("POST", "/v1/sandboxes", {"volume_mounts": mounts(volume, permissions=permissions)}, WAIT)
    return reply.status == 409 and reply.details["reason"] == "volume_in_use"


@pytest.mark.smoke
def test_a_volume_has_one_writer_or_many_readers_and_outlives_them(api):
    volume = new_volume(api)
    writer = api.create(volume_mounts=mounts(volume))
    assert writer.sh("ls -A /v; echo unsynced >/v/file") == ""
    assert is_locked(api, volume, "read_write") and is_locked(api, volume, "read_only")
    writer.do("suspend")
    assert is_locked(api, volume, "read_only") and api.get(f"/v1/volumes/{volume}")["writer"] == writer.id
    size = {"size_mib": 512}
    for method, verb, body in [("DELETE", "", None), ("PATCH", "", size), ("POST", ":clone", size)]:
        assert api.request(method, f"/v1/volumes/{volume}{verb}", body).status == 409
    writer.delete()

    first = reader(api, volume)
    (second,) = first.fork()
    assert first.sh("cat /v/file") == second.sh("cat /v/file") == "unsynced"
    assert b"Read-only" in first.exec("echo x >/v/file").stderr
    first.sh("mount -o remount,rw /v; echo defaced >/v/file; sync", user="root")
    first.delete()
    assert is_locked(api, volume, "read_write") and content_of(api, volume) == "unsynced"


def test_the_commands_create_grow_clone_and_delete(server, api):
    server.ok("volume", "create", "data", "100M")
    server.ok("run", "-v", "data:/mnt/my data", "--", "sh", "-c", "echo first >'/mnt/my data/file'")
    server.ok("volume", "clone", "data", "copy")
    server.ok("volume", "grow", "data", "2G")
    assert server.ok("run", "-v", "data:/v:ro", "--", "df", "--output=size", "-BG", "/v").endswith("2G")
    assert server.ok(
        "run", "-v", "data:/v", "--", "sh", "-c", "fallocate -l 1G /v/big; echo second >>/v/file; cat /v/file"
    ).split() == ["first", "second"]
    server.ok("volume", "rm", "data")
    (copy,) = json.loads(server.ok("volume", "ls", "--json"))
    assert (copy["name"], copy["size_mib"], content_of(api, copy["id"])) == ("copy", 100, "first")
    for arguments, cause in [
        (["volume", "grow", "copy", "64M"], "cannot shrink"),
        (["volume", "create", "copy"], "already"),
        (["volume", "create", "tiny", "1M"], "between 64"),
        (["volume", "create", "odd", "lots"], "512M or 10G"),
        (["create", "-v", "data:/v"], "no volume 'data'"),
        (["create", "-v", "copy:/proc/x"], "outside /proc"),
        (["create", "-v", "copy:relative"], "absolute"),
        (["create", "-v", "copy:/etc/passwd"], "/etc/passwd"),
    ]:
        assert cause in server.cli(*arguments).stderr.decode()
    assert content_of(api, copy["id"]) == "first"


def test_memory_never_meets_a_volume_that_has_changed(api):
    volumes = [new_volume(api, f"data{n}") for n in range(4)]
    sandbox = api.create(volume_mounts=mounts(*volumes))
    sandbox.sh("for v in /v*[0-9] /v; do echo $v >$v/file; done")
    before = sandbox.snapshot()
    sandbox.sh("rm /v/file; head -c 5M /dev/urandom >/v/other; sync")
    assert api.request("POST", f"{sandbox.path}:fork").status == 409
    assert api.request("POST", "/v1/sandboxes", {"snapshot": before}).status == 409
    assert api.create(snapshot=before, restore_memory=False).exec("cat /v/file").code == 1

    refused = api.request("POST", f"{sandbox.path}:rollback", {"snapshot_name": before, "auto_restart": True})
    assert refused.status == 409 and "revert_volumes" in refused.json["message"] and sandbox.sh("ls /v") == "other"
    sandbox.do("rollback", snapshot_name=before, auto_restart=True, revert_volumes=True)
    assert sandbox.sh("sync; echo 3 >/proc/sys/vm/drop_caches; ls /v; cat /v/file", user="root").split() == [
        "file",
        "/v",
    ]
    for verbs in [["stop", "start"], ["suspend", "kill", "start"]]:
        for verb in verbs:
            sandbox.do(verb)
        assert sandbox.sh("cat /v/file /v[123]/file").split() == ["/v", "/v1", "/v2", "/v3"]
    assert "EXT4-fs error" not in sandbox.sh("dmesg", user="root")
    sandbox.delete()
    assert content_of(api, volumes[3]) == "/v3"


def test_a_sandbox_can_ask_for_a_new_volume(api):
    sandbox = api.create(volume_mounts=[{"type": "ebs", "size_gib": 128, "permissions": "read_write", "mount": "/v"}])
    assert int(sandbox.sh("echo new >/v/file; df --output=size -BG /v | tail -1").rstrip("G")) > 120
    (mount,) = sandbox.info()["volume_mounts"]
    sandbox.delete()
    assert content_of(api, mount["volume_id"]) == "new"


def test_a_volume_and_its_lock_survive_crashes(server, api):
    volume = new_volume(api)
    sandbox = api.create(volume_mounts=mounts(volume))
    sandbox.put("/v/file", b"kept")
    server.reboot_host()
    assert is_locked(api, volume, "read_only")
    sandbox.do("start")
    sandbox.sh("echo -n ' and more' >>/v/file")
    deletion = api.call("DELETE", sandbox.path)
    server.restart(signal.SIGKILL)
    assert api.await_operation(deletion["operation_id"])["state"] == "succeeded"
    server.restart(signal.SIGKILL)
    assert content_of(api, volume) == "kept and more" and len(server.stored("snapshots")) == 1


@pytest.mark.slow
def test_a_templates_service_starts_on_its_volume(api):
    api.build("counter", dockerfile="FROM base\nWORKDIR /v\nRUN chown user .\nCMD echo started >>file; sleep 600")
    volume = new_volume(api)
    for _ in range(2):
        api.create(template="counter", volume_mounts=mounts(volume)).delete()
    assert content_of(api, volume).split() == ["started"] * 2


def test_a_writer_that_cannot_be_stopped_is_not_deleted(server, api):
    volume = new_volume(api)
    sandbox = api.create(volume_mounts=mounts(volume))
    sandbox.put("/v/file", b"synced")
    sandbox.do("suspend")
    (server.replayed(server.record(sandbox)["saved"]) / "memory").unlink()
    assert "kill it first" in api.operate("DELETE", sandbox.path)["terminal_error"]["message"]
    sandbox.do("kill")
    sandbox.delete()
    assert content_of(api, volume) == "synced"


@pytest.mark.slow
def test_deleting_a_writer_that_does_not_shut_down_fails_and_loses_nothing(server, api):
    server.restart_with(*server.flags, "--guest-timeout", "5s")
    volume = new_volume(api)
    writer = api.create(volume_mounts=mounts(volume))
    writer.sh("echo unsynced >/v/file")
    vmm = server.vmm_of(writer)
    os.kill(vmm, signal.SIGSTOP)
    try:
        assert api.operate("DELETE", writer.path)["state"] == "failed"
    finally:
        os.kill(vmm, signal.SIGCONT)
    assert api.get(f"/v1/volumes/{volume}")["writer"] == writer.id
    writer.delete()
    assert content_of(api, volume) == "unsynced"


@pytest.mark.slow
def test_a_deadline_stops_a_writer_that_does_not_shut_down_and_leaves_its_volume_alone(server, api):
    server.restart_with(*server.flags, "--guest-timeout", "8s")
    volume = new_volume(api)
    writer = api.create(volume_mounts=mounts(volume), idle_timeout="1h", idle_action="delete")
    before = api.get(f"/v1/volumes/{volume}")
    api.call("POST", f"{writer.path}:set_timeout", {"timeout": "1s"})
    os.kill(server.vmm_of(writer), signal.SIGSTOP)
    writer.reach("stopped", 60)
    time.sleep(2)
    assert api.get(f"/v1/volumes/{volume}") == before and writer.info()["expires_at"] is None
    writer.delete()
