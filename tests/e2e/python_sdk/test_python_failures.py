"""Lost replies, restarts of the server, interruptions, and a lack of room."""

import asyncio
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import berth
import pytest
from client import eventually

from server import ROOT


def test_a_request_whose_reply_is_lost_takes_effect_once(connect, api, relay):
    client = connect(relay.url, api.key)
    for request in ("/v1/sandboxes", ".*/commands", ".*:write", ".*:fork", ".*:signal"):
        relay.lose_reply(f"POST {request}")
    relay.lose_reply("GET /v1/sessions/.*/events")
    relay.lose_reply("PUT .*/archive")
    relay.lose_reply("DELETE .*")
    box = client.create()
    assert box.run("echo a >>log; cat log").stdout == "a\n"
    box.files.append("log", "b\n")
    box.upload(ROOT / "examples/browser", "browser")
    (child,) = box.fork()
    assert child.read("log") == "a\nb\n" and child.files.exists("browser/Dockerfile") and len(api.sandboxes()) == 2
    child.delete()
    with pytest.raises(berth.ConnectionFailedError):
        box.spawn(["sleep", "600"]).signal(signal.SIGCONT)
    assert relay.faults == [] and sum(request.endswith(":signal") for request in relay.requests) == 1


def test_streams_go_on_across_a_restart(server, client, box):
    script = "echo run >>runs; seq 1 5; until [ -e go ]; do sleep 0.1; done; seq 6 10 >&2; cat runs"
    started, changes = threading.Event(), client.follow_events(after=next(client.events()).sequence)
    box.files.mkdir("watched")
    with ThreadPoolExecutor() as threads, box.files.watch("watched") as watch:
        running = threads.submit(box.run, script, on_output=lambda _: started.set(), timeout=300)
        change = threads.submit(next, changes)
        cat = box.spawn(["cat"], stdin=True)
        cat.write("before,")
        assert started.wait(60)

        server.end(signal.SIGKILL)
        meanwhile = [threads.submit(cat.write, "during,"), threads.submit(box.write, "go", "")]
        server.start()
        assert [call.result() for call in meanwhile] == [None, None]
        cat.write("after")
        cat.close_stdin()
        assert cat.wait().stdout == "before,during,after"
        done = running.result()
        assert (done.stdout, done.stderr, done.dropped_bytes) == ("1\n2\n3\n4\n5\nrun\n", "6\n7\n8\n9\n10\n", 0)

        assert next(watch).kind == "missed"
        box.files.mkdir("watched/new")
        assert next(watch) == berth.FileEvent("created", "/home/user/watched/new")
        box.pause()
        assert change.result().previous_state == "running"
    changes.close()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_flowing_output_loses_no_byte_in_a_restart(server, box, number):
    process = box.spawn("for i in $(seq 0 59); do seq ${i}000 ${i}999; sleep 0.1; done")
    received = b""
    for count, piece in enumerate(process):
        received += piece.data
        if count in (3, 30):
            server.restart(number)
    assert count > 30 and list(map(int, received.split())) == list(range(60_000)) and process.wait().ok


@pytest.mark.slow
def test_a_stream_that_is_cut_waits_for_a_wake(server, box):
    process = box.spawn("echo a; until [ -e go ]; do sleep 0.1; done; echo b")
    assert next(process).text == "a\n"
    box.suspend()
    with ThreadPoolExecutor() as threads:
        rest = threads.submit(process.wait)
        server.restart()
        box.wake()
        box.write("go", "")
        assert rest.result().stdout == "b\n"


@pytest.mark.slow
def test_a_server_that_stays_away(server, connect):
    client = connect(server.api.url, server.api.key, retry_timeout=0.5)
    process = client.create().spawn(["sleep", "600"])
    server.end(signal.SIGKILL)
    with pytest.raises(berth.ConnectionFailedError, match="cannot reach"):
        process.wait()
    server.start()
    process.kill()
    assert process.wait().exit_code == 137


def test_a_create_that_fails_leaves_no_sandbox(client, api):
    with pytest.raises(berth.NotFoundError, match="no template 'absent'"):
        client.create("absent")
    with pytest.raises(berth.InvalidRequestError, match="memory_mib"):
        client.create(memory_mib=1)
    with pytest.raises(ZeroDivisionError), client.create():
        raise ZeroDivisionError
    assert api.sandboxes() == []


BLOCKING = "import berth; berth.Client().create()"
# `asyncio.run` cancels these tasks twice, and the client is closed before they have cleaned up.
GATHERED = """
import asyncio, berth
async def work(client):
    async with await client.create():
        await asyncio.sleep(600)
async def main():
    async with berth.AsyncClient() as client:
        await asyncio.gather(asyncio.sleep(600), work(client), work(client))
asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("script", "count", "held"),
    [
        (BLOCKING, 1, "POST /v1/sandboxes"),
        (GATHERED, 2, "POST /v1/sandboxes"),
        pytest.param(BLOCKING, 1, "GET /v1/operations/.*", marks=pytest.mark.slow),
        pytest.param(GATHERED, 2, "GET /v1/operations/.*", marks=pytest.mark.slow),
    ],
    ids=["sync-unanswered", "async-unanswered", "sync-accepted", "async-accepted"],
)
def test_ctrl_c_in_a_create_leaves_no_sandbox(api, relay, script, count, held):
    relay.hold_reply(held)
    env = {"BERTH_URL": relay.url, "BERTH_TOKEN": api.key, "PYTHONPATH": str(ROOT / "sdk/python/src")}
    # A shell's background job ignores the signal, and its children would too.
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{script}"
    with subprocess.Popen([sys.executable, "-c", script], env=env, stderr=subprocess.PIPE, text=True) as program:
        try:
            assert relay.holding.wait(60)
            eventually(lambda: len(api.sandboxes()) == count)
        finally:
            program.send_signal(signal.SIGINT)
        assert program.stderr.read().endswith("KeyboardInterrupt\n")
    assert api.sandboxes() == []


def test_a_cancelled_fork_leaves_no_child_and_a_cancelled_run_no_process(api, relay):
    async def cancel(work, is_under_way):
        task = asyncio.ensure_future(work)
        assert await asyncio.to_thread(is_under_way.wait, 60)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    async def main():
        async with berth.AsyncClient(relay.url, api.key) as client, await client.create() as box:
            relay.hold_reply("POST .*:fork")
            await cancel(box.fork(2), relay.holding)
            assert [info.id async for info in client.list()] == [box.id]

            started = threading.Event()
            await cancel(box.run("echo; sleep 600", on_output=lambda _: started.set()), started)
            (session,) = [session async for session in box.sessions.list()]
            assert (await box.processes.get(session.process_id).wait()).exit_code == 137

    asyncio.run(main())


def test_a_create_waits_for_room_and_says_so(connect, api, tenant, caplog):
    client = connect(api.url, tenant(quota={"sandboxes": 1}).admin.key)
    first = client.create()
    with pytest.raises(berth.QuotaExceededError) as refusal:
        client.create(queue_timeout=0)
    with pytest.raises(berth.NoRoomError):
        first.fork(5)
    assert refusal.value.details["quota"] == "sandboxes" and caplog.messages == []
    with ThreadPoolExecutor() as threads:
        second = threads.submit(client.create, queue_timeout=120)
        eventually(lambda: caplog.messages)
        first.delete()
        assert second.result().info().state == "running"
    assert caplog.messages == [f"Berth is waiting for room: {refusal.value}"]


@pytest.mark.slow
def test_wakes_and_forks_wait_too_also_across_a_restart(server, connect, tenant):
    notes = []
    client = connect(server.api.url, tenant(quota={"vcpu": 2}).admin.key, on_wait=notes.append, queue_timeout=200)
    asleep = client.create()
    asleep.suspend()
    first, second = client.create(), client.create()
    with pytest.raises(berth.QuotaExceededError):
        asleep.wake(queue_timeout=3)
    assert len(notes) == 1
    with ThreadPoolExecutor() as threads:
        woken = threads.submit(asleep.wake)
        eventually(lambda: len(notes) == 2)
        server.restart()
        first.delete()
        woken.result()
        forked = threads.submit(asleep.fork)
        eventually(lambda: len(notes) == 3)
        second.delete()
        assert forked.result()[0].run("true").ok


@pytest.mark.slow
def test_many_creates_share_little_room(api, tenant):
    async def main(key):
        async with berth.AsyncClient(api.url, key, on_wait=lambda _: None) as client:

            async def trial(number):
                async with await client.create() as box:
                    return int((await box.run(f"echo {number}")).stdout)

            with pytest.raises(asyncio.TimeoutError):
                async with await client.create(), await client.create():
                    await asyncio.wait_for(client.create(), 2)
            # More than the connections that httpx allows by default.
            return await asyncio.gather(*map(trial, range(110)))

    acme = tenant(quota={"sandboxes": 2})
    assert asyncio.run(main(acme.admin.key)) == list(range(110)) and acme.admin.sandboxes() == []


def test_a_rate_limit_is_waited_out(connect, api, tenant):
    key = tenant().key(requests_per_second=5).key
    hasty, patient = connect(api.url, key, retry_timeout=0), connect(api.url, key)
    with pytest.raises(berth.RateLimitError):
        for _ in range(1000):
            hasty.me()
    assert [patient.me().org.name for _ in range(2)] == ["acme"] * 2
