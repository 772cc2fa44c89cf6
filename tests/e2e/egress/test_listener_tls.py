"""The API's own TLS. It is here for the namespace that stands for another host."""

import base64
import signal
import socket
import ssl
import subprocess

import pytest
from client import eventually
from lab import HOST
from websockets.sync.client import connect

from server import run_cli

pytestmark = pytest.mark.host


@pytest.fixture
def certificate(scratch):
    files = ["-keyout", scratch / "key.pem", "-out", scratch / "cert.pem"]
    subject = ["-subj", "/CN=api", "-addext", f"subjectAltName=IP:{HOST}"]
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", *files, *subject], check=True)
    return scratch / "cert.pem", scratch / "key.pem"


def health(server, authority=None):
    host, port = server.listen.split(":")
    with socket.create_connection((host, int(port)), 30) as plain:
        peer = (
            ssl.create_default_context(cafile=authority).wrap_socket(plain, server_hostname=host)
            if authority
            else plain
        )
        with peer:
            peer.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
            return peer.makefile("rb").read()


def test_other_hosts_need_tls_with_the_operators_certificate_or_a_made_one(lab, server, certificate):
    server.flags += ["--tls"]
    server.restart(signal.SIGTERM)
    made = server.data / "tls-ca.pem"
    first = made.read_text()
    server.restart(signal.SIGTERM)
    assert made.read_text() == first and health(server).endswith(b"ok")
    with lab.outside.entered():
        assert health(server, made).endswith(b"ok") and b"takes https" in health(server)

    server.flags += ["--tls-cert", certificate[0], "--tls-key", certificate[1]]
    server.restart(signal.SIGTERM)
    with lab.outside.entered():
        assert health(server, certificate[0]).endswith(b"ok")
    server.come_to_rest()
    before = server.descriptors()
    for junk in (b"\x16", b"\x16\x03\x01\xff\xff", b"\x16" + bytes(100_000)):
        with socket.create_connection(server.listen.split(":"), 30) as peer:
            peer.sendall(junk)
    eventually(lambda: server.descriptors() <= before)

    session = server.api.create().command("echo over tls")
    url = f"wss://{server.listen}/v1/sessions/{session['session_id']}/attach"
    headers = {"Authorization": f"Bearer {session['attach']['token']}"}
    with connect(url, ssl=ssl.create_default_context(cafile=certificate[0]), additional_headers=headers) as attachment:
        assert any(base64.b64encode(b"over tls\n").decode() in message for message in attachment)


@pytest.mark.parametrize(
    ("name", "cause"), [("missing.pem", "read the certificate in"), ("cert.pem", "certificate's key")]
)
def test_a_bad_certificate_is_named_and_nothing_is_left(scratch, certificate, name, cause):
    done = run_cli("serve", "--data-dir", scratch / "data", "--listen", "127.0.0.1:0", "--tls-cert", scratch / name)
    assert done.returncode == 1 and cause in done.stderr.decode() and not (scratch / "data/pool").is_mount()
