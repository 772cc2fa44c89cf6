"""How a client finds its server and its key."""

import json
import socket

import berth
import pytest

from server import run_cli


def key_name(**options):
    with berth.Client(**options) as client:
        return client.me().api_key.name


def test_the_order_of_the_sources(server, tenant, tmp_path, monkeypatch):
    acme, operator = tenant(), server.api.get("/v1/me")["api_key"]["name"]
    with pytest.raises(berth.ConfigurationError, match=r"no server is running in .*usual"):
        berth.Client()
    (tmp_path / "host.toml").write_bytes(f'\ufeffdata_dir = "{server.data}"\r\n'.encode())
    assert key_name() == operator

    env = {"XDG_CONFIG_HOME": str(tmp_path / "config")}
    assert run_cli("login", server.api.url, env=env, input=acme.key("member").key.encode()).returncode == 0
    assert key_name() == key_name(url=server.api.url + "/") == "member"
    assert key_name(data_dir=server.data) == operator
    with pytest.raises(berth.ConfigurationError, match="set BERTH_TOKEN to an API key of"):
        berth.Client(server.api.url.replace("127.0.0.1", "localhost"))

    monkeypatch.setenv("BERTH_DATA_DIR", str(server.data))
    assert key_name() == operator
    monkeypatch.setenv("BERTH_TOKEN", acme.admin.key + "\r\n")
    assert key_name() == "admin"
    monkeypatch.setenv("BERTH_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("BERTH_URL", server.api.url)
    assert key_name() == "admin" and key_name(token=server.api.key) == operator


def test_the_record_of_a_server_that_has_ended_is_not_believed(tmp_path):
    (tmp_path / "server.lock").write_text(json.dumps({"pid": 1, "url": "http://127.0.0.1:1"}))
    (tmp_path / "admin.token").write_text("key")
    with pytest.raises(berth.ConfigurationError, match="no server is running"):
        berth.Client(data_dir=tmp_path)


def test_wrong_settings_are_named(tmp_path, monkeypatch):
    for options, message in [
        ({"url": "example.com", "token": "key"}, "http or https URL"),
        ({"url": "https://example.com", "token": "a\nb"}, "characters that no key has"),
        (
            {"url": "https://example.com", "token": "key", "ca_file": tmp_path / "absent"},
            "cannot read the certificates",
        ),
    ]:
        with pytest.raises(berth.ConfigurationError, match=message):
            berth.Client(**options)
    (tmp_path / "config/berth").mkdir(parents=True)
    (tmp_path / "config/berth/login.json").write_text('{"format": 2, "url": "https://example.com", "key": "key"}')
    with pytest.raises(berth.ConfigurationError, match="from a newer Berth"):
        berth.Client()
    monkeypatch.setenv("BERTH_ALLOW_PLAIN_HTTP", "yes")
    with pytest.raises(berth.ConfigurationError, match="BERTH_ALLOW_PLAIN_HTTP must be"):
        berth.Client()


def test_plain_http_off_loopback_needs_consent(monkeypatch):
    """Making a client sends nothing."""
    for host in ("example.com", "192.0.2.1", "127.0.0.1.example.com", "localhost@example.com"):
        with pytest.raises(berth.ConfigurationError, match="unencrypted"):
            berth.Client(f"http://{host}", "key")
    for host in ("localhost", "127.0.0.2:8080", "[::1]", "0.0.0.0"):
        assert berth.Client(f"http://{host}", "key").url == f"http://{host}"
    assert berth.Client("http://example.com", "key", allow_plain_http=True).url == "http://example.com"
    monkeypatch.setenv("BERTH_ALLOW_PLAIN_HTTP", "true")
    assert berth.Client("http://example.com", "key").url == "http://example.com"
    with pytest.raises(berth.ConfigurationError, match="unencrypted"):
        berth.Client("http://example.com", "key", allow_plain_http=False)


def test_a_wrong_address_fails_at_once_and_plain_http_avoids_proxies(connect, api, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(berth.ConnectionFailedError, match=f"cannot reach {nowhere}"):
            connect(nowhere, "key", retry_timeout=3600).me()
        monkeypatch.setenv("http_proxy", nowhere)
        monkeypatch.setenv("no_proxy", "")
        assert connect(api.url, api.key).me().org.name == "default"


@pytest.mark.slow
def test_tls(server, connect, monkeypatch):
    server.restart_with(*server.flags, "--tls")
    url, authority = server.api.url.replace("http:", "https:"), server.data / "tls-ca.pem"
    monkeypatch.setenv("no_proxy", "*")
    with pytest.raises(berth.ConnectionFailedError, match="CERTIFICATE_VERIFY_FAILED"):
        connect(url, server.api.key).me()
    with connect(url, server.api.key, ca_file=authority).create() as box:
        process = box.spawn(["head", "-n1"], stdin=True)
        process.write("over TLS\n")
        assert process.wait().stdout == "over TLS\n"
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    assert connect(url, server.api.key).me().org.name == "default"
