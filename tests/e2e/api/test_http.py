"""Malformed, oversized and stalled HTTP gets a specific 4xx, and disturbs nobody."""

import contextlib
import http.client
import json
import resource
import socket

import pytest


def connect(server):
    host, port = server.listen.split(":")
    return socket.create_connection((host, int(port)), timeout=40)


def read_reply(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def post(server, *headers):
    lines = ["POST /v1/sandboxes HTTP/1.1", f"Authorization: Bearer {server.api.key}", "Content-Type: application/json"]
    return "\r\n".join([*lines, *headers, "", ""]).encode()


CASES = {
    "not http": (None, b"\x16\x03\x01\x02\x00\x01\x00\r\n\r\n", 400, "malformed HTTP"),
    "bad target": (None, b"GET /%zz HTTP/1.1\r\n\r\n", 400, "not a valid URL"),
    "huge header": (None, b"GET /healthz HTTP/1.1\r\nX: " + b"x" * 100_000 + b"\r\n\r\n", 431, "header is larger"),
    "endless header": (None, b"GET /" + b"x" * 100_000, 431, "header is larger"),
    "announced too large": (["Content-Length: 99999999999"], b"{", 413, "larger than 2097152"),
    "sent too large": (["Content-Length: 3000000"], b" " * 3_000_000, 413, "larger than 2097152"),
    "chunked too large": (
        ["Transfer-Encoding: chunked"],
        (b"10000\r\n" + b" " * 65536 + b"\r\n") * 40,
        413,
        "larger than",
    ),
    "endless chunk header": (["Transfer-Encoding: chunked"], b"1;" + b"x" * 200_000, 400, "chunk"),
    "bad chunk": (["Transfer-Encoding: chunked"], b"zz\r\n", 400, "malformed HTTP"),
    "two lengths": (["Content-Length: 2", "Content-Length: 3"], b"{} ", 400, "Content-Length"),
    "length and chunked": (["Content-Length: 2", "Transfer-Encoding: chunked"], b"{}", 400, "Transfer-Encoding"),
    "odd coding": (["Transfer-Encoding: gzip"], b"{}", 400, "Transfer-Encoding"),
    "too many values": (["Content-Length: 1000000"], b"[" + b"0," * 499_998 + b"0] ", 400, "20000 values"),
    "deep nesting": (["Content-Length: 1000000"], b"[" * 1_000_000, 400, "nested"),
}


@pytest.mark.parametrize("name", CASES)
def test_bad_http(server, name):
    headers, rest, expected, cause = CASES[name]
    with connect(server) as connection:
        connection.sendall((post(server, *headers) if headers else b"") + rest)
        status, body = read_reply(connection)
    assert (status, json.loads(body)["code"]) == (expected, "invalid_request")
    assert cause in json.loads(body)["message"]
    assert server.api.sandboxes() == []


def test_stalled_requests_time_out_while_others_are_served(server, api):
    stalled = [connect(server) for _ in range(300)]
    for number, connection in enumerate(stalled):
        connection.sendall(post(server, "Content-Length: 100") + b"{" if number % 2 else b"GET /healthz HT")
    assert api.create().sh("echo served") == "served"
    for connection in stalled:
        with connection:
            assert read_reply(connection)[0] == 408


def test_a_server_with_more_descriptors_than_select_takes_still_makes_networks(server, api):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with contextlib.ExitStack() as stack:
        for _ in range(1100):
            connection = stack.enter_context(connect(server))
            connection.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
            assert read_reply(connection)[0] == 200
        assert server.descriptors() > 1100
        # More than it has namespaces made ahead.
        sandboxes = [api.create() for _ in range(8)]
    assert sandboxes[-1].sh("echo served") == "served"


def test_chunked_continued_and_pipelined_requests(server):
    with connect(server) as connection, connection.makefile("rb") as reader:
        connection.sendall(post(server, "Transfer-Encoding: chunked", "Expect: 100-continue"))
        assert reader.readline() + reader.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b'4\r\n{"na\r\n8\r\nme":"x"}\r\n0\r\n\r\nHEAD /healthz HTTP/1.1\r\n\r\n')
        connection.sendall(b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n")
        replies = reader.read().split(b"HTTP/1.1 ")[1:]
    assert [reply[:3] for reply in replies] == [b"202", b"200", b"200"]
    assert replies[1].endswith(b"\r\n\r\n") and replies[2].endswith(b"\r\n\r\nok")
    assert server.api.sandboxes()[0].info()["name"] == "x"


def test_a_body_that_was_not_read_is_never_taken_for_a_request(server):
    hidden = b"GET /healthz HTTP/1.1\r\n\r\n"
    with connect(server) as connection, connection.makefile("rb") as reader:
        connection.sendall(b"POST /v1/sandboxes HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(hidden), hidden))
        assert [reply[:3] for reply in reader.read().split(b"HTTP/1.1 ")[1:]] == [b"401"]
