"""What a Compose task takes from the host, and what it asks of it."""

import pytest
from local_tasks import write

pytest.importorskip("harbor", reason="`scripts/test harness` installs the providers' dependencies")

from berth.harness.compose_file import ComposeProject
from berth.harness.dockerfile import entrypoint

pytestmark = [pytest.mark.slow, pytest.mark.host]


def project(folder, text, **variables):
    return ComposeProject(folder, [write(folder, {"compose.yaml": text}) / "compose.yaml"], variables)


def test_only_the_named_files_and_variables_leave_the_host(tmp_path, monkeypatch):
    names = ["answers.json", "app/Dockerfile", "a dir/f", "settings.env", "token", "fallback/f"]
    write(tmp_path, dict.fromkeys(names, "") | {".env": "\ufeffDIRECTORY=app\r\nMODEL_KEY=private\r\n"})
    monkeypatch.setenv("PASSED", "on")
    monkeypatch.setenv("ESCAPED", "private")
    text = """\ufeffservices:\r
  one:\r
    build: ./$DIRECTORY\r
    command: echo $$ESCAPED $PATH\r
    environment: [PASSED]\r
    env_file: settings.env\r
    ports: !reset []\r
    volumes: !override ["./a dir:/a:ro", "${UNSET:-./fallback}:/b", "/etc/passwd:/c", "named:/d", /e]\r
secrets: {token: {file: token}}\r
"""
    found = project(tmp_path, text.encode())
    assert (found.variables, found.build_variables) == ({"DIRECTORY": "app", "PASSED": "on"}, {"DIRECTORY": "app"})
    expected = {"compose.yaml", "app", "app/Dockerfile", "a dir", "settings.env", "token", "fallback"}
    assert set(found.paths()) == {tmp_path / name for name in expected}


@pytest.mark.parametrize(
    ("services", "size"),
    [
        ("a: {}", (1, 2048)),
        ("a: {cpus: 1.5, mem_limit: 2gb}, b: {}", (2, 3072)),
        (
            "a: {deploy: {resources: {limits: {cpus: '2', memory: $LIMIT}}}}, b: {cpus: 1, mem_limit: 1073741824}",
            (3, 5120),
        ),
    ],
)
def test_the_sandbox_fits_all_services(tmp_path, services, size):
    assert project(tmp_path, f"services: {{{services}}}", LIMIT="3072M").size() == size


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("include: [other.yaml]", "`include`"),
        ("services: {a: {extends: {file: other.yaml, service: a}}}", "`extends.file`"),
        ("services: {a: {runtime: nvidia}}", "`runtime`"),
        ("services: {a: {image: mine, x-local: true}}", "`x-local`"),
        ("services: {a: {mem_limit: lots}}", "'lots'"),
        ("services: [a]", "`services`"),
        ("services: {", "not YAML"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(tmp_path, text, named):
    with pytest.raises(ValueError, match=named):
        project(tmp_path, text).size()


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ('FROM a AS first\nENTRYPOINT ["x"]\nFROM b', []),
        ('FROM a AS first\nentrypoint ["x", \\\n# why\n "y"]\nFROM --platform=linux/amd64 First', ["x", "y", "idle"]),
        ("FROM a\nENTRYPOINT x y\nRUN python <<E\nfrom os import path\nE", ["/bin/sh", "-c", "x y"]),
        ("FROM a\nENTRYPOINT x\nENTRYPOINT []", []),
    ],
)
def test_the_entrypoint_is_the_last_stages(text, command):
    assert entrypoint(text, ["idle"]) == command
