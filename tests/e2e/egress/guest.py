"""A sandbox with the probe in it, and the parts of policies."""

import ast
import base64
import contextlib
import io
import ipaddress
import textwrap
import zipfile
from pathlib import Path

import hpack
from client import Sandbox, eventually

MOCK_ROOT = "/mock.pem"


class Reply(dict):
    __getattr__ = dict.get


def with_replies(value):
    if isinstance(value, list | tuple):
        return type(value)(map(with_replies, value))
    return Reply(value) if isinstance(value, dict) else value


def to(host, *ports, protocol=None):
    """A destination."""
    kind = "wildcard_domain" if host.startswith("*") else "domain"
    with contextlib.suppress(ValueError):
        ipaddress.ip_network(host)
        kind = "cidr" if "/" in host else "ip"
    return {kind: host} | ({"ports": list(ports)} if ports else {}) | ({"protocol": protocol} if protocol else {})


def policy(*allow, deny=(), default="deny", exempt=(), rules=(), **more):
    allow, deny, exempt = (
        [to(item) if isinstance(item, str) else item for item in items] for items in (allow, deny, exempt)
    )
    egress = {"default_action": default, "allow": allow, "deny": deny}
    return {"egress": egress, "tls_interception_exemptions": exempt, "network_credential_rules": list(rules)} | more


def binding(secret, host="a.test", header="Authorization", format="Bearer {}", methods=None, rule_id="rule", **where):
    """A credential rule."""
    bindings = [{"header_name": header, "secret": secret, "format": format}]
    rule = {"rule_id": rule_id, "destination": {"exact_host": host} | where, "credential_header_bindings": bindings}
    return rule | ({"supported_http_methods": methods} if methods else {})


def audit(api, **filters):
    """Oldest first."""
    query = "&".join(f"{name}={value}" for name, value in filters.items())
    records, cursor = [], ""
    while cursor is not None:
        page = api.get(f"/v1/audit?limit=1000&{query}" + (cursor and f"&cursor={cursor}"))
        records, cursor = records + page["data"], page["next_cursor"]
    return [Reply(record) for record in reversed(records)]


def upload(sandbox, path, content):
    sandbox.put(path, content, "&user=root")


def make_probe_snapshot(api, mock_root):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.write(Path(__file__).with_name("probe.py"), "__main__.py")
        for source in Path(hpack.__file__).parent.glob("*.py"):
            files.write(source, f"hpack/{source.name}")
    # A sandbox from its snapshot gets no more of the network by default than it has.
    sandbox = api.create_e2b(timeout=3600)
    upload(sandbox, "/probe.zip", archive.getvalue())
    upload(sandbox, MOCK_ROOT, mock_root.read_bytes())
    _, stream = sandbox.start(["python3", "/probe.zip"], user="root")
    stream.until("stdout")
    stream.close()
    snapshot = sandbox.snapshot()
    sandbox.delete()
    return snapshot


class Guest(Sandbox):
    """Calling it runs Python among the helpers of probe.py, and `guest.probe.NAME(...)` calls one of those."""

    def __call__(self, code):
        line = base64.b64encode(f"{textwrap.dedent(code)!r}\n".encode()).decode()
        answer = self.sh("exec 3<>/dev/tcp/127.0.0.1/7000; cat >&3; exec cat <&3", stdin_base64=line)
        kind, value = ast.literal_eval(answer)
        assert kind == "value", value
        return with_replies(value)

    @property
    def probe(self):
        guest = self

        class Helpers:
            def __getattr__(self, name):
                return lambda *arguments, **keywords: guest(f"{name}(*{arguments!r}, **{keywords!r})")

        return Helpers()

    def fetch(self, *arguments, **keywords):
        return self.probe.fetch(*arguments, **keywords)

    def status(self, *arguments, **keywords):
        """0 if there was no reply."""
        return self.fetch(*arguments, **keywords).status

    def set_policy(self, new):
        self.patch(network_policy={"mode": "set", "policy": new})

    def fork(self, count=1):
        return [Guest(self.api, child.id) for child in super().fork(count)]

    def placeholder(self, variable):
        return self.sh(f"echo ${variable}")

    def audit(self, at_least=0, **filters):
        def records():
            return audit(self.api, sandbox_id=self.id, **filters)

        eventually(lambda: sum(record.count for record in records()) >= at_least)
        return records()
