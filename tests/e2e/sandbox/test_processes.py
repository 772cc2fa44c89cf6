"""Commands, their sessions and their processes. "Report N" is a fault that other sandboxes had."""

import base64
import json
import random
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from client import eventually, kinds, output

from server import BERTH, CLEAN_ENVIRONMENT

ESCAPING_TREE = "setsid sh -c 'trap \"\" TERM; sleep 611 &' & nohup sleep 612 >/dev/null 2>&1 & echo up; sleep 613"


def test_argv_env_cwd_and_user(api):
    sandbox = api.create(env={"A": "sandbox", "B": "sandbox"})
    words = ["", "a b", "$HOME", "'\"\n;", "é"]
    assert sandbox.exec(["printf", "%s|", *words]).stdout.decode() == "|".join(words) + "|"
    assert sandbox.sh("echo $A $B", env={"B": "command"}) == "sandbox command"
    assert sandbox.sh("pwd", cwd="/usr") == "/usr"
    sandbox.sh("mkdir sub; sudo usermod -aG audio user")
    assert sandbox.sh("pwd; id -Gn", cwd="sub").split() == ["/home/user/sub", "user", "audio"]
    assert sandbox.sh("id -u; pwd", user="root").split() == ["0", "/root"]
    assert sandbox.sh("id -un; pwd", user="65534").split() == ["nobody", "/"]
    assert sandbox.sh("ls /proc/self/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status | cut -f2").split() == [
        "0",
        "1",
        "2",
        "3",
        "0" * 16,
        "0" * 16,
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"command": ["no-such-program"]}, "cannot run 'no-such-program': No such file"),
        ({"command": ["/etc/passwd"]}, "Permission denied"),
        ({"command": ["true"], "cwd": "/nowhere"}, "cannot enter cwd '/nowhere'"),
        ({"command": ["true"], "cwd": "/root"}, "Permission denied"),
        ({"command": ["true"], "user": "ghost"}, "no user 'ghost'"),
    ],
)
def test_a_command_that_cannot_start_names_the_cause(api, sandbox, body, message):
    reply = api.request("POST", f"{sandbox.path}/exec", body)
    assert (reply.status, reply.json["code"]) == (400, "invalid_request") and message in reply.json["message"]
    events = list(api.stream("POST", f"{sandbox.path}/commands", body))
    assert kinds(events) == ["command", "attached", "error", "closed"] and message in events[2]["message"]


def test_many_processes_run_at_once(api, sandbox):
    script = "touch /tmp/p{0}; echo waiting; flock /tmp/gate echo {0}"
    gate, stream = sandbox.start("flock /tmp/gate sh -c 'echo held; sleep 600'")
    stream.until("stdout")
    with ThreadPoolExecutor(40) as pool:
        results = pool.map(lambda number: sandbox.sh(script.format(number)), range(40))
        eventually(lambda: len(api.get(f"{sandbox.path}/processes")["data"]) == 41, 60)
        listed, cursor = [], ""
        while cursor is not None:
            page = api.get(f"{sandbox.path}/processes?limit=7" + (cursor and f"&cursor={cursor}"))
            listed, cursor = listed + [item["process_id"] for item in page["data"]], page["next_cursor"]
        assert listed == sorted(set(listed)) and len(listed) == 41
        api.call("POST", f"{gate}:kill")
        assert list(results) == [f"waiting\n{number}" for number in range(40)]
    assert api.get(f"{sandbox.path}/processes")["data"] == []


def test_report_6_a_background_child_neither_holds_the_command_nor_dies_with_it(sandbox):
    assert sandbox.sh("sleep 300 & (sleep 1; seq 100000; touch survived) & echo hi") == "hi"
    sandbox.sh("pgrep -xf 'sleep 300'")
    eventually(lambda: sandbox.exec("test -e survived").code == 0)


@pytest.mark.smoke
def test_report_7_a_timeout_ends_the_whole_tree(sandbox):
    result = sandbox.exec(ESCAPING_TREE, timeout="5s")
    assert (result.status, result.code, result.stdout) == ("timed_out", 124, b"up\n")
    assert sandbox.exec("pgrep -x sleep").code == 1
    assert sandbox.exec("sleep 5; echo late", timeout="2s").stdout == b""
    assert sandbox.exec("exit 124", timeout="60s").status == "exited"


def test_a_kill_ends_the_whole_tree(api, sandbox):
    process, stream = sandbox.start(ESCAPING_TREE)
    eventually(lambda: sandbox.exec("pgrep -cx sleep").stdout == b"3\n")
    assert api.call("POST", f"{process}:kill") == {"ok": True}
    assert stream.until("process_exited")[-1]["exit_code"] == 137
    assert sandbox.exec("pgrep -x sleep").code == 1


def test_a_command_inherits_nothing_from_the_last_one_in_its_cgroup(api):
    sandbox = api.create()
    own = "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)"
    ended, stream = sandbox.start("true")
    stream.until("process_exited")
    running, _ = sandbox.start("sleep 600")
    eventually(lambda: sandbox.exec("pgrep -x sleep").code == 0)
    assert api.request("POST", f"{ended}:kill").status == 404
    assert sandbox.exec("pgrep -x sleep").code == 0
    api.call("POST", f"{running}:kill")
    sandbox.sh(f"mkdir {own}/child", user="root")
    assert sandbox.sh(f"find {own} -name child") == ""

    name = "cut -d: -f3 /proc/self/cgroup"
    eventually(lambda: sandbox.sh(name) == sandbox.sh(name))
    settings = f"cat {own}/pids.max {own}/cgroup.max.depth; stat -c %U {own}/cgroup.procs"
    usual = sandbox.sh(settings)
    for change in ("echo 0 >$0/pids.max", "echo 1 >$0/cgroup.max.depth", "chown user $0/cgroup.procs"):
        sandbox.sh(f"exec sh -c '{change}' {own}", user="root")
        assert sandbox.sh(settings) == usual
    for killed in (own, f"{own}/.."):
        assert sandbox.exec(f"echo 1 >{killed}/cgroup.kill", user="root").code == 137
        assert sandbox.sh("echo alive") == "alive"


def test_report_8_the_cli_ends_with_the_command_though_its_stdin_stays_open(server, sandbox):
    command = [BERTH, "exec", sandbox.id, "--", "echo", "hi"]
    env = CLEAN_ENVIRONMENT | server.environment
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cli:
        assert cli.wait(60) == 0
        assert cli.stdout.read() == b"hi\n"


def test_report_9_stdin_ends_by_default_and_carries_any_bytes(sandbox):
    assert sandbox.exec(["cat"]).stdout == b""
    assert kinds(sandbox.attach(sandbox.command(["cat"], stdin=True)))[-2] == "process_exited"
    data = random.Random(9).randbytes(1_400_000)
    assert sandbox.exec(["cat"], stdin_base64=base64.b64encode(data).decode()).stdout == data
    assert sandbox.exec(["true"], stdin_base64=base64.b64encode(data).decode()).code == 0


def test_report_10_exits_signals_and_failures_can_be_told_apart(api, sandbox):
    for script, expected in [("exit 1", ("exited", 1)), ("exit 143", ("exited", 143)), ("kill $$", ("signaled", 143))]:
        events = list(sandbox.attach(sandbox.command(script)))
        assert "error" not in kinds(events)
        assert (events[-2]["status"], events[-2]["exit_code"]) == expected
    _, stream = sandbox.start("sleep 600")
    sandbox.do("kill")
    assert kinds(stream)[-2:] == ["error", "closed"]


def test_a_process_can_be_inspected_and_signalled(api, sandbox):
    script = "trap 'echo caught; exit 5' USR1; echo ready; sleep 600 & wait"
    process, stream = sandbox.start(script, cwd="/tmp")
    stream.until("stdout")
    info = api.get(process)
    assert (info["command"], info["cwd"], info["user"]) == (["bash", "-c", script], "/tmp", "user")
    assert sandbox.sh(f"cat /proc/{info['pid']}/comm") == "bash"
    assert [api.request("POST", f"{process}:signal", {"signal": number}).status for number in (0, 65)] == [400, 400]
    api.call("POST", f"{process}:signal", {"signal": signal.SIGUSR1})
    assert output(stream) == b"caught\n"
    info = api.get(process)
    assert (info["state"], info["exit_code"], info["exit_status"]) == ("exited", 5, "exited")
    assert api.request("POST", f"{process}:signal", {"signal": 15}).status == 404


def test_nothing_runs_before_the_first_attachment(api, sandbox):
    session = sandbox.command("touch ran")
    assert session["state"] == "pending"
    assert session["attach"]["events_url"] == f"/v1/sessions/{session['session_id']}/events"
    assert sandbox.exec("test -e ran").code == 1
    assert api.request("GET", f"{sandbox.path}/processes/{session['process_id']}").status == 404
    list(sandbox.attach(session))
    assert sandbox.exec("test -e ran").code == 0
    assert [item["state"] for item in api.get(f"{sandbox.path}/sessions")["data"]] == ["closed"]


def test_a_token_opens_its_own_session_and_nothing_else(server, api, sandbox):
    mine, other = sandbox.command("true"), sandbox.command("true")
    url, token = mine["attach"]["events_url"], mine["attach"]["token"]

    def status(path, bearer, **headers):
        return api.request("GET", path, headers={"Authorization": bearer and f"Bearer {bearer}"} | headers).status

    assert [status(url, wrong) for wrong in (None, api.key, other["attach"]["token"])] == [401] * 3
    assert status(sandbox.path, token) == 401
    assert status(f"{url}?token={token}", token) == 400
    assert status(url, token, **{"Last-Event-ID": "-1"}) == 400
    assert status(url, None, **{"Sec-WebSocket-Protocol": f"space, {token}"}) == 200
    assert api.request("GET", url).json["error"]["code"] == "unauthorized"

    record = json.loads(server.sql("SELECT record FROM sessions WHERE id = ?", mine["id"])[0][0])
    assert token not in json.dumps(record)
    record["token_expires_at"] -= 301_000_000
    server.sql("UPDATE sessions SET record = ? WHERE id = ?", json.dumps(record), mine["id"])
    assert status(url, token) == 401


def test_revoking_a_session_ends_its_stream_and_not_its_process(api, sandbox):
    session = sandbox.command("sleep 600")
    stream = sandbox.attach(session)
    stream.until("process_started")
    assert api.call("DELETE", f"{sandbox.path}/sessions/{session['id']}")["state"] == "revoked"
    assert list(stream)[-1]["reason"] == "revoked"
    assert api.get(f"{sandbox.path}/processes/{session['id']}")["state"] == "running"


def test_a_repeated_command_gets_a_new_token_and_runs_once(api, sandbox):
    key, body = {"Idempotency-Key": "once"}, {"command": ["sh", "-c", "echo x >>runs; cat runs"]}
    first, second = (api.call("POST", f"{sandbox.path}/commands", body, key) for _ in range(2))
    assert first["session_id"] == second["session_id"]
    old = {"Authorization": f"Bearer {first['attach']['token']}"}
    assert api.request("GET", first["attach"]["events_url"], headers=old).status == 401
    assert output(sandbox.attach(second)) == b"x\n"
    api.call("DELETE", f"{sandbox.path}/sessions/{first['id']}")
    assert api.request("POST", f"{sandbox.path}/commands", body, key).details == {"reason": "session_ended"}

    replies = [api.call("POST", f"{sandbox.path}/exec", body, key) for _ in range(2)]
    assert replies[0] == replies[1] and sandbox.sh("cat runs") == "x\nx"


def test_a_command_waits_for_a_sandbox_that_is_being_created(api):
    created = api.call("POST", "/v1/sandboxes", {})
    reply = api.call("POST", f"/v1/sandboxes/{created['sandbox_id']}/exec", {"command": ["echo"]})
    assert reply["exit_code"] == 0


def test_deleting_a_sandbox_ends_its_streams(sandbox):
    _, stream = sandbox.start("sleep 600")
    sandbox.delete()
    assert kinds(stream)[-2:] == ["error", "closed"]
