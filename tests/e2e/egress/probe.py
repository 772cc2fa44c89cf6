"""Runs as root in a guest, and evaluates what a test sends it with the helpers below. It starts once, in a snapshot."""

import ast
import contextlib
import http.client
import socket
import ssl
import struct
import threading
import traceback
from urllib.parse import urlsplit

import hpack

ROUTER, GUEST = "100.127.0.1", "100.127.0.2"
BERTH_ROOT = "/usr/local/share/ca-certificates/berth.crt"
AS_NAMED = object()


def outcome(work):
    """What `work` returns, or its error as a reply with no status."""
    try:
        return work()
    except (OSError, http.client.HTTPException) as error:
        return {"status": 0, "error": f"{type(error).__name__}: {error}", "body": getattr(error, "partial", b"")}


def resolve(name):
    with contextlib.suppress(socket.gaierror):
        return socket.gethostbyname(name)


def tls_context(trust=BERTH_ROOT, alpn=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.load_verify_locations(trust)
    if trust == BERTH_ROOT:
        context.verify_flags |= ssl.VERIFY_X509_STRICT
    if alpn:
        context.set_alpn_protocols(alpn)
    return context


def connect(url, to=None, sni=AS_NAMED, **tls):
    """Only Berth's root is trusted, unless `trust` names another file."""
    parts = urlsplit(url)
    secure = parts.scheme == "https"
    plain = socket.create_connection((to or parts.hostname, parts.port or (443 if secure else 80)), 60)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if not secure:
        return plain
    context, name = tls_context(**tls), parts.hostname if sni is AS_NAMED else sni
    context.check_hostname = bool(name)
    return context.wrap_socket(plain, server_hostname=name)


def request(url, method="GET", headers=(), body=None, host=None):
    parts = urlsplit(url)
    lines = [("Host", host or parts.netloc), *(headers.items() if isinstance(headers, dict) else headers)]
    lines += [] if body is None else [("Content-Length", len(body))]
    head = f"{method} {url.split(parts.netloc, 1)[1] or '/'} HTTP/1.1\r\n" + "".join(f"{n}: {v}\r\n" for n, v in lines)
    return head.encode("latin-1") + b"\r\n" + (body or b"")


def read_reply(connection, method="GET"):
    """Unbuffered, so that what follows stays in the socket."""

    class Unbuffered(http.client.HTTPResponse):
        def _safe_read(self, size):
            data = b""
            while len(data) < size:
                if not (more := self.fp.read(size - len(data))):
                    raise http.client.IncompleteRead(data)
                data += more
            return data

    def read():
        reply = Unbuffered(connection, method=method)
        reply.fp = connection.makefile("rb", 0)
        reply.begin()
        return {"status": reply.status, "headers": {k.lower(): v for k, v in reply.getheaders()}, "body": reply.read()}

    return outcome(read)


def ask(connection, message, method="GET"):
    return outcome(lambda: connection.sendall(message) or read_reply(connection, method))


def send(url, message, method="GET", **how):
    """The reply to raw bytes on a new connection."""

    def work():
        with connect(url, **how) as connection:
            return ask(connection, message, method)

    return outcome(work)


def fetch(url, method="GET", headers=(), body=None, host=None, **how):
    return send(url, request(url, method, headers, body, host), method, **how)


def read_all(connection):
    """All that comes, and how it ended."""
    data = b""
    try:
        while more := connection.recv(65536):
            data += more
    except OSError as error:
        return data, type(error).__name__
    return data, "closed"


def talk(url, message, **how):
    """Sends raw bytes, closes that direction, and returns all that comes."""
    data = b""
    with contextlib.suppress(OSError), connect(url, **how) as connection:
        connection.sendall(message)
        if not isinstance(connection, ssl.SSLSocket):
            connection.shutdown(socket.SHUT_WR)
        data = read_all(connection)[0]
    return data


def udp(address, port, message, wait=20):
    """The reply, or the name of the error."""
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.settimeout(wait)
        client.connect((address, port))
        client.send(message)
        try:
            return client.recv(65536)
        except OSError as error:
            return type(error).__name__


def client_hello(name, extension=b""):
    """The handshake message, with one more extension if given."""
    outgoing = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        tls_context().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    body = outgoing.read()[9:]
    at = 34
    for size in (1, 2, 1):
        at += size + int.from_bytes(body[at : at + size])
    extensions = body[at + 2 :] + extension
    body = body[:at] + len(extensions).to_bytes(2) + extensions
    return b"\1" + len(body).to_bytes(3) + body


def records(message, size=16384):
    return b"".join(
        b"\x16\3\1" + len(part).to_bytes(2) + part
        for part in (message[i : i + size] for i in range(0, len(message), size))
    )


def greet(address, message, piece=1 << 20):
    """Whether a ClientHello gets a ServerHello."""
    with contextlib.suppress(OSError), connect(f"http://{address}:443") as connection:
        for at in range(0, len(message), piece):
            connection.sendall(message[at : at + piece])
        return connection.recv(1) == b"\x16"
    return False


def checksum(data):
    total = sum(struct.unpack(f">{len(data) // 2}H", data))
    return struct.pack(">H", ~(total % 0xFFFF) & 0xFFFF)


def send_frame(kind, payload, source_mac=b"\2b\0\0\0\2"):
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as link:
        link.bind(("eth0", 0))
        link.send(b"\2b\0\0\0\1" + source_mac + kind + payload)


def udp_packet(source, address, port, payload, source_port=4000):
    datagram = struct.pack(">4H", source_port, port, 8 + len(payload), 0) + payload
    start, ends = (
        struct.pack(">4HBB", 0x4500, 20 + len(datagram), 0, 0, 64, 17),
        socket.inet_aton(source) + socket.inet_aton(address),
    )
    return start + checksum(start + ends) + ends + datagram


def send_ip(address, protocol, payload):
    """The ICMP type that comes back."""
    with (
        socket.socket(type=socket.SOCK_RAW, proto=1) as icmp,
        socket.socket(type=socket.SOCK_RAW, proto=protocol) as raw,
    ):
        icmp.settimeout(20)
        raw.sendto(payload, (address, 0))
        return icmp.recv(1000)[20]


class Http2:
    """A client that checks nothing that it sends."""

    def __init__(self, url, **how):
        self.socket = connect(url, alpn=["h2"], **how)
        self.reader, self.decoder, self.stream = self.socket.makefile("rb"), hpack.Decoder(), -1
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + self.frame(4, 0, b"", 0))

    def frame(self, kind, flags, payload, stream=None):
        return struct.pack(">IBI", len(payload) << 8 | kind, flags, self.stream if stream is None else stream) + payload

    def fields(self, fields, last):
        block = b"".join(
            b"\0" + b"".join(bytes([len(text)]) + text.encode("latin-1") for text in pair) for pair in fields
        )
        return self.frame(1, 4 | last, block)

    def head(self, authority, path="/", method="GET", headers=(), last=True):
        self.stream += 2
        start = [(":method", method), (":scheme", "https"), (":authority", authority), (":path", path)]
        return self.fields([pair for pair in start if pair[1]] + list(headers), last)

    def ask(self, authority, path="/", method="GET", headers=(), body=None, trailers=()):
        message = self.head(authority, path, method, headers, body is None)
        message += b"" if body is None else self.frame(0, not trailers, body)
        self.socket.sendall(message + (self.fields(trailers, True) if trailers else b""))
        return outcome(self.reply)

    def reply(self):
        reply = {"status": 0, "headers": {}, "body": b""}
        while len(start := self.reader.read(9)) == 9:
            length, flags, stream = struct.unpack(">IBI", start)
            kind, payload = length & 255, self.reader.read(length >> 8)
            if kind == 1:
                reply["headers"] |= dict(self.decoder.decode(payload))
            if kind == 0:
                reply["body"] += payload
            if stream == self.stream and kind == 3:
                return {"status": 0, "error": f"reset {payload[3]}"}
            if stream == self.stream and kind < 2 and flags & 1:
                return reply | {"status": int(reply["headers"][":status"])}
        return {"status": 0, "error": "closed"}


def evaluate(connection):
    """Runs lines of Python, and answers with the value of the last."""
    with connection, connection.makefile("rb") as reader:
        try:
            *statements, last = ast.parse(ast.literal_eval(reader.readline().decode())).body
            exec(compile(ast.Module(statements, []), "test", "exec"), globals())
            answer = ("value", eval(compile(ast.Expression(last.value), "test", "eval"), globals()))
        except Exception:
            answer = ("failure", traceback.format_exc())
        connection.sendall(repr(answer).encode())


if __name__ == "__main__":
    tls_context()
    resolve("localhost")
    listener = socket.create_server(("127.0.0.1", 7000))
    print("ready", flush=True)
    while True:
        threading.Thread(target=evaluate, args=[listener.accept()[0]]).start()
