"""Stands between a client and the server, to record requests and to lose or hold their replies."""

import contextlib
import re
import select
import socket
import socketserver
import threading
from urllib.parse import urlsplit

REQUEST_LINE = re.compile(rb"(GET|POST|PUT|PATCH|DELETE) (/[^ ?]*)\S* HTTP/1\.1\r\n")


class Connection(socketserver.BaseRequestHandler):
    def handle(self):
        relay, fault = self.server, None
        with contextlib.suppress(OSError), socket.create_connection(relay.upstream) as upstream:
            for end in (self.request, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([self.request, upstream], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if source is self.request:
                    if line := REQUEST_LINE.match(data):
                        relay.requests.append(request := b" ".join(line.groups()).decode())
                        fault = relay.take_fault(request)
                    upstream.sendall(data)
                elif fault == "lose":
                    return
                elif fault == "hold":
                    relay.holding.set()
                else:
                    self.request.sendall(data)


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), Connection)
        self.upstream = (urlsplit(url).hostname, urlsplit(url).port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.requests, self.faults, self.holding = [], [], threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def lose_reply(self, pattern):
        """The next request that matches takes effect, and then its connection is cut."""
        self.faults.append((pattern, "lose"))

    def hold_reply(self, pattern):
        """The next request that matches takes effect, and is never answered."""
        self.holding.clear()
        self.faults.append((pattern, "hold"))

    def take_fault(self, request):
        for fault in self.faults:
            if re.fullmatch(fault[0], request):
                self.faults.remove(fault)
                return fault[1]
        return None
