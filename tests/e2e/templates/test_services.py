"""systemd, and the apps of `set_runtime`."""

import pytest
from client import eventually
from images import build_image, debian

FROM_BASE = {"from_template": {"base": "base"}}


def app(name, script, **more):
    fixed = {"user": "user", "working_directory": "/tmp", "readiness": {"type": "launch"}, "startup_timeout_secs": 60}
    return {"name": name, "command": ["sh", "-c", script]} | fixed | more


def with_apps(*apps, origin=FROM_BASE, steps=()):
    return {"origin": origin, "steps": [*steps, {"set_runtime": {"schema_version": 2, "apps": list(apps)}}]}


def services(sandbox):
    return {service["name"]: service for service in sandbox.api.get(f"{sandbox.path}/services")}


@pytest.mark.smoke
def test_apps_are_warm_restart_after_a_failure_and_return_after_a_boot(server, api):
    web = app(
        "web",
        'sleep 1; echo "$(id -un) $PWD $OWN $SHARED ${SANDBOX-none}" | tee up; exec sleep 600',
        env={"OWN": "own"},
        readiness={"type": "exec", "command": ["test", "-s", "up"]},
        startup_policy="required",
    )
    once = {"name": "once", "command": ["sh", "-c", 'echo "$(id -un) $PWD"']}
    steps = [{"env": {"vars": {"SHARED": "shared"}}}, {"workdir": "/srv"}]
    api.build("app", recipe=with_apps(web, once, app("broken", "echo why; exit 3"), steps=steps))
    sandbox = api.create(template="app", env={"SANDBOX": "set"})
    assert sandbox.sh("cat /tmp/up") == server.ok("services", sandbox.id, "web") == "user /tmp own shared none"

    sandbox.sh(f"kill -9 {services(sandbox)['web']['pid']}")
    eventually(lambda: services(sandbox)["broken"]["state"] == "failed")
    found = {name: (one["state"], one["restarts"], one["exit_code"]) for name, one in services(sandbox).items()}
    assert found == {"web": ("running", 1, 137), "once": ("exited", 0, 0), "broken": ("failed", 5, 3)}
    assert server.ok("services", sandbox.id, "broken").split() == ["why"] * 6
    assert server.ok("services", sandbox.id, "once") == "user /srv"
    assert "running" in server.ok("services", sandbox.id)
    assert api.request("GET", f"{sandbox.path}/services/absent/logs").status == 404

    sandbox.do("stop")
    sandbox.do("start")
    assert (services(sandbox)["web"]["state"], services(sandbox)["web"]["restarts"]) == ("running", 0)


@pytest.mark.slow
def test_apps_are_inherited_until_cleared_and_only_a_required_one_fails_the_build(api):
    never = {"readiness": {"type": "exec", "command": ["false"]}, "startup_timeout_secs": 1}
    needed = app("slow", "echo waiting; sleep 600", startup_policy="required", **never)
    assert "slow did not become ready: waiting" in api.attempt_build("app", recipe=with_apps(needed))["error"]
    api.build("app", recipe=with_apps(app("slow", "sleep 600", **never)))
    for steps, expected in [([], {"slow"}), ([{"clear_runtime": {}}], set())]:
        api.build("child", recipe={"origin": {"from_template": {"base": "app"}}, "steps": steps})
        assert services(api.create(template="child")).keys() == expected


def test_a_runtime_that_breaks_the_rules_is_refused_by_its_field(api):
    late = with_apps()
    late["steps"].append({"user": "root"})
    old = with_apps(app("a", "true", startup_policy="required"))
    old["steps"][0]["set_runtime"]["schema_version"] = 1
    for recipe, cause in [
        (with_apps(app("Web", "true")), "name"),
        (with_apps(app("a", "true"), app("a", "true")), "another app's"),
        (with_apps(app("a", "true", readiness={"type": "exec"})), "readiness.command"),
        (with_apps(*(app(f"a{number}", "true") for number in range(17))), "16"),
        (late, "must be last"),
        (old, "schema_version 2"),
    ]:
        reply = api.request("POST", "/admin/api/v1/templates/app/builds", {"recipe": recipe})
        assert reply.status in (400, 422) and cause in reply.json["message"], reply.body


@pytest.mark.host
@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_postgresql_under_systemd_answers_after_a_start_a_fork_and_a_restart(api):
    build_image(api, "systemd", debian("systemd", "postgresql", "procps"), resources={"memory_bytes": 1 << 30})
    sandbox = api.create(template="systemd")

    def query(one, text):
        return one.sh(["psql", "-tAc", text], user="postgres")

    assert sandbox.sh("systemctl --failed --no-legend; cat /proc/1/comm") == "systemd"
    sandbox.sh("systemctl stop 'postgresql*'; ! pg_isready; systemctl start postgresql")
    query(sandbox, "CREATE TABLE kept AS SELECT 42")
    (child,) = sandbox.fork()
    assert query(child, "TABLE kept") == "42"
    assert child.sh("cat /proc/sys/kernel/random/boot_id") != sandbox.sh("cat /proc/sys/kernel/random/boot_id")
    child.sh("systemd-run --unit probe echo from the child")
    eventually(lambda: "from the child" in child.sh("journalctl -b -u probe"))
    assert "Started postgresql" in child.sh("journalctl -u 'postgresql@*'")

    # The agent's guarantees: pids that commands can use, a kill of the whole tree, and files as commands see them.
    path, _ = sandbox.start("sleep 600 & echo $$ >/tmp/pid; wait")
    eventually(lambda: sandbox.exec("cat /tmp/pid").stdout.strip() == b"%d" % api.get(path)["pid"])
    assert (
        sandbox.exec("sleep 601 & sleep 601", timeout="1s").code == 124 and sandbox.exec("pgrep -fx 'sleep 601'").code
    )
    sandbox.sh("mount -t tmpfs none /mnt; echo mounted >/mnt/file")
    assert sandbox.read("/mnt/file") == b"mounted\n"

    sandbox.do("stop")
    sandbox.do("start")
    assert query(sandbox, "TABLE kept") == "42" and sandbox.exec("ls /tmp/pid").code == 0
    assert "not properly shut down" not in sandbox.sh("cat /var/log/postgresql/*.log")

    sandbox.exec("touch /tmp/before; sleep 5; systemctl reboot; sleep 60")
    eventually(lambda: sandbox.exec(["psql", "-c", "TABLE kept"], user="postgres").code == 0, 120)

    limits = "grep 'open files' /proc/$(pgrep -o postgres)/limits; systemctl show -P DefaultTasksMax"
    assert sandbox.sh(limits).split()[3:] == ["65536", "1048576", "files", "infinity"]

    # The start command can finish before the units do, and an app that ends cleanly returns after a reboot.
    drain = "trap 'sleep 3; pg_isready -q && echo drained >/var/tmp/drained; exit' USR1; sleep 600 & wait"
    api.build("draining", dockerfile=f"FROM systemd\nSTOPSIGNAL SIGUSR1\nCMD {drain}")
    polite = app("polite", "trap 'exit 0' TERM; sleep 600 & wait", user="root")
    api.build("served", recipe=with_apps(polite, origin={"from_template": {"base": "draining"}}))
    served = api.create(template="served")
    served.do("stop")
    served.do("start")
    assert served.sh("cat /var/tmp/drained") == "drained"
    for word in ("reboot", "poweroff"):
        restarts = services(served)["polite"]["restarts"]
        served.exec(f"systemctl {word}; sleep 60")
        eventually(lambda: served.exec("pg_isready && pgrep -fx 'sleep 600'").code == 0, 120)
        assert services(served)["polite"]["restarts"] > restarts

    api.build("plain", dockerfile="FROM systemd\nENV BERTH_INIT=none")
    assert api.create(template="plain").exec("pgrep systemd").code == 1
