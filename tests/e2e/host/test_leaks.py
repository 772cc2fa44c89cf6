import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from client import eventually


@pytest.mark.slow
def test_100_creates_and_deletes_leave_nothing(own_server):
    server = own_server("--memory-overcommit", "8").start()

    def cycle(number):
        sandbox = server.api.create()
        if number % 5 == 0:
            sandbox.start("sleep 600")[1].close()
        sandbox.delete()

    def inventory():
        files = sorted(re.sub("/standby/[^/]+", "/standby/*", str(path)) for path in server.data.rglob("*"))
        return files, server.mounts(), server.loop_devices(), server.descriptors(), server.vmms()

    cycle(0)
    server.come_to_rest()
    server.assert_empty()
    before = inventory()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(cycle, range(100)))
    server.come_to_rest()
    server.assert_empty()
    eventually(lambda: server.descriptors() <= before[3])
    after = inventory()
    assert after[3] <= before[3]
    assert after[:3] == before[:3] and after[4] == {}
    assert " error " not in server.log.read_text()
