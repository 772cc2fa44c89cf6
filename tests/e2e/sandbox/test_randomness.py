"""Sandboxes that start from one template share no cryptographic state."""

import pytest
from images import tar_of

# It has drawn from OpenSSL before the snapshot, as any server has that set up TLS.
SERVICE = b"""
import os, socket, ssl, time
started = os.urandom(8).hex()
ssl.RAND_bytes(16)
server = socket.create_server(("127.0.0.1", 7000))
while True:
    with server.accept()[0] as client:
        client.sendall(f"{started} {ssl.RAND_bytes(16).hex()} {time.time():.0f}".encode())
"""
ASK = "cat </dev/tcp/127.0.0.1/7000"
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


def build(api, name, steps, start, files):
    dockerfile = f"FROM base\nCOPY . /srv/\n{steps}"
    context = api.upload(tar_of(files))
    return api.build(
        name, dockerfile=dockerfile, context=context, start_command=start, ready_command=["bash", "-c", ASK]
    )


def answers(api, template):
    return [api.create(template=template).sh(ASK).split() for _ in range(2)]


@pytest.mark.smoke
def test_a_python_service_stays_warm_and_draws_its_own_bytes(api):
    build(api, "python", "", "python3 /srv/service.py", {"service.py": SERVICE})
    first, second = answers(api, "python")
    assert first[0] == second[0] and first[1] != second[1]
    assert abs(int(second[2]) - int(api.sandboxes()[0].sh("date +%s"))) < 600


@pytest.mark.slow
def test_node_starts_afresh_unless_its_template_asks_for_the_copy(api):
    """Node.js draws 128 UUIDs at a time. Python stands in for it here, under its name."""
    steps = "RUN cp $(readlink -f /usr/bin/python3) /usr/bin/node\n"
    log = build(api, "fresh", steps, "node /srv/service.py", {"service.py": SERVICE})["log"]
    first, second = answers(api, "fresh")
    assert first[0] != second[0] and any("BERTH_WARM_START=always" in line for line in log)

    build(api, "copied", steps + "ENV BERTH_WARM_START=always", "node /srv/service.py", {"service.py": SERVICE})
    first, second = answers(api, "copied")
    assert first[0] == second[0]


@pytest.mark.smoke
def test_each_fork_has_its_own_boot_id_and_keeps_it(sandbox):
    own = sandbox.sh(BOOT_ID)
    children = sandbox.fork(2)
    assert len({own, *(child.sh(BOOT_ID) for child in children)}) == 3
    sandbox.do("rollback", snapshot_name=sandbox.snapshot(), auto_restart=True)
    assert sandbox.sh(BOOT_ID) == own
    # A cover on a file of /proc could keep a user's containers from mounting their own.
    assert sandbox.sh("unshare --user --map-root-user --pid --fork --mount-proc ls /proc/1/status")
