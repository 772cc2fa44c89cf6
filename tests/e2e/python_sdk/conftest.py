import asyncio
import contextlib
import os
import threading

import berth
import pytest
from blocking_view import BlockingView
from relay import Relay


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    """So that no client finds the server or the logins of whoever runs the tests."""
    for name in [name for name in os.environ if name.startswith("BERTH_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    monkeypatch.setattr("berth._endpoint.DATA_DIR", str(tmp_path / "usual"))
    monkeypatch.setattr("berth._endpoint.HOST_SETTINGS", tmp_path / "host.toml")


@pytest.fixture(params=["sync", "async"])
def connect(request):
    """Makes clients of one kind, each with the blocking interface."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    with contextlib.ExitStack() as clients:

        def make(*arguments, **options):
            if request.param == "sync":
                return clients.enter_context(berth.Client(*arguments, **options))
            return clients.enter_context(BlockingView(berth.AsyncClient(*arguments, **options), loop))

        yield make
    asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def client(connect, api):
    return connect(api.url, api.key)


@pytest.fixture
def box(client):
    return client.create()


@pytest.fixture
def relay(api):
    with Relay(api.url) as made:
        yield made
        made.shutdown()
