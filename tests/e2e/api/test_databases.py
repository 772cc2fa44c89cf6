"""PostgreSQL's faults, the move to it, and backups of either database."""

import contextlib
import re
import select
import shutil
import signal
import socket
import subprocess
import threading

import postgres
import pytest
from client import Sandbox, eventually
from tenants import Tenant
from workload import Workload

from server import run_cli

pytestmark = pytest.mark.host


@pytest.fixture
def cluster():
    made = postgres.Postgres()
    yield made
    made.close()


def on(server, database):
    server.database = database
    return server


def refusal(server, *flags):
    done = run_cli("serve", "--data-dir", server.data, "--listen", "127.0.0.1:0", *flags)
    assert done.returncode == 1
    return done.stderr.decode()


class Belongings:
    """Something of each kind, in an organization of its own."""

    def __init__(self, server):
        self.tenant = Tenant(server.api, "acme", quota={"sandboxes": 9})
        self.api = api = self.tenant.key(scope="/team")
        api.call("POST", "/v1/secrets", {"name": "token", "value": "a value", "hosts": ["a.test"]})
        volume = api.call("POST", "/v1/volumes", {"size_mib": 64})["volume_id"]
        self.running = Workload(api.create(metadata={"k": "\u00fc'?"}, secrets={"T": "token"}))
        self.running.sandbox.snapshot(label="kept")
        self.writer = api.create(volume_mounts=[{"volume_id": volume, "mount": "/v", "permissions": "read_write"}])
        self.writer.sh("echo kept >/v/file")
        self.writer.do("suspend")
        self.before = self.listed()

    def listed(self):
        lists = [self.api.get(f"/v1/{kind}") for kind in ("secrets", "snapshots", "volumes", "audit")]
        return lists, [sandbox.id for sandbox in self.api.sandboxes("metadata.k=%C3%BC'%3F")]

    def check(self, server):
        assert self.listed() == self.before and self.tenant.usage["sandboxes"] == 2
        for sandbox in (self.writer, self.running.sandbox):
            sandbox.do("wake")
        assert self.writer.sh("cat /v/file") == "kept"
        self.running.check()
        self.running.sandbox.do("rollback", snapshot_name="kept", auto_restart=True)
        server.ok("secret", "rekey")


def test_an_installation_moves_to_postgresql_with_its_vms_running(own_server):
    server, url = on(own_server(), None).start(), postgres.shared().new_database()
    belongings = Belongings(server)
    move = ["database", "move", "--data-dir", server.data, "--database", url]
    assert b"the server is running" in run_cli(*move).stderr
    vmms = server.vmms()
    server.end(signal.SIGTERM)
    assert "berth database move" in refusal(server, "--database", url)

    assert run_cli(*move[:-1], postgres.shared().url("absent")).returncode == 1 and (server.data / "berth.db").exists()
    # This try fails part of the way through, in a database that has got its tables for an installation that is gone.
    earlier = on(own_server(name="earlier"), url).start(ready=False)
    earlier.wipe_out()
    assert b"another installation" in run_cli(*move).stderr
    earlier.sql("DELETE FROM installation")
    assert b"duplicate key" in run_cli(*move).stderr and earlier.sql("SELECT * FROM sandboxes") == []
    assert "cut short" in refusal(server, "--database", url)

    url = move[-1] = on(server, postgres.shared().new_database()).database
    assert run_cli(*move).returncode == 0
    assert b"holds this installation already" in run_cli(*move).stderr
    assert b"out of date" in run_cli(*move[:-1], postgres.shared().new_database()).stderr
    assert "--database" in refusal(server)
    assert "the database is empty" in refusal(server, "--database", postgres.shared().new_database())

    (server.data / "berth.db.moved").rename(server.data / "berth.db")
    assert "another installation's" in refusal(server)
    (server.data / "berth.db").unlink()

    server.start()
    assert server.vmms() == vmms
    belongings.check(server)


@pytest.mark.parametrize("engine", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def test_a_backup_made_as_the_manual_says_restores_everything(own_server, scratch, engine):
    cluster = postgres.shared()
    server = on(own_server(), cluster.new_database() if engine == "postgresql" else None).start()
    belongings = Belongings(server)
    server.ok("down")
    server.process.wait(60)
    subprocess.run(["cp", "-a", "--sparse=always", server.data, scratch / "backup"], check=True)
    if server.database:
        subprocess.run([cluster.programs / "pg_dump", "-Fc", "-f", scratch / "dump", server.database], check=True)
    shutil.rmtree(server.data)

    subprocess.run(["cp", "-a", scratch / "backup", server.data], check=True)
    if server.database:
        server.database = cluster.new_database()
        subprocess.run(
            [cluster.programs / "pg_restore", "--no-owner", "-d", server.database, scratch / "dump"], check=True
        )
    belongings.check(server.start())


def test_a_database_serves_one_installation_and_its_password_is_never_shown(own_server, scratch):
    url = postgres.shared().new_database()
    first, second = on(own_server(), url).start(), own_server(name="second")
    sandbox = first.api.create()
    second.data.mkdir()
    shutil.copy(first.data / "installation", second.data)
    assert "another Berth server" in refusal(second, "--database", url)
    (second.data / "installation").unlink()
    first.end(signal.SIGTERM)
    assert "another installation's" in refusal(second, "--database", url)
    for wrong, cause in (
        ("mysql://u:hunter2@localhost/x", "postgresql://"),
        ("postgresql://u:hunter2%zz@localhost/x", "not valid"),
        (f"postgresql://u:hunter2@/x?host={scratch}", "out of reach"),
    ):
        said = refusal(second, "--database", wrong)
        assert cause in said and "hunter2" not in said
    assert not second.mounts()
    assert first.start() and sandbox.sh("echo on") == "on"


@pytest.mark.slow
def test_an_outage_gives_retryable_errors_and_stops_nothing(cluster, own_server):
    server = on(own_server(), cluster.new_database()).start()
    api = server.api
    work = Workload(api.create())
    cluster.crash()
    cluster.start()
    _, stream = work.sandbox.start("until [ -e go ]; do sleep 0.1; done; echo through")
    forks = [api.call("POST", f"{work.sandbox.path}:fork")["operation_id"] for _ in range(3)]

    cluster.crash()
    for method, path, body in (("GET", work.sandbox.path, None), ("POST", "/v1/sandboxes", {})):
        reply = api.request(method, path, body)
        assert (reply.status, reply.json["retryable"], reply.details) == (503, True, {"reason": "database_unavailable"})
    assert server.answers("/healthz")
    cluster.start()

    eventually(lambda: api.request("GET", work.sandbox.path).status == 200)
    outcomes = [api.await_operation(fork) for fork in forks]
    assert [outcome["state"] for outcome in outcomes] == ["succeeded"] * 3
    assert len(api.sandboxes()) == len(server.vmms()) == 4
    work.sandbox.sh("touch go")
    assert b"through" in b"".join(event["data"] for event in stream)
    # Before the parent is checked again, since it may have counted further than its child.
    Workload(Sandbox(api, outcomes[0]["result"]["sandbox_ids"][0]), like=work).check()
    work.check()

    # As after a failover to a standby that was behind. The server is held, so that it writes nothing in between.
    server.process.send_signal(signal.SIGSTOP)
    cluster.crash()
    cluster.start()
    server.sql("UPDATE last_commit SET mark = 'older'")
    server.process.send_signal(signal.SIGCONT)
    with contextlib.suppress(OSError):
        api.request("POST", "/v1/volumes", {"size_mib": 64})
    assert server.process.wait(60) == 1 and "has lost commits" in server.log.read_text() and len(server.vmms()) == 4


class Relay:
    """Stands between the server and PostgreSQL. Once, it breaks the link at the commit that follows a mark."""

    def __init__(self, target, directory):
        self.target, self.listener = str(target), socket.socket(socket.AF_UNIX)
        self.listener.bind(str(directory / target.name))
        self.listener.listen()
        self.mark, self.delivers = None, False
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            for _ in range(100):
                threading.Thread(target=self.relay, args=[self.listener.accept()[0]], daemon=True).start()

    def relay(self, client):
        with contextlib.suppress(OSError), client, socket.socket(socket.AF_UNIX) as database:
            database.connect(self.target)
            marked, commit = False, None
            while ready := select.select([client, database], [], [], 600)[0]:
                if not (data := ready[0].recv(1 << 20)):
                    return
                if ready[0] is database:
                    client.sendall(data)
                    continue
                marked = marked or (self.mark and self.mark in data)
                # The server prepares the statement, and then names it.
                if prepared := re.search(rb"(s\d+\0)COMMIT\0", data):
                    commit = b"\0" + prepared[1]
                elif marked and commit and commit in data:
                    self.mark = None
                    if self.delivers:
                        database.sendall(data)
                        database.recv(1000)
                    return
                database.sendall(data)


@pytest.mark.slow
@pytest.mark.parametrize("arrives", [True, False])
def test_a_commit_whose_answer_is_lost_costs_no_sandbox(own_server, scratch, arrives):
    cluster = postgres.shared()
    relay = Relay(cluster.socket, scratch)
    with relay.listener:
        server = on(own_server(), cluster.new_database().replace(str(cluster.directory), str(scratch))).start()
        work = Workload(server.api.create())
        # The commit that moves the sandbox from its VM to its snapshot.
        relay.mark, relay.delivers = b'"saved":"snap_', arrives
        work.sandbox.do("suspend")
        assert relay.mark is None and "lost during a commit" in server.log.read_text()
        assert len(server.stored("snapshots")) == 1 and not server.vmms()
        work.sandbox.do("wake")
        work.check()
        relay.mark = b'"state":"stopped"'
        work.sandbox.do("stop")
        assert relay.mark is None and work.sandbox.state == "stopped"
