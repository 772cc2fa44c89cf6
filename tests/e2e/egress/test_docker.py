"""The template `docker`: a Compose stack that is built and pulled under the sandbox's policy."""

import hashlib
import io
import json
import shutil
import tarfile

import pytest
from client import eventually
from images import busybox, oci_archive, with_libraries
from internet import response

from guest import policy
from server import build_packages

COMPOSE = """services:
  web:
    build: .
    command: httpd -f -h /site
  client:
    image: registry.test/tools:1
    command: sleep 3600
"""
DOCKERFILE = "FROM registry.test/tools:1\nRUN mkdir /site && curl -fsS https://a.test/built >/site/index.html\n"


def serve_image(internet, archive):
    """As the one image of a registry."""
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        blobs = {member.name.rpartition("/")[2]: files.extractfile(member).read() for member in files}
    manifest = json.loads(blobs["index.json"])["manifests"][0]

    def answer(request):
        digest = request.target.rpartition(":")[2] if "sha256:" in request.target else manifest["digest"][7:]
        headers = {"Content-Type": manifest["mediaType"], "Docker-Content-Digest": f"sha256:{digest}"}
        body = blobs[digest]
        return response(b"" if request.method == "HEAD" else body, headers=headers | {"Content-Length": len(body)})

    internet.routes["/v2/"] = answer


@pytest.fixture(scope="module")
def packages():
    """Out here, since the server's namespace has no way to a package mirror."""
    build_packages("docker")


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_a_compose_stack_obeys_the_policy_and_goes_on_after_a_fork_and_a_wake(packages, api, internet):
    bundle = b"# The image's own roots.\n"
    root = busybox() | with_libraries(shutil.which("curl")) | {"etc/ssl/certs/ca-certificates.crt": bundle}
    serve_image(internet, oci_archive(root, Env=["PATH=/usr/bin:/bin"]))
    sandbox = api.create(template="docker", network_policy=policy("registry.test", "a.test"))
    sandbox.put("stack/compose.yaml", COMPOSE.encode())
    sandbox.put("stack/Dockerfile", DOCKERFILE.encode())
    sandbox.sh("docker compose up --detach --build", cwd="stack")
    assert "/built" in internet.targets()

    def check(one):
        inside = "docker compose exec client curl -fsS"
        assert one.sh(f"{inside} http://web/ https://a.test/running", cwd="stack") == "okok"
        assert one.exec(f"{inside} https://b.test/", cwd="stack").code != 0
        assert internet.targets() == ["/running"]

    check(sandbox)
    eventually(lambda: api.get(f"/v1/audit?kind=egress_denied&sandbox_id={sandbox.id}")["data"])
    (child,) = sandbox.fork()
    check(child)
    sandbox.do("suspend")
    sandbox.do("wake")
    check(sandbox)

    limited = "docker run --rm --memory 64m registry.test/tools:1"
    assert (
        sandbox.sh(f"{limited} sh -c 'cat /sys/fs/cgroup/memory.max; curl -fsS https://a.test/'") == f"{64 << 20}\nok"
    )
    # An image that was built here can be pushed elsewhere.
    copied = "docker cp $(docker create stack-web true):/etc/ssl/certs/ca-certificates.crt - | tar xO | sha256sum"
    assert hashlib.sha256(bundle).hexdigest() in sandbox.sh(copied)
    for one in (sandbox, child):
        one.delete()
    api.call("DELETE", "/admin/api/v1/templates/docker")
    api.call("DELETE", "/admin/api/v1/build-cache")
