"""Inspect and Harbor against a real server. `scripts/test harness` installs both, and runs these tests."""

import shutil
import tempfile
from pathlib import Path

import pytest
from client import eventually
from local_tasks import OpenRegistry, launched

from server import Server


@pytest.fixture(scope="session")
def harness_directory():
    directory = Path(tempfile.mkdtemp(prefix="berth-test-", dir="/var/tmp"))
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(scope="session")
def images(harness_directory):
    made = OpenRegistry(harness_directory)
    yield made
    made.close()


@pytest.fixture(scope="session")
def harness_server(harness_directory, images):
    """One for all tests, which keeps its templates, so that `docker` is built once."""
    server = Server(harness_directory / "data", "--memory-overcommit", "64", *images.flags)
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in server.start().environment.items():
                patch.setenv(name, value)
            patch.setenv("XDG_DATA_HOME", str(harness_directory / "share"))
            patch.setenv("DOCKER_CONFIG", str(harness_directory / "docker"))
            yield server
    finally:
        server.wipe_out()


@pytest.fixture
def server(harness_server):
    """The provider has to leave no sandbox and no snapshot."""
    api, offset = harness_server.api, harness_server.log.stat().st_size

    def remains():
        return [one.info() for one in api.sandboxes()] + api.get("/v1/snapshots")["data"]

    yield harness_server
    while launched:
        with launched.pop() as process:
            process.kill()
    print(harness_server.log.read_text()[offset:])
    try:
        eventually(lambda: not remains(), explain=remains)
    except AssertionError:
        api.delete_everything()
        raise
