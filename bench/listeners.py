"""What 1,000 listeners to a long history and a bulk download cost a command in a sandbox that has no part in them."""

import contextlib
import multiprocessing
import resource
import statistics
import time
from typing import Any

from timing import running_server, timed_command

LISTENERS = 1000
EVENTS = 1000
EVENTS_OF_AN_OPERATION = 3
ROUNDS = 3
COMMANDS = 60


def keep_downloading(sandbox: Any, received: Any) -> None:
    while True:
        connection, response = sandbox.api.open("GET", sandbox.file_url("/tmp/bulk"))
        assert response.status == 200
        while part := response.read(1 << 20):
            received.value += len(part)
        connection.close()


def measure(sandbox: Any) -> list[float]:
    samples = []
    for _ in range(COMMANDS):
        time.sleep(0.05)
        samples.append(timed_command(sandbox))
    return samples


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    samples: dict[str, list[float]] = {"idle": [], "listeners": [], "and a download": []}
    received, downloading = multiprocessing.Value("q", 0), 0.0
    with running_server() as api:
        watched, source, unrelated = (api.create() for _ in range(3))
        source.sh("head -c 100M /dev/urandom >/tmp/bulk; sync")
        for number in range(1 + EVENTS // EVENTS_OF_AN_OPERATION):
            watched.patch(metadata={"number": number})
        for _ in range(ROUNDS):
            samples["idle"] += measure(unrelated)
            with contextlib.ExitStack() as load:
                for _ in range(LISTENERS):
                    load.callback(api.stream("GET", f"{watched.path}/lifecycle-events").close)
                samples["listeners"] += measure(unrelated)
                download = multiprocessing.get_context("fork").Process(target=keep_downloading, args=(source, received))
                start = time.monotonic()
                download.start()
                load.callback(download.kill)
                samples["and a download"] += measure(unrelated)
                assert download.is_alive()
                downloading += time.monotonic() - start
            time.sleep(2)
    print(f"{'a command, ms':16}{'p50':>8}{'p90':>8}{'p50 over idle':>15}")
    for name, times in samples.items():
        median, ratio = statistics.median(times), statistics.median(times) / statistics.median(samples["idle"])
        print(f"{name:16}{median:8.1f}{statistics.quantiles(times, n=10)[-1]:8.1f}{ratio:15.2f}")
    print(f"the download ran at {received.value / downloading / 2**20:.0f} MiB/s")


if __name__ == "__main__":
    main()
