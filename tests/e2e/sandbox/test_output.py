"""Output: exact, complete, paced by its reader, and resumable. "Report N" is a fault that other sandboxes had."""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from client import eventually, kinds, output
from workload import generator

from server import process_status

MIB = 1 << 20


def test_events_come_in_order_and_the_body_ends(sandbox):
    session = sandbox.command("echo out; sleep 0.2; echo err >&2; exit 3")
    events = list(sandbox.attach(session))
    assert kinds(events) == ["attached", "process_started", "stdout", "stderr", "process_exited", "closed"]
    assert [event["id"] for event in events] == [None, None, 1, 2, None, None]
    assert [event.get("seq") for event in events[2:4]] == [1, 2]
    assert events[0]["session_id"] == events[1]["process_id"] == session["session_id"]
    assert (events[4]["exit_code"], events[4]["status"], events[4]["output_truncated"]) == (3, "exited", False)
    assert events[5]["reason"] == "backend_closed"


@pytest.mark.slow
def test_report_1_every_byte_of_1000_quick_commands_precedes_the_exit(api, sandbox):
    def run(number):
        text = f"{number} " * (1 + number * 7 % 3000)
        command = ["sh", "-c", 'printf %s "$0"; printf %s "$0" >&2', text]
        events = list(api.stream("POST", f"{sandbox.path}/commands", {"command": command}))
        assert kinds(events)[-2:] == ["process_exited", "closed"]
        assert output(events) == output(events, "stderr") == text.encode()

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(run, range(1000)))) == 1000


def test_report_2_output_is_bytes_not_lines(sandbox):
    assert sandbox.exec(["printf", r"a\n\nb\r\nc"]).stdout == b"a\n\nb\r\nc"
    assert sandbox.exec(["python3", "-c", "import os; os.write(2, bytes(range(256)))"]).stderr == bytes(range(256))


def test_report_3_exec_counts_what_it_drops(sandbox):
    result = sandbox.exec(f"head -c {17 * MIB + 5} /dev/zero; echo -n end >&2")
    assert (len(result.stdout), result.stderr, result.dropped) == (16 * MIB, b"end", MIB + 5)
    assert sandbox.exec(f"head -c {16 * MIB} /dev/zero").dropped == 0


def test_report_3_a_late_reader_is_told_what_is_gone(api, sandbox):
    process, stream = sandbox.start(f"head -c {30 * MIB} /dev/zero; echo -n end")
    stream.close()
    eventually(lambda: api.get(process)["state"] == "exited")
    events = list(api.stream("GET", f"{process}/events"))
    gap = events[2]
    assert (gap["type"], gap["reason"]) == ("resync_required", "cursor_out_of_window")
    assert 8 * MIB <= len(output(events)) < 9 * MIB and output(events).endswith(b"end")
    assert gap["offset"] + len(output(events)) == 30 * MIB + 3
    assert events[-2]["output_truncated"] is True


def test_report_4_a_stalled_reader_never_blocks_another(sandbox):
    command, expected = generator(40)
    session = sandbox.command(command)
    stalled = sandbox.attach(session)
    stalled.until("stdout")
    sandbox.do("suspend")
    sandbox.do("wake")
    assert hashlib.sha256(output(sandbox.attach(session))).hexdigest() == expected
    rest = list(stalled)
    assert "resync_required" in kinds(rest) and rest[-2]["output_truncated"] is True


@pytest.mark.smoke
def test_report_5_reattaching_gives_no_gap_or_repeat_and_runs_nothing_twice(sandbox):
    session = sandbox.command("echo run >>runs; for i in $(seq 40); do echo $i; sleep 0.03; done; exit 7")
    received, last = [], None
    while "process_exited" not in kinds(received):
        stream = sandbox.attach(session, last)
        assert kinds([next(stream), next(stream)]) == ["attached", "process_started"]
        received.append(next(stream))
        last = received[-1]["id"]
        stream.close()
    assert output(received).split() == [b"%d" % number for number in range(1, 41)]
    assert received[-1]["exit_code"] == 7
    assert output(sandbox.attach(session)) == output(received)
    assert sandbox.sh("cat runs") == "run"


def test_a_position_past_the_end_gets_a_resync_and_a_replay(sandbox):
    session = sandbox.command("echo hello")
    list(sandbox.attach(session))
    events = list(sandbox.attach(session, 2**63 - 1))
    assert kinds(events)[2:4] == ["resync_required", "stdout"] and output(events) == b"hello\n"


@pytest.mark.slow
def test_200_mb_reach_a_slow_reader_intact_with_the_servers_memory_flat(server, api, sandbox):
    command, expected = generator(200)
    before = peak = int(process_status(server.process.pid, "RssAnon")[0])
    process, stream = sandbox.start(command)
    time.sleep(5)
    assert api.get(process)["state"] == "running"
    received, size = hashlib.sha256(), 0
    for event in stream:
        assert event["type"] in ("stdout", "process_exited", "closed")
        received.update(event["data"])
        size += len(event["data"])
        time.sleep(len(event["data"]) / 10e6)
        peak = max(peak, int(process_status(server.process.pid, "RssAnon")[0]))
    assert (size, received.hexdigest()) == (200_000_000, expected)
    assert peak - before < 8 << 10


def test_retention_is_capped_for_the_whole_guest(api, sandbox):
    sessions = [sandbox.command(f"head -c {7 * MIB} /dev/zero") for _ in range(6)]
    assert [len(output(sandbox.attach(session))) for session in sessions] == [7 * MIB] * 6
    kept = [len(output(sandbox.attach(session))) for session in sessions]
    assert kept[0] == 0 and kept[-1] == 7 * MIB and sum(kept) <= 32 * MIB


@pytest.mark.smoke
def test_output_that_a_commands_filters_are_passing_on_arrives(sandbox):
    hogs = "for i in 1 2 3; do while :; do :; done >/dev/null 2>&1 & done; trap 'kill $(jobs -p)' EXIT; "
    for script, expected in {
        "exec > >(tee log) 2>&1; echo hello": b"hello\n",
        "exec > >(tee log | tr a-z A-Z); echo hello": b"HELLO\n",
        "exec > >(sleep 3; cat); echo hello": b"hello\n",
        "exec > >(sort -n); seq 60000 -1 1": b"".join(b"%d\n" % number for number in range(1, 60001)),
        "mkfifo p; sort -n <p & exec >p; seq 3 -1 1": b"1\n2\n3\n",
        hogs + "exec > >(cat); echo hello": b"hello\n",
    }.items():
        result = sandbox.exec(script)
        assert (result.code, result.stdout) == (0, expected), script
        assert result.output_open is False, script


def test_a_process_in_the_background_does_not_hold_a_command_up_and_the_result_says_so(sandbox):
    for script in ("sleep 300 & echo hi", "exec > >(tee log); sleep 300 & echo hi", "while :; do :; done & echo hi"):
        result = sandbox.exec(script)
        assert (result.stdout, result.output_open) == (b"hi\n", True), script
    assert sandbox.exec("sleep 300 >/dev/null 2>&1 & sleep 1; echo hi").output_open is False


def test_a_timeout_ends_the_wait_for_a_filter_and_leaves_it_running(sandbox):
    result = sandbox.exec("echo input | sleep 600 &", timeout="5s")
    assert (result.code, result.status, result.output_open) == (0, "exited", True)
    assert sandbox.exec(["pgrep", "-fx", "sleep 600"]).code == 0


def test_a_command_says_that_it_was_not_given_its_input(server, sandbox):
    assert b"-i is missing" in server.cli("exec", sandbox.id, "--", "sh", "-c", "cat >f", input=b"x\n").stderr
    assert server.cli("exec", sandbox.id, "--", "true", input=b"").stderr == b""
