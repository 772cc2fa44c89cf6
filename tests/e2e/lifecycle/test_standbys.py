"""VMMs that are started ahead."""

import os
import signal

import pytest
from client import Sandbox, eventually
from workload import Workload, assert_clock_is_right

from server import STANDBYS, kill_and_wait


def waiting(server):
    server.come_to_rest()
    return server.standbys()


@pytest.mark.smoke
def test_a_create_a_fork_and_a_wake_each_take_one_and_it_serves_no_other(server, api):
    pids = waiting(server)
    sandbox = api.create()
    used = {server.vmm_of(sandbox)}
    assert used <= pids
    assert_clock_is_right(sandbox)
    work = Workload(sandbox)
    work.write("first")

    pids = waiting(server)
    (child,) = sandbox.fork()
    assert server.vmm_of(child) in pids - used
    copy = Workload(child, like=work)
    copy.write("child")
    copy.check()

    sandbox.do("suspend")
    pids = waiting(server)
    sandbox.do("wake")
    assert server.vmm_of(sandbox) in pids - used
    work.check()
    assert api.create().sh("ls") == ""


def test_a_dead_one_is_passed_over_and_they_follow_the_latest_shape(server, api):
    for pid in waiting(server):
        kill_and_wait(pid)
    assert api.create().sh("nproc") == "1"
    usual = waiting(server)
    larger = {"vcpu": 2, "memory_mib": 768, "disk_mib": 3000}
    assert server.vmm_of(api.create(resources=larger)) not in usual
    eventually(lambda: server.standbys() - usual)
    server.await_standbys()
    others = eventually(lambda: len(found := server.standbys() - usual) == STANDBYS / 2 and found)
    server.await_standbys()
    sandbox = api.create(resources=larger)
    assert server.vmm_of(sandbox) in others
    assert sandbox.sh("nproc; cat /sys/block/vda/size").split() == ["2", str(3000 * 2048)]

    server.await_standbys()
    of_both_shapes = waiting(server)
    for pid in of_both_shapes:
        kill_and_wait(pid)
    assert len(waiting(server)) == STANDBYS and not of_both_shapes & server.children()


def test_one_that_dies_as_it_is_given_a_guest_is_passed_over(server, api):
    held = waiting(server)
    for pid in held:
        os.kill(pid, signal.SIGSTOP)
    creation = api.call("POST", "/v1/sandboxes", {})["operation_id"]
    (taken,) = eventually(lambda: held & set(server.vmms().values()))
    for pid in held - {taken}:
        os.kill(pid, signal.SIGCONT)
    kill_and_wait(taken)
    created = api.await_operation(creation)
    assert created["state"] == "succeeded" and Sandbox(api, created["target_id"]).sh("echo up") == "up"


def loaded_with_a_built_template(server):
    built = list(server.pool.glob("bases/*-t*/memory"))
    return [memory.parent for memory in server.pool.glob("standby/*/memory") if any(map(memory.samefile, built))]


def test_loaded_guests_are_distinct_and_go_with_their_template(server, api):
    api.build("ahead", dockerfile="FROM base\nRUN echo mine >/mark\n")
    api.create(template="ahead").delete()
    loaded = eventually(lambda: loaded_with_a_built_template(server))
    server.await_standbys()
    assert api.create().exec("cat /mark").code == 1
    pair = [api.create(template="ahead") for _ in range(2)]
    facts = "hostname; cat /etc/machine-id /proc/sys/kernel/random/boot_id; od -An -tx8 -N8 /dev/urandom"
    assert all(a != b for a, b in zip(*(sandbox.sh(facts).split() for sandbox in pair), strict=True))
    assert [sandbox.sh("cat /mark; grep -c $(hostname) /etc/hosts") for sandbox in pair] == ["mine\n1"] * 2
    assert loaded[0].name in {file.read_text() for file in server.pool.glob("vms/*/first-id")}
    server.await_standbys()
    api.delete_everything()
    eventually(lambda: all(file.stat().st_nlink > 1 for file in server.pool.glob("standby/*/memory")))


def test_what_a_template_has_left_running_does_not_run_before_its_sandbox(server, api):
    loop = "while :; do cat /etc/machine-id >>/tmp/ids; sleep 0.05; done"
    profile = f'[ -e /tmp/ids ] || {{ : >/tmp/ids; setsid sh -c "{loop}" >/dev/null 2>&1 </dev/null & }}'
    api.build("restless", dockerfile=f"FROM base\nUSER root\nRUN echo '{profile}' >/etc/profile.d/loop.sh\n")
    api.create(template="restless").delete()
    loaded = eventually(lambda: loaded_with_a_built_template(server))
    server.await_standbys()
    sandbox = api.create(template="restless")
    assert loaded[0].name in {file.read_text() for file in server.pool.glob("vms/*/first-id")}
    eventually(lambda: sandbox.exec("grep -qf /etc/machine-id /tmp/ids").code == 0)
    # The first is the one under which the base snapshot was made.
    assert len(sandbox.sh("uniq /tmp/ids").split()) == 2


@pytest.mark.smoke
def test_they_end_with_their_server_and_one_that_has_a_guest_is_adopted(server):
    pids = waiting(server)
    sandbox = server.api.create()
    work = Workload(sandbox)
    assert server.vmm_of(sandbox) in pids
    server.await_standbys()
    server.end(signal.SIGKILL)
    eventually(lambda: not server.standbys())

    server.flags += ["--standby-vmms", "0"]
    server.start()
    work.check()
    sandbox.do("checkpoint")
    assert server.stored("standby") == []
    server.api.delete_everything()
    server.assert_empty()
    assert server.all_cgroups() == []
