"""HTTP, WebSocket and TCP into a guest."""

import http.client
import json
import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from client import SLOWDOWN, eventually
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

# All on loopback. 8000 describes each request, or sends the bytes of `?raw=HEX`. 7000 echoes, and counts at the end.
SERVERS = rb"""
import base64, hashlib, http.server, json, socket, socketserver, threading
class Web(http.server.BaseHTTPRequestHandler):
    def __getattr__(self, name):
        return self.answer
    def answer(self):
        if "?raw=" in self.path:
            return self.wfile.write(bytes.fromhex(self.path.split("=")[1]))
        seen = json.dumps({"method": self.command, "path": self.path, "headers": dict(self.headers)}).encode()
        if key := self.headers["Sec-WebSocket-Key"]:
            accept = base64.b64encode(hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest())
            self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: "
                             + accept + b"\r\n\r\n\x81\x7e" + len(seen).to_bytes(2) + seen)
            while (head := self.rfile.read(6))[:1] == b"\x81":
                text = bytes(byte ^ head[2 + i % 4] for i, byte in enumerate(self.rfile.read(head[1] & 127)))
                self.wfile.write(bytes([0x81, len(text)]) + text)
            return self.wfile.write(b"\x88\x00")
        self.wfile.write(b"HTTP/1.0 200 OK\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nSeen: " + seen + b"\r\n\r\n")
        left = int(self.headers["Content-Length"] or 0)
        while left and (part := self.rfile.read1(left)):
            left -= self.wfile.write(part)
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        count = 0
        while part := self.request.recv(65536):
            self.request.sendall(part)
            count += len(part)
        self.request.sendall(b"=%d" % count)
class Six(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6
socketserver.TCPServer.request_queue_size = 64
for server in [socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Web), Six(("::1", 7000), Echo)]:
    threading.Thread(target=server.serve_forever).start()
print("listening", flush=True)
"""


def serving(api, **more):
    sandbox = api.create(**more)
    _, stream = sandbox.start(["python3", "-c", SERVERS.decode()])
    stream.until("stdout")
    stream.close()
    return sandbox


@pytest.fixture
def sandbox(api):
    return serving(api)


def seen(reply):
    assert reply.status == 200, reply.body
    return json.loads(reply.headers["Seen"])


def through(api, session, rest="/", method="GET", body=None, **headers):
    headers.setdefault("Authorization", f"Bearer {session['attach']['token']}")
    return api.request(method, session["attach"]["url"] + rest, body, headers)


def by_name(sandbox, port=8000, token=None, path="/"):
    return sandbox.api.request(
        "GET", path, headers={"Host": sandbox.host(port), "Authorization": token and f"Bearer {token}"}
    )


def raw(content):
    return f"?raw={content.hex()}"


def test_a_session_passes_any_request_on_without_berths_tokens(api, sandbox):
    session = sandbox.session("port", port=8000, protocol="http")
    token = session["attach"]["token"]
    reply = through(api, session, "/a%2Fb/{c}?q=[1]|2&token=mine", "PROPFIND", Custom="kept")
    request = seen(reply)
    assert (request["method"], request["path"]) == ("PROPFIND", "/a%2Fb/{c}?q=[1]|2&token=mine")
    assert request["headers"]["custom"] == "kept" and token not in str(request)
    assert (
        reply.headers.get_all("Set-Cookie") == ["a=1", "b=2"] and "sandbox" in reply.headers["Content-Security-Policy"]
    )
    own = seen(through(api, session, "", Authorization="Bearer the-apps", **{"X-Berth-Token": token}))
    assert own["headers"]["authorization"] == "Bearer the-apps" and token not in str(own) and own["path"] == "/"

    with api.websocket(session["attach"]["url"] + "/chat", subprotocols=[token]) as chat:
        assert token not in chat.recv(60 * SLOWDOWN)
        chat.send("hello")
        assert chat.recv(60 * SLOWDOWN) == "hello"
        api.call("DELETE", f"{sandbox.path}/sessions/{session['id']}")
        with pytest.raises(ConnectionClosed):
            chat.recv(60 * SLOWDOWN)
    assert through(api, session).status == through(api, session, Authorization=f"Bearer {api.key}").status == 401
    closed = through(api, sandbox.session("port", port=9, protocol="http"))
    assert (closed.status, closed.json["error"]["code"]) == (502, "upstream_error")


def test_a_body_streams_both_ways_at_once(api, sandbox):
    session, content = sandbox.session("port", port=8000)["attach"], os.urandom(24 << 20)
    connection = http.client.HTTPConnection(urlsplit(api.url).netloc, timeout=120 * SLOWDOWN)
    connection.request(
        "POST", session["url"], None, {"X-Berth-Token": session["token"], "Content-Length": len(content)}
    )
    with ThreadPoolExecutor(1) as thread:
        thread.submit(connection.sock.sendall, content)
        assert connection.getresponse().read() == content


def test_a_guest_cannot_answer_the_next_request_or_pass_off_half_a_reply(api, sandbox):
    session = sandbox.session("port", port=8000)
    forged = b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged"
    connection = http.client.HTTPConnection(urlsplit(api.url).netloc)
    connection.request(
        "GET", session["attach"]["url"] + raw(forged * 2), None, {"X-Berth-Token": session["attach"]["token"]}
    )
    assert connection.getresponse().read() == b"forged"
    connection.request("GET", "/healthz")
    assert connection.getresponse().read() == b"ok"
    for nonsense in [b"", b"SSH-2.0\r\n\r\n", b"HTTP/1.1 101 Switching\r\n\r\n", b"HTTP/1.1 100 More\r\n\r\n" * 20]:
        assert through(api, session, raw(nonsense)).status == 502
    with pytest.raises(http.client.IncompleteRead):
        through(api, session, raw(forged[:-1]))


def test_a_host_name_is_private_until_it_is_made_public(server, api, sandbox):
    other = api.create()
    assert by_name(sandbox).status == by_name(sandbox, token="e2b_" + "0" * 40).status == 401
    request = seen(by_name(sandbox, token=api.key, path="/v1/sandboxes"))
    assert request["path"] == "/v1/sandboxes" and api.key not in str(request)
    assert request["headers"]["Host"] == sandbox.host(8000)
    for owner, port, status in [(sandbox, 8000, 200), (sandbox, 8001, 401), (other, 8000, 401)]:
        assert by_name(sandbox, token=owner.session("port", port=port)["attach"]["token"]).status == status

    url = server.ok("port", "open", sandbox.id, 8000, "--public")
    assert url == f"http://{sandbox.host(8000)}:{urlsplit(server.environment['BERTH_URL']).port}/"
    assert by_name(sandbox).status == 200 and by_name(sandbox, 7000).status == by_name(sandbox.fork()[0]).status == 401
    with connect(url.replace("http", "ws"), sock=socket.create_connection(("127.0.0.1", urlsplit(url).port))) as chat:
        assert chat.recv(60)
        server.ok("port", "close", sandbox.id, 8000)
        with pytest.raises(ConnectionClosed):
            chat.recv(60)
    assert (by_name(sandbox).status, by_name(sandbox, token=api.key).status) == (401, 403)
    assert api.get(f"{sandbox.path}/ports")["exposures"][0]["desired_state"] == "closed"


@pytest.mark.smoke
def test_a_previews_link_works_once_and_its_cookie_only_for_that_ports_own_pages(server, api, sandbox):
    def host(port=8000):
        return sandbox.host(port).replace(".", "-preview.", 1)

    def visit(path="/", port=8000, method="GET", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return api.request(method, path, headers={"Host": host(port), "Authorization": None} | headers)

    previews = f"{sandbox.path}/ports/8000/previews"
    preview = api.call("POST", previews, {"path": "/a%20b?c=d"})
    assert preview["host"] == host() and visit(preview["target"], 7000).status == 401
    prefix, unspent = preview["target"].split("=")
    assert by_name(sandbox, token=unspent).status == visit(Cookie=f"berth_preview={unspent}").status == 401
    entry = visit(preview["target"])
    cookie, *attributes = entry.headers["Set-Cookie"].split("; ")
    assert (entry.status, entry.headers["Location"]) == (303, "/a%20b?c=d")
    assert attributes == ["Path=/", "HttpOnly", "SameSite=Lax"]
    assert visit(preview["target"]).status == visit(Cookie=cookie, Host=sandbox.host(8000)).status == 401
    assert visit(f"{prefix}={cookie.split('=')[1]}").status == visit(port=7000, Cookie=cookie).status == 401

    request = seen(visit(Cookie=f"a=1; {cookie}; b=2", Authorization="Bearer of the app"))
    assert request["headers"]["cookie"] == "a=1; b=2" and "Bearer of the app" in request["headers"].values()
    assert "dpt_" not in str(seen(visit(Cookie=f"berth_preview=from another sandbox; {cookie}")))
    forged = b"Set-Cookie: berth_preview=x\r\nSet-Cookie: =berth_preview=x\r\nSet-Cookie: a=1"
    forged += b"\r\ncache-control: max-age=600"
    reply = visit("/" + raw(b"HTTP/1.0 200 OK\r\n" + forged + b"\r\n\r\n"), Cookie=cookie)
    assert reply.headers.get_all("Set-Cookie") == ["a=1"] and reply.headers.get_all("Cache-Control") == ["no-store"]

    for status, headers in [
        (200, {"Sec_Fetch_Site": "same-origin", "method": "POST"}),
        (200, {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"}),
        (200, {"Origin": f"http://{host()}"}),
        (403, {"Sec_Fetch_Site": "same-site", "Sec_Fetch_Dest": "document", "method": "POST"}),
        (403, {"Sec_Fetch_Site": "same-site", "Sec_Fetch_Dest": "iframe"}),
        (403, {"Sec_Fetch_Site": "same-site", "Sec_Fetch_Dest": "script"}),
        (403, {"Origin": f"http://1{host()}"}),
        (403, {"Service_Worker": "script"}),
    ]:
        assert visit(Cookie=cookie, **headers).status == status, headers
    api.call("DELETE", f"{sandbox.path}/sessions/{preview['session_id']}")
    # A public port's pages must not get into the origin to which links are sent.
    server.ok("port", "open", sandbox.id, 8000, "--public")
    assert visit(Cookie=cookie).status == visit().status == 401

    for path in ["//example.com", "/\\example.com", "https://example.com", "/a\r\nb: c", "/\t/example.com"]:
        assert api.request("POST", previews, {"path": path}).status == 400, path
    link = urlsplit(server.ok("port", "preview", sandbox.id, 8000))
    assert link.hostname == host()
    secure = visit(f"{link.path}?{link.query}", X_Forwarded_Proto="https").headers["Set-Cookie"]
    assert secure.startswith("__Host-") and secure.endswith("; Secure")
    for cookie, status in [(secure.split(";")[0], 200), (secure.split(";")[0].removeprefix("__Host-"), 401)]:
        assert visit(Cookie=cookie, X_Forwarded_Proto="https").status == status
    server.ok("port", "close", sandbox.id, 8000)
    assert api.request("POST", previews).status == 409


def test_tcp_by_session_and_by_forward(server, api, sandbox):
    session = sandbox.session("port", port=7000, protocol="tcp")["attach"]
    with api.websocket(session["url"], session["token"]) as tunnel:
        assert json.loads(tunnel.recv(60))["type"] == "attached"
        tunnel.send(b"\x00\xff")
        assert tunnel.recv(60) == b"\x00\xff"
    nobody = sandbox.session("port", port=9, protocol="tcp")["attach"]
    with pytest.raises(InvalidStatus, match="502"):
        api.websocket(nobody["url"], nobody["token"])

    def echo(size):
        content = os.urandom(size)
        with socket.create_connection(("127.0.0.1", port), 120) as client, ThreadPoolExecutor(1) as thread:
            answer = thread.submit(client.makefile("rb").read)
            client.sendall(content)
            client.shutdown(socket.SHUT_WR)
            return answer.result() == content + b"=%d" % size

    with server.spawn("forward", "--json", sandbox.id, "0:7000", stdout=subprocess.PIPE) as forward:
        try:
            port = int(json.loads(forward.stdout.readline())["address"].split(":")[1])
            with ThreadPoolExecutor(8) as threads:
                assert all(threads.map(echo, [0, 1, 8 << 20, *range(1000, 1020)]))
        finally:
            forward.terminate()


def test_traffic_keeps_a_sandbox_awake_and_wakes_it(api):
    sandbox = serving(api, idle_timeout="3s")
    session = sandbox.session("port", port=8000)["attach"]
    vm = sandbox.info()["updated_at"]
    with api.websocket(session["url"], session["token"]) as chat:
        chat.recv(60)
        for _ in range(12):
            time.sleep(0.5)
            chat.send("ping")
            assert chat.recv(60) == "ping"
        assert sandbox.info()["updated_at"] == vm
        sandbox.reach("suspended")
    assert by_name(sandbox).status == 401 and sandbox.state == "suspended"
    assert by_name(sandbox, token=api.key).status == 200
    eventually(lambda: sandbox.state == "suspended")


def test_a_guests_cookie_reaches_no_other_sandbox(api, sandbox):
    cookie = "a=domain=1; DOMAIN = berth.localhost; Path=/; HttpOnly"
    target = "/?raw=" + f"HTTP/1.1 200 OK\r\nSet-Cookie: {cookie}\r\nContent-Length: 0\r\n\r\n".encode().hex()
    by_name = api.request("GET", target, headers={"Host": sandbox.host(8000)})
    assert by_name.headers["Set-Cookie"] == "a=domain=1; Path=/; HttpOnly"
    session = sandbox.session("port", port=8000, protocol="http")
    by_session = through(api, session, target)
    assert by_session.headers["Set-Cookie"] == f"a=domain=1; Path={session['attach']['url']}; HttpOnly"


def test_a_server_that_is_bound_to_the_host_name_is_reached(api):
    sandbox = api.create()
    _, stream = sandbox.start('exec python3 -um http.server --bind "$(uname -n)" 8100')
    stream.until("stdout")
    assert through(api, sandbox.session("port", port=8100, protocol="http")).status == 200
