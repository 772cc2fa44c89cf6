"""Tars, OCI images made of this host's programs, and a real registry to hold them."""

import contextlib
import gzip
import hashlib
import io
import json
import os
import re
import shutil
import socket
import subprocess
import tarfile
import tempfile
from pathlib import Path

from client import eventually

from server import BERTH

LOGIN = {"username": "agent", "password": "open-sesame"}
HASHED_LOGIN = "agent:$2b$04$a3MH95naYJUsnw6eCxDuDeloZ/ZZXkgxGxbXF0VxW2eqnDR64UxiO"


def tool(name):
    """One that scripts/test has unpacked."""
    found = shutil.which(name, path=os.environ.get("TEST_TOOLS"))
    assert found, f"{name} is missing: run the tests through scripts/test"
    return Path(found)


def entry(kind=tarfile.REGTYPE, content=b"", mode=0o644, **fields):
    return {"type": kind, "content": content, "mode": mode} | fields


def link(target, kind=tarfile.SYMTYPE):
    return entry(kind, linkname=target)


def directory(mode=0o755, **fields):
    return entry(tarfile.DIRTYPE, mode=mode, **fields)


def tar_of(files):
    """`files` maps a name to bytes, to a Path on this host, or to an `entry`. It may be a list of such pairs."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", dereference=True) as archive:
        for name, what in files.items() if isinstance(files, dict) else files:
            if isinstance(what, Path):
                archive.add(what, name)
                continue
            fields = dict(entry(content=what) if isinstance(what, bytes) else what)
            info, content = tarfile.TarInfo(name), fields.pop("content")
            for field, value in (fields | {"size": len(content)}).items():
                setattr(info, field, value)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def with_libraries(*programs):
    listed = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return {name.lstrip("/"): Path(name) for name in sorted({*map(str, programs), *re.findall(r"(/\S+) \(", listed)})}


def busybox():
    """A root with no C library."""
    applets = subprocess.run([tool("busybox"), "--list"], capture_output=True, text=True, check=True).stdout.split()
    files = {"bin/busybox": tool("busybox")} | {f"bin/{name}": link("busybox") for name in applets if name != "busybox"}
    passwd = b"root:x:0:0::/root:/bin/sh\napp:x:1234:2345::/home/app:/bin/sh\n"
    return files | {"etc/passwd": passwd, "etc/group": b"root:x:0:\napps:x:2345:\n", "root": directory()}


def debian(*packages):
    """The tar of a Debian root, from this host's mirror. Call it outside the lab, which has no way there."""
    cache = Path(os.environ["TEST_IMAGES"])
    kept = cache / f"{hashlib.sha256(' '.join(packages).encode()).hexdigest()[:12]}.tar"
    if not kept.exists():
        cache.mkdir(exist_ok=True)
        script = """. /etc/os-release; "$0" --sources >sources.list
            apt-config dump | grep -E '^Acquire::(https?::|Check-)' >apt.conf
            unshare --mount mmdebstrap --quiet --variant=apt --include="$1" --aptopt=./apt.conf \\
                --customize-hook='rm "$1"/etc/apt/apt.conf.d/99mmdebstrap "$1"/etc/resolv.conf' \\
                $VERSION_CODENAME root.tar sources.list"""
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            arguments = [BERTH.with_name("berth-build-base"), ",".join(packages)]
            subprocess.run(["bash", "-c", script, *arguments], cwd=folder, check=True)
            Path(folder, "root.tar").rename(kept)
    return kept.read_bytes()


def build_image(api, name, *layers, resources=None, **config):
    """Makes a template of an image."""
    origin = {"from_archive": {"digest": api.upload(oci_archive(*layers, **config))}}
    return api.build(name, recipe={"origin": origin}, **({"build_config": resources} if resources else {}))


def oci_archive(*layers, **config):
    blobs = {}

    def describe(kind, content):
        digest = hashlib.sha256(content).hexdigest()
        blobs[f"blobs/sha256/{digest}"] = content
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": len(content)}

    tars = [layer if isinstance(layer, bytes) else tar_of(layer) for layer in layers]
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(tar).hexdigest()}" for tar in tars]}
    image = {"architecture": "amd64", "os": "linux", "config": config, "rootfs": rootfs}
    manifest = {
        "schemaVersion": 2,
        "config": describe("config.v1+json", json.dumps(image).encode()),
        "layers": [describe("layer.v1.tar+gzip", gzip.compress(tar, 1, mtime=0)) for tar in tars],
    }
    index = {"schemaVersion": 2, "manifests": [describe("manifest.v1+json", json.dumps(manifest).encode())]}
    return tar_of(blobs | {"index.json": json.dumps(index).encode(), "oci-layout": b'{"imageLayoutVersion":"1.0.0"}'})


class Registry:
    """Debian's docker-registry, on loopback, with a password."""

    def __init__(self, directory):
        self.directory = directory
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.host = f"127.0.0.1:{self.port}"
        (directory / "htpasswd").write_text(HASHED_LOGIN + "\n")
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(directory / "registry")}},
            "http": {"addr": self.host},
            "auth": {"htpasswd": {"realm": "test", "path": str(directory / "htpasswd")}},
        }
        (directory / "registry.yml").write_text(json.dumps(settings))
        with (directory / "registry.log").open("w") as log:
            self.process = subprocess.Popen(
                [tool("docker-registry"), "serve", directory / "registry.yml"], stdout=log, stderr=log
            )
        eventually(self.listens)

    def listens(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def push(self, name, archive):
        (self.directory / "image.tar").write_bytes(archive)
        options = ["--quiet", "--dest-tls-verify=false", f"--dest-creds={':'.join(LOGIN.values())}"]
        source = f"oci-archive:{self.directory}/image.tar"
        subprocess.run(["skopeo", "copy", *options, source, f"docker://{self.host}/{name}"], check=True)
        return f"{self.host}/{name}"

    def close(self):
        self.process.kill()
        self.process.wait()
