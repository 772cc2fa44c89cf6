import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest
from client import eventually
from fleet import Fleet
from lab import Namespace

from server import build_template


@pytest.fixture(scope="session")
def shared_fleet():
    build_template()
    directory = Path(tempfile.mkdtemp(prefix="berth-test-", dir="/var/tmp"))
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, directory)
        hub = Namespace()
        with hub.entered():
            made = Fleet(directory, hub, cleanup)
            made.heal()
            # So that the store has the chunks of `base` throughout, and a test's uploads are small.
            made.anchor = made.a.create()
            made.anchor.do("suspend")
        yield made


@pytest.fixture
def fleet(shared_fleet):
    fleet = shared_fleet
    offsets = {server: server.log.stat().st_size for server in fleet.servers}
    fleet.internet.reset()
    with fleet.hub.entered():
        yield fleet
        for server, offset in offsets.items():
            print(f"== {server.data.name}\n{server.log.read_text()[offset:]}")
        fleet.heal()
        for sandbox in fleet.a.sandboxes():
            if sandbox.id != fleet.anchor.id:
                sandbox.delete()
        for worker in fleet.workers:
            eventually(lambda w=worker: not (w.vmms() or w.gateways() or w.stored("vms") or w.cgroups()))
