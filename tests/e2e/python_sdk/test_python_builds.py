"""Templates from this host's files."""

import base64
import io
import json
import subprocess
import tarfile

import berth
import pytest
from berth._archive import pack
from berth._build_inputs import docker_logins, ignore_rules
from images import LOGIN, busybox, oci_archive

FILES = [
    *("app.py", "a.log", "keep.log", "sub/b.log", "sub/c.txt", "node_modules/x/y", "node_modules/wanted/z"),
    *("tmp1", "tmpa", "st*r", "stir", "my notes é", "#kept", "sub/app.py", "secret/key"),
]
IGNORED = """\ufeff**/*.log\r
!keep.log\r
#kept\r
node_modules\r
! node_modules/wanted\r
tmp[^a-z]\r
st\\*r\r
  my notes é  \r
/app.py\r
./sub/../secret/\r
"""
KEPT = ["#kept", ".dockerignore", "keep.log", "node_modules/wanted/z", "stir", "sub/app.py", "sub/c.txt", "tmpa"]


@pytest.fixture
def context(tmp_path):
    directory = tmp_path / "my context é"
    for name in FILES:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(name)
    (directory / ".dockerignore").write_bytes(IGNORED.encode())
    return directory


def packed(context, dockerfile=None):
    pack(context, tar := io.BytesIO(), ignore_rules(context, dockerfile))
    return [entry.name for entry in tarfile.open(fileobj=io.BytesIO(tar.getvalue())) if entry.isfile()]


def test_the_ignore_file(context, tmp_path):
    assert packed(context, tmp_path / "Dockerfile") == KEPT
    (tmp_path / "Dockerfile.dockerignore").write_text("*\n!**.txt")
    assert packed(context, tmp_path / "Dockerfile") == ["sub/c.txt"]
    (context / ".dockerignore").write_text("secret", "utf-16")
    with pytest.raises(berth.InvalidRequestError, match="save it as UTF-8"):
        packed(context)


def save_logins(home, hosts, login):
    auths = {host: {"auth": base64.b64encode(login.encode()).decode()} for host in hosts}
    (home / "docker").mkdir()
    (home / "docker/config.json").write_text(json.dumps({"auths": auths}))


def test_a_build_gets_only_the_logins_that_it_may_need(tmp_path):
    save_logins(tmp_path, ["https://index.docker.io/v1/", "a.example.com", "b.example.com"], "me:pass:word")
    login = {"username": "me", "password": "pass:word"}
    assert docker_logins("FROM a.example.com/app") == {"docker.io": login, "a.example.com": login}


def test_a_build_takes_one_source(client, tmp_path):
    for sources in ({}, {"context": tmp_path, "image": "a"}, {"dockerfile": "a", "dockerfile_text": "b"}):
        with pytest.raises(berth.InvalidRequestError, match="give one of"):
            client.templates.build("app", **sources)
    with pytest.raises(berth.InvalidRequestError, match="is no directory"):
        client.templates.build("app", tmp_path / "absent")


@pytest.mark.slow
def test_a_context_arrives_as_the_command_line_sends_it(server, client, context, tmp_path):
    dockerfile = tmp_path / "Dockerfile"
    dockerfile.write_bytes("\ufeffFROM base\r\nARG WORD\r\nCOPY . /app\r\nENV WORD=$WORD\r\n".encode())
    build = client.templates.build("sdk", context, dockerfile=dockerfile, build_args={"WORD": "é"}, memory_mib=384)
    server.ok("template", "build", "cli", context, "-f", dockerfile, stdin=subprocess.DEVNULL)
    for template, word, memory in [(build.reference, "é", 384), ("cli", "", 512)]:
        with client.create(template) as box:
            assert sorted(box.run("find /app -type f -printf '%P\\n'").stdout.splitlines()) == KEPT
            assert (box.run("printf %s $WORD").stdout, box.info().effective_resources.memory_mib) == (word, memory)


@pytest.mark.slow
@pytest.mark.parametrize("connect", ["async"], indirect=True)
def test_the_other_sources(client, box, registry, tmp_path):
    (tmp_path / "image.tar").write_bytes(archive := oci_archive(busybox(), Env=["FROM=image"]))
    save_logins(tmp_path, [registry.host], ":".join(LOGIN.values()))
    box.write("mark", "sandbox")
    app = {"name": "app", "command": ["sh", "-c", "echo hello; exec sleep 600"]}
    steps = [{"env": {"vars": {"FROM": "recipe"}}}, {"set_runtime": {"schema_version": 1, "apps": [app]}}]
    for source, expected in [
        ({"archive": tmp_path / "image.tar"}, "image"),
        ({"image": registry.push("app", archive)}, "image"),
        ({"sandbox_id": box.id}, "sandbox"),
        ({"recipe": {"origin": {"from_template": {"base": "base"}}, "steps": steps}}, "recipe"),
    ]:
        made = client.create(client.templates.build("app", **source).reference)
        assert made.run("printf %s $FROM; cat mark").stdout == expected
    assert [service.state for service in made.processes.services()] == ["running"]
    assert made.processes.service_log("app") == "hello\n"


@pytest.mark.slow
def test_a_build_that_fails_or_is_interrupted(client, tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM base\nRUN echo $((6 * 7)); exit 3\n")
    with pytest.raises(berth.BuildFailedError, match="line 2") as failure:
        client.templates.build("app", tmp_path)
    assert "42" in failure.value.log and failure.value.build.state == "failed"

    def give_up(_):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        client.templates.build("app", dockerfile_text="FROM base\nRUN sleep 600\n", on_log=give_up)
    assert "cancel" in next(client.builds.list(template="app")).error
