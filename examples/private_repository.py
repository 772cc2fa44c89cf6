#!/usr/bin/env python3
"""Clones a private repository into a sandbox that never sees the token, and can reach no other host.

Usage: GIT_TOKEN=TOKEN private_repository.py https://HOST/OWNER/NAME.git

This needs the Python SDK: see docs/python.md.
"""

import os
import secrets
import sys
from urllib.parse import urlsplit

from berth import Client, NetworkPolicy

# $TOKEN is a placeholder. The gateway puts the real one in, on the way to this host alone.
SCRIPT = """set -e
echo "the sandbox's token: $TOKEN"
git clone --quiet "https://x-access-token:$TOKEN@$1" project
ls project
"""


def main(url: str, token: str) -> int:
    where = urlsplit(url)
    name = f"git-{secrets.token_hex(4)}"
    policy: NetworkPolicy = {
        "egress": {"default_action": "deny", "allow": [{"domain": where.hostname or "", "port": where.port or 443}]}
    }
    with Client() as client:
        secret = client.secrets.create(name, token, hosts=[where.netloc])
        try:
            with client.create(network_policy=policy, secrets={"TOKEN": name}) as sandbox:
                done = sandbox.run(["sh", "-c", SCRIPT, "sh", where.netloc + where.path], timeout=300)
        finally:
            client.secrets.delete(secret.id)
    print(done.stdout, end="")
    print(done.stderr, end="", file=sys.stderr)
    return done.exit_code


if __name__ == "__main__":
    if len(sys.argv) != 2 or "GIT_TOKEN" not in os.environ:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1], os.environ["GIT_TOKEN"]))
