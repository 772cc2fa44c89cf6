"""Kills a VMM at a random moment of an operation on its sandbox. DEATH_ROUNDS and CHAOS_SEED choose the run."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from client import eventually

from server import kill_and_wait

ROUNDS = int(os.environ.get("DEATH_ROUNDS", "2"))
SEED = int(os.environ.get("CHAOS_SEED", "1"))


def settle(server, sandbox):
    """Returns its state, once that does not claim a VMM that has gone."""

    def settled():
        state = sandbox.state
        return state if state in ("suspended", "stopped", "failed") or server.vmm_of(sandbox) else None

    return eventually(settled)


@pytest.mark.parametrize("verb", ["pause", "suspend", "checkpoint", "fork", "stop", "kill", "rollback"])
def test_the_operation_ends_and_leaves_a_sandbox_that_runs_or_has_its_disk(server, api, verb):
    chance = random.Random(f"{SEED} {verb}")
    for _ in range(ROUNDS):
        sandbox = api.create()
        sandbox.sh("echo kept >file; sync")
        body = {"snapshot_name": sandbox.snapshot(), "auto_restart": True} if verb == "rollback" else None
        vmm = server.vmm_of(sandbox)
        operation = api.call("POST", f"{sandbox.path}:{verb}", body)["operation_id"]
        time.sleep(0.3 * chance.random() ** 3)
        kill_and_wait(vmm)

        ended = api.await_operation(operation)
        assert ended["state"] in ("succeeded", "failed")
        assert ended["state"] == "succeeded" or verb not in ("stop", "kill"), ended
        if verb == "fork":
            assert len(api.sandboxes()) == (2 if ended["state"] == "succeeded" else 1)
        for survivor in api.sandboxes():
            state = settle(server, survivor)
            if state in ("running", "suspended"):
                survivor.do("wake")
                assert survivor.sh("cat file") == "kept"
            else:
                assert state in ("stopped", "failed")
                assert (server.pool / "vms" / server.record(survivor)["vm"] / "disk").exists()
            survivor.delete()
        api.delete_everything()
        server.assert_empty()


def test_stats_that_meet_the_death_say_that_the_sandbox_is_not_running(server, api):
    def first_refusal(sandbox):
        """Asked without pause, so that one request falls between the death and its notice."""
        for _ in range(10_000):
            if (reply := api.request("GET", f"{sandbox.path}/stats")).status != 200:
                return reply
        raise AssertionError("a dead VM still has figures")

    for _ in range(2 * ROUNDS):
        sandbox = api.create()
        with ThreadPoolExecutor() as threads:
            refusals = [threads.submit(first_refusal, sandbox) for _ in range(4)]
            kill_and_wait(server.vmm_of(sandbox))
        for reply in (refusal.result() for refusal in refusals):
            assert reply.details.get("reason") in ("channel_lost", "sandbox_not_running"), reply.body
        sandbox.delete()
