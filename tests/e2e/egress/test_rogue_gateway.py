"""What the server gives a gateway that a guest has taken over. The test plays that gateway, on its socket."""

import json
import os
import signal
import socket
from pathlib import Path

from client import eventually

from guest import binding, policy


def test_a_gateway_gets_nothing_beyond_its_sandboxs_grant(server, launch, store, closing):
    granted, _ = store(), store("other")
    guest = launch(policy=policy("a.test", "b.test", rules=[binding("token")]))
    assert guest.status("https://a.test") == 200
    server.expects_dead_gateways = True
    server.end(signal.SIGKILL)
    folder = os.open(server.pool / "vms" / server.record(guest)["vm"], os.O_PATH)
    os.unlink("gateway.sock", dir_fd=folder)
    listener = closing(socket.create_server(f"/proc/self/fd/{folder}/gateway.sock", family=socket.AF_UNIX))
    os.close(folder)
    server.start(ready=False)
    # Two files, because writing to a text file drops what it has read ahead.
    connection = closing(listener.accept()[0])
    link, replies = closing(connection.makefile("w")), closing(connection.makefile("r"))

    def call(name, body):
        print(json.dumps({"id": 1, "call": name, "body": body}), file=link, flush=True)
        while "call" in (reply := json.loads(replies.readline())) and reply["call"]:
            print(json.dumps({"id": reply["id"]}), file=link, flush=True)
        return reply["failure"]["code"] if "failure" in reply else reply.get("body")

    def use(secret, host="a.test"):
        return call(
            "use_secrets", {"items": [{"secret": secret, "headers": ["authorization"]}], "host": host, "port": 443}
        )

    assert use("token")["values"] == [granted.value] and "chain" in call("certify", "a.test")
    assert use("other") == use("token", "evil.test") == call("certify", "evil.test") == "forbidden"
    assert use("token", "b.test")["values"] == []
    assert call("record", [{}] * 65) == "invalid_request"
    eventually(lambda: server.answers("/readyz"))
    forged = {"kind": "policy_changed", "host": "forged.test", "actor": "admin", "sandbox": launch().id}
    assert call("record", [forged]) is None
    assert [(r.kind, r.actor) for r in guest.audit() if r.host == "forged.test"] == [("egress_denied", None)]
    print(json.dumps({"id": 2, "call": "record", "body": [], "x": [0] * 30000}), file=link, flush=True)
    assert replies.read() == ""
    eventually(lambda: guest.status("https://a.test") == 200)


def test_a_gateway_cannot_hide_from_the_next_server_by_renaming_itself(server, launch):
    guest = launch("a.test")
    assert guest.status("https://a.test") == 200
    (pid,) = server.gateways().values()
    start, end = map(int, Path(f"/proc/{pid}/stat").read_text().split()[47:49])
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        os.pwrite(memory.fileno(), bytes(end - start), start)
    server.restart()
    guest.set_policy(policy())
    assert guest.status("https://a.test", to="198.51.100.10") == 0
