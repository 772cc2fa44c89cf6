"""A task's image or Dockerfile as a template, which is built only if the organization does not have it yet."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import anyio.to_thread

from .. import AsyncClient
from .._build_inputs import ignore_rules
from .run import Run, Size, log
from .settings import Settings


def _context_parts(dockerfile: Path) -> Iterator[object]:
    """All that a build can see. Times are left out, so that another checkout of the task finds the same release."""
    context = dockerfile.parent
    rules = ignore_rules(context, dockerfile)
    yield hashlib.sha256(dockerfile.read_bytes()).hexdigest()
    for parent, directories, files in os.walk(context):
        for name in sorted(directories + files):
            path = Path(parent, name)
            relative = PurePosixPath(path.relative_to(context))
            if rules.ignores(relative):
                if name in directories and not rules.may_spare_below(relative):
                    directories.remove(name)
                continue
            yield str(relative), path.lstat().st_mode
            if path.is_symlink():
                yield os.readlink(path)
            elif path.is_file():
                content = hashlib.sha256()
                with path.open("rb") as file:
                    while piece := file.read(1 << 20):
                        content.update(piece)
                yield content.hexdigest()
        directories.sort()


def _tag(source: str | Path, size: Size) -> str:
    parts = [source] if isinstance(source, str) else list(_context_parts(source))
    return hashlib.sha256(json.dumps([parts, size.vcpu, size.memory_mib, size.disk_mib]).encode()).hexdigest()[:32]


async def ensure_template(
    run: Run, client: AsyncClient, name: str, source: str | Path, size: Size, settings: Settings, rebuild: bool
) -> str:
    """`source` is an image or a Dockerfile, whose directory is its context. Returns a reference to the release."""
    name = re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-")
    tagged = f"{name}:{await anyio.to_thread.run_sync(_tag, source, size)}"
    if not rebuild and (release := await client.templates.find(tagged)):
        return f"{name}@{release.content_hash}"

    has_started = False

    def on_log(line: str) -> None:
        nonlocal has_started
        if not has_started:
            has_started = True
            run.tell_reaper(f"building {name}")
        log.debug("%s: %s", name, line)

    log.info("Berth is building the template %s", tagged)
    try:
        build = await client.templates.build(
            tagged,
            context=None if isinstance(source, str) else source.parent,
            dockerfile=None if isinstance(source, str) else source,
            image=source if isinstance(source, str) else None,
            vcpu=size.vcpu,
            memory_mib=size.memory_mib,
            disk_mib=size.disk_mib,
            # A start command would have the build's network, and not the task's.
            start_command="",
            no_cache=rebuild,
            network_policy=settings.build_network_policy,
            timeout=settings.prepare_timeout,
            on_log=on_log,
        )
    finally:
        if has_started:
            run.tell_reaper(f"built {name}")
    return build.reference
