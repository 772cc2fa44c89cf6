import json

import e2b
import pytest
from client import eventually
from flavours import IS_OLD, only_current


def test_a_command_has_its_user_directory_variables_and_outcome(box):
    seen = []
    done = box.commands.run("echo é $A; pwd; id -un; echo oops >&2", envs={"A": "b"}, on_stdout=seen.append)
    assert (done.stdout, done.stderr, done.exit_code) == ("é b\n/home/user\nuser\n", "oops\n", 0)
    assert "".join(seen) == done.stdout
    assert box.commands.run("pwd; id -un", user="root", cwd="~").stdout == "/root\nroot\n"
    assert box.commands.run("echo $PATH", envs={"PATH": "/own:/bin"}).stdout.startswith("/own:/bin:")
    assert box.commands.run("seq 200000").stdout.split() == [str(n) for n in range(1, 200001)]
    with pytest.raises(e2b.CommandExitException) as failed:
        box.commands.run("cat; exit 3")
    assert (failed.value.exit_code, failed.value.error) == (3, "exit status 3")
    with pytest.raises(e2b.AuthenticationException, match="invalid username: 'nobody7'"):
        box.commands.run("true", user="nobody7")
    with pytest.raises(e2b.InvalidArgumentException, match="/nowhere"):
        box.commands.run("true", cwd="/nowhere")
    with pytest.raises(e2b.TimeoutException):
        box.commands.run("sleep 600", timeout=1)
    eventually(lambda: box.commands.list() == [])


@pytest.mark.smoke
def test_a_background_command_is_listed_fed_rejoined_and_killed(box):
    script = "read a; echo got $a"
    first = box.commands.run(script, background=True, stdin=True, envs={"A": "b"})
    first.disconnect()
    [listed] = box.commands.list()
    assert (listed.pid, listed.cmd, listed.args, listed.envs) == (
        first.pid,
        "/bin/bash",
        ["-l", "-c", script],
        {"A": "b"},
    )
    again = box.commands.connect(first.pid)
    box.commands.send_stdin(first.pid, "it\n")
    assert again.wait().stdout == "got it\n"

    for kill in (lambda handle: handle.kill(), lambda handle: box.commands.kill(handle.pid)):
        sleeper = box.commands.run("sleep 600", background=True)
        assert kill(sleeper)
        with pytest.raises(e2b.CommandExitException) as killed:
            sleeper.wait()
        assert (killed.value.exit_code, killed.value.error) == (-1, "signal: killed") and not kill(sleeper)
    with pytest.raises(e2b.NotFoundException):
        box.commands.connect(999999)

    doomed = box.commands.run("sleep 600", background=True)
    box.kill()
    with pytest.raises(Exception if IS_OLD else e2b.TimeoutException):
        doomed.wait()


def stream_into(sdk, service, pid, pieces):
    if not sdk.is_async:
        return service.stream_input(pid, iter(pieces))
    stream = service.stream_input(pid)
    for piece in pieces:
        stream.send(piece)
    return stream.close()


@only_current
def test_input_streams_in_order_and_ends(sdk, box):
    counter = box.commands.run("head -c 3; wc -c", background=True, stdin=True)
    counter.send_stdin("abc")
    stream_into(sdk, box.commands, counter.pid, [b"x" * 700_000, b"y"])
    counter.close_stdin()
    assert counter.wait().stdout == "abc700001\n"
    reader = box.commands.run("cat", background=True, stdin=True)
    box.commands.close_stdin(reader.pid)
    assert reader.wait().stdout == ""


def test_a_terminal_is_resized_rejoined_and_killed(sdk, box):
    shown = bytearray()
    listener = {"on_data": shown.extend} if sdk.is_async else {}
    first = box.pty.create(e2b.PtySize(rows=24, cols=80), **listener)
    first.disconnect()
    box.pty.resize(first.pid, e2b.PtySize(rows=33, cols=111))
    again = box.pty.connect(first.pid, **listener)
    box.pty.send_stdin(first.pid, b"stty size; ")
    if IS_OLD:
        box.pty.send_stdin(first.pid, b"exit\n")
    else:
        stream_into(sdk, box.pty, first.pid, [b"exit\n"])
    assert again.wait(**({} if sdk.is_async else {"on_pty": shown.extend})).exit_code == 0 and b"33 111" in shown
    assert box.pty.kill(box.pty.create(e2b.PtySize(rows=1, cols=1), **listener).pid) and not box.pty.kill(999999)


def test_git_works_between_two_repositories(box):
    git, origin, work = box.git, "/home/user/origin", "/home/user/work"
    git.configure_user("Agent", "agent@example.test")
    git.set_config("pull.rebase", "true")
    assert git.get_config("pull.rebase") == "true"
    git.init(origin, bare=True, initial_branch="main")
    git.clone(origin, work)
    git.remote_add(work, "spare", origin)
    assert git.remote_get(work, "spare") == origin
    box.files.write(f"{work}/a", "one")
    git.add(work)
    git.commit(work, "First")
    git.push(work, "origin", "main")
    git.pull(work, "origin", "main")
    git.create_branch(work, "side")
    git.checkout_branch(work, "main")
    git.delete_branch(work, "side")
    box.files.write(f"{work}/a", "two")
    git.restore(work, ["a"])
    git.reset(work, mode="hard")
    assert git.status(work).is_clean and git.branches(work).branches == ["main"]
    git.dangerously_authenticate("agent", "word", host="example.test")
    assert "agent:word@example.test" in box.files.read(".git-credentials")


def test_a_command_learns_that_its_sandbox_was_killed_or_paused(sdk):
    for end, words in (("kill", "was killed"), ("beta_pause" if IS_OLD else "pause", "was paused")):
        box = sdk.Sandbox.create()
        running = box.commands.run("sleep 600", background=True)
        getattr(box, end)()
        with pytest.raises(e2b.TimeoutException if IS_OLD else e2b.SandboxNotRunningException, match=words):
            running.wait()
        assert not box.is_running()


def test_a_start_with_an_idempotency_key_runs_once_in_each_sandbox(server):
    def start(sandbox, script, key):
        message = json.dumps({"process": {"cmd": "/bin/sh", "args": ["-c", script]}, "stdin": False}).encode()
        headers = {
            "Authorization": None,
            "Content-Type": "application/connect+json",
            "E2b-Sandbox-Id": sandbox.id,
            "E2b-Sandbox-Port": "49983",
            "X-Access-Token": sandbox.connection["envdAccessToken"],
            "Idempotency-Key": key,
        }
        body = b"\0" + len(message).to_bytes(4) + message
        return server.api.request("POST", "/process.Process/Start", body, headers).body

    count = "echo >>count; wc -l <count"
    one, other = server.api.create_e2b(), server.api.create_e2b()
    first = start(one, count, "a")
    assert b'"stdout":"MQo="' in first and start(one, count, "a") == first
    assert b'"stdout":"MQo="' in start(other, count, "a") and b'"stdout":"Mgo="' in start(one, count, "b")
    assert b"was used for a different request" in start(one, "true", "a")
