"""Kills the server at random moments during mixed operations. CHAOS_KILLS and CHAOS_SEED choose the run."""

import http.client
import os
import random
import signal
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from client import Sandbox, eventually

KILLS = int(os.environ.get("CHAOS_KILLS", "30"))
SEED = int(os.environ.get("CHAOS_SEED", "1"))


class Actor:
    """A client that repeats each request, with its idempotency key, until it has the answer."""

    def __init__(self, api, seed):
        self.api, self.chance = api, random.Random(seed)
        self.sandbox = None
        self.notes = []
        self.interrupted = 0

    def insist(self, method, path, body=None):
        headers = {"Idempotency-Key": str(uuid.uuid4()), "Prefer": "wait=0" if method != "GET" else "wait=60"}

        def attempt():
            try:
                reply = self.api.request(method, path, body, headers)
            except (OSError, http.client.HTTPException):
                return None
            assert reply.status < 300, reply.body
            return reply

        return eventually(attempt, 180).json

    def perform(self, method, path, body=None):
        operation = f"/v1/operations/{self.insist(method, path, body)['operation_id']}"
        done = eventually(lambda: (found := self.insist("GET", operation))["completed_at"] and found, 180)
        assert done["state"] == "succeeded", done
        events = self.insist("GET", f"{operation}/events")["data"]
        self.interrupted += any(event["event_type"] == "operation.requeued" for event in events)
        return done

    def verb(self, name, **body):
        return self.perform("POST", f"{self.sandbox.path}:{name}", body)

    def note_and_check(self):
        """The notes are in memory alone, and a command that ran twice or never would show."""
        self.notes.append(str(len(self.notes)))
        expected = "".join(self.notes)
        script = f'printf {self.notes[-1]} >>/dev/shm/notes; read n </dev/shm/notes; [ "$n" = {expected} ]'
        assert self.insist("POST", f"{self.sandbox.path}/exec", {"command": ["sh", "-c", script]})["exit_code"] == 0

    def move_to(self, sandbox_id):
        if self.sandbox:
            self.perform("DELETE", self.sandbox.path)
        self.sandbox = Sandbox(self.api, sandbox_id)

    def step(self):
        choice = (
            self.chance.choice(["pause", "suspend", "suspend", "fork", "rollback", "disk", "create"])
            if self.sandbox
            else "create"
        )
        if choice == "create":
            self.move_to(self.perform("POST", "/v1/sandboxes", {})["target_id"])
            self.notes = []
        elif choice == "fork":
            self.move_to(self.verb("fork")["result"]["sandbox_ids"][0])
        elif choice == "disk":
            self.perform("POST", f"{self.sandbox.path}/snapshots", {"type": "disk"})
        elif choice == "rollback":
            snapshot = self.verb("checkpoint")["result"]["controller_response"]["snapshot_id"]
            self.note_and_check()
            self.notes.pop()
            self.verb("rollback", snapshot_name=snapshot, auto_restart=self.chance.random() < 0.5)
            self.verb("wake")
        else:
            self.verb(choice)
            self.verb("wake")
        self.note_and_check()

    def run(self, stop):
        while not stop.is_set():
            self.step()


@pytest.mark.timeout(300 + KILLS * 10)
def test_every_acknowledged_operation_ends_and_nothing_leaks(own_server):
    server = own_server("--warm-pool", "1").start()
    chance, stop = random.Random(SEED), threading.Event()
    actors = [Actor(server.api, SEED * 100 + number) for number in range(3)]
    with ThreadPoolExecutor(len(actors)) as pool:
        runs = [pool.submit(actor.run, stop) for actor in actors]
        try:
            for _ in range(KILLS):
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
