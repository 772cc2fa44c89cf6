"""A cluster that is small enough for the KVM lab: one worker, with a directory as the object store."""

import pytest
from client import eventually
from roles import Split
from workload import Workload


@pytest.mark.slow
@pytest.mark.smoke
def test_a_live_process_goes_through_the_object_store_and_is_forked(scratch):
    cluster = Split(scratch / "data", "--object-cache-mib", "0")
    try:
        work = Workload(cluster.start().api.create())
        work.write("before")
        work.sandbox.do("suspend")
        eventually(lambda: not cluster.stored("snapshots") and not cluster.vmms())
        work.sandbox.do("wake")
        work.check()
        Workload(work.sandbox.fork()[0], like=work).check()
    finally:
        print(cluster.log.read_text())
        cluster.wipe_out()
