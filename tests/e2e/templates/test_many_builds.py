"""Builds that run at the same time: what they share, and how they wait."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from client import SLOWDOWN, WAIT, eventually
from images import LOGIN, busybox, oci_archive, tar_of

BUILDS = "/admin/api/v1/templates/{}/builds"


def build_at_once(api, bodies):
    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(lambda named: api.build(named[0], **named[1]), bodies))


def log_of(api, build):
    path = f"{BUILDS.format(build['template_name'])}/{build['job_id']}/logs"
    return "\n".join(line["text"] for line in api.get(path)["data"])


@pytest.mark.smoke
def test_images_share_their_layers_and_each_is_fetched_once(server, api, registry):
    shared = tar_of(busybox() | {"ballast": os.urandom(16 << 20), "doomed": b"x"})
    first = registry.push("one", oci_archive(shared, {"which": b"one"}))
    second = registry.push("two", oci_archive(shared, {"which": b"two", ".wh.doomed": b""}, WorkingDir="/w"))
    login = {"registry_auth": {registry.host: LOGIN}}
    larger = {"build_config": {"disk_bytes": 9 << 30}}
    builds = build_at_once(api, [(name, login | {"dockerfile": f"FROM {first}"}) for name in "ab"])
    before = server.pool_bytes_used()
    builds.append(api.build("c", **login | larger | {"dockerfile": f"FROM {second}"}))
    assert server.pool_bytes_used() - before < 12 << 20

    unpacked = [line.split(",")[0].strip() for build in builds for line in build["log"] if line.endswith("KiB")]
    assert sorted(unpacked) == ["layer 1 of 2", "layer 2 of 2", "layer 2 of 2"]
    served = [line for line in (registry.directory / "registry.log").read_text().splitlines() if '"GET /v2/' in line]
    assert len([line for line in served if " 200 " in line and int(line.split(" 200 ")[1].split()[0]) > 16 << 20]) == 1
    script = "pwd; cat /which; test -e /doomed || echo; sha256sum </ballast; df -m / | awk 'END { print ($2 > 8500) }'"
    ballast = hashlib.sha256(shared[shared.index(b"ballast") + 512 :][: 16 << 20]).hexdigest()
    assert api.create(template="c").sh(["sh", "-c", script]).split() == ["/w", "two", ballast, "-", "1"]


def test_identical_builds_share_one_run_and_keep_their_source(server, api):
    dockerfile = "FROM base\nRUN echo private-word >/dev/null; date +%N >/stamp\n"
    builds = build_at_once(api, [("same", {"dockerfile": dockerfile, "force": True})] * 2)
    assert builds[0]["content_hash"] == builds[1]["content_hash"]
    assert sum(build["steps_run"] for build in builds) == 2
    assert [release["tags"] for release in api.get("/admin/api/v1/template-releases?template_name=same")] == [
        ["latest"]
    ]

    listed = json.loads(server.ok("template", "builds", "same", "--json"))
    assert {build["job_id"] for build in listed} >= {build["job_id"] for build in builds}
    assert server.ok("template", "logs", builds[0]["job_id"]).splitlines() == builds[0]["log"]
    assert server.ok("template", "logs", "same", "--follow").endswith(builds[0]["content_hash"])
    assert "private-word" not in str(server.sql("SELECT record FROM build_sources"))
    server.ok("secret", "rekey")
    assert server.ok("template", "logs", "same", "--source") == dockerfile.strip()


def test_a_build_waits_for_room_and_says_so(tenant):
    acme = tenant(quota={"vcpu": 2}).admin
    first, second = acme.create(), acme.create()
    body = {"dockerfile": "FROM base\nCOPY file /\nRUN test -e /file", "context": acme.upload(tar_of({"file": b""}))}
    build, unwanted = (acme.call("POST", BUILDS.format(name), body) for name in ("t", "u"))
    eventually(lambda: "Waiting for its turn: the organization's quota of vcpu" in log_of(acme, build))
    cancelled = acme.call("POST", f"{BUILDS.format('u')}/{unwanted['job_id']}:cancel", None, WAIT)
    assert cancelled["error"] == "the build was cancelled"

    # A COPY takes two VMs.
    first.delete()
    eventually(lambda: log_of(acme, build).count("Waiting for its turn") == 2, timeout=90)
    assert acme.get(f"/admin/api/v1/builds/{build['job_id']}")["state"] == "pending"
    second.delete()
    assert acme.call("GET", f"/admin/api/v1/builds/{build['job_id']}", None, WAIT)["error"] is None


@pytest.mark.slow
def test_organizations_take_turns_at_the_slots_for_builds(server, api, tenant):
    server.restart_with(*server.flags, "--builds-at-once", "1")
    many, few = tenant("many").admin, tenant("few").admin
    started = [
        (client, client.call("POST", BUILDS.format(name), {"dockerfile": f"FROM base\nRUN echo {name}"}))
        for client, name in ((many, "a"), (many, "b"), (many, "c"), (many, "d"), (few, "x"))
    ]
    ended = [client.call("GET", f"/admin/api/v1/builds/{build['job_id']}", None, WAIT) for client, build in started]
    assert {build["state"] for build in ended} == {"succeeded"}
    order = "".join(build["template_name"] for build in sorted(ended, key=lambda build: build["updated_at"]))
    # If the first build has had to wait too, it has used its organization's first turn.
    assert order in ("abxcd", "axbcd")
    assert "other builds are running, and the limit is 1" in log_of(few, ended[-1])


@pytest.mark.slow
def test_a_build_that_waits_for_anothers_step_has_no_vm_and_loses_no_time(api, tenant):
    acme = tenant()
    slow = "FROM base\nRUN echo started; sleep 50\n"
    leader = acme.admin.call("POST", BUILDS.format("leader"), {"dockerfile": slow})
    eventually(lambda: "\nstarted" in log_of(acme.admin, leader))
    body = {
        "dockerfile": f"FROM base AS own\nCOPY file /\n{slow}COPY --from=own /file /a\nCOPY file /b",
        "context": acme.admin.upload(tar_of({"file": b"x"})),
        "timeout": f"{35 * SLOWDOWN}s",
    }
    follower = acme.admin.call("POST", BUILDS.format("follower"), body)
    eventually(lambda: "waiting for another build" in log_of(acme.admin, follower) and acme.usage["vcpu"] == 1)
    # Another organization's cache is its own.
    api.call("DELETE", "/admin/api/v1/build-cache")
    ended = acme.admin.call("GET", f"/admin/api/v1/builds/{follower['job_id']}", None, WAIT)
    assert ended["error"] is None and acme.admin.create(template="follower").sh("cat /a /b") == "xx"
