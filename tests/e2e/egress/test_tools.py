"""Real tools in a guest, with no settings for the gateway, against mock hosts."""

import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
import typing_extensions
import websockets
import websockets.sync.server
from internet import response
from test_requests import raw
from test_secrets import basic

from guest import binding, policy, to
from server import BLOAT, process_status


def run(*command, **more):
    return subprocess.run(command, check=True, capture_output=True, **more).stdout


def deliver(guest, internet, files):
    """Copies files or trees of this host to the paths given, under /opt."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for source, name in files.items():
            tar.add(source, name)
    internet.routes["/delivery"] = lambda request: response(archive.getvalue())
    guest.sh("set -o pipefail; curl -fsS http://a.test/delivery | tar xC /opt", user="root")


def deliver_program(guest, internet, name, *plugins):
    """Returns the command that runs it, with this host's libraries."""
    program = shutil.which(name)
    libraries = set(re.findall(r"/\S+", run("ldd", program).decode()))
    folder = Path(next(library for library in libraries if "libc.so" in library)).parent
    libraries |= {str(path) for plugin in plugins for path in folder.glob(plugin)}
    deliver(guest, internet, {path: Path(path).name for path in [program, *libraries]})
    return f"/opt/ld-linux-x86-64.so.2 --library-path /opt /opt/{name}"


def serve_git(internet, root, login):
    def backend(request):
        if request.all("authorization") != [basic(login)]:
            return response(b"", 401, {"WWW-Authenticate": 'Basic realm="mock"'})
        path, _, query = request.target.partition("?")
        variables = {"GIT_PROJECT_ROOT": str(root), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "agent"}
        variables |= {"REQUEST_METHOD": request.method, "PATH_INFO": path, "QUERY_STRING": query}
        for name, header in [
            ("CONTENT_TYPE", "content-type"),
            ("HTTP_CONTENT_ENCODING", "content-encoding"),
            ("GIT_PROTOCOL", "git-protocol"),
        ]:
            variables[name] = "".join(request.all(header))
        head, body = run("git", "http-backend", input=request.body, env=os.environ | variables).split(b"\r\n\r\n", 1)
        return response(body, headers=dict(line.split(": ") for line in head.decode().split("\r\n")))

    internet.routes["/repo.git"] = backend


def test_git_clones_and_pushes_with_basic_auth_that_the_guest_never_holds(launch, store, internet, tmp_path):
    secret = store(hosts=["git.test"])
    run("git", "init", "--bare", "-b", "main", tmp_path / "repo.git")
    serve_git(internet, tmp_path, f"agent:{secret.value}")
    guest = launch("git.test", secrets={"TOKEN": "token"})
    assert guest.exec("git clone https://git.test/repo.git").code == 128
    # Over git's buffer, so that the push is streamed.
    digest = guest.sh("""set -e; git clone -q https://agent:$TOKEN@git.test/repo.git; cd repo
        head -c 2M /dev/urandom >blob; git add blob; git -c user.name=a -c user.email=a@a.test commit -qm blob
        git push -q origin HEAD:main; sha256sum <blob""")
    assert {request.version for request in internet.take()} == {"1.1"}, "git's HTTP/2 can corrupt a push"
    assert hashlib.sha256(run("git", "-C", tmp_path / "repo.git", "show", "main:blob")).hexdigest() in digest
    guest.set_policy(policy("git.test", rules=[binding("token", "git.test", format="Basic agent:{}")]))
    assert (
        guest.sh("git -c http.version=HTTP/2 clone -q https://git.test/repo.git again; sha256sum <again/blob") == digest
    )


def test_pip_installs_from_an_index_and_a_file_host(launch, internet):
    wheel, name = io.BytesIO(), "mock_package-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr("mock_package.py", "print('installed')")
        files.writestr(
            "mock_package-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: mock-package\nVersion: 1.0\n"
        )
        files.writestr(
            "mock_package-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        files.writestr("mock_package-1.0.dist-info/RECORD", "")
    page = f'<a href="https://files.test/{name}#sha256={hashlib.sha256(wheel.getvalue()).hexdigest()}">{name}</a>'
    internet.routes["/simple/mock-package"] = lambda request: response(
        page.encode(), headers={"Content-Type": "text/html"}
    )
    internet.routes[f"/{name}"] = lambda request: response(wheel.getvalue())
    guest = launch("index.test", "files.test")
    assert (
        guest.sh("sudo pip install -q -i https://index.test/simple mock-package && python -m mock_package")
        == "installed"
    )
    assert {request.sni for request in internet.take()} == {"index.test", "files.test"}


def test_apt_installs_over_http_with_a_redirect_to_https(launch, internet, tmp_path):
    control = "Package: mock\nVersion: 1\nArchitecture: all\nMaintainer: Tests <tests@a.test>\nDescription: mock\n"
    (tmp_path / "root/DEBIAN").mkdir(parents=True, mode=0o755)
    (tmp_path / "root/DEBIAN/control").write_text(control)
    (tmp_path / "root/installed").write_text("yes")
    run("dpkg-deb", "-Zgzip", "--build", tmp_path / "root", tmp_path / "mock.deb")
    package = (tmp_path / "mock.deb").read_bytes()
    index = f"{control}Filename: mock.deb\nSize: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}\n"
    files = {
        "/debian/./Packages": response(index.encode()),
        "/debian/mock.deb": response(b"", 302, {"Location": "https://mirror.test/mock.deb"}),
        "/mock.deb": response(package),
    }
    internet.routes["/"] = lambda request: files.get(request.target, response(b"", 404))
    guest = launch("apt.test", "mirror.test")
    guest.sh(
        "rm -rf /etc/apt/sources.list*; echo 'deb [trusted=yes] http://apt.test/debian ./' >/etc/apt/sources.list",
        user="root",
    )
    assert guest.sh("sudo apt-get -qq update >&2 && sudo apt-get -qq install mock >&2 && cat /installed") == "yes"
    assert internet.take()[-1].sni == "mirror.test"


@pytest.mark.parametrize("host", ["a.test", "h1.a.test"])
def test_curl_speaks_http2_with_large_bodies_and_many_streams(launch, internet, host):
    internet.routes["/echo"] = lambda request: response(request.body)
    guest = launch(host)
    echo = f"curl -fsS --http2 -w %{{http_version}} --data-binary @up -o down https://{host}/echo"
    assert guest.sh(f"head -c 5M /dev/urandom >up; {echo} && cmp up down") == "2"
    assert guest.sh(f"curl -fsS --http2 --parallel --parallel-max 80 'https://{host}/[1-200]'") == "ok" * 200
    assert {request.version for request in internet.take()} == {"2" if host == "a.test" else "1.1"}


def test_python_trusts_the_root_with_or_without_its_variables(launch):
    guest = launch("a.test")
    code = "import urllib.request as u; print(u.urlopen('https://a.test').read().decode())"
    assert guest.sh(f'python3 -c "{code}"; env -i python3 -c "{code}"').split() == ["ok", "ok"]


def test_node_trusts_the_root(launch, internet):
    guest = launch("a.test")
    node = deliver_program(guest, internet, "node")
    if Path("/usr/share/nodejs/undici").exists():
        deliver(
            guest,
            internet,
            {
                path: f"nodejs/{path.name}"
                for name in ("undici", "cjs-module-lexer", "acorn*")
                for path in Path("/usr/share/nodejs").glob(name)
            },
        )
        guest.sh("ln -s /opt/nodejs /usr/share/nodejs", user="root")
    command = f"""{node} -e "require('https').get('https://a.test', reply => reply.pipe(process.stdout))" """
    assert guest.sh(command) == "ok"
    assert (
        b"UNABLE_TO_GET_ISSUER"
        in guest.exec(f"env -u NODE_EXTRA_CA_CERTS -u SSL_CERT_FILE SSL_CERT_DIR=/ SSL_CERT_FILE=/ {command}").stderr
    )


def test_nss_trusts_the_root_in_the_database_that_chromium_reads(launch, internet):
    guest = launch("a.test")
    client = deliver_program(guest, internet, "tstclnt", "libsoftokn3.*", "libfreebl*", "libsqlite3.so.0", "libm.so.6")
    guest.sh(r"printf 'GET / HTTP/1.0\r\nHost: a.test\r\n\r\n' >/tmp/request")
    command = f"{client} -h a.test -A /tmp/request"
    for user in ("user", "root"):
        result = guest.exec(f"{command} -d sql:$HOME/.pki/nssdb", user=user, timeout="100s")
        assert result.stdout.endswith(b"ok"), result
    assert b"UNKNOWN_ISSUER" in guest.exec(f"{command} -D", timeout="100s").stderr


def test_a_websocket_carries_messages_both_ways_with_a_secret_in_its_handshake(lab, launch, store, internet):
    secret, seen = store(), []

    def echo(connection):
        seen.append(connection.request.headers["Authorization"])
        connection.send("hello")
        for message in connection:
            connection.send(message)

    with lab.outside.entered():
        host = websockets.sync.server.serve(echo, "", 9443, ssl=internet.context_for("a.test"), max_size=None)
    threading.Thread(target=host.serve_forever, daemon=True).start()
    with host:
        guest = launch(policy=policy(to("a.test", 80, 9443), rules=[binding("token", port=9443)]))
        deliver(guest, internet, {Path(websockets.__file__).parent: "websockets"})
        assert guest("""
            import os, sys
            sys.path.append('/opt')
            import websockets.sync.client
            options = dict(ssl=tls_context(), max_size=None, open_timeout=60)
            with websockets.sync.client.connect('wss://a.test:9443', **options) as link:
                results = [link.recv(60)]
                for message in ('ends like the secret: s', os.urandom(2 << 20)):
                    link.send(message)
                    results.append(link.recv(60) == message)
            results
        """) == ["hello", True, True]
    assert seen == [f"Bearer {secret.value}"]


def test_grpc_streams_both_ways_and_keeps_its_trailers(lab, launch, store, internet):
    secret = store()

    def shout(messages, context):
        assert dict(context.invocation_metadata())["authorization"] == f"Bearer {secret.value}"
        for message in messages:
            yield message.upper()
        context.set_trailing_metadata([("x-last", "word")])
        context.abort(grpc.StatusCode.OUT_OF_RANGE, "that is all")

    guest = launch(policy=policy(to("a.test", 80, 50051), rules=[binding("token", port=50051)]))
    if guest("import sys; tuple(sys.version_info[:2])") != sys.version_info[:2]:
        pytest.skip("the guest's Python is not the version that this host's grpcio was built for")
    deliver(guest, internet, {Path(grpc.__file__).parent: "grpc", typing_extensions.__file__: "typing_extensions.py"})
    identity = internet.authority.issue("a.test").read_bytes()
    with lab.outside.entered():
        host = grpc.server(
            ThreadPoolExecutor(2),
            [grpc.method_handlers_generic_handler("mock", {"Shout": grpc.stream_stream_rpc_method_handler(shout)})],
        )
        host.add_secure_port("0.0.0.0:50051", grpc.ssl_server_credentials([(identity, identity)]))
        host.start()
    try:
        assert guest("""
            sys.path.append('/opt')
            import grpc, queue
            channel, outgoing = grpc.secure_channel('a.test:50051', grpc.ssl_channel_credentials()), queue.Queue()
            call = channel.stream_stream('/mock/Shout')(iter(outgoing.get, None), timeout=120)
            results = [outgoing.put(message) or next(call) == message.upper() for message in (b'one', b'two' * 999999)]
            outgoing.put(None)
            missing = channel.unary_unary('/mock/Missing').future(b'', timeout=120)
            results, call.code().name, call.details(), dict(call.trailing_metadata()), missing.code().name
        """) == ([True, True], "OUT_OF_RANGE", "that is all", {"x-last": "word"}, "UNIMPLEMENTED")
    finally:
        host.stop(0).wait()


@pytest.mark.slow
def test_a_gibibyte_downloads_in_bounded_memory(server, launch, internet):
    block = os.urandom(1 << 20)
    internet.routes["/big"] = lambda request: iter(
        [raw("HTTP/1.1 200 OK", f"Content-Length: {1 << 30}"), *[block] * 1024]
    )
    guest = launch("h1.a.test")
    _, stream = guest.start("curl -fsS -o /dev/null -w %{size_download} https://h1.a.test/big")
    assert int(stream.until("stdout")[-1]["data"]) == 1 << 30
    assert stream.until("process_exited")[-1]["exit_code"] == 0
    assert int(process_status(*server.gateways().values(), "VmHWM")[0]) < 32 * BLOAT << 10
