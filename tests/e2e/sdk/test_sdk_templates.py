from pathlib import Path

import e2b
import pytest
from client import eventually
from flavours import IS_OLD, everything, once, only_current
from images import LOGIN, busybox, oci_archive, with_libraries


@pytest.mark.host
def test_a_template_is_built_started_warm_tagged_and_deleted(sdk, tmp_path):
    (tmp_path / "src/deep").mkdir(parents=True)
    (tmp_path / "src/deep/tool.sh").write_text("echo tool")
    name = f"app-{sdk.is_async}".lower()
    template = (
        e2b.Template(file_context_path=tmp_path)
        .from_base_image()
        .copy("src/**/*.sh", "bin/", mode=0o755)
        .set_envs({"PATH": "/home/user/bin/deep:$PATH", "QUOTED": 'it\'s "so"'})
        .set_workdir("/app")
        .run_cmd("tool.sh >made")
        .set_start_cmd("date +%N >new; mv new started; exec sleep 1000", e2b.wait_for_file("started"))
    )
    logs = []
    assert not sdk.Template.exists(name)
    built = sdk.Template.build(template, name, cpu_count=1, memory_mb=512, on_build_logs=logs.append)
    assert sdk.Template.alias_exists(name) and any("RUN tool.sh" in line.message for line in logs)
    assert sdk.Template.get_build_status(built).status == "ready"
    first, second = sdk.Sandbox.create(name), sdk.Sandbox.create(f"{name}:{built.build_id}")
    script = "cat made; tool.sh; echo $QUOTED; stat -c %U . ~/bin/deep/tool.sh; pgrep -c sleep"
    assert first.commands.run(script).stdout == 'tool\ntool\nit\'s "so"\nuser\nuser\n1\n'
    assert first.files.read("started") == second.files.read("/app/started")

    assert sdk.Template.assign_tags(name, ["stable", "old"]).build_id == built.build_id
    sdk.Template.remove_tags(name, "old")
    assert {tag.tag for tag in sdk.Template.get_tags(name)} == {"default", "stable"}
    assert sdk.Sandbox.create(f"{name}:stable").get_info().template_id == name
    with pytest.raises(e2b.SandboxException, match="404"):
        sdk.Sandbox.create(f"{name}:old")

    failing = e2b.Template().from_template(name).run_cmd("whoami", user="nobody7")
    pending = sdk.Template.build_in_background(failing, f"{name}:broken", cpu_count=1, memory_mb=512)
    reason = eventually(lambda: sdk.Template.get_build_status(pending).reason, 300)
    assert (
        reason.step == "1"
        and reason.message.startswith("failed to run command 'whoami'")
        and "nobody7" in reason.message
    )
    if IS_OLD:
        return
    assert name in [item.template_id for item in everything(sdk.Template.list(limit=1))]
    assert sdk.Template.get_info(name).default_build.build_id == built.build_id
    assert [build.build_id for build in everything(sdk.Template.list_builds(name, statuses=["error"]))] == [
        pending.build_id
    ]
    assert sdk.Template.delete(name) and not sdk.Template.delete(name) and first.files.exists("made")


@once
@only_current
@pytest.mark.host
@pytest.mark.slow
def test_an_image_from_a_private_registry_gets_the_account_that_the_sdks_expect(sdk, registry):
    files = busybox() | with_libraries(Path("/bin/bash"))
    image = registry.push("small", oci_archive(files, Env=["FROM_IMAGE=yes"], WorkingDir="/ignored"))
    with pytest.raises(e2b.BuildException, match="cannot get the image"):
        sdk.Template.build(e2b.Template().from_image(image), "small")
    sdk.Template.build(e2b.Template().from_image(image, **LOGIN).run_cmd("pwd >where"), "small", cpu_count=1)
    assert (
        sdk.Sandbox.create("small").commands.run("cat where; whoami; echo $FROM_IMAGE").stdout
        == "/home/user\nuser\nyes\n"
    )
    logs = []
    sdk.Template.build(e2b.Template().from_image(image, **LOGIN), "small", cpu_count=1, on_build_logs=logs.append)
    assert any("could not install" in line.message for line in logs), "a failed install is tried again"


@once
@only_current
@pytest.mark.slow
def test_an_argument_of_a_build_is_not_in_the_sandbox(sdk, api):
    build = api.call("POST", "/v3/templates", {"name": "arguments"}, {"X-API-Key": api.key})
    steps = [{"type": "ARG", "args": ["A", "1", "B", "2"]}, {"type": "RUN", "args": ["echo $A $B >seen"]}]
    path = f"/templates/{build['templateID']}/builds/{build['buildID']}"
    api.call("POST", f"/v2{path}", {"fromTemplate": "base", "steps": steps}, {"X-API-Key": api.key})
    eventually(lambda: sdk.Template.exists("arguments"), 120)
    assert sdk.Sandbox.create("arguments").commands.run("cat seen; echo ${A-unset}").stdout == "1 2\nunset\n"


@once
@only_current
@pytest.mark.smoke
def test_from_base_is_berths_and_a_template_exists_once_a_build_has_succeeded(sdk):
    with pytest.raises(e2b.BuildException, match="code 7"):
        sdk.Template.build(e2b.Template().from_dockerfile("FROM base\nRUN python3 -c 'exit(7)'"), "never", cpu_count=1)
    assert not sdk.Template.exists("never") and sdk.Template.exists("base")
