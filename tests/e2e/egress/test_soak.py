"""Sixteen clients do everything at once. SOAK_SECONDS and SOAK_SEED choose the run."""

import hashlib
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from actor import Actor
from client import SLOWDOWN, eventually

from guest import policy

pytestmark = pytest.mark.host

SECONDS = int(os.environ.get("SOAK_SECONDS", "24"))
SEED = int(os.environ.get("SOAK_SEED", "1"))

# A request that needs a server which is away fails closed, so it is tried again.
FETCH = """for try in $(seq 30); do curl -sfo /dev/null -H "Authorization: Bearer $TOKEN" "https://a.test/$0" && exit
sleep 1; done; exit 1"""


class Client(Actor):
    def __init__(self, *arguments, **body):
        super().__init__(*arguments, **body)
        self.steps, self.fetched = 0, set()

    def code_of(self, script, argument=""):
        body = {"command": ["bash", "-c", script, argument], "timeout": f"{3 * SLOWDOWN}m"}
        return self.insist("POST", f"{self.sandbox.path}/exec", body)["exit_code"]

    def pass_a_file(self):
        content, url = self.chance.randbytes(self.chance.randrange(1 << 18)), self.sandbox.file_url("file")
        self.obtain("PUT", url, content)
        assert self.code_of('echo "$0 file" | sha256sum -c', hashlib.sha256(content).hexdigest()) == 0
        assert self.obtain("GET", url).body == content

    def use_the_network(self):
        name = self.chance.randbytes(8).hex()
        assert self.code_of(FETCH, name) == 0
        self.fetched.add(f"/{name}")
        assert self.code_of("getent hosts b.test") == 2

    def step(self):
        super().step()
        self.chance.choice([self.pass_a_file, self.use_the_network])()
        self.steps += 1


def spell(server, clients, seconds, chance=None):
    """With `chance`, the server is killed now and then. Ends with all that the clients have made deleted."""
    stop, end, kills = threading.Event(), time.monotonic() + seconds, 0
    with ThreadPoolExecutor(len(clients)) as pool:
        runs = [pool.submit(client.run, stop) for client in clients]
        try:
            while (left := end - time.monotonic()) > 0 and not any(run.done() for run in runs):
                time.sleep(min(left, chance.uniform(1, min(seconds / 2, 45)) if chance else 1))
                if chance:
                    server.end(signal.SIGKILL)
                    server.start(ready=False)
                    kills += 1
        finally:
            stop.set()
        for run in runs:
            run.result()
    assert {one.id for one in server.api.sandboxes()} == {client.sandbox.id for client in clients}
    for client in clients:
        client.perform("DELETE", client.sandbox.path)
        client.sandbox = None
    return kills


@pytest.mark.slow
@pytest.mark.timeout(900 + SECONDS)
def test_a_soak_gives_no_wrong_result_and_leaks_nothing(server, internet, store):
    secret = store()
    body = {"network_policy": policy("a.test"), "secrets": {"TOKEN": secret.name}}
    clients = [Client(server.api, SEED * 100 + number, **body) for number in range(16)]
    kept = {snapshot["id"] for snapshot in server.api.get("/v1/snapshots?limit=1000")["data"]}

    def at_rest():
        while made := {one["id"] for one in server.api.get("/v1/snapshots?limit=1000")["data"]} - kept:
            for snapshot in made:
                server.api.call("DELETE", f"/v1/snapshots/{snapshot}")
        eventually(lambda: not (server.vmms() or server.gateways() or server.stored("vms") or server.cgroups()), 120)
        eventually(lambda: set(server.stored("snapshots")) == kept, 120)
        server.come_to_rest()
        print(
            f"{sum(one.steps for one in clients)} steps: {server.memory_kib()} KiB, {server.descriptors()} descriptors"
        )
        return server.memory_kib(), server.descriptors()

    print(f"{spell(server, clients, SECONDS / 2, random.Random(SEED))} kills")
    at_rest()
    # A restart would hide a leak, so one server lives through the rest.
    spell(server, clients, SECONDS / 6)
    memory, descriptors = at_rest()
    spell(server, clients, SECONDS / 3)
    assert at_rest()[0] < memory * 1.25 + 8192
    eventually(lambda: server.descriptors() <= descriptors)

    requests = internet.take()
    assert {request.target for request in requests} == set().union(*(client.fetched for client in clients))
    assert {request["authorization"] for request in requests} == {f"Bearer {secret.value}"}
