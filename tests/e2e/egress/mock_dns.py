"""DNS messages for the mock resolver."""

import socket
import struct

A, CNAME, TXT, AAAA, SRV = 1, 5, 16, 28, 33


def wire_name(name):
    return b"".join(bytes([len(label)]) + label.encode("latin-1") for label in name.split(".")) + b"\0"


def query(name, kind=A, questions=1):
    return (
        struct.pack(">6H", 0x1234, 0x100, questions, 0, 0, 0)
        + (wire_name(name) + struct.pack(">HH", kind, 1)) * questions
    )


def name_in(message):
    labels, at = [], 12
    while length := message[at]:
        labels.append(message[at + 1 : at + 1 + length].decode("latin-1"))
        at += 1 + length
    return ".".join(labels)


def reply(message, records, truncated=False, lifetime=0):
    """`records` are (owner, address or alias). By default they live for no time, so that a change shows at once."""
    flags = 0x8180 | (0x200 if truncated else 0) | (3 if records is None else 0)
    out = message[:2] + struct.pack(">5H", flags, 1, len(records or []), 0, 0) + query(name_in(message))[12:]
    for owner, value in records or []:
        kind, data = (A, socket.inet_aton(value)) if value[0].isdigit() else (CNAME, wire_name(value))
        out += wire_name(owner) + struct.pack(">HHIH", kind, 1, lifetime, len(data)) + data
    return out


def outcome(message):
    """A reply's status and its addresses."""
    count = struct.unpack(">H", message[6:8])[0]
    return message[3] & 15, [socket.inet_ntoa(message[len(message) - 16 * i - 4 :][:4]) for i in reversed(range(count))]
