"""State inside a guest that only an intact memory and disk can vouch for."""

import hashlib
import random
import time

# Keeps a secret in memory alone, counts, and appends each count to a file that it holds open and never syncs.
COUNTER = """
import os, socket, sys
secret, count, log = os.urandom(8).hex(), 0, open("counts", "w", buffering=1)
server = socket.create_server(("127.0.0.1", 7000))
server.settimeout(0.05)
if os.fork():
    sys.exit()
while True:
    count += 1
    print(count, file=log)
    try:
        with server.accept()[0] as client:
            client.sendall(f"{secret} {os.getpid()} {count}".encode())
    except TimeoutError:
        pass
"""


def assert_clock_is_right(sandbox):
    before = time.time()
    guest = float(sandbox.sh(["date", "+%s.%N"]))
    assert before - 1 < guest < time.time() + 1


class Workload:
    def __init__(self, sandbox, like=None):
        """Starts the counter, or expects a copy of `like` to be there."""
        self.sandbox = sandbox
        if like:
            self.identity, self.count, self.notes = like.identity, like.count, list(like.notes)
            return
        sandbox.sh(
            "echo 0 >/proc/sys/vm/dirty_writeback_centisecs; : >/home/user/notes; chown user ~user/notes", user="root"
        )
        sandbox.sh(["python3", "-c", COUNTER])
        self.identity, self.count, self.notes = None, 0, []
        self.check()

    def write(self, note):
        self.sandbox.sh(["sh", "-c", 'echo "$0" >>notes', note])
        self.notes.append(note)

    def check(self):
        report, notes, counts = (
            self.sandbox.exec("cat </dev/tcp/127.0.0.1/7000; echo -n @; cat notes; echo -n @; cat counts")
            .stdout.decode()
            .split("@")
        )
        secret, pid, count = report.split()
        assert self.identity in (None, (secret, pid))
        assert int(count) > self.count
        assert notes.split() == self.notes
        assert counts.split()[: int(count)] == [str(number + 1) for number in range(int(count))]
        self.identity, self.count = (secret, pid), int(count)


def generator(blocks):
    """A command that writes numbered blocks of 1 MB, and the hash of them all."""
    script = f"""
import random, sys
block = random.Random(1).randbytes(999_992)
for number in range({blocks}):
    sys.stdout.buffer.write(number.to_bytes(8, "big") + block)
"""
    block, expected = random.Random(1).randbytes(999_992), hashlib.sha256()
    for number in range(blocks):
        expected.update(number.to_bytes(8, "big") + block)
    return ["python3", "-c", script], expected.hexdigest()
