"""Commands and files, through both clients."""

import hashlib
import os
import pickle
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import berth
import pytest


def test_commands(box):
    done = box.run("printf 'é\\377'; echo $A $(id -un) $PWD >&2; exit 3", env={"A": "a b"}, user="root", cwd="/tmp")
    assert (done.stdout_bytes, done.stdout, done.stderr) == (b"\xc3\xa9\xff", "é\ufffd", "a b root /tmp\n")
    assert (done.exit_code, done.ok, done.oom_killed) == (3, False, False)
    assert 0 <= done.cpu_time < 60 and done.peak_memory_bytes > 0
    assert box.run(["echo", "$A; *"]).stdout == "$A; *\n"
    assert box.run(["cat"], stdin="é").stdout == "é"
    assert box.run(["sleep", "60"], timeout=0.1).timed_out

    with pytest.raises(berth.CommandFailedError, match=r"exit code 2: 'no good'") as failure:
        box.run("echo no good >&2; exit 2", check=True)
    assert pickle.loads(pickle.dumps(failure.value)).result.exit_code == 2
    with pytest.raises(berth.CommandNotFoundError, match="absent"):
        box.run(["absent"])
    with pytest.raises(berth.CommandNotExecutableError):
        box.spawn(["/etc/passwd"], stdin=True)
    with pytest.raises(berth.InvalidRequestError, match="positive number of seconds"):
        box.run("true", timeout=0)

    pieces = []
    done = box.run(r"printf 'abc\303'; sleep 0.1; printf '\251'", max_output=2, on_output=pieces.append)
    assert (done.stdout, done.dropped_bytes, "".join(piece.text for piece in pieces)) == ("ab", 3, "abcé")

    large = random.randbytes(1_200_000)
    assert box.run(["cat"], stdin=large).stdout_bytes == large
    assert box.run(["head", "-c", "3"], stdin=large).stdout_bytes == large[:3]

    def give_up(_):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        box.run("echo; exec sleep 600", on_output=give_up)
    assert [box.processes.get(info.process_id).wait().exit_code for info in box.processes.list()] in ([], [137])


def test_processes(box):
    with box.spawn("trap 'echo caught; exit 5' TERM; echo ready; sleep 600 & wait") as process:
        assert next(process).text == "ready\n"
        assert [info.process_id for info in box.processes.list()] == [process.id]
        with pytest.raises(berth.InvalidRequestError, match="stdin=True"):
            process.write("a")
        process.signal(signal.SIGTERM)
        assert (process.wait().stdout, process.wait().exit_code) == ("caught\n", 5)
    assert box.processes.get(process.id).wait().stdout == "ready\ncaught\n"

    with ThreadPoolExecutor() as threads, box.spawn(["sleep", "600"]) as process:
        ending = threads.submit(process.wait)
        assert process.info().state == "running"
    assert ending.result().exit_code == 137

    with box.spawn(["cat"], stdin=True) as process, ThreadPoolExecutor() as threads:
        heard = threads.submit(lambda: "".join(piece.text for piece in process))
        for number in range(20):
            process.write(f"{number},")
        process.close_stdin()
        assert heard.result() == "".join(f"{number}," for number in range(20))
        with pytest.raises(BrokenPipeError):
            process.write("late")

    terminal = box.processes.terminal("read a; stty size", cols=50, rows=10)
    terminal.detach()
    terminal = box.processes.get(terminal.id, interactive=True)
    terminal.resize(100, 30)
    terminal.write("go\n")
    assert terminal.wait().stdout == "go\r\n30 100\r\n"

    process = box.spawn("echo; sleep 600", stdin=True)
    next(process)
    box.kill()
    with pytest.raises(berth.StreamLostError):
        process.wait()
    with pytest.raises(berth.SandboxNotRunningError):
        box.run("true")


def test_files(box, tmp_path):
    for name in ("a b/é?&#%41+.txt", os.fsdecode(b"a b/\xff")):
        box.write(name, "one\r\n", mode=0o600)
        box.files.append(name, b"two")
        assert box.read(name) == "one\r\ntwo" and box.files.read_range(name, 5, 100) == b"two"
        assert (box.files.stat(name).name, box.files.stat(name).mode & 0o777) == (name[4:], 0o600)
    with pytest.raises(berth.TooLargeError):
        box.read_bytes("/bin/sh", max_bytes=1000)
    for error, call in [
        (FileNotFoundError, lambda: box.read("absent")),
        (FileNotFoundError, lambda: box.download("absent", tmp_path / "absent")),
        (PermissionError, lambda: box.write("/etc/mine", "")),
        (IsADirectoryError, lambda: box.read("/etc")),
        (NotADirectoryError, lambda: box.files.stat("/etc/passwd/a")),
        (FileExistsError, lambda: box.files.mkdir("/etc/passwd")),
    ]:
        with pytest.raises(error) as failure:
            call()
        assert isinstance(failure.value, berth.BerthError) and failure.value.request_id

    tree = tmp_path / "tree"
    (tree / "sub é/empty").mkdir(parents=True)
    (tree / "sub é/run").write_bytes(content := random.randbytes(100_000))
    (tree / "sub é/run").chmod(0o755)
    (tree / "link").symlink_to("sub é")
    (tree / "twin").hardlink_to(tree / "sub é/run")
    box.upload(tree, "copy")
    box.upload(tree / "twin", "one/file")
    assert box.run("md5sum <copy/link/run; stat -c '%U %a' copy/twin one/file").stdout.split("\n") == [
        f"{hashlib.md5(content).hexdigest()}  -",
        *["user 755"] * 2,
        "",
    ]
    for number, source in enumerate(["copy", "copy/", "copy/.", "copy/link/.."]):
        box.download(source, back := tmp_path / f"back/{number}")
        assert sorted(path.relative_to(back) for path in back.rglob("*")) == sorted(
            path.relative_to(tree) for path in tree.rglob("*")
        )
        assert (back / "twin").samefile(back / "link/run") and os.access(back / "twin", os.X_OK)
    box.download("one/file", tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == content


@pytest.mark.slow
def test_more_than_one_request_holds(box):
    box.files.write_many({f"many/{number:04}": "a" for number in range(300)} | {"large": bytes(3 << 20)})
    box.run("touch $(seq -w 300 1099)", cwd="many", check=True)
    assert [(int(entry.name), entry.size_bytes) for entry in box.files.list("many")] == [
        (number, int(number < 300)) for number in range(1100)
    ]
    box.files.append("large", bytes(17 << 20))
    assert box.files.stat("large").size_bytes == 20 << 20
    done = box.run("cat large", max_output=32 << 20)
    assert (done.stdout_bytes == bytes(20 << 20), done.dropped_bytes) == (True, 0)

    unread = box.spawn("cat large; touch ended")
    box.run("until [ -e ended ]; do sleep 0.1; done")
    late = unread.wait()
    assert late.dropped_bytes > 0 and late.dropped_bytes + len(late.stdout_bytes) == 20 << 20


@pytest.mark.slow
def test_a_command_that_runs_out_of_memory(box):
    done = box.run(["tail", "/dev/zero"])
    assert done.oom_killed and done.peak_memory_bytes > 100 << 20
    with pytest.raises(berth.CommandFailedError, match="ran out of memory"):
        done.check()
