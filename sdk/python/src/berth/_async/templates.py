"""Templates, their releases and their builds."""

import builtins
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import IO, Literal

from .. import _cleanup, errors
from .._archive import pack
from .._build_inputs import docker_logins, ignore_rules, read_source
from .._wire import ADMIN, MIB, Json, decode, duration, given, segment, to_json
from ..models import AutoLifecycle, Build, BuildLine, Login, NetworkPolicy, Recipe, Release, Template
from ..values import Command, FinishedBuild, LocalPath
from . import runtime
from .transport import BUILT_IN_TIME, AsyncTransport, new_key

KEPT_LINES = 50


def build_path(build: Build) -> str:
    return f"{ADMIN}/templates/{segment(build.template_name)}/builds/{segment(build.job_id)}"


class AsyncBuilds:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    def list(self, *, template: str | None = None) -> AsyncIterator[Build]:
        """The organization's builds, without their `source`, which `get` has."""
        return self._transport.pages(Build, f"{ADMIN}/builds", {"template": template})

    async def get(self, job_id: str) -> Build:
        return await self._transport.get(Build, f"{ADMIN}/builds/{segment(job_id)}")

    async def cancel(self, build: Build) -> Build:
        headers = {"Prefer": "wait=20"}
        return decode(Build, await self._transport.call("POST", f"{build_path(build)}:cancel", headers=headers))

    def log(self, build: Build) -> AsyncIterator[BuildLine]:
        """The lines that the build has written so far."""
        return self._transport.pages(BuildLine, f"{build_path(build)}/logs")

    async def wait(self, build: Build, *, on_log: Callable[[str], object] | None = None) -> FinishedBuild:
        """Gives each line of the log to `on_log`, and raises `BuildFailedError` unless the build succeeds."""
        lines: deque[str] = deque(maxlen=KEPT_LINES)
        async with aclosing(self._transport.follow(f"{build_path(build)}/logs")) as events:
            async for event in events:
                if event.name == "ended":
                    break
                lines.append(event.data["text"])
                if on_log:
                    on_log(lines[-1])
            else:
                raise errors.NotFoundError(f"the build {build.job_id} was deleted before it ended")
        if event.data["state"] == "succeeded":
            return decode(FinishedBuild, event.data)
        error = errors.BuildFailedError(f"the build of {build.template_name} failed: {event.data['error']}")
        error.build, error.log = decode(Build, event.data), builtins.list(lines)
        raise error

    async def clear_cache(self) -> int:
        """Drops the organization's cached steps and uploads, and returns the number of steps."""
        return int((await self._transport.call("DELETE", f"{ADMIN}/build-cache"))["layers"])


class AsyncTemplates:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport
        self._builds = AsyncBuilds(transport)

    def list(self) -> AsyncIterator[Template]:
        return self._transport.pages(Template, "/v1/templates")

    async def get(self, name: str) -> Template:
        """A template, whose releases are its `variants`."""
        return await self._transport.get(Template, f"/v1/templates/{segment(name)}")

    async def find(self, reference: str) -> Release | None:
        """The release that `NAME`, `NAME:TAG` or `NAME@sha256:HEX` means, if there is one."""
        name, _, digest = reference.partition("@")
        name, _, tag = name.partition(":")
        try:
            releases = (await self.get(name)).variants
        except errors.NotFoundError:
            return None
        if digest:
            return next((release for release in releases if release.content_hash == digest), None)
        return next((release for release in releases if (tag or "latest") in release.tags), None)

    async def build(
        self,
        name: str,
        context: LocalPath | None = None,
        *,
        dockerfile: LocalPath | None = None,
        dockerfile_text: str | None = None,
        image: str | None = None,
        archive: LocalPath | None = None,
        sandbox_id: str | None = None,
        recipe: Recipe | None = None,
        build_args: Mapping[str, str] | None = None,
        target: str | None = None,
        tags: Sequence[str] = (),
        no_cache: bool = False,
        vcpu: int | None = None,
        memory_mib: int | None = None,
        disk_mib: int | None = None,
        start_command: Command | None = None,
        ready_command: Command | None = None,
        ready_timeout: float | None = None,
        timeout: float | None = None,
        network_policy: NetworkPolicy | None = None,
        egress_profiles: Sequence[str] | None = None,
        secrets: Mapping[str, str] | None = None,
        scope: str | None = None,
        registry_auth: Mapping[str, Login] | None = None,
        on_log: Callable[[str], object] | None = None,
    ) -> FinishedBuild:
        """Builds a release of the template `NAME` or `NAME:TAG`, and waits for it. An interruption cancels the build.

        The source is a Dockerfile, an `image`, an image's `archive`, a sandbox or a `recipe`. The Dockerfile is
        `dockerfile_text`, or the file `dockerfile`, or else the one in the directory `context`. `registry_auth`
        defaults to the logins of `docker login`, for Docker Hub and the registries that the build names.
        """
        name, _, tag = name.partition(":")
        if isinstance(tags, str) or "@" in name:
            raise errors.InvalidRequestError("a build takes NAME or NAME:TAG, and further tags as a list")
        path = f"{ADMIN}/templates/{segment(name)}/builds"
        from_dockerfile = given(context=context, dockerfile=dockerfile, text=dockerfile_text) or None
        sources = given(a=from_dockerfile, b=image, c=archive, d=sandbox_id, e=recipe)
        if len(sources) != 1 or (dockerfile is not None and dockerfile_text is not None):
            raise errors.InvalidRequestError("give one of a Dockerfile, image, archive, sandbox_id and recipe")
        size = given(vcpu=vcpu, memory_bytes=memory_mib and memory_mib * MIB, disk_bytes=disk_mib and disk_mib * MIB)
        body = given(
            publish_tags=[tag or "latest", *tags],
            build_args=build_args,
            target=target,
            force=no_cache,
            build_config=size or None,
            start_command=start_command,
            ready_command=ready_command,
            ready_timeout=duration(ready_timeout),
            timeout=duration(timeout),
            network_policy=network_policy,
            egress_profiles=egress_profiles,
            secrets=secrets,
            scope=scope,
        )
        if from_dockerfile:
            body |= await self._dockerfile_source(context, dockerfile, dockerfile_text)
        else:
            body["recipe"] = recipe or {"origin": await self._origin(image, archive, sandbox_id)}
        body["registry_auth"] = docker_logins(to_json(body).decode()) if registry_auth is None else registry_auth
        build = decode(Build, await self._transport.call("POST", path, body, headers=new_key(), timeout=BUILT_IN_TIME))
        try:
            return await self._builds.wait(build, on_log=on_log)
        except BaseException as error:
            if not isinstance(error, errors.BerthError):
                link, what = self._transport.link, f"cancel the build {build.job_id}"
                await runtime.to_the_end(lambda: _cleanup.post(link, what, f"{build_path(build)}:cancel"))
            raise

    async def create(
        self,
        name: str,
        *,
        description: str | None = None,
        network_policy: NetworkPolicy | None = None,
        auto_lifecycle: AutoLifecycle | None = None,
    ) -> Template:
        """Makes a template that has no release yet. A build makes its template by itself."""
        body = given(
            name=name, description=description, network_policy=network_policy, default_auto_lifecycle=auto_lifecycle
        )
        return decode(Template, await self._transport.call("POST", f"{ADMIN}/templates", body, once=True))

    async def update(
        self,
        name: str,
        *,
        description: str | None = None,
        network_policy: NetworkPolicy | Literal["clear"] | None = None,
        auto_lifecycle: AutoLifecycle | None = None,
    ) -> Template:
        """Sets the description, and the defaults of new sandboxes."""
        body = given(description=description, default_auto_lifecycle=auto_lifecycle)
        body |= {"clear_network_policy": True} if network_policy == "clear" else given(network_policy=network_policy)
        return decode(Template, await self._transport.call("PATCH", f"{ADMIN}/templates/{segment(name)}", body))

    async def delete(self, name: str) -> None:
        """Deletes a template with its releases. Sandboxes and snapshots that came from it go on working."""
        await self._transport.call("DELETE", f"{ADMIN}/templates/{segment(name)}")

    async def releases(self, name: str | None = None) -> builtins.list[Release]:
        return await self._transport.get(builtins.list[Release], f"{ADMIN}/template-releases", template_name=name)

    async def tag(self, release_id: str, tag: str) -> Release:
        path = f"{ADMIN}/template-releases/{segment(release_id)}/tag"
        return decode(Release, await self._transport.call("PUT", path, {"tag": tag}))

    async def untag(self, release_id: str, tag: str) -> None:
        """Removes a tag. A release goes with its last tag."""
        await self._transport.call("DELETE", f"{ADMIN}/template-releases/{segment(release_id)}/tags/{segment(tag)}")

    async def delete_release(self, release_id: str) -> None:
        await self._transport.call("DELETE", f"{ADMIN}/template-releases/{segment(release_id)}")

    async def _upload(self, tar: IO[bytes]) -> str:
        return str((await self._transport.call("POST", f"{ADMIN}/uploads", content=tar))["digest"])

    async def _dockerfile_source(self, context: LocalPath | None, file: LocalPath | None, text: str | None) -> Json:
        directory = None if context is None else Path(context)
        if directory and not directory.is_dir():
            raise errors.InvalidRequestError(f"the context {str(directory)!r} is no directory")
        dockerfile = None
        if text is None:
            dockerfile = Path(file or Path(directory or "", "Dockerfile"))
            text = read_source(dockerfile)
        if directory is None:
            return {"dockerfile": text}
        rules = ignore_rules(directory, dockerfile)
        with tempfile.TemporaryFile() as tar:
            await runtime.blocking(lambda: pack(directory, tar, rules))
            return {"dockerfile": text, "context": await self._upload(tar)}

    async def _origin(self, image: str | None, archive: LocalPath | None, sandbox_id: str | None) -> Json:
        if archive is not None:
            with Path(archive).open("rb") as file:
                return {"from_archive": {"digest": await self._upload(file)}}
        return {"from_sandbox": {"sandbox_id": sandbox_id}} if image is None else {"from_image": {"image": image}}
