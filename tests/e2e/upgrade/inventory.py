"""One of everything that a release stores, and the proof that a later one has all of it and can use it."""

import json
import subprocess

import postgres
from client import Sandbox, eventually, output
from images import tar_of
from tenants import Tenant
from workload import Workload

from guest import audit, binding, policy
from server import run_cli

ADMIN = "/admin/api/v1"
SECRET, E2B_SECRET, LITERAL = "sk-native-0123456789", "sk-e2b-0123456789", "a literal value"
VARIABLES = {"KEPT": "a kept variable", "GONE": "a deleted variable", "WAITING": "a command's variable"}
DOCKERFILE = "FROM base\nENV FLAVOUR=built\nCOPY file /copied\nRUN cat /proc/sys/kernel/random/uuid >/layer"

# What the API shows of each kind of row.
LISTS = [
    *(f"/v1/{kind}" for kind in ("me", "sandboxes", "snapshots", "volumes", "secrets", "templates/app")),
    *(f"{ADMIN}/{kind}" for kind in ("templates/app", "templates/app/builds", "egress-profiles", "orgs/acme/api-keys")),
    *("/v2/sandboxes", "/secrets", "/volumes"),
]


def differences(before, now, path=""):
    """Each value that has changed or gone. A later release may add members to an object."""
    if isinstance(before, dict) and isinstance(now, dict):
        return [one for name in before for one in differences(before[name], now.get(name, "gone"), f"{path} {name}")]
    if isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        return differences(dict(enumerate(before)), dict(enumerate(now)), path)
    if path.endswith(" sandboxID") and now.startswith(before):  # It may have gained its capability.
        return []
    return [] if before == now else [f"{path}: {before!r} became {now!r}"]


class Inventory:
    """Makes it all through `server`, which runs the release. Its gateways have to reach `internet`."""

    def __init__(self, server, internet, directory):
        self.server, self.internet, self.settings = server, internet, {"XDG_CONFIG_HOME": str(directory / "config")}
        self.store_keys()
        self.store_secrets_and_policies()
        self.store_template()
        self.store_volumes()
        self.store_sandboxes()
        self.pool = self.api.set_pool(1)["id"]
        self.listed, self.audited = self.lists(), audit(self.api)
        for name, of_pool in {"vcpu": 1, "memory_mib": 512, "storage_mib": 8192 + 512}.items():
            self.listed["/v1/me"]["org"]["usage"][name] += of_pool  # The release does not count it.

    def store_keys(self):
        self.tenant = Tenant(self.server.api, "acme", quota={"sandboxes": 30})
        self.api = self.tenant.admin
        self.scoped, self.reader = self.tenant.key(scope="/team"), self.tenant.key("read_only", expires_in="30d")
        self.revoked = self.tenant.key()
        self.api.call("DELETE", f"{self.tenant.path}/api-keys/{self.revoked.record['id']}")
        login = ["login", self.api.url]
        done = run_cli(*login, program=self.server.program, env=self.settings, input=self.scoped.key.encode())
        assert done.returncode == 0, done.stderr

    def store_secrets_and_policies(self):
        limits = {"hosts": ["a.test"], "headers": ["authorization"], "rate_limit": {"requests": 1000, "per": "1h"}}
        self.api.call("POST", "/v1/secrets", {"name": "token", "value": SECRET} | limits)
        self.maker = self.tenant.key()
        self.maker.call("POST", "/secrets", {"name": "other", "value": E2B_SECRET})
        self.api.call("PUT", f"{ADMIN}/egress-profiles/extra", {"allow": [{"domain": "b.test"}]})
        rule = binding("other", host="b.test")
        rule["credential_header_bindings"].append({"header_name": "X-Literal", "value": LITERAL})
        self.network = {
            "network_policy": policy("a.test", rules=[rule]),
            "egress_profiles": ["extra"],
            "secrets": {"TOKEN": "token"},
        }

    def store_template(self):
        self.context = self.api.upload(tar_of({"file": b"copied"}))
        service = {"start_command": "echo started >/tmp/service; sleep 9999", "ready_command": "cat /tmp/service"}
        self.build = self.api.build(
            "app", dockerfile=DOCKERFILE, context=self.context, publish_tags=["v1", "latest"], **service
        )
        self.api.call("PATCH", f"{ADMIN}/templates/app", {"network_policy": policy("b.test")})
        sandbox = self.api.create(template="app:v1")
        self.layer = sandbox.sh("cat /layer")
        sandbox.delete()

    def store_volumes(self):
        self.free, self.held = (self.api.call("POST", "/v1/volumes", {"size_mib": 64})["volume_id"] for _ in "12")
        writer = self.mounting(self.free)
        writer.sh("echo free >/v/file")
        writer.delete()
        self.writer = self.mounting(self.held)
        self.writer.sh("echo held >/v/file")
        self.writer.do("suspend")

    def store_sandboxes(self):
        self.live = {}
        for state, verb in {"running": "wake", "paused": "pause", "suspended": "suspend"}.items():
            sandbox = self.create(name=state, env={"STATE": state}, metadata={"k": "\u00fc'?"}, **self.network)
            self.live[state] = Workload(sandbox)
            self.live[state].write(state)
            self.check_network(sandbox)
            sandbox.do(verb)
        self.create(env={"GONE": VARIABLES["GONE"]}, **self.network).delete()
        self.stopped = self.create(self.scoped, env={"STATE": "stopped", "KEPT": VARIABLES["KEPT"]}, **self.network)
        self.stopped.sh("echo stopped >file")
        self.stopped.do("stop")

        running = self.live["running"]
        # While the server takes its stream for open, an idle deadline would move from one listing to the next.
        running.sandbox.patch(auto_lifecycle={"mode": "set", "policy": {}})
        self.full, self.at_snapshot = running.sandbox.snapshot(label="kept"), Workload(None, like=running)
        self.disk = running.sandbox.snapshot("disk")
        running.write("later")
        self.session = running.sandbox.command("echo first; until [ -e go ]; do sleep 0.2; done; echo second")
        stream = running.sandbox.attach(self.session)
        stream.until("stdout")
        stream.close()
        self.waiting = running.sandbox.command("echo -n $WAITING", env={"WAITING": VARIABLES["WAITING"]})
        self.port = running.sandbox.session("port", port=7000, protocol="tcp")["attach"]

        self.e2b = self.api.call("POST", "/v2/sandboxes", {"templateID": "base", "timeout": 3600})
        Sandbox(self.api, self.e2b["sandboxID"]).put("file", b"e2b")
        self.pausing = ("POST", f"{self.live['paused'].sandbox.path}:pause", None, {"Idempotency-Key": "once"})
        self.operation = self.api.await_operation(self.api.call(*self.pausing)["operation_id"])

    def create(self, api=None, **body):
        """It takes no periodic snapshots, which would change the lists."""
        return (api or self.api).create(snapshot_schedule={"enabled": False}, **body)

    def mounting(self, volume):
        return self.create(volume_mounts=[{"volume_id": volume, "mount": "/v", "permissions": "read_write"}])

    def lists(self):
        return {path: self.api.get(path) for path in LISTS} | {"ca": self.api.request("GET", "/v1/ca.pem").body}

    def check_network(self, sandbox):
        self.internet.take()
        hosts = 'https://a.test/ -H "Authorization: Bearer $TOKEN" --next https://b.test/ --next https://evil.test/'
        assert sandbox.exec(f"curl -sS {hosts}").stdout == b"okok"
        assert [(one.sni, one.all("authorization"), one.all("x-literal")) for one in self.internet.take()] == [
            ("a.test", [f"Bearer {SECRET}"], []),
            ("b.test", [f"Bearer {E2B_SECRET}"], [LITERAL]),
        ]

    def plain_values(self):
        """Those that can be read in the database's files, or in a dump of it."""
        url = self.server.database
        stored = subprocess.check_output([postgres.shared().programs / "pg_dump", url]) if url else self.server.dump()
        return {value for value in (LITERAL, *VARIABLES.values()) if value.encode() in stored}

    def check_records(self):
        """It changes nothing."""
        changed = differences(self.listed, self.lists())
        changed += differences(self.audited, audit(self.api)[: len(self.audited)], "audit")
        changed += differences(self.operation, self.api.await_operation(self.operation["id"]), "operation")
        assert not changed, "\n".join(changed)
        *lines, _ = self.api.stream("GET", f"{ADMIN}/templates/app/builds/{self.build['job_id']}/logs")
        assert [line["text"] for line in lines] == self.build["log"]

    def check_all(self):
        """Uses each thing, and uses it up."""
        self.check_records()
        assert not self.plain_values()
        self.check_keys()
        self.check_sandboxes()
        self.check_snapshots()
        self.check_volumes()
        self.check_template()
        self.check_pool()

    def check_keys(self):
        assert [sandbox.id for sandbox in self.scoped.sandboxes()] == [self.stopped.id]
        assert len(self.reader.sandboxes()) == self.tenant.usage["sandboxes"] == 6
        assert self.reader.request("POST", "/v1/sandboxes", {}).status == 403
        rule = {"url": "https://a.test", "network_policy": policy(rules=[binding("other")])}
        assert [key.request("POST", "/v1/network-policy:check", rule).status for key in (self.maker, self.scoped)] == [
            200,
            403,
        ]
        assert self.revoked.request("GET", "/v1/me").status == 401
        assert self.server.api.request("GET", self.stopped.path).status == 404
        settings = self.settings | self.server.consent
        assert [one["id"] for one in json.loads(run_cli("ls", "--json", env=settings).stdout)] == [self.stopped.id]
        assert self.tenant.operator.get(self.tenant.path)["quota"]["sandboxes"] == 30

    def check_sandboxes(self):
        assert self.api.call(*self.pausing)["operation_id"] == self.operation["id"]
        running = self.live["running"].sandbox
        with self.api.websocket(self.port["url"], self.port["token"]) as tunnel:
            assert json.loads(tunnel.recv(60))["type"] == "attached"
            assert tunnel.recv(60).split()[0].decode() == self.live["running"].identity[0]
        stream = running.attach(self.api.call("POST", f"{running.path}/sessions/{self.session['id']}:renew"))
        running.sh("touch go")
        assert output(stream) == b"first\nsecond\n"
        stream = running.attach(self.api.call("POST", f"{running.path}/sessions/{self.waiting['id']}:renew"))
        assert output(stream).decode() == VARIABLES["WAITING"]

        for state, work in self.live.items():
            assert work.sandbox.state == state
            work.sandbox.do("wake")
            work.check()
            assert work.sandbox.sh("echo $STATE") == state
            self.check_network(work.sandbox)
            # Its agent is still the release's, and today's server now saves it.
            child = Workload(work.sandbox.fork()[0], like=work)
            child.sandbox.do("suspend")
            child.sandbox.do("wake")
            child.check()
            child.sandbox.delete()
        self.stopped.do("start")
        assert self.stopped.sh("cat file; echo $STATE").split() == ["stopped"] * 2
        self.check_network(self.stopped)
        assert self.stopped.sh("echo $KEPT") == VARIABLES["KEPT"]

        def read_with(tokens):
            headers = {"E2b-Sandbox-Id": self.e2b["sandboxID"], "X-Access-Token": tokens["envdAccessToken"]}
            headers |= {"E2b-Sandbox-Port": "49983", "Authorization": None}
            return self.api.request("GET", "/files?path=file&username=user", headers=headers)

        # The release's token belongs to no key, so it cannot be told from that of a key which has been revoked.
        assert read_with(self.e2b).status == 401
        assert read_with(self.api.call("POST", f"/sandboxes/{self.e2b['sandboxID']}/connect", {})).body == b"e2b"

    def check_snapshots(self):
        copy = self.create(snapshot=self.full)
        Workload(copy, like=self.at_snapshot).check()
        assert copy.sh("echo $STATE") == "running"
        assert self.create(snapshot=self.disk).sh("cat notes") == "running"
        # The release's snapshots hold no policy, so they take their sandbox's.
        shown = self.api.get(f"/sandboxes/{self.api.create_e2b(templateID=self.full).id}")["network"]
        assert shown == {"allowPublicTraffic": False, "allowOut": ["a.test"], "denyOut": ["0.0.0.0/0"]}
        running = self.live["running"].sandbox
        running.do("rollback", snapshot_name="kept", auto_restart=True)
        Workload(running, like=self.at_snapshot).check()

    def check_volumes(self):
        assert self.mounting(self.free).sh("cat /v/file") == "free"
        assert self.api.request("DELETE", f"/v1/volumes/{self.held}").status == 409
        self.writer.do("wake")
        self.writer.sh("echo again >>/v/file")
        self.writer.delete()
        assert self.mounting(self.held).sh("cat /v/file").split() == ["held", "again"]

    def check_template(self):
        sandbox = self.create(template="app:v1")
        seen = sandbox.sh("cat /copied; echo; cat /layer /tmp/service; echo $FLAVOUR; curl -fsS https://b.test/")
        assert seen.split() == ["copied", self.layer, "started", "built", "ok"]
        assert sandbox.exec("curl -fsS https://a.test/").code != 0
        self.api.build("next", dockerfile="FROM app:v1\nCOPY file /again", context=self.context)
        assert self.create(template="next").sh("cat /layer /again").split() == [self.layer, "copied"]

    def check_pool(self):
        eventually(lambda: [pool["id"] for pool in self.api.pools() if pool["ready_slots"]] == [self.pool], 120)
        created = self.api.perform("POST", "/v1/sandboxes", {})
        assert created["result"]["controller_response"]["pooled"]
        assert Sandbox(self.api, created["target_id"]).sh("echo pooled") == "pooled"
