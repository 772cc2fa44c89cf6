"""Building templates, and what their sandboxes get."""

import base64
import gzip
import json
import signal
import subprocess
import tarfile

import pytest
from client import WAIT, eventually
from images import LOGIN, busybox, directory, entry, link, oci_archive, tar_of

FROM_BASE = {"from_template": {"base": "base"}}


def sh(sandbox, script, **more):
    return sandbox.sh(["sh", "-c", script], **more)


def write_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def recipe(*commands):
    return {"origin": FROM_BASE, "steps": [{"run": {"command": command}} for command in commands]}


@pytest.mark.smoke
@pytest.mark.slow
def test_reports_21_and_22_the_dockerfiles_user_directory_and_variables_reach_commands(api):
    dockerfile = """FROM base
        RUN useradd -u 4321 worker && mkdir -m 700 /run/service && chown worker /run/service
        ENV FROM_IMAGE=image SANDBOX=image COMMAND=image PATH=/opt/bin:$PATH
        USER worker
        WORKDIR /srv
        WORKDIR app
        RUN id -un >built-by; sleep 600 &"""
    api.build("app", dockerfile=dockerfile)
    sandbox = api.create(template="app", env={"SANDBOX": "sandbox", "COMMAND": "sandbox"})
    script = "pwd; id -un; cat built-by; echo $FROM_IMAGE $SANDBOX $COMMAND ${PATH%%:*}; stat -c %U /run/service"
    expected = ["/srv/app", "worker", "worker", "image", "sandbox", "command", "/opt/bin", "worker"]
    assert sandbox.sh(script, env={"COMMAND": "command"}).split() == expected
    sandbox.put("uploaded", b"")
    assert sandbox.sh("stat -c %U app/uploaded; pgrep sleep || true", cwd="..") == "worker"

    api.call("DELETE", "/admin/api/v1/templates/app")
    api.call("DELETE", "/admin/api/v1/build-cache")
    assert api.operate("POST", "/v1/sandboxes", {"template": "app"})["terminal_error_code"] == "not_found"
    for verb in ["suspend", "wake", "stop", "start"]:
        sandbox.do(verb)
    for copy in [sandbox, *sandbox.fork(), api.create(snapshot=sandbox.snapshot())]:
        assert copy.sh(script, env={"COMMAND": "command"}).split() == expected


DOCKERFILE = r"""# syntax=docker/dockerfile:1
ARG IMAGE=missing
FROM ${IMAGE} AS build
ARG FLAVOUR=plain UNSET
WORKDIR /out
RUN echo "$FLAVOUR ${UNSET-unset}" >flavour && \
    # a comment inside a continuation

    chown app flavour && ln -s flavour link
RUN <<SCRIPT
echo first >lines
echo second >>lines
SCRIPT
RUN cat <<'ONE' >quoted && cat <<-TWO >>quoted
$FLAVOUR
ONE
	$FLAVOUR
	TWO
RUN <<EOF
#!/bin/awk -f
BEGIN { print "awk" >"interpreted" }
EOF

FROM build AS unused
RUN exit 1

from ${IMAGE}
ENV A=1 B="two words"
env A=2 OLD=$A
ENV SPACED a "b" c
COPY --from=build /out /from-stage
COPY src /tree
COPY src/main.c /renamed
COPY ["with space", "*.txt", "/many/"]
COPY --chown=app:apps --chmod=600 a.txt /tree
COPY . /context/
ADD bundle.tar.gz /unpacked/
COPY <<EOF /inline
$B \$A "quotes"
EOF
SHELL ["/bin/sh", "-ec"]
RUN ["touch", "/exec $A"]
LABEL a=b
EXPOSE 80
USER 77:88
"""


@pytest.mark.host
def test_a_dockerfile_means_what_it_does_in_docker(server, api, registry, scratch):
    image = registry.push("busybox:1", oci_archive(busybox(), Env=["PATH=/bin"], Cmd=["sh", "-c", "exit 1"]))
    context = scratch / "context"
    files = dict.fromkeys(
        ["a.txt", "b.txt", "with space", "src/main.c", "src/x.log", "secret/key", "secret/public"], "x"
    )
    ignore = "\ufeff# comment\r\n**/*.log\r\n/secret\r\n!secret/public\r\nDockerfile\r\n.dockerignore\r\n"
    saved = "\ufeff" + DOCKERFILE.replace("\n", "\r\n")
    write_tree(context, files | {"Dockerfile": saved, ".dockerignore": ignore})
    (context / "bundle.tar.gz").write_bytes(gzip.compress(tar_of({"inner/file": entry(uid=5)})))
    auth = base64.b64encode(":".join(LOGIN.values()).encode()).decode()
    write_tree(scratch, {"auth.json": json.dumps({"auths": {registry.host: {"auth": auth}}})})
    build = ["template", "build", "app", context, "--build-arg", f"IMAGE={image}", "--build-arg", "FLAVOUR=mint"]
    assert "authentication required" in server.cli(*build).stderr.decode()
    digest = server.ok(*build, "--auth-file", scratch / "auth.json")

    sandbox = api.create(template=digest)
    for script, expected in {
        "id -u; id -g; pwd; echo $A $OLD ${FLAVOUR-no} $SPACED": "77 88 / 2 1 no a b c",
        "cd /from-stage; cat link lines quoted interpreted": "mint unset first second $FLAVOUR mint awk",
        "stat -c %u:%g:%a /from-stage/flavour /tree/a.txt": "1234:0:644 1234:2345:600",
        "stat -c %u:%g:%a /renamed /unpacked/inner/file": "0:0:644 5:0:644",
        "ls /tree /many": "/many: a.txt b.txt with space /tree: a.txt main.c",
        "cd /context; find * -type f | sort": "a.txt b.txt bundle.tar.gz secret/public src/main.c with space",
        "cat /inline; ls -d /exec*": 'two words $A "quotes" /exec $A',
    }.items():
        assert " ".join(sh(sandbox, script).split()) == expected

    (context / "Dockerfile").write_text(DOCKERFILE)
    assert server.ok(*build, "--auth-file", scratch / "auth.json") == digest
    assert not any(
        LOGIN["password"].encode() in file.read_bytes() for file in [*server.data.glob("berth.db*"), server.log]
    )
    assert not list((server.data / "builds/images").iterdir())


@pytest.mark.slow
def test_a_rebuild_reuses_every_step_before_the_one_that_changed(api):
    def build(last, needs=b"1", other=b"", mtime=0, **more):
        dockerfile = f"FROM base\nRUN date +%N >/first\nCOPY needs /\nRUN date +%N >/second\nRUN echo {last} >/last"
        context = api.upload(tar_of({"needs": entry(content=needs, mtime=mtime), "other": other}))
        made = api.build("app", dockerfile=dockerfile, context=context, **more)
        sandbox = api.create(template="app")
        return made["steps_run"], made["steps_cached"], *sandbox.sh("cat /first /second /last").split()

    ran, _, first, second, _ = build("one")
    assert ran == 5
    assert build("two", other=b"changed", mtime=5) == (1, 4, first, second, "two")
    changed = build("two", needs=b"2")
    assert changed[:3] == (3, 2, first) and changed[3] != second
    assert build("two", force=True)[:2] == (5, 0)


@pytest.mark.host
def test_layers_whiteouts_and_an_image_with_no_shell(server, api, scratch):
    lower = {
        "tool": busybox()["bin/busybox"],
        "usr/lib/kept": b"",
        "lib": link("usr/lib"),
        "etc/ssl/certs": link("../pki"),
        "etc/pki": directory(),
        **dict.fromkeys(["gone/file", "opaque/old", "opaque/sub/old", "becomes-file/x", "becomes-dir"], b""),
    }
    upper = [
        (".wh.gone", b""),
        ("opaque/sub/new", b""),
        ("opaque/.wh..wh..opq", b""),
        ("becomes-file", entry(mode=0o4755, uid=9)),
        ("becomes-dir", directory()),
        ("lib/through", b"link"),
        ("busybox", link("tool", tarfile.LNKTYPE)),
    ]
    (scratch / "oci.tar").write_bytes(oci_archive(lower, upper, Env=["FROM=image"], WorkingDir="/work"))
    subprocess.run(["skopeo", "copy", "-q", "oci-archive:oci.tar", "docker-archive:saved.tar"], cwd=scratch, check=True)
    for archive in ["oci.tar", "saved.tar"]:
        server.ok("template", "build", "bare", "--archive", scratch / archive, "--disk", "1G")
        sandbox = api.create(template="bare")
        assert sandbox.info()["effective_resources"]["disk_mib"] == 1024
        assert sandbox.sh(["/busybox", "find", "/opaque", "/becomes-dir"]).split() == [
            "/opaque",
            "/opaque/sub",
            "/opaque/sub/new",
            "/becomes-dir",
        ]
        assert sandbox.sh(["/busybox", "stat", "-c", "%u %a", "/becomes-file"]) == "9 4755"
        assert sandbox.sh(["/busybox", "pwd"]) == "/work" and "FROM=image" in sandbox.sh(["/busybox", "env"])
        assert sandbox.read("/usr/lib/through") == b"link" and b"CERTIFICATE" in sandbox.read(
            "/etc/pki/ca-certificates.crt"
        )
        assert [api.request("GET", sandbox.file_url(path)).status for path in ["/gone/file", "/bin/sh"]] == [404, 404]
    sandbox.sh(["/busybox", "mount", "-t", "fusectl", "none", "/work"])

    outside = api.upload(oci_archive({f"../../../..{scratch}/escaped": b""}))
    assert "leads out" in api.attempt_build("bad", recipe={"origin": {"from_archive": {"digest": outside}}})["error"]
    blank = api.upload(oci_archive(lower, [("opaque/.wh.", b"")]))
    assert "names no file" in api.attempt_build("bad", recipe={"origin": {"from_archive": {"digest": blank}}})["error"]
    noise = api.upload(b"no archive")
    assert (
        "cannot get the image"
        in api.attempt_build("bad", recipe={"origin": {"from_archive": {"digest": noise}}})["error"]
    )


def test_each_sandbox_begins_with_its_service_warm(api):
    dockerfile = """FROM base
        WORKDIR /srv
        RUN echo served >index.html && chown user .
        HEALTHCHECK --interval=1s CMD exec bash -c ': </dev/tcp/127.0.0.1/8000'
        CMD echo $$ >>starts; exec python3 -m http.server -b 127.0.0.1"""
    api.build("web", dockerfile=dockerfile, build_config={"memory_bytes": 384 << 20})
    api.call("PUT", "/admin/api/v1/warm-pools", {"template_name": "web", "target_ready_slots": 1})
    eventually(lambda: any(pool["ready_slots"] for pool in api.pools()))
    first, second = api.create(template="web"), api.create(template="web")
    for sandbox in [first, second]:
        assert api.request("GET", "/", headers={"Host": sandbox.host(8000)}).body == b"served\n"
        assert len(sandbox.read("starts").split()) == 1 and sandbox.info()["effective_resources"]["memory_mib"] == 384
    first.do("stop")
    first.do("start")
    assert api.request("GET", "/starts", headers={"Host": first.host(8000)}).body.count(b"\n") == 2

    failed = api.attempt_build("web", dockerfile=dockerfile, start_command="echo broken >&2; exit 3")
    assert failed["error"] == "the start command exited with code 3: broken"
    late = api.attempt_build("web", dockerfile=dockerfile, ready_command=["false"], ready_timeout="1s")
    assert "did not pass within 1s" in late["error"] and len(api.get("/v1/templates/web")["variants"]) == 1


def test_recipes_sandboxes_tags_and_digests(server, api):
    idle = {"condition_sets": {}, "stages": []}
    api.call("POST", "/admin/api/v1/templates", {"name": "tools", "default_auto_lifecycle": idle})
    assert (
        api.operate("POST", "/v1/sandboxes", {"template": "tools"})["terminal_error"]["reason"]
        == "template_has_no_release"
    )
    steps = [
        {"env": {"vars": {"GREETING": "$literal 'text'"}}},
        {"copy": {"dest": "/opt/new/file", "inline_bytes_base64": "AP8="}},
        {"run": {"command": 'echo "$GREETING" >~/said', "user": "user"}},
    ]
    one = api.build("tools", recipe={"origin": FROM_BASE, "steps": steps}, publish_tags=["latest", "v1"])[
        "content_hash"
    ]
    sandbox = api.create(template="tools")
    assert (sandbox.read("said"), sandbox.read("/opt/new/file")) == (b"$literal 'text'\n", b"\x00\xff")
    assert (sandbox.info()["template_digest"], sandbox.info()["expires_at"]) == (one, None)

    sandbox.sh("echo live >said")
    two = server.ok("template", "build", "tools", "--sandbox", sandbox.id)
    late = api.attempt_build("tools", recipe={"origin": {"from_sandbox": {"sandbox_id": sandbox.id}}}, timeout="0.001s")
    assert "has reached its timeout" in late["error"]
    eventually(lambda: sandbox.snapshots() == [])
    sandbox.do("pause")
    assert b"wake it" in server.cli("template", "build", "tools", "--sandbox", sandbox.id).stderr
    assert sandbox.snapshots() == [] and "latest" in server.ok("template", "ls").splitlines()[2]
    said = {name: api.create(template=name).sh("cat said") for name in ["tools", "tools:v1", f"tools@{one[:19]}"]}
    assert list(said.values()) == ["live", "$literal 'text'", "$literal 'text'"]
    server.ok("template", "tag", "tools:v1", "latest")
    server.ok("template", "tag", "tools:v1", "spare")
    server.ok("template", "rm", two, "tools:spare")
    assert [release["tags"] for release in api.get("/v1/templates/tools")["variants"]] == [["latest", "v1"]]
    api.build("more", dockerfile="FROM tools:v1\nRUN echo $GREETING >/again")
    assert api.create(template="more").read("/again") == b"$literal 'text'\n"
    for name in ["base", "seed"]:
        assert api.request("POST", f"/admin/api/v1/templates/{name}/builds", {"recipe": recipe()}).status == 400


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("RUN echo why; exit 7", "exited with code 7"),
        ("COPY missing /", "cannot copy 'missing'"),
        ("COPY --chown=ghost file /", "no user 'ghost'"),
        ("ENV A=${B:1}", "not supported"),
        ("RUN --mount=type=secret,id=key,required x", "no secret 'key'"),
    ],
)
def test_a_step_that_fails_is_named_with_its_line(api, step, cause):
    build = api.attempt_build("bad", dockerfile=f"FROM base\n\n{step}", context=api.upload(tar_of({"file": b""})))
    assert build["state"] == "failed" and build["error"].startswith(f"Dockerfile line 3: {step}: ")
    assert cause in build["error"] and ("why" in build["log"]) == ("why" in step)


def test_logs_stream_and_a_build_ends_with_a_cancel_or_a_crash(server, api):
    def begin():
        body = {"recipe": recipe("true", "echo under way; sleep 600")}
        builds = "/admin/api/v1/templates/slow/builds"
        path = f"{builds}/{api.call('POST', builds, body)['job_id']}"
        stream = api.stream("GET", f"{path}/logs")
        while next(stream)["text"] != "under way":
            pass
        return path

    assert "cancelled" in api.call("POST", f"{begin()}:cancel", headers=WAIT)["error"] and not server.vmms()
    path = begin()
    server.restart(signal.SIGKILL)
    assert "server stopped" in api.get(path)["error"] and not server.vmms() and not server.stored("vms")
    assert api.build("slow", recipe=recipe("true"))["steps_run"] == 0
    server.reboot_host()
    assert api.create(template="slow").sh("echo kept") == "kept"


def test_a_step_cannot_lose_the_gateway_and_a_stage_brings_nothing_of_its_boot(api):
    dockerfile = """FROM scratch AS files
        COPY <<EOF /opt/note
EOF
        WORKDIR /tmp
        FROM base
        RUN echo 192.0.2.1 mine >>/etc/hosts; : >/etc/resolv.conf
        COPY --from=files / /
        COPY --from=files / /apart/
        RUN [ "$(echo $(find /apart -mindepth 1 | sort))" = "/apart/opt /apart/opt/note /apart/tmp" ]
        RUN grep nameserver /etc/resolv.conf && grep mine /etc/hosts && ls /opt/note
        RUN [ $(grep -c BEGIN /etc/ssl/certs/ca-certificates.crt) -gt 50 ] && [ $(stat -c %a /root) = 700 ]"""
    assert "/opt/note" in api.build("merged", dockerfile=dockerfile)["log"]
