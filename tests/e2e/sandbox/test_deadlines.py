"""Only what a caller has asked to have deleted is deleted."""

import time

import pytest
from client import Sandbox
from test_interactive import Terminal


def is_doomed(sandbox):
    """By the next deadline, which is hours away for a sandbox that is only to be suspended."""
    deadline = sandbox.info()["expires_at"]
    soon = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(time.time() + 7200))
    return deadline is not None and deadline < soon


def test_a_wake_or_a_fork_through_berths_api_takes_on_no_timeout(server, api):
    sandbox = api.create_e2b(timeout=600)
    assert is_doomed(sandbox)
    assert not is_doomed(Sandbox(api, server.ok("fork", sandbox.id)))
    assert [line.split()[-1] for line in server.ok("ls").splitlines()] == ["THEN", "suspend", "delete"]

    api.call("POST", f"/sandboxes/{sandbox.id}/pause", {})
    api.call("POST", f"/sandboxes/{sandbox.id}/connect", {"timeout": 600})
    assert is_doomed(sandbox)
    api.call("POST", f"/sandboxes/{sandbox.id}/pause", {})
    server.ok("wake", sandbox.id)
    assert not is_doomed(sandbox) and sandbox.info()["expires_action"] == "suspend"


@pytest.mark.slow
def test_what_down_has_suspended_is_there_after_the_next_start(own_server):
    server = own_server().start()
    timed, idle = server.api.create_e2b(timeout=15), server.api.create(idle_timeout="15s", idle_action="delete")
    server.ok("down")
    assert server.process.wait(60) == 0
    time.sleep(16)
    server.start()
    time.sleep(2)
    assert [timed.state, idle.state] == ["suspended"] * 2
    assert timed.info()["expires_at"] is None and idle.info()["expires_action"] == "delete"


def test_detaching_from_a_new_shell_keeps_its_sandbox(server):
    terminal = Terminal(server, "shell")
    terminal.see(rb"\$ $")
    (sandbox,) = server.api.sandboxes()
    assert is_doomed(sandbox) and not is_doomed(sandbox.fork()[0])
    terminal.type(b"~.")
    assert terminal.end() == 0
    assert sandbox.state == "running" and not is_doomed(sandbox)
