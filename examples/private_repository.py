#!/usr/bin/env python3
"""Clones a private repository into a sandbox that never sees the token, and can reach no other host.

Usage: GIT_TOKEN=TOKEN private_repository.py https://HOST/OWNER/NAME.git
"""

import os
import secrets
import sys
from urllib.parse import urlsplit

from berth_client import Sandbox, call

# $TOKEN is a placeholder. The gateway puts the real one in, on the way to this host alone.
SCRIPT = """set -e
echo "the sandbox's token: $TOKEN"
git clone --quiet "https://x-access-token:$TOKEN@$1" project
ls project
"""


def main(url: str, token: str) -> int:
    where = urlsplit(url)
    name = f"git-{secrets.token_hex(4)}"
    secret = call("POST", "/secrets", {"name": name, "value": token, "hosts": [where.netloc]})
    policy = {"egress": {"default_action": "deny", "allow": [{"domain": where.hostname, "port": where.port or 443}]}}
    try:
        with Sandbox.create(network_policy=policy, secrets={"TOKEN": name}) as sandbox:
            code, output = sandbox.run(SCRIPT, where.netloc + where.path)
    finally:
        call("DELETE", f"/secrets/{secret['id']}")
    print(output, end="")
    return code


if __name__ == "__main__":
    if len(sys.argv) != 2 or "GIT_TOKEN" not in os.environ:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1], os.environ["GIT_TOKEN"]))
