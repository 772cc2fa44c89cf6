"""A tour of the SDK, which has to reach each route of the API's own description."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import berth
import pytest
from client import eventually

LEFT_OUT = {
    r"GET /(console.*|llms.txt|(admin/api/)?openapi.*)": "pages for people and tools",
    r"GET /healthz": "/readyz says more",
    r"POST .*/exec": "`run` streams, so that it can resume, report output as it comes, and kill what it started",
    r"POST .*/process-sessions": "the same as /commands",
    r"POST .*:checkpoint": "the same as a full snapshot",
    r"GET /admin/api/v1/templates(/\{name\})?": "the same as /v1/templates",
    r"GET /admin/api/v1/templates/\{name\}/builds(/\{job_id\})?": "the same as /admin/api/v1/builds",
    r"(POST|DELETE) /v1/credential-references.*": "SPACE's spelling of a secret with a `reference`",
    r"POST /admin/api/v1/down": "it ends the server, so it has a test of its own",
}
OFFLINE = {"egress": {"default_action": "deny"}}


def allowing(domain):
    return {"egress": {"default_action": "deny", "allow": [{"domain": domain}]}}


def sandboxes(client, box):
    info = client.get("tour").info()
    assert (info.id, info.idle_timeout, info.effective_resources.vcpu) == (box.id, 600, 1)
    assert abs(info.created_at - datetime.now(UTC)) < timedelta(minutes=10)
    box.set_timeout(900)
    box.update(metadata={"run": "a&b", "best": True})
    assert [info.idle_timeout for info in client.list(metadata={"run": "a&b", "best": True})] == [900]
    assert list(client.list(state=["paused", "failed"])) == []
    for enabled in (False, True):
        box.set_periodic_snapshots(enabled)
        assert box.info().snapshot_schedule["enabled"] is enabled
    for sleep, state, wake in [(box.pause, "paused", box.resume), (box.suspend, "suspended", box.restore)]:
        sleep()
        assert box.info().state == state
        wake()
    with pytest.raises(berth.NotFoundError):
        client.get("absent")
    with pytest.raises(berth.NotFoundError):
        client.templates.get("../sandboxes")
    with pytest.raises(berth.InvalidRequestError):
        client.sandbox("..")


def rollouts(client, box):
    box.write("state", "prepared")
    snapshot = box.snapshot("draft")
    assert client.snapshots.set_label(snapshot.id, "start") == client.snapshots.get(snapshot.id)
    assert [one.id for one in client.snapshots.list(label="start")] == [one.id for one in box.snapshots()]
    first, second = box.fork(metadata={"episode": 1}, env={"A": "all"}, children=[{}, {"env": {"A": "own"}}])
    assert [child.run("echo $A; rm state").stdout for child in (first, second)] == ["all\n", "own\n"]
    first.rollback("start")
    third = client.create(snapshot="start", metadata={"episode": 1})
    assert first.read("state") == third.read("state") == "prepared" and not second.files.exists("state")
    client.server.delete_sandbox(second.id)
    eventually(lambda: second.id not in [hosted.id for hosted in client.server.sandboxes()])

    third.kill()
    third.stop()
    assert client.suspend_all(metadata={"episode": 1}) == [first.id]
    with pytest.raises(berth.ConflictError) as conflict:
        first.start()
    operation = conflict.value.details["operation_id"]
    assert client.operations.get(operation).state == "failed"
    assert [event.operation_id for event in client.operations.events(operation)][-1] == operation
    assert sorted(client.delete_all(metadata={"episode": 1})) == sorted([first.id, third.id])
    first.delete()
    client.snapshots.delete(snapshot.id)


def observation(client, box):
    stats, operations = box.follow_stats(), box.follow_operations()
    assert next(stats).memory_max == box.stats().memory_max
    stats.close()
    with ThreadPoolExecutor() as threads:
        event = threads.submit(next, operations)
        eventually(lambda: box.wake() or event.done())
    assert client.operations.wait(event.result().operation_id).target_id == box.id
    operations.close()
    assert [event.state for event in client.events(sandbox_id=box.id)][-1] == "creating"
    box.run("echo on the console >/dev/console", user="root")
    eventually(lambda: "on the console" in box.console())
    assert box.processes.services() == []
    with pytest.raises(berth.NotFoundError):
        box.processes.service_log("absent")


def work(client, box, folder):
    with box.files.watch(".") as watch:
        box.files.track_changes()
        box.files.mkdir("made")
        assert next(watch) == berth.FileEvent("created", "/home/user/made")
    box.files.write_many({"made/a": "a", "made/b": b"b"})
    box.files.append("made/a", "z")
    box.files.rename("made/b", "made/c")
    assert [entry.name for entry in box.files.list("made")] == ["a", "c"]
    eventually(lambda: "/home/user/made/c" in [file.path for file in box.files.changes(within=600).files])
    box.files.stop_tracking_changes()
    box.download("made", folder)
    box.files.remove("made", recursive=True)
    box.upload(folder, "again")
    assert box.files.read_range("again/a", 1, 1) == b"z" and not box.files.exists("made")

    with box.processes.terminal() as shell:
        shell.signal(28)
        eventually(lambda: shell.info().last_seq)  # Its prompt would otherwise come between the two looks.
        assert shell.info() in list(box.processes.list())
    assert shell.wait().status == "signaled" and box.processes.get(shell.id).wait().exit_code == 137


# It answers a request for HTTP at once, and anything else at its end.
SERVER = r"""
$listener = IO::Socket::INET->new(LocalAddr => "127.0.0.1:7000", Listen => 5); $| = 1; print "ready";
while ($peer = $listener->accept) {
    $line = <$peer>;
    if ($line =~ /^GET/) { 1 while <$peer> ne "\r\n"; print $peer "HTTP/1.0 200 OK\r\n\r\n$line" }
    else { print $peer uc join "", $line, <$peer> }
    close $peer;
}
"""


def ports(client, box):
    next(box.spawn(["perl", "-MIO::Socket::INET", "-e", SERVER]))
    with box.ports.http(7000) as http:
        assert http.get("/a?b=c").text == "GET /a?b=c HTTP/1.1\r\n"
    with box.ports.connect(7000) as connection:
        connection.send(b"one\ntwo")
        connection.send_eof()
        assert b"".join(iter(connection.receive, b"")) == b"ONE\nTWO"
    with pytest.raises(berth.UpstreamError):
        box.ports.connect(7001)
    assert box.ports.preview(7000).host.replace("-preview", "") == box.ports.open(7000).host
    assert box.ports.open(7000, public=True).visibility == "public"
    assert [box.ports.close(7000)] == box.ports.list().exposures

    session = box.ports.session(9222, "cdp")
    assert session.attach.token not in repr(session) and session.id in [one.id for one in box.sessions.list()]
    assert box.sessions.renew(session.id).attach.token != session.attach.token
    box.sessions.revoke(session.id)
    assert box.sessions.get(session.id).state == "revoked"


def network(client, box):
    secret = client.secrets.create(
        "KEY", "first value", hosts=["a.example.com"], rate_limit={"requests": 1, "per": "1s"}
    )
    changed = client.secrets.update(secret.id, "second value", rate_limit="clear")
    assert (changed.version, changed.rate_limit) == (2, None)
    assert list(client.secrets.list(name="KEY")) == [client.secrets.get(secret.id)]
    assert [client.network.set_profile("docs", [{"domain": "b.example.com"}])] == client.network.profiles()

    revision, before = box.policy_revision(), next(client.network.audit()).sequence
    box.update(network_policy=allowing("a.example.com"), egress_profiles=["docs"], if_policy_revision=revision)
    with pytest.raises(berth.PreconditionError):
        box.update(network_policy=OFFLINE, if_policy_revision=revision)
    assert [len(box.network_policy(own=own)["egress"]["allow"]) for own in (True, False)] == [1, 2]
    assert client.network.check("https://b.example.com", sandbox_id=box.id).allowed
    records = client.network.follow_audit(sandbox_id=box.id, after=before)
    assert next(records).kind == "policy_changed"
    records.close()
    box.update(network_policy="inherit", egress_profiles=[])
    assert not client.network.check("https://a.example.com", sandbox_id=box.id).allowed
    assert box.suggest_policy().policy["egress"]["default_action"] == "deny"
    assert client.network.ca_certificate().startswith("-----BEGIN CERTIFICATE-----")
    client.network.delete_profile("docs")
    client.secrets.delete(secret.id)


def volumes(client):
    volume = client.volumes.create("data", size_mib=64)
    copy = client.volumes.clone(volume.id, "copy")
    assert client.volumes.grow(copy.id, size_mib=128).size_mib == 128
    client.volumes.delete(volume.id)
    assert [one.name for one in client.volumes.list()] == ["copy"]


def templates(client, folder):
    client.templates.create("app", network_policy=allowing("example.com"))
    changed = client.templates.update("app", description="An app", network_policy="clear")
    assert (changed.description, changed.has_network_policy) == ("An app", False)
    assert client.templates.find("app") is None

    lines = []
    build = client.templates.build("app:one", folder, dockerfile_text="FROM base", tags=["two"], on_log=lines.append)
    assert lines == [line.text for line in client.builds.log(build)] and build.reference in lines[-1]
    assert next(client.builds.list(template="app")).job_id == build.job_id
    assert client.builds.get(build.job_id).source == "FROM base"
    assert client.builds.cancel(build).state == "succeeded"
    (release,) = client.templates.releases("app")
    client.templates.tag(release.id, "latest")
    client.templates.untag(release.id, "one")
    found = [client.templates.find(name) for name in ("app", "app:two", build.reference, "app:one", "absent")]
    assert [one and one.id for one in found] == [*[release.id] * 3, None, None]
    client.templates.delete_release(release.id)
    client.templates.delete("app")
    assert "app" not in [template.name for template in client.templates.list()] and client.builds.clear_cache() >= 0


def administration(client, connect):
    client.server.wait_until_ready()
    org = client.orgs.create("tour", quota={"sandboxes": 3, "vcpu": 2}, requests_per_second=500)
    changed = client.orgs.update("tour", quota={"vcpu": None}, requests_per_second="clear")
    assert (changed.quota["sandboxes"], changed.quota["vcpu"], changed.requests_per_second) == (3, None, None)
    assert client.orgs.get(org.id) in client.orgs.list()
    issued = client.keys.create("admin", org="tour", role="admin", expires_in=3600)
    admin = connect(client.url, issued.secret)
    assert admin.me().org.name == "tour" and admin.keys.list() == [issued.api_key] and issued.secret not in repr(issued)
    with pytest.raises(berth.ForbiddenError):
        admin.orgs.create("other")
    client.keys.revoke(issued.api_key.id, org="tour")
    with pytest.raises(berth.AuthenticationError):
        admin.me()
    client.orgs.delete("tour")

    pool = client.pools.set("base", 0)
    assert pool.id in [one.id for one in client.pools.list()]
    assert client.pools.resize(pool.id, 0) == pool
    client.pools.disable(pool.id)
    assert client.pools.set_policy("base", 0, 1, enabled=False) in client.pools.policies()

    (node,) = client.nodes.list()
    assert client.nodes.get(node.id).name == node.name
    for verb in ("cordon", "uncordon", "drain", "undrain", "terminate"):
        with pytest.raises(berth.ConflictError, match=f"cannot {verb} a single server's own worker"):
            getattr(client.nodes, verb)(node.id)
    assert client.server.rotate_master_key() != client.server.rotate_master_key()
    assert "berth_sandboxes" in client.server.metrics()
    assert "/v1/me" in [route.path for route in client.server.routes()]


def documented_routes(api):
    document = api.get("/openapi-full.json")
    for path, item in document["paths"].items():
        prefix = item.get("servers", document["servers"])[0]["url"].rstrip("/")
        yield from (f"{method.upper()} {prefix}{path}" for method in item.keys() - {"servers", "parameters"})


def is_request_for(route, request):
    pattern = re.sub(r"\\\{\w+\\\}", "[^/:]+", re.escape(route))
    return re.fullmatch(pattern + ("/.*" if route.endswith("/proxy") else ""), request)


@pytest.mark.parametrize("connect", ["sync", pytest.param("async", marks=pytest.mark.slow)], indirect=True)
def test_each_route_is_reached_or_left_out_for_a_reason(connect, api, relay, tmp_path):
    client = connect(relay.url, api.key)
    with client.create(name="tour", idle_timeout=600) as box:
        for part in (sandboxes, rollouts, observation, ports, network):
            part(client, box)
        work(client, box, tmp_path / "copy")
    volumes(client)
    templates(client, tmp_path / "copy")
    administration(client, connect)

    routes = set(documented_routes(api))
    missed = {route for route in routes if not any(is_request_for(route, request) for request in set(relay.requests))}
    assert missed == {route for route in routes if any(re.fullmatch(pattern, route) for pattern in LEFT_OUT)}
    assert all(any(re.fullmatch(pattern, route) for route in routes) for pattern in LEFT_OUT)


@pytest.mark.slow
def test_shutting_the_server_down(server, client, box):
    assert client.server.shut_down() == 1
    assert server.process.wait(60) == 0
    server.start()
    box.wake()
    assert box.run("true").ok
