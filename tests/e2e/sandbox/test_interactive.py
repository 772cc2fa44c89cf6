"""The WebSocket attachment, terminals, and the commands that use them."""

import base64
import contextlib
import fcntl
import hashlib
import json
import os
import pty
import re
import select
import signal
import socket
import struct
import subprocess
import termios

import pytest
from client import SLOWDOWN, Sandbox, eventually
from websockets.exceptions import InvalidStatus

PATIENCE = 60 * SLOWDOWN


class Attachment:
    def __init__(self, sandbox, session, query="", **more):
        more.setdefault("token", session["attach"]["token"])
        self.socket = sandbox.api.websocket(session["attach"]["url"] + query, **more)
        self.output, self.last = b"", 0

    def send(self, kind, data=None, **fields):
        encoded = {} if data is None else {"data_base64": base64.b64encode(data).decode(), "seq": 1}
        self.socket.send(json.dumps({"type": kind} | encoded | fields))

    def next(self):
        event = json.loads(self.socket.recv(PATIENCE))
        if event["type"] in ("stdout", "stderr"):
            self.output += base64.b64decode(event["data_base64"])
            self.last = event["seq"]
        return event

    def until(self, kind):
        while (event := self.next())["type"] != kind:
            assert event["type"] != "error", event
        return event

    def see(self, text):
        while text not in self.output:
            self.next()


def test_report_9_stdin_takes_binary_data_and_can_be_closed(sandbox):
    assert sandbox.exec("cat", stdin=True).stdout == b""
    content = os.urandom(3 << 20)
    client = Attachment(sandbox, sandbox.command(["sha256sum"], stdin=True))
    for offset in range(0, len(content), 1 << 19):
        client.send("input", content[offset : offset + (1 << 19)], seq=offset)
        assert client.until("input_accepted")["seq"] == offset
    client.send("input", content[-5:], offset=len(content) - 5)
    client.send("close_stdin", seq=2)
    assert client.until("process_exited")["exit_code"] == 0
    assert client.output.split()[0].decode() == hashlib.sha256(content).hexdigest()
    assert client.until("closed")["reason"] == "backend_closed"


def test_a_signal_gets_past_input_that_nobody_reads(sandbox):
    client = Attachment(sandbox, sandbox.command(["sleep", "600"], stdin=True))
    client.send("input", bytes(500_000))
    client.send("heartbeat", seq=7)
    assert client.until("control_accepted")["seq"] == 7
    client.send("signal", signal="SIGTERM", seq=8)
    while (event := client.next())["type"] != "process_exited":
        pass
    assert event["exit_code"] == 143


def test_the_token_comes_by_header_subprotocol_or_first_frame(sandbox):
    session = sandbox.command(["cat"], stdin=True)
    token = session["attach"]["token"]
    for first, code in [({"type": "attach", "token": "dpt_0"}, "invalid_token"), ({}, "attach_frame_invalid")]:
        client = Attachment(sandbox, session, token=None)
        client.socket.send(json.dumps(first))
        assert client.next()["code"] == code
    assert Attachment(sandbox, session, token=None).next()["code"] == "attach_deadline_exceeded"
    with pytest.raises(InvalidStatus, match="401"):
        Attachment(sandbox, session, token="dpt_0")

    client = Attachment(sandbox, session, token=None, subprotocols=[token])
    assert client.socket.subprotocol == token and client.next()["session_id"] == session["id"]
    with pytest.raises(InvalidStatus, match="409"):
        Attachment(sandbox, session)
    client.until("process_started")
    for frame, code in [
        (b"bytes", "binary_client_frames_not_supported"),
        ('{"type":"resize","cols":1,"rows":1}', "resize_not_supported"),
        ("{", "invalid_request"),
    ]:
        client.socket.send(frame)
        assert client.next()["code"] == code
    for seq, (kind, fields) in enumerate([("input", {"data_base64": "?"}), ("signal", {"signal": "no"}), ("no", {})]):
        client.send(kind, seq=seq, **fields)
        error = client.next()
        assert (error["code"], error["seq"]) == ("invalid_request", seq)
    client.send("close")
    assert client.next() == {"type": "closed", "reason": "client_closed"}

    client = Attachment(sandbox, session, token=None)
    client.send("attach", token=token)
    client.send("input", b"still there")
    client.see(b"still there")
    client.socket.close()


@pytest.mark.smoke
def test_a_terminal_can_be_resized_left_and_attached_again(sandbox):
    session = sandbox.session("terminal", size={"cols": 100, "rows": 30})
    assert session["id"].startswith("term_") and session["attach"]["events_url"] is None
    client = Attachment(sandbox, session)
    client.send("input", b"x=kept; stty size; echo $TERM\n")
    client.see(b"30 100\r\nxterm-256color")
    client.send("resize", cols=0, rows=1)
    assert client.until("error")["code"] == "invalid_resize"
    client.send("resize", cols=132, rows=43)
    client.send("close")
    client.until("closed")

    sandbox.do("suspend")
    sandbox.do("wake")
    renewed = sandbox.api.call("POST", f"{sandbox.path}/sessions/{session['id']}:renew")
    again = Attachment(sandbox, renewed, f"?after={client.last}")
    again.send("input", b"echo $x $(stty size); exit 3\n")
    assert again.until("process_exited")["exit_code"] == 3
    assert b"kept 43 132" in again.output and b"30 100" not in again.output
    assert [item["id"] for item in sandbox.api.get(f"{sandbox.path}/sessions?kind=terminal")["data"]] == [session["id"]]

    with_pty = sandbox.command(["true"], pty={"cols": 1, "rows": 1})["attach"]
    headers = {"Authorization": f"Bearer {with_pty['token']}"}
    assert sandbox.api.request("GET", with_pty["events_url"], headers=headers).status == 400


def test_what_a_key_has_opened_ends_with_it(api, tenant):
    acme = tenant()
    sandbox = acme.admin.create()
    leaked = Sandbox(acme.key(expires_in="1h"), sandbox.id)
    port = leaked.session("port", port=9, protocol="http")["attach"]
    assert port["expires_at"] == leaked.api.record["expires_at"]
    session, others = leaked.session("terminal"), Attachment(sandbox, sandbox.session("terminal"))
    terminal = Attachment(sandbox, session)
    terminal.send("input", b"x=kept; echo $((6 * 7))\n")
    terminal.see(b"42")
    process, stream = leaked.start("sleep 600")
    streams = [
        stream,
        leaked.api.stream("GET", f"{process}/events"),
        leaked.attach(leaked.session("file-watch", path="/tmp")),
    ]

    acme.admin.call("DELETE", f"{acme.path}/api-keys/{leaked.api.record['id']}")
    assert [list(one)[-1]["reason"] for one in streams] == ["revoked"] * 3
    assert terminal.until("closed")["reason"] == "revoked"
    refused = api.request("GET", port["url"], headers={"Authorization": f"Bearer {port['token']}"})
    assert refused.status == 401 and "API key" in refused.json["error"]["message"]
    with pytest.raises(InvalidStatus, match="401"):
        Attachment(sandbox, session)

    others.send("input", b"echo $((6 * 8))\n")
    others.see(b"48")
    heir = Attachment(sandbox, sandbox.api.call("POST", f"{sandbox.path}/sessions/{session['id']}:renew"))
    heir.send("input", b"echo is-$x\n")
    heir.see(b"is-kept")
    assert sandbox.api.get(process)["state"] == "running"
    for client in (others, heir):
        client.socket.close()


def test_a_revoked_client_that_reads_nothing_gives_up_its_session(tenant):
    acme = tenant()
    sandbox = acme.admin.create()
    leaked = Sandbox(acme.key(), sandbox.id)
    session = leaked.command(["yes"])
    stalled = Attachment(sandbox, session, max_queue=1, close_timeout=0)
    stalled.until("stdout")
    is_held_up = 'written() { grep wchar /proc/$(pgrep -x yes)/io; }; test "$(written)" = "$(sleep 1; written)"'
    eventually(lambda: sandbox.exec(is_held_up).code == 0, 120)
    acme.admin.call("DELETE", f"{acme.path}/api-keys/{leaked.api.record['id']}")
    renewed = sandbox.api.call("POST", f"{sandbox.path}/sessions/{session['id']}:renew")

    def attaches():
        with contextlib.suppress(InvalidStatus):
            Attachment(sandbox, renewed, close_timeout=0).socket.close()
            return True

    eventually(attaches)
    stalled.socket.close()


@pytest.mark.slow
def test_an_attachment_can_take_over_from_one_that_the_server_still_holds(sandbox):
    session = sandbox.command(["cat"], stdin=True)
    first = Attachment(sandbox, session)
    first.send("input", b"one")
    first.see(b"one")
    assert sandbox.api.get(f"{sandbox.path}/processes/{session['process_id']}")["last_seq"] == first.last == 1
    with pytest.raises(InvalidStatus, match="409"):
        Attachment(sandbox, session)
    second = Attachment(sandbox, session, "?after=1&take_over=true")
    assert first.until("closed")["reason"] == "taken_over"
    second.send("input", b"two")
    second.send("close_stdin", seq=2)
    assert second.until("process_exited")["exit_code"] == 0 and second.output == b"two"


def test_a_terminal_loses_no_output_at_the_exit(sandbox):
    client = Attachment(sandbox, sandbox.command(["seq", "20000"], pty={"cols": 80, "rows": 24}))
    client.until("process_exited")
    assert client.output.split() == [str(number).encode() for number in range(1, 20001)]


class Terminal:
    """The user's side of a real terminal, with the program in its foreground."""

    def __init__(self, server, *arguments):
        self.keys, self.device = pty.openpty()
        self.resize(24, 80)
        self.modes, self.screen = termios.tcgetattr(self.device), b""
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.device)
        self.process = server.spawn(
            *arguments, start_new_session=True, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0), **streams
        )

    def resize(self, rows, cols):
        fcntl.ioctl(self.keys, termios.TIOCSWINSZ, struct.pack("4H", rows, cols, 0, 0))

    def type(self, keys):
        os.write(self.keys, keys)

    def see(self, pattern):
        while not (found := re.search(pattern, self.screen)):
            assert select.select([self.keys], [], [], PATIENCE)[0], self.screen
            self.screen += os.read(self.keys, 65536)
        self.screen = self.screen[found.end() :]
        return found

    def end(self):
        status = self.process.wait(PATIENCE)
        assert termios.tcgetattr(self.device) == self.modes
        os.close(self.keys)
        os.close(self.device)
        return status


FULL_SCREEN = b"""
import curses
def main(screen):
    # ncurses notices a SIGWINCH that comes between its drawing and its read only when that read ends.
    screen.timeout(200)
    key = "none"
    while key != "q":
        screen.clear()
        rows, cols = screen.getmaxyx()
        screen.addstr(rows - 1, 0, f"{rows}x{cols}:{key}.")
        while (code := screen.getch()) == curses.ERR:
            pass
        key = curses.keyname(code).decode()
curses.wrapper(main)
"""


def test_the_shell_handles_a_full_screen_program_a_resize_and_ctrl_c(server, sandbox):
    sandbox.put("screen.py", FULL_SCREEN)
    terminal = Terminal(server, "shell", sandbox.id, "-e", "TERM=xterm-256color")
    terminal.see(rb"\$ $")
    terminal.type(b"python3 screen.py\r")
    terminal.see(rb"\x1b\[\?1049h(?s:.*)24x80:none")
    terminal.type(b"\x1bOA")
    terminal.see(rb"24x80:KEY_UP")
    terminal.resize(50, 132)
    terminal.see(rb"50x132:KEY_RESIZE")
    terminal.type(b"q")
    terminal.see(rb"\x1b\[\?1049l(?s:.*)\$ $")

    terminal.type(b"sh -c 'echo sl$((1+2))p; exec sleep 600'\r")
    terminal.see(b"sl3p")
    terminal.type(b"\x03")
    terminal.see(rb"\$ $")
    terminal.type(b"kept=$?\r")
    terminal.see(rb"\$ $")
    terminal.type(b"~.")
    session = terminal.see(rb"--attach (term_[0-9a-f-]{36})")[1].decode()
    assert terminal.end() == 0

    terminal = Terminal(server, "shell", sandbox.id, "--attach", session)
    terminal.see(b"sl3p")
    terminal.type(b"exit $kept\r")
    assert terminal.end() == 130


def test_attaching_again_replays_no_question_to_the_terminal(server, sandbox):
    queries = b"\x1b[6n\x1b[c\x1b[>0c\x1b[?2026$p\x1b[18t\x1b]11;?\x07\x1b]4;1;?\x1b\\\x1bP+q544e\x1b\\\x1bZ"
    others = b"\x1b[31m\x1b[2J\x1b]0;a;?\x07\x1b[?25h\x1b[22;0t\x1b(B"
    output = b"<" + queries + others + b"\x1b\x1b[6n\x1b]2;cut\x1b[6n\x1b[1\x1b[6n>"
    sandbox.put("output", output)
    terminal = Terminal(server, "shell", sandbox.id)
    terminal.see(rb"\$ $")
    terminal.type(b"cat output\r")
    terminal.see(re.escape(output))
    terminal.type(b"~.")
    session = terminal.see(rb"--attach (term_[0-9a-f-]{36})")[1].decode()
    assert terminal.end() == 0

    terminal = Terminal(server, "shell", sandbox.id, "--attach", session)
    terminal.see(re.escape(b"<" + others + b"\x1b\x1b]2;cut\x1b[1>"))
    terminal.type(b"cat output\r")
    terminal.see(re.escape(output))
    attach = sandbox.api.call("POST", f"{sandbox.path}/sessions/{session}:renew")["attach"]
    with sandbox.api.websocket(attach["url"] + "?take_over=true", attach["token"]):
        terminal.see(b"another client has taken the session over")
        assert terminal.end() != 0


def test_a_shell_with_no_sandbox_makes_one_and_deletes_it(server):
    terminal = Terminal(server, "shell", "-u", "root")
    terminal.see(rb"# $")
    terminal.type(b"\x04")
    assert terminal.end() == 0 and not server.api.sandboxes()


def test_run_and_exec_pass_standard_input_on_when_asked(server, sandbox):
    content = os.urandom(2 << 20)
    assert server.cli("run", "-i", "--", "cat", input=content).stdout == content
    assert server.cli("exec", sandbox.id, "--", "cat", input=content).stdout == b""
    assert (
        server.ok("exec", "-i", sandbox.id, "--", "sh", "-c", "exec <&-; sleep 1; echo done", input=content) == "done"
    )
    assert server.ok("exec", "--tty", sandbox.id, "--", "tty", input=b"").startswith("/dev/pts/")
    assert server.ok("exec", "--tty", sandbox.id, "--", "wc", "-c", input=b"abc").endswith("3")
    assert server.cli("exec", "-i", sandbox.id, "--", "missing", input=b"").returncode == 127
    with server.spawn("exec", "-i", sandbox.id, "--", "sh", "-c", "exit 4", stdin=subprocess.PIPE) as open_input:
        assert open_input.wait(PATIENCE) == 4


def test_each_byte_of_input_arrives_once_across_a_restart_and_a_suspend(own_server):
    server = own_server().start()
    sandbox, content = server.api.create(), os.urandom(6 << 20)
    (server.data.parent / "input").write_bytes(content)
    script = "head -c 1000000 >got; until [ -e go ]; do sleep 0.1; done; cat got - | sha256sum"
    with (server.data.parent / "input").open() as file:
        process = server.spawn("exec", "-i", sandbox.id, "--", "sh", "-c", script, stdin=file, stdout=subprocess.PIPE)
    eventually(lambda: sandbox.exec("wc -c <got").stdout == b"1000000\n")
    server.restart(signal.SIGKILL)
    eventually(lambda: server.api.get(f"{sandbox.path}/sessions")["data"][0]["reconnect_count"])
    sandbox.do("suspend")
    sandbox.do("wake")
    sandbox.put("go", b"")
    assert process.communicate(timeout=PATIENCE)[0].split()[0].decode() == hashlib.sha256(content).hexdigest()


def test_env_files_as_people_save_them(server, sandbox, scratch):
    text = "\ufeff# comment\r\n\r\nexport A=1 # one\r\nB = \"two\\n # 2\"\r\nC='$x\r\ny'\r\nD=a#b=c"
    (scratch / "env").write_bytes(text.encode())
    show = ["--", "sh", "-c", 'printf "%s|" "$A" "$B" "$C" "$D"']
    assert server.ok("exec", "--env-file", scratch / "env", sandbox.id, *show) == "1|two\n # 2|$x\ny|a#b=c|"
    (scratch / "env").write_text("A=1\nsk-secret value\n")
    complaint = server.cli("create", "--env-file", scratch / "env").stderr.decode()
    assert "env, line 2" in complaint and "secret" not in complaint


def test_a_client_that_vanishes_with_input_waiting_frees_its_session(sandbox):
    session = sandbox.command("while sleep 0.1; do echo tick; done", stdin=True)
    client = Attachment(sandbox, session)
    client.until("stdout")
    for _ in range(5):
        client.send("input", bytes(500_000))
    client.socket.socket.shutdown(socket.SHUT_RDWR)
    client.socket.socket.close()

    def attached_again():
        with contextlib.suppress(InvalidStatus), Attachment(sandbox, session).socket:
            return True

    eventually(attached_again)
