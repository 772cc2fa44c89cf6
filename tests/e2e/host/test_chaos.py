"""Kills the server at random moments during mixed operations. CHAOS_KILLS and CHAOS_SEED choose the run."""

import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from actor import Actor

KILLS = int(os.environ.get("CHAOS_KILLS", "30"))
SEED = int(os.environ.get("CHAOS_SEED", "1"))


@pytest.mark.slow
@pytest.mark.timeout(300 + KILLS * 30)
def test_every_acknowledged_operation_ends_and_nothing_leaks(own_server):
    server = own_server("--warm-pool", "1").start()
    chance, stop = random.Random(SEED), threading.Event()
    actors = [Actor(server.api, SEED * 100 + number) for number in range(3)]
    with ThreadPoolExecutor(len(actors)) as pool:
        runs = [pool.submit(actor.run, stop) for actor in actors]
        try:
            # On a slow host fewer kills meet an operation, so it takes more of them.
            for kills in range(3 * KILLS):
                if kills >= KILLS and sum(actor.interrupted for actor in actors) >= KILLS / 5:
                    break
                time.sleep(chance.uniform(0, 1.5))
                server.end(signal.SIGKILL)
                server.start(ready=False)
                if any(run.done() for run in runs):
                    break
        finally:
            stop.set()
        for run in runs:
            run.result()

    interrupted = sum(actor.interrupted for actor in actors)
    print(f"{interrupted} operations were cut short and ran again")
    assert interrupted >= KILLS / 5
    assert {sandbox.id for sandbox in server.api.sandboxes()} == {actor.sandbox.id for actor in actors}
    assert all(snapshot["state"] == "ready" for snapshot in server.api.get("/v1/snapshots?limit=1000")["data"])
    server.api.delete_everything()
    server.assert_empty()
