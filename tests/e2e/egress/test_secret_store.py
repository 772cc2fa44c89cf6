"""Storing and changing secrets, and the master key that seals them."""

import json
import signal
import uuid

import pytest
from internet import A
from test_secrets import URL, sent

from guest import binding, policy
from server import run_cli


def test_a_secret_gains_a_host_only_with_its_value_and_repeats_take_effect_once(api, store):
    secret = store(hosts=["A.test.", "*.b.test:8443"])
    assert secret.hosts == ["a.test", "*.b.test:8443"]
    assert api.request("PUT", secret.path, {"hosts": ["a.test", "evil.test"]}).details["field"] == "hosts"
    assert api.call("PUT", secret.path, {"hosts": ["a.test"]})["version"] == 1
    for _ in range(2):
        api.call("POST", "/admin/api/v1/master-key:rotate")
        assert (
            api.call("PUT", secret.path, {"hosts": ["b.test"], "value": "a new one"}, {"Idempotency-Key": secret.id})[
                "version"
            ]
            == 2
        )
    assert (
        api.request(
            "PUT", secret.path, {"hosts": ["b.test"], "value": "another"}, {"Idempotency-Key": secret.id}
        ).status
        == 409
    )


@pytest.mark.parametrize(
    "bad",
    [
        {"hosts": []},
        {"hosts": [A]},
        {"hosts": ["*"]},
        {"scope": "team"},
        {"scope": "/a/../b"},
        {"name": "a b"},
        {"name": str(uuid.UUID(int=1))},
        {"rate_limit": {"requests": 0, "per": "1s"}},
        {"host": "a.test"},
    ],
)
def test_a_bad_secret_is_refused_by_its_field(api, bad):
    refusal = api.request("POST", "/v1/secrets", {"name": "n", "value": "a value", "hosts": ["a.test"]} | bad)
    assert refusal.status in (400, 422) and refusal.details["field"].startswith(next(iter(bad)))


def test_the_master_key_rotates_and_a_server_does_not_start_without_it(server, launch, store, internet):
    secret, key_file = store(), server.data / "master.key"
    guest = launch(policy=policy("a.test", rules=[binding("token")]))
    old = key_file.read_text()
    assert server.cli("secret", "rekey").returncode == 0
    new = key_file.read_text()
    assert json.loads(old)["keys"][0]["base64"] not in new and key_file.stat().st_mode & 0o777 == 0o600
    server.end(signal.SIGTERM)
    for content, cause in [(None, "is missing"), ("{", "is damaged"), (old, "lacks the key")]:
        key_file.write_text(content) if content else key_file.unlink()
        refusal = run_cli(
            "serve", "--data-dir", server.data, "--listen", server.listen, *server.flags, env=server.consent
        )
        assert refusal.returncode == 1 and cause in refusal.stderr.decode()
    key_file.write_text(new)
    server.start()
    assert (guest.status(URL), sent(internet)) == (200, [[f"Bearer {secret.value}"]])
