"""Off loopback, plain HTTP and emulation each take a setting."""

import json

import pytest
from lab import Namespace

from server import HAS_KVM, run_cli

KEY = "e2b_" + "0" * 40
without_kvm = pytest.mark.skipif(HAS_KVM, reason="it needs a host that has no KVM")


def refusal(server):
    assert server.launch().process.wait(120) != 0
    return server.log.read_text()


@pytest.fixture
def exposed(own_server):
    """It would listen on every address of a namespace that has only loopback."""
    with Namespace().entered():
        server = own_server()
        server.listen, server.variables = "0.0.0.0:0", {"BERTH_ALLOW_PLAIN_HTTP": "false", "BERTH_ACCELERATOR": "auto"}
        yield server


@pytest.mark.host
def test_a_listener_off_loopback_needs_tls_or_a_setting(exposed):
    assert "--allow-plain-http" in refusal(exposed)


@pytest.mark.host
@without_kvm
def test_a_server_off_loopback_emulates_only_if_asked(exposed):
    exposed.flags.append("--tls")
    assert "--accelerator emulated" in refusal(exposed)


@without_kvm
def test_a_server_that_has_used_kvm_does_not_fall_back(own_server):
    server = own_server("--accelerator", "auto")
    server.data.mkdir(0o700)
    (server.data / "kvm-probe-qemu.json").write_text(json.dumps({"host": "earlier", "failure": "", "at": 1}))
    assert "on KVM before" in refusal(server)


@pytest.mark.host
def test_no_command_sends_a_key_to_another_host_unencrypted(scratch):
    url, settings = "http://198.51.100.1:8080", {"XDG_CONFIG_HOME": str(scratch)}
    # It has no route, so nothing could be sent.
    with Namespace().entered():
        for done in (
            run_cli("login", url, input=KEY.encode(), env=settings),
            run_cli("ls", env={"BERTH_URL": url, "BERTH_TOKEN": KEY}),
        ):
            assert done.returncode != 0 and b"--allow-plain-http" in done.stderr
        allowed = run_cli("login", "--allow-plain-http", url, input=KEY.encode(), env=settings)
        assert b"unencrypted" not in allowed.stderr and b"198.51.100.1" in allowed.stderr
