"""A guest writes the tar of a download, so a mock server plays one that is hostile."""

import http.server
import io
import os
import tarfile
import threading

import berth
import pytest


def entry(name, kind=tarfile.REGTYPE, **fields):
    made = tarfile.TarInfo(name)
    made.type = kind
    for field, value in fields.items():
        setattr(made, field, value)
    return made


ROOT = entry("top", tarfile.DIRTYPE, mode=0o755)


@pytest.fixture
def download(tmp_path):
    """Downloads a tar of these entries to `inside`, and checks that `outside` stays as it was."""
    outside = tmp_path / "outside"
    outside.mkdir(0o700)
    (outside / "file").write_text("mine")
    tar = io.BytesIO()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(tar.getvalue())

    def run(*entries, source="top", **options):
        with tarfile.open(fileobj=tar, mode="w") as writer:
            for one in entries:
                writer.addfile(one, io.BytesIO(bytes(one.size)) if one.size >= 0 else None)
        with berth.Client(f"http://127.0.0.1:{host.server_port}", "key") as client:
            client.sandbox("sbx_a").download(source, tmp_path / "inside", **options)
        return tmp_path / "inside"

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as host:
        threading.Thread(target=host.serve_forever, args=[0.01], daemon=True).start()
        yield run
        host.shutdown()
    assert set(os.listdir(tmp_path)) <= {"inside", "outside"} and os.listdir(outside) == ["file"]
    assert (outside / "file").read_text() == "mine" and (outside / "file").stat().st_nlink == 1
    assert outside.stat().st_mode & 0o777 == 0o700


WAY_OUT = entry("top/link", tarfile.SYMTYPE, linkname="../outside")
REFUSED = {
    "dots": [ROOT, entry("top/../outside/file")],
    "absolute": [ROOT, entry("/outside/file")],
    "through a link": [ROOT, WAY_OUT, entry("top/link/file")],
    "a root that is a link": [entry("top", tarfile.SYMTYPE, linkname="outside"), entry("top/file")],
    "a hard link by dots": [ROOT, entry("top/a", tarfile.LNKTYPE, linkname="top/../outside/file")],
    "a hard link through a link": [ROOT, WAY_OUT, entry("top/a", tarfile.LNKTYPE, linkname="top/link/file")],
    "a long header": [ROOT, entry("top/a", pax_headers={"comment": "a" * (5 << 20)})],
    "a size that leads back": [ROOT, entry("top/a", size=-512)],
    "a size that buys room": [ROOT, entry("top/a", tarfile.DIRTYPE, size=-(1 << 60))],
    "a time out of range": [ROOT, entry("top/a", mtime=1 << 80)],
}


@pytest.mark.parametrize("case", REFUSED)
def test_an_unsafe_tar_is_refused(download, case):
    with pytest.raises(berth.UnsafeArchiveError):
        download(*REFUSED[case])


def test_a_tar_without_a_root_is_held_to_the_same_rules(download):
    with pytest.raises(berth.UnsafeArchiveError):
        download(entry("../outside/file"), source=".")


def test_links_are_replaced_and_never_followed(download):
    inside = download(
        ROOT,
        WAY_OUT,
        entry("top/link", tarfile.DIRTYPE, mode=0o777),
        entry("top/file", tarfile.SYMTYPE, linkname="../outside/file"),
        entry("top/file", mode=0o6755, size=3),
        entry("top/device", tarfile.CHRTYPE),
        entry("top/pipe", tarfile.FIFOTYPE),
    )
    assert sorted(os.listdir(inside)) == ["file", "link"] and not (inside / "link").is_symlink()
    assert (inside / "file").lstat().st_mode == 0o100755


def test_the_size_can_be_limited(download):
    with pytest.raises(berth.TooLargeError):
        download(entry("top", size=100_000), max_bytes=50_000)
