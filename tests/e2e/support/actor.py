"""A client that repeats each request, with its idempotency key, until it has the answer."""

import http.client
import random
import uuid

from client import Sandbox, eventually


class Actor:
    def __init__(self, api, seed, **body):
        self.api, self.chance, self.body = api, random.Random(seed), body
        self.sandbox = None
        self.notes = []
        self.interrupted = 0

    def insist(self, method, path, body=None):
        return self.obtain(method, path, body).json

    def obtain(self, method, path, body=None):
        headers = {"Idempotency-Key": str(uuid.uuid4()), "Prefer": "wait=0" if method != "GET" else "wait=60"}

        def attempt():
            try:
                reply = self.api.request(method, path, body, headers)
            except (OSError, http.client.HTTPException):
                return None
            assert reply.status < 300, reply.body
            return reply

        return eventually(attempt, 180)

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
            self.move_to(self.perform("POST", "/v1/sandboxes", self.body)["target_id"])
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
