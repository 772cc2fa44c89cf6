"""Requests that Schemathesis makes up from /openapi.json, in a network namespace with no way out."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from client import Api
from lab import Namespace

from server import build_template

pytestmark = pytest.mark.host

# It would end the server, and streams do not end.
LEFT_OUT = ("shutDown", "streamSandboxStats", "streamSandboxOperations")

# These get made-up ids, since they would take from the others the sandbox, the volume and the key that they work with.
HARMFUL = "^(delete|revoke|pause|suspend|stop|kill|fork|rollback|checkpoint|updateSandbox|setSandboxTimeout|updateOrg)"

HOOKS = """
import schemathesis
schemathesis.serializer.alias("application/x-tar", "application/octet-stream")
"""

CONFIG = """
hooks = "hooks.py"

[parameters]
{known}

[[operations]]
include-operation-id-regex = "{harmful}"
parameters = {{ {unknown} }}
"""


def test_no_request_gets_a_5xx_or_a_reply_that_breaks_the_schema(own_server, scratch):
    build_template()
    space = Namespace()
    space.ip("link set lo up")
    with space.entered():
        server = own_server("--memory-overcommit", "1000", "--max-vcpu", "1", "--max-memory-mib", "512")
        operator = server.start().api
        # So that made-up creates and pools are refused by a quota, and not by a full host.
        operator.call("PATCH", "/admin/api/v1/orgs/default", {"quota": {"sandboxes": 4, "storage_mib": 100_000}})
        key = operator.call("POST", "/admin/api/v1/orgs/default/api-keys", {"name": "fuzz", "role": "operator"})
        api = Api(operator.url, key["secret"])
        sandbox = api.create()
        known = {
            "sandbox_id": sandbox.id,
            "snapshot_id": sandbox.snapshot("disk"),
            "volume_id": api.call("POST", "/v1/volumes", {"size_mib": 64})["volume_id"],
            "secret_id": api.call("POST", "/v1/secrets", {"name": "a", "value": "a value", "hosts": ["a.test"]})["id"],
            "operation_id": sandbox.do("wake")["id"],
            "node_id": "local",
            "key_id": key["api_key"]["id"],
        }
        unknown = {name: value[:-12] + "0" * 12 for name, value in known.items()}
        known["port"] = 8000
        settings = CONFIG.format(
            known="\n".join(f'"path.{name}" = "{value}"' for name, value in known.items()),
            unknown=", ".join(f'"path.{name}" = "{value}"' for name, value in unknown.items()),
            harmful=HARMFUL,
        )
        (scratch / "hooks.py").write_text(HOOKS)
        (scratch / "schemathesis.toml").write_text(settings)
        command = [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{api.url}/openapi.json", "--no-color"),
            "--checks=not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance",
            *(f"--exclude-operation-id={name}" for name in LEFT_OUT),
            *("--header", f"Authorization: Bearer {api.key}", "--request-timeout=120", "--suppress-health-check=all"),
            f"--max-examples={os.environ.get('SCHEMATHESIS_EXAMPLES', '5')}",
            f"--seed={os.environ.get('SCHEMATHESIS_SEED', '1')}",
            f"--phases={os.environ.get('SCHEMATHESIS_PHASES', 'fuzzing')}",
        ]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        print(done.stdout, done.stderr)
        assert done.returncode == 0
        assert sandbox.sh("echo alive", user="root") == "alive"
        assert " error " not in server.log.read_text()
        server.wipe_out()
