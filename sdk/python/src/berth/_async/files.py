"""The files of a sandbox."""

import io
import stat
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from typing_extensions import Self

from .. import errors
from .._archive import pack, unpack
from .._wire import (
    MIB,
    Json,
    ServerEvent,
    decode,
    error_from,
    field_of,
    given,
    path_field,
    timestamp,
    to_base64,
    to_bytes,
)
from ..models import FileEntry, Modified
from ..values import FileEvent, GuestPath, LocalPath
from . import runtime
from .transport import AsyncBackoff, AsyncTransport, is_transient, new_key

MAX_READ = 256 * MIB
# The size of a default disk. With sparse files, a guest could otherwise send without end.
MAX_DOWNLOAD = 8192 * MIB
# The server's limits for one request.
MAX_PIECE = 16 * MIB
MAX_BATCH_BYTES = 2 * MIB
MAX_BATCH_FILES = 256


class AsyncWatch:
    """Iterate over it for the changes below a path. At the end of a `with`, it is closed."""

    def __init__(self, transport: AsyncTransport, session_path: str, path: str) -> None:
        self._transport = transport
        self._session_path = session_path
        self._path = path
        self._events: AsyncGenerator[ServerEvent, None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with runtime.shielded():
            await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> FileEvent:
        event = await self._next_of("file_event", "resync_required", "attached")
        if event["type"] == "file_event":
            return FileEvent(event["kind"], field_of(event, "path"))
        return FileEvent("missed", self._path)

    async def close(self) -> None:
        events, self._events = self._events, None
        if events is not None:
            await events.aclose()

    async def _next_of(self, *kinds: str) -> Json:
        backoff = AsyncBackoff(self._transport)
        while True:
            try:
                if self._events is None:
                    attachment = (await self._transport.call("POST", f"{self._session_path}:renew"))["attach"]
                    self._events = self._transport.events(attachment["events_url"], token=attachment["token"])
                async for event in self._events:
                    if event.name == "error":
                        raise error_from(event.data)
                    if event.name in kinds:
                        return event.data
                raise errors.UnavailableError("the server ended the watch's stream")
            except errors.BerthError as error:
                await self.close()
                if not is_transient(error) and error.reason != "session_already_attached":
                    raise
                await backoff.pause_or_raise(error)


class AsyncFiles:
    """A relative path starts at the template's working directory, or else at the user's home.

    Each call has the rights of its `user`, by default the template's.
    """

    def __init__(self, transport: AsyncTransport, sandbox_path: str) -> None:
        self._transport = transport
        self._path = sandbox_path

    async def read_bytes(self, path: GuestPath, *, user: str | None = None, max_bytes: int | None = MAX_READ) -> bytes:
        """Reads a whole file. If it has more than `max_bytes`, this raises `TooLargeError`."""
        sink = io.BytesIO()
        query = {"path": str(path), "user": user}
        await self._transport.download("GET", f"{self._path}/files", sink, max_bytes, query=query)
        return sink.getvalue()

    async def read(self, path: GuestPath, *, user: str | None = None, max_bytes: int | None = MAX_READ) -> str:
        """Reads a whole file as UTF-8, with its line ends as they are."""
        return (await self.read_bytes(path, user=user, max_bytes=max_bytes)).decode()

    async def read_range(self, path: GuestPath, offset: int, length: int, *, user: str | None = None) -> bytes:
        """Reads up to 16 MiB of a file. It returns fewer than `length` bytes at the file's end."""
        sink = io.BytesIO()
        body = path_field(path) | given(offset=offset, length=length, user=user)
        await self._transport.download("POST", f"{self._path}/files:read", sink, length, body=body)
        return sink.getvalue()

    async def write(
        self, path: GuestPath, data: str | bytes, *, mode: int | None = None, user: str | None = None
    ) -> None:
        """Replaces a file whole, and makes the directories above it. Text is written as UTF-8."""
        await self._put(path, to_bytes(data), mode, user)

    async def append(self, path: GuestPath, data: str | bytes, *, user: str | None = None) -> None:
        data = to_bytes(data)
        for start in range(0, len(data) or 1, MAX_PIECE):
            piece = to_base64(data[start : start + MAX_PIECE])
            await self._change("write", path_field(path) | given(data_base64=piece, append=True, user=user))

    async def write_many(self, files: Mapping[str, str | bytes], *, user: str | None = None) -> None:
        """Writes many files in few requests. It stops at the first failure."""
        batches: list[list[Json]] = []
        room = 0
        for path, content in files.items():
            data = to_bytes(content)
            if len(data) > MAX_BATCH_BYTES:
                await self.write(path, data, user=user)
                continue
            if not batches or len(data) > room or len(batches[-1]) == MAX_BATCH_FILES:
                batches.append([])
                room = MAX_BATCH_BYTES
            batches[-1].append(path_field(path) | {"data_base64": to_base64(data)})
            room -= len(data)
        for batch in batches:
            await self._change("write_batch", given(entries=batch, parents=True, user=user))

    async def upload(self, source: LocalPath, destination: GuestPath, *, user: str | None = None) -> None:
        """Makes `destination` a copy of a local file, or merges a local directory's content into it."""
        local = Path(source)
        if not local.is_dir():
            with local.open("rb") as file:
                await self._put(destination, file, stat.S_IMODE(local.stat().st_mode) & 0o777, user)
            return
        with tempfile.TemporaryFile() as tar:
            await runtime.blocking(lambda: pack(local, tar))
            await self.upload_archive(tar, destination, user=user)

    async def upload_archive(self, tar: bytes | IO[bytes], directory: GuestPath, *, user: str | None = None) -> None:
        """Unpacks a tar, plain or compressed, into a directory. A file must be seekable, and is sent from its start."""
        query = {"path": str(directory), "user": user}
        await self._transport.call("PUT", f"{self._path}/archive", query=query, content=tar)

    async def download(
        self,
        source: GuestPath,
        destination: LocalPath,
        *,
        user: str | None = None,
        max_bytes: int | None = MAX_DOWNLOAD,
    ) -> None:
        """Makes `destination` a copy of a file in the sandbox, or merges a directory's content into it.

        Nothing is written outside `destination`, but the symbolic links in a tree may point anywhere.
        """
        with tempfile.TemporaryFile() as tar:
            await self.download_archive(source, tar, user=user, max_bytes=max_bytes)
            # The server leaves out the top directory of a path that does not end in a name.
            has_root = str(source).rstrip("/").rpartition("/")[2] not in ("", ".", "..")
            await runtime.blocking(lambda: unpack(tar, Path(destination), has_root, max_bytes))

    async def download_archive(
        self, source: GuestPath, tar: IO[bytes], *, user: str | None = None, max_bytes: int | None = MAX_DOWNLOAD
    ) -> None:
        """Replaces the content of a seekable file with a tar of `source`. The guest makes it, so do not trust it."""
        query = {"path": str(source), "user": user, "follow": True}
        await self._transport.download("GET", f"{self._path}/archive", tar, max_bytes, query=query)

    async def stat(self, path: GuestPath, *, user: str | None = None) -> FileEntry:
        """Describes a file. It does not follow a symbolic link."""
        return decode(FileEntry, (await self._ask("stat", path_field(path) | given(user=user)))["entry"])

    async def exists(self, path: GuestPath, *, user: str | None = None) -> bool:
        try:
            await self.stat(path, user=user)
        except (errors.PathNotFoundError, errors.PathNotDirectoryError):
            return False
        return True

    async def mkdir(self, path: GuestPath, *, parents: bool = True, user: str | None = None) -> None:
        await self._change("mkdir", path_field(path) | given(parents=parents, user=user))

    async def remove(self, path: GuestPath, *, recursive: bool = False, user: str | None = None) -> None:
        """Removes a file or a directory, if it exists."""
        await self._change("remove", path_field(path) | given(recursive=recursive, user=user))

    async def rename(self, old: GuestPath, new: GuestPath, *, user: str | None = None) -> None:
        await self._change("rename", path_field(old, "old_path") | path_field(new, "new_path") | given(user=user))

    async def watch(self, path: GuestPath, *, recursive: bool = False, user: str | None = None) -> AsyncWatch:
        """Reports every change from the moment that this returns."""
        body = path_field(path) | given(recursive=recursive, user=user)
        session = await self._transport.call("POST", f"{self._path}/file-watch-sessions", body, headers=new_key())
        watch = AsyncWatch(self._transport, f"{self._path}/sessions/{session['id']}", str(path))
        await watch._next_of("attached")
        return watch

    async def track_changes(
        self,
        roots: Sequence[GuestPath] | None = None,
        *,
        include_globs: Sequence[str] | None = None,
        exclude_globs: Sequence[str] | None = None,
        use_default_excludes: bool = True,
        user: str | None = None,
    ) -> None:
        """Starts a record of the changes below `roots`, by default the working directory, for `changes` to read."""
        body = given(
            roots=roots if roots is None or isinstance(roots, str) else [str(root) for root in roots],
            include_globs=include_globs,
            exclude_globs=exclude_globs,
            use_default_excludes=use_default_excludes,
            user=user,
        )
        await self._change("changes_enable", body)

    async def changes(
        self, *, within: int | None = None, since: datetime | None = None, cursor: str | None = None
    ) -> Modified:
        """The paths that changed within some seconds, since a time, or after an earlier answer's `cursor`."""
        body = given(window_seconds=within, since=timestamp(since), cursor=cursor)
        return decode(Modified, await self._ask("modified", body))

    async def stop_tracking_changes(self) -> None:
        await self._change("changes_disable", None)

    async def list(self, path: GuestPath = ".", *, depth: int = 1, user: str | None = None) -> AsyncIterator[FileEntry]:
        """The entries of a directory, by name, to a depth."""
        cursor = None
        while True:
            page = await self._ask("list", path_field(path) | given(depth=depth, user=user, limit=1000, cursor=cursor))
            for entry in page["entries"]:
                yield decode(FileEntry, entry)
            if not (cursor := page.get("next_cursor")):
                return

    async def _put(self, path: GuestPath, content: bytes | IO[bytes], mode: int | None, user: str | None) -> None:
        query = {"path": str(path), "user": user, "mode": None if mode is None else f"{mode:o}"}
        await self._transport.call("PUT", f"{self._path}/files", query=query, content=content)

    async def _ask(self, operation: str, body: Json) -> Any:
        return await self._transport.call("POST", f"{self._path}/files:{operation}", body)

    async def _change(self, operation: str, body: Json | None) -> None:
        await self._transport.call("POST", f"{self._path}/files:{operation}", body, headers=new_key())
