import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

# Before they are imported, so that their assertions show their values too.
pytest.register_assert_rewrite("actor", "client", "fleet", "inventory", "postgres", "roles", "server", "workload")

from client import eventually
from images import Registry
from minio import Minio
from roles import UsualServer
from tenants import Tenant

from server import ROOT, Server, last_release


def scratch_directory():
    """Not under /tmp, which is memory on some hosts."""
    return Path(tempfile.mkdtemp(prefix="berth-test-", dir="/var/tmp"))


@pytest.fixture(scope="session")
def shared_server():
    directory = scratch_directory()
    server = UsualServer(directory / "data", "--memory-overcommit", "64", "--e2b-queue-timeout", "1s")
    try:
        yield server.start()
    finally:
        server.wipe_out()
        shutil.rmtree(directory)


@pytest.fixture
def server(shared_server):
    """A server that many tests use in turn. Each must leave it able to delete everything without a trace.

    A test may restart it with other flags, which is far quicker than making `own_server` ready.
    """
    offset, flags = shared_server.log.stat().st_size, list(shared_server.flags)
    yield shared_server
    print(shared_server.log.read_text()[offset:])
    if shared_server.flags != flags or shared_server.process.poll() is not None:
        shared_server.restart_with(*flags)
    shared_server.api.delete_everything()
    try:
        shared_server.assert_empty()
    except AssertionError:
        # So that the tests after this one do not fail for it too.
        shared_server.clear_orphans()
        raise


@pytest.fixture
def api(server):
    return server.api


@pytest.fixture
def sandbox(api):
    return api.create()


@pytest.fixture
def tenant(api):
    """Makes organizations for one test."""
    made = []

    def make(name="acme", **limits):
        made.append(Tenant(api, name, **limits))
        return made[-1]

    yield make
    for one in made:
        one.close()


@pytest.fixture
def scratch():
    directory = scratch_directory()
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(scope="session")
def release():
    return last_release()


@pytest.fixture(params=["today", pytest.param("release", marks=pytest.mark.upgrade)])
def manual(request):
    """The directory whose README and examples a test follows. The last release's have to keep working too."""
    return request.getfixturevalue("release").root if request.param == "release" else ROOT


@pytest.fixture(scope="module")
def s3():
    directory = scratch_directory()
    try:
        made = Minio(directory)
        yield made
        made.kill()
    finally:
        shutil.rmtree(directory)


@pytest.fixture
def registry(scratch):
    made = Registry(scratch)
    yield made
    made.close()


class Filesystem:
    """A filesystem of a fixed size, in a file, for a data directory to live on."""

    def __init__(self, directory, kind, size_mib):
        self.image, self.path = directory / "host.img", directory / "host"
        with self.image.open("wb") as file:
            file.truncate(size_mib << 20)
        subprocess.run([f"mkfs.{kind}", "-q", *(["-m0"] if kind == "ext4" else []), self.image], check=True)
        self.mount()

    def mount(self):
        self.path.mkdir()
        subprocess.run(["mount", "-o", "loop", self.image, self.path], check=True)

    def unmount(self):
        eventually(lambda: subprocess.run(["umount", self.path], capture_output=True).returncode == 0)
        self.path.rmdir()  # Ends its copies in other mount namespaces.
        eventually(lambda: not subprocess.run(["losetup", "-j", self.image], capture_output=True).stdout)


@pytest.fixture
def own_server(scratch):
    """Makes servers for one test. With `host`, as (kind, MiB), the data directory is on a filesystem of its own."""
    made = []

    def make(*flags, name="data", host=None):
        filesystem = host and Filesystem(scratch, *host)
        server = Server((filesystem.path if host else scratch) / name, *flags)
        server.log = scratch / f"{len(made)}.log"
        server.filesystem = filesystem
        made.append(server)
        return server

    yield make
    for server in made:
        if server.log.exists():
            print(server.log.read_text())
        server.wipe_out()
        if server.filesystem:
            server.filesystem.unmount()
