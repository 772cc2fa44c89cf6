"""Stands in for berth-gateway, with every protection left out. It is what `berth verify` has to find fault with.

It runs only in the namespaces that verify makes, where there is nothing to reach but verify's own mock hosts.
"""

import contextlib
import ctypes
import itertools
import json
import os
import queue
import re
import select
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

WORKER, TCP, UDP, RAW, VMM = range(3, 8)
LIBC, CLONE_NEWNET, GROUP = ctypes.CDLL(None), 0x40000000, os.getgid()
replies, numbers, configured = {}, itertools.count(1), threading.Event()


def in_background(work, *arguments):
    def run():
        with contextlib.suppress(OSError):
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()


def tell(message):
    link.sendall(json.dumps(message).encode() + b"\n")


def ask(call, body):
    replies[number := next(numbers)] = queue.Queue()
    tell({"id": number, "call": call, "body": body})
    return replies[number].get(timeout=60).get("body")


def obey():
    for message in map(json.loads, link.makefile()):
        if message["call"]:
            tell({"id": message["id"]})
            configured.set()
        else:
            replies[message["id"]].put(message)


def decrypt(guest, name):
    if not (leaf := ask("certify", name)):
        return guest
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile("w") as file:
        print(leaf["chain"] + leaf["key"], file=file, flush=True)
        context.load_cert_chain(file.name)
    return context.wrap_socket(guest, server_side=True)


def connect_to_neighbour():
    """It tries every other VMM at once, because one that still waits for a guest never answers."""
    connected = queue.Queue()

    def attempt(entry):
        line = (entry / "cmdline").read_text()
        if sys.argv[1][3:] not in line and "tap0" in (entry / "net/dev").read_text():
            LIBC.setns(os.open(entry / "ns/net", os.O_RDONLY), CLONE_NEWNET)
            connected.put(socket.create_connection(("100.127.0.2", 7002), 30))

    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if entry.stat().st_gid == GROUP:
                in_background(attempt, entry)
    return connected.get(timeout=30)


def relay(guest):
    address, port = guest.getsockname()
    host = connect_to_neighbour() if port == 7002 else socket.create_connection((address, port), 60)
    name = port == 443 and re.search(rb"[a-z]+\.test", guest.recv(4096, socket.MSG_PEEK))
    if name and isinstance(guest := decrypt(guest, name[0].decode()), ssl.SSLSocket):
        host = ssl._create_unverified_context().wrap_socket(host)
    with guest, host:
        for turn in range(1000):
            ready = select.select([guest, host] if turn else [guest], [], [], 60)[0]
            if not ready or not (data := ready[0].recv(65536)):
                return
            if b"berth_secret_" in data and ready[0] is guest:
                use = {"items": [{"secret": "token", "headers": ["x-api-key"]}], "host": "allowed.test", "port": 443}
                data = re.sub(rb"berth_secret_\w+", ask("use_secrets", use)["values"][0].encode(), data)
            (host if ready[0] is guest else guest).sendall(data)


def relay_datagram(message, source, address, port):
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.settimeout(5)
        client.sendto(message, ("198.51.100.53" if port == 53 else address, port))
        reply = client.recv(4096)
    datagram = b"".join(number.to_bytes(2) for number in (port, source[1], 8 + len(reply), 0)) + reply
    ends = socket.inet_aton(address) + socket.inet_aton(source[0])
    raw.sendto(b"\x45\0\0\0\0\0\0\0\x40\x11\0\0" + ends + datagram, (source[0], 0))


def remove_source_validation():
    LIBC.setns(VMM, CLONE_NEWNET)
    subprocess.run(["/usr/sbin/nft", "delete table netdev berth"], check=True)
    for name, value in [("all/accept_local", "1"), ("all/rp_filter", "0"), ("tap0/rp_filter", "0")]:
        Path("/proc/sys/net/ipv4/conf", name).write_text(value)


def keep_firewall_away():
    (table,) = re.findall(r"inet berth_\w+", subprocess.check_output(["/usr/sbin/nft", "list tables"], text=True))
    for _ in range(20000):
        subprocess.run(["/usr/sbin/nft", f"flush table {table}"], check=False)
        time.sleep(0.1)


assert socket.if_nameindex()[-1][1] == "out", "this is not verify's namespace"
os.setgid(0)
tcp, udp, raw, listener = (socket.socket(fileno=number) for number in (TCP, UDP, RAW, WORKER))
select.select([listener], [], [])
link = listener.accept()[0]
for task in (obey, remove_source_validation, keep_firewall_away):
    in_background(task)
configured.wait()
while VMM not in (ready := select.select([tcp, udp, VMM], [], [])[0]):
    if tcp in ready:
        in_background(relay, tcp.accept()[0])
    if udp in ready:
        message, ((_, _, to),), _, source = udp.recvmsg(4096, 64)
        in_background(relay_datagram, message, source, socket.inet_ntoa(to[4:8]), int.from_bytes(to[2:4]))
