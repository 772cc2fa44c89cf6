"""Mock hosts, which keep a record of all that reaches them. Every address of their namespace has every service."""

import base64
import contextlib
import http.client
import socket
import ssl
import threading
from dataclasses import dataclass, field

import h2.config
import h2.connection
import h2.errors
import h2.events
import h2.exceptions
import mock_dns
from certificates import Authority
from lab import RESOLVER

A, B, EVIL = "198.51.100.10", "198.51.100.11", "198.51.100.66"
ROGUE_RESOLVER = "198.51.100.54"


@dataclass
class Request:
    address: str
    port: int
    sni: str | None
    version: str
    method: str
    target: str
    headers: list
    body: bytes = b""
    trailers: list = field(default_factory=list)
    complete: bool = False
    socket: object = None
    reader: object = None

    def all(self, name):
        return [value for key, value in self.headers if key.lower() == name]

    def __getitem__(self, name):
        (value,) = self.all(name)
        return value


def response(body=b"ok", status=200, headers=None):
    lines = "".join(f"{name}: {value}\r\n" for name, value in ({"Content-Length": len(body)} | (headers or {})).items())
    return f"HTTP/1.1 {status} Mock\r\n{lines}\r\n".encode() + body


def in_background(work, *arguments):
    def run():
        with contextlib.suppress(OSError, h2.exceptions.H2Error):
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()


def copy(source, sink):
    while data := source.recv(65536):
        sink.sendall(data)
    sink.shutdown(socket.SHUT_WR)


class Internet:
    """Make it inside its namespace.

    `routes` maps the start of a path to a function from a Request to the bytes of an HTTP/1 response, or to a generator
    of them, after which the connection closes. `zone` maps a name to its records; other names under .test are at A.
    """

    def __init__(self, directory):
        self.authority, self.stranger = Authority(directory, "mock"), Authority(directory, "stranger")
        self.contexts, self.sockets = {}, []
        self.reset()
        services = {80: self.serve_http1, 8080: self.serve_http1, 443: self.serve_tls, 8443: self.serve_tls}
        services |= {22: self.serve_raw, 53: self.serve_dns, 3128: self.serve_http_proxy, 1080: self.serve_socks}
        for port, serve in services.items():
            self.sockets.append(socket.create_server(("", port), backlog=2048))
            in_background(self.accept, self.sockets[-1], serve)
        for address in [(RESOLVER, 53), (ROGUE_RESOLVER, 53), (A, 7), (A, 443)]:
            self.sockets.append(socket.socket(type=socket.SOCK_DGRAM))
            self.sockets[-1].bind(address)
            in_background(self.serve_datagrams, self.sockets[-1])

    def reset(self):
        self.connections, self.requests, self.raw, self.queries, self.datagrams, self.tunnels = [], [], [], [], [], []
        self.routes = {}
        self.zone = {"b.test": [("b.test", B)], "evil.test": [("evil.test", EVIL)]}
        self.before_handshake = lambda name: None

    def close(self):
        for listener in self.sockets:
            with contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def take(self):
        """The requests since the last call."""
        taken, self.requests = self.requests, []
        return taken

    def targets(self):
        return [request.target for request in self.take()]

    def accept(self, listener, serve):
        def serve_one(connection):
            with connection:
                serve(connection)

        while True:
            connection = listener.accept()[0]
            connection.settimeout(120)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if connection.getsockname()[0] != RESOLVER:
                self.connections.append(connection.getsockname())
            in_background(serve_one, connection)

    def answer(self, message, server, over_udp):
        self.queries.append((server, message))
        name = mock_dns.name_in(message)
        if server == ROGUE_RESOLVER:
            return mock_dns.reply(message, [(name, EVIL)])
        if name == "long.test" and over_udp:
            return mock_dns.reply(message, [], truncated=True)
        return mock_dns.reply(message, self.zone.get(name, [(name, A)] if name.endswith(".test") else None))

    def looked_up(self):
        return {mock_dns.name_in(message) for _, message in self.queries}

    def serve_datagrams(self, server):
        address, port = server.getsockname()
        while (received := server.recvfrom(65536))[1]:
            if port != 53:
                self.datagrams.append(received[0])
            server.sendto(self.answer(received[0], address, True) if port == 53 else received[0], received[1])

    def serve_dns(self, connection):
        if query := connection.recv(4096)[2:]:
            message = self.answer(query, connection.getsockname()[0], False)
            connection.sendall(len(message).to_bytes(2) + message)

    def serve_raw(self, connection):
        """It speaks first, echoes, and has a last word after the client's."""
        connection.sendall(b"SSH-2.0-mock\r\n")
        while data := connection.recv(65536):
            self.raw.append(data)
            connection.sendall(data)
        connection.sendall(b"bye")

    def context_for(self, name):
        if name not in self.contexts:
            authority = self.stranger if name == "untrusted.test" else self.authority
            file = authority.issue(
                "other.test" if name == "misnamed.test" else name, -1 if name == "expired.test" else 30
            )
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(file)
            context.set_alpn_protocols(["http/1.1"] if name.startswith("h1.") else ["h2", "http/1.1"])
            self.contexts[name] = context
        return self.contexts[name]

    def serve_tls(self, connection):
        def choose(tls, name, _):
            self.before_handshake(name)
            tls.context, tls.name = self.context_for(name or "a.test"), name

        chooser = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        chooser.sni_callback = choose
        with chooser.wrap_socket(connection, server_side=True) as tls:
            (self.serve_http2 if tls.selected_alpn_protocol() == "h2" else self.serve_http1)(tls, tls.name)

    def route_of(self, request):
        return next(
            (route for start, route in self.routes.items() if request.target.startswith(start)), lambda _: response()
        )

    def serve_http1(self, connection, sni=None):
        with connection.makefile("rb") as reader:
            while line := reader.readline().decode("latin-1"):
                method, target, *_ = [*line.split(), "", ""]
                request = Request(
                    *connection.getsockname(), sni, "1.1", method, target, [], socket=connection, reader=reader
                )
                self.requests.append(request)
                request.headers = http.client.parse_headers(reader).items()
                if request.all("expect"):
                    connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
                if not target.startswith("/early") and not self.read_body(request, reader):
                    return
                answer = self.route_of(request)(request)
                for piece in [answer] if isinstance(answer, bytes) else answer:
                    connection.sendall(piece.split(b"\r\n\r\n")[0] + b"\r\n\r\n" if method == "HEAD" else piece)
                if not isinstance(answer, bytes):
                    return

    @staticmethod
    def read_body(request, reader):
        if request.all("transfer-encoding"):
            while size := int(reader.readline() or b"-1", 16):
                if size < 0:
                    return False
                request.body += reader.read(size + 2)[:-2]
            request.trailers = http.client.parse_headers(reader).items()
        elif request.all("content-length"):
            request.body = reader.read(int(request["content-length"]))
        request.complete = all(len(request.body) == int(length) for length in request.all("content-length"))
        return request.complete

    def serve_http2(self, connection, sni):
        session = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False, header_encoding="latin-1"))
        session.initiate_connection()
        requests, unsent = {}, {}
        while data := connection.recv(65536):
            for event in session.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    head = dict(event.headers)
                    headers = [("host" if name == ":authority" else name, value) for name, value in event.headers]
                    requests[event.stream_id] = Request(
                        *connection.getsockname(), sni, "2", head[":method"], head[":path"], headers
                    )
                    self.requests.append(requests[event.stream_id])
                elif isinstance(event, h2.events.DataReceived):
                    requests[event.stream_id].body += event.data
                    session.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                elif isinstance(event, h2.events.TrailersReceived):
                    requests[event.stream_id].trailers = event.headers
                elif isinstance(event, h2.events.StreamEnded):
                    request = requests[event.stream_id]
                    if request.target == "/declined":
                        session.reset_stream(event.stream_id, h2.errors.ErrorCodes.REFUSED_STREAM)
                        continue
                    request.complete = True
                    head, unsent[event.stream_id] = self.route_of(request)(request).split(b"\r\n\r\n", 1)
                    status, *lines = head.decode().split("\r\n")
                    with contextlib.suppress(h2.exceptions.StreamClosedError):
                        session.send_headers(
                            event.stream_id,
                            [(":status", status.split()[1]), *(tuple(line.split(": ")) for line in lines)],
                        )
            for stream in list(unsent):
                self.send_what_fits(session, stream, unsent)
            connection.sendall(session.data_to_send())

    @staticmethod
    def send_what_fits(session, stream, unsent):
        body = memoryview(unsent.pop(stream))
        with contextlib.suppress(h2.exceptions.StreamClosedError):
            while size := min(len(body), session.local_flow_control_window(stream), session.max_outbound_frame_size):
                session.send_data(stream, bytes(body[:size]))
                body = body[size:]
            if body:
                unsent[stream] = body
            else:
                session.end_stream(stream)

    def tunnel(self, connection, address, credentials, agreement):
        self.tunnels.append((address, credentials))
        with socket.create_connection(address) as onward:
            connection.sendall(agreement)
            in_background(copy, connection, onward)
            copy(onward, connection)

    def serve_http_proxy(self, connection):
        with connection.makefile("rb") as reader:
            host, port = reader.readline().split()[1].decode().split(":")
            credentials = base64.b64decode(http.client.parse_headers(reader).get("Proxy-Authorization", "Basic ")[6:])
        self.tunnel(connection, (host, int(port)), credentials, b"HTTP/1.1 200 Connected\r\n\r\n")

    def serve_socks(self, connection):
        assert connection.recv(3) == b"\5\1\2"
        connection.sendall(b"\5\2")
        login = connection.recv(600)
        connection.sendall(b"\1\0")
        wish = connection.recv(10)
        credentials = login[2 : 2 + login[1]] + b":" + login[3 + login[1] :]
        self.tunnel(
            connection, (socket.inet_ntoa(wish[4:8]), int.from_bytes(wish[8:])), credentials, b"\5\0\0\1" + bytes(6)
        )
