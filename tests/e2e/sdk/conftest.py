"""E2B's own packages against a real server. scripts/test runs this directory with two releases of the Python SDK."""

import asyncio
import json
import os
import shutil
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import e2b
import pytest
from flavours import Awaited
from roles import UsualServer


@pytest.fixture(scope="package")
def sdk_server():
    directory = Path(tempfile.mkdtemp(prefix="berth-test-", dir="/var/tmp"))
    server = UsualServer(directory / "data", "--memory-overcommit", "64", "--tls")
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith("E2B_")]:
                patch.delenv(name)
            for name, value in json.loads(server.start().ok("env", "e2b", "--json")).items():
                patch.setenv(name, value)
            yield server
    finally:
        server.wipe_out()
        shutil.rmtree(directory)


@pytest.fixture
def server(sdk_server):
    """Templates stay, since they take long to build."""
    offset = sdk_server.log.stat().st_size
    yield sdk_server
    print(sdk_server.log.read_text()[offset:])
    api = sdk_server.api
    for sandbox in api.sandboxes():
        api.request("DELETE", sandbox.path, headers={"Prefer": "wait=120"})
    for kind, member in {"snapshots": "data", "secrets": "data", "volumes": "volumes"}.items():
        for item in api.get(f"/v1/{kind}")[member]:
            api.call("DELETE", f"/v1/{kind}/{item['id']}")


@pytest.fixture(scope="package")
def loop():
    made = asyncio.new_event_loop()
    threading.Thread(target=made.run_forever, daemon=True).start()
    yield made
    made.call_soon_threadsafe(made.stop)


@pytest.fixture(params=["sync", "async"])
def sdk(request, server, loop):
    """Either flavour of each class, to be called as the synchronous one is."""
    is_async = request.param == "async"

    def pick(name, module=e2b):
        return Awaited(getattr(module, f"Async{name}"), loop) if is_async else getattr(module, name)

    names = [name for name in ("Sandbox", "Template", "Volume", "Secret") if hasattr(e2b, name)]
    return SimpleNamespace(is_async=is_async, pick=pick, **{name: pick(name) for name in names})


@pytest.fixture
def box(sdk):
    return sdk.Sandbox.create()
