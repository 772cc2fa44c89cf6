"""Packs local trees, and unpacks a guest's tar without letting it write outside its destination."""

import contextlib
import io
import os
import secrets
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from ._dockerignore import IgnoreRules
from ._wire import MIB
from .errors import TooLargeError, UnsafeArchiveError

# Without the set-id bits.
PERMISSIONS = 0o777


def pack(directory: Path, sink: IO[bytes], rules: IgnoreRules | None = None) -> None:
    """Writes a tar of what is in the directory, without owners, and without devices, pipes and sockets."""

    def add_below(parent: PurePosixPath) -> None:
        for name in sorted(os.listdir(directory / parent)):
            relative, path = parent / name, directory / parent / name
            ignored = rules is not None and rules.ignores(relative)
            if not ignored and (entry := tar.gettarinfo(path, str(relative))) and not entry.isdev():
                entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", int(entry.mtime)
                with path.open("rb") if entry.isreg() else contextlib.nullcontext() as content:
                    tar.addfile(entry, content)
            wanted = not ignored or (rules is not None and rules.may_spare_below(relative))
            if wanted and not path.is_symlink() and path.is_dir():
                add_below(relative)

    with tarfile.open(fileobj=sink, mode="w", format=tarfile.GNU_FORMAT) as tar:
        add_below(PurePosixPath())


class BoundedReader(io.BufferedReader):
    """`tarfile` reads an extended header into memory whole, however long the header claims to be."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= 4 * MIB:
            raise UnsafeArchiveError("the download has a header that is too long")
        return super().read(size)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a new name beside `path`, whose file then replaces `path`, and never what a link there points to."""
    partial = path.with_name(f".berth-{secrets.token_hex(8)}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def place_of(name: str, destination: Path) -> Path:
    """The entry's first component stands for the destination. Every directory on the way must be a real one."""
    parts = name.rstrip("/").split("/")[1:]
    if name.startswith("/") or any(part in ("", ".", "..") or Path(part).name != part for part in parts):
        raise UnsafeArchiveError(f"the download's entry {name!r} leads outside its destination")
    place = destination
    for part in parts:
        if place.is_symlink() or not place.is_dir():
            raise UnsafeArchiveError(f"the download's entry {name!r} is not in one of its directories")
        place /= part
    return place


def unpack_entry(tar: tarfile.TarFile, entry: tarfile.TarInfo, place: Path, destination: Path) -> None:
    if entry.isdir():
        if place.is_symlink():
            place.unlink()
        place.mkdir(exist_ok=True)
    elif entry.isreg() and (content := tar.extractfile(entry)):
        with replacing(place) as partial:
            with partial.open("xb") as file:
                partial.chmod(entry.mode & PERMISSIONS)
                shutil.copyfileobj(content, file)
            os.utime(partial, (entry.mtime, entry.mtime))
    elif place == destination:
        raise UnsafeArchiveError("the download is neither a file nor a directory")
    elif entry.issym():
        with replacing(place) as partial:
            partial.symlink_to(entry.linkname)
    elif entry.islnk():
        with replacing(place) as partial:
            os.link(place_of(entry.linkname, destination), partial, follow_symlinks=False)


def unpack(source: IO[bytes], destination: Path, has_root: bool, max_bytes: int | None) -> None:
    """Makes `destination` a copy of the tar's root entry, or without `has_root` of its whole content.

    Devices and pipes are left out.
    """
    destination = destination.resolve()
    (destination.parent if has_root else destination).mkdir(parents=True, exist_ok=True)
    directories: dict[Path, tarfile.TarInfo] = {}
    total = 0
    source.flush()
    try:
        with BoundedReader(io.FileIO(source.fileno(), closefd=False)) as reader:
            reader.seek(0)
            with tarfile.open(fileobj=reader, mode="r:") as tar:
                for entry in tar:
                    # `tarfile` would seek backwards, and could read the same header for ever.
                    if entry.size < 0 or tar.offset <= entry.offset:
                        raise UnsafeArchiveError(f"the download's entry {entry.name!r} has a negative size")
                    # A sparse file is larger than its part of the tar.
                    total += entry.size
                    if max_bytes is not None and total > max_bytes:
                        raise TooLargeError(f"the download has more than {max_bytes} bytes")
                    if not has_root:
                        entry.name = f"root/{entry.name}"
                        entry.linkname = f"root/{entry.linkname}" if entry.islnk() else entry.linkname
                    place = place_of(entry.name, destination)
                    if entry.isdir() and not os.path.lexists(place):
                        directories[place] = entry
                    unpack_entry(tar, entry, place, destination)
        # Last, since a directory that is read-only could not have been filled.
        for place, entry in reversed(directories.items()):
            os.utime(place, (entry.mtime, entry.mtime))
            place.chmod(entry.mode & PERMISSIONS)
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise UnsafeArchiveError(f"the download is damaged: {error}") from error
