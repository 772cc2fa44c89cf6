"""What the host has to know of Compose files before Compose itself reads them, in a sandbox."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from dotenv import dotenv_values

_REFERENCE = re.compile(r"\$\$|\$(\w+)|\$\{(\w+)(?:(:?[-+?])((?:[^{}]|\{[^{}]*\})*))?\}")
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", re.IGNORECASE)
# The sandbox's own values of these hold, since they steer Docker's client.
_RESERVED = re.compile(r"PATH|HOME|DOCKER_(HOST|CONFIG|CONTEXT|CERT_PATH|TLS.*)")
# No image, uploaded file or size depends on these keys of a service.
_START_KEYS = ("environment", "command", "entrypoint", "healthcheck", "hostname", "labels")
_DOCKER_MIB = 512
_UNLIMITED_SERVICE_MIB = 512
_LEAST_MIB = 2048


class _Loader(yaml.SafeLoader):
    """Accepts Compose's merge tags."""


def _untagged(loader: yaml.SafeLoader, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    return loader.construct_sequence(node, deep=True) if isinstance(node, yaml.SequenceNode) else node.value


_Loader.add_constructor("!override", _untagged)
_Loader.add_constructor("!reset", lambda loader, node: None)


def load(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            document = yaml.load(file, _Loader)
        except yaml.YAMLError as error:
            raise ValueError(f"{path} is not YAML: {error}") from None
    services = document.get("services") or {} if isinstance(document, dict) else None
    if not isinstance(services, dict) or not all(isinstance(one, dict | None) for one in services.values()):
        raise ValueError(f"{path} is not a Compose file: `services` has to map names to services")
    return dict(document)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _referenced(value: Any) -> set[str]:
    names = set()
    for text in _strings(value):
        for match in _REFERENCE.finditer(text):
            names |= {match[1] or match[2], *_referenced(match[4])}
    return names - {None}


def _passed_through(entries: Any) -> set[str]:
    """The entries of `environment` or `args` that have no value, and so take the caller's."""
    if isinstance(entries, dict):
        return {name for name, value in entries.items() if value is None}
    return {entry for entry in entries or () if "=" not in str(entry)}


def _mebibytes(size: str) -> int:
    if not (match := _SIZE.fullmatch(size)):
        raise ValueError(f"{size!r} is not an amount of memory, such as 512m")
    return math.ceil(float(match[1]) * 1024.0 ** (" kmgt".index((match[2] or " ").lower()) - 2))


class ComposeProject:
    """Compose documents, in the order of `docker compose --file`, whose relative paths start at `directory`.

    The sandbox gets only the variables and the files that the documents name. A task's directory often also holds its
    answers, and its `.env` the keys of models.
    """

    def __init__(self, directory: Path, sources: Sequence[Path | dict[str, Any]], variables: Mapping[str, str]) -> None:
        self.directory = directory.resolve()
        self.sources = [source.resolve() if isinstance(source, Path) else source for source in sources]
        self._documents = [load(source) if isinstance(source, Path) else source for source in self.sources]
        self._services = [
            (name, service or {})
            for document in self._documents
            for name, service in (document.get("services") or {}).items()
        ]
        self._refuse_unsupported()

        early = _referenced([{**document, "services": None} for document in self._documents])
        late = set()
        for _, service in self._services:
            build = service.get("build")
            early |= _referenced([value for key, value in service.items() if key not in _START_KEYS])
            early |= _passed_through(build.get("args") if isinstance(build, dict) else None)
            late |= _referenced(service) | _passed_through(service.get("environment"))
        for document in self._documents:
            early |= {secret["environment"] for secret in self._resources(document) if "environment" in secret}
        known = {
            **dotenv_values(self.directory / ".env", encoding="utf-8-sig"),
            **os.environ,
            "PWD": str(self.directory),
            **variables,
        }
        self.variables = {
            name: value
            for name in sorted(early | late)
            if (value := known.get(name)) is not None and not _RESERVED.fullmatch(name)
        }
        #: Those that matter before the services start.
        self.build_variables = {name: value for name, value in self.variables.items() if name in early}

    def services_with(self, key: str) -> list[str]:
        """For keys that start with `x-`, which Compose leaves out of the project that it resolves."""
        return [name for name, service in self._services if service.get(key)]

    def paths(self) -> dict[Path, Path | None]:
        """The files and directories to upload. The context of a build maps to its Dockerfile, if it is only that."""
        whole = [source for source in self.sources if isinstance(source, Path)]
        contexts: dict[Path, Path | None] = {}
        for document in self._documents:
            whole += [self._path(one["file"]) for one in self._resources(document) if "file" in one]
        for _, service in self._services:
            files = service.get("env_file") or []
            whole += [
                self._path(file["path"] if isinstance(file, dict) else file)
                for file in (files if isinstance(files, list) else [files])
            ]
            whole += self._bound(service)
            if build := service.get("build"):
                build = build if isinstance(build, dict) else {"context": build}
                context = self._path(build.get("context", "."))
                dockerfile = context / self._interpolate(build.get("dockerfile", "Dockerfile"))
                contexts[context] = dockerfile if contexts.get(context, dockerfile) == dockerfile else None
                whole += [
                    dockerfile,
                    dockerfile.with_name(f"{dockerfile.name}.dockerignore"),
                    context / ".dockerignore",
                ]
                more = build.get("additional_contexts") or {}
                values = more.values() if isinstance(more, dict) else [entry.partition("=")[2] for entry in more]
                whole += map(self._path, values)
        # What is missing is left for Compose to report, or to take for a URL.
        return {path: dockerfile for path, dockerfile in (contexts | dict.fromkeys(whole)).items() if path.exists()}

    def size(self) -> tuple[int, int]:
        """The vCPUs and MiB for all services at their limits. Memory is rounded, so that tasks share warm shapes."""
        cpus: dict[str, float] = {}
        memory = {name: _UNLIMITED_SERVICE_MIB for name, _ in self._services}
        for name, service in self._services:
            limits = ((service.get("deploy") or {}).get("resources") or {}).get("limits") or {}
            if limit := self._interpolate(service.get("cpus") or limits.get("cpus") or ""):
                cpus[name] = float(limit)
            if limit := self._interpolate(service.get("mem_limit") or limits.get("memory") or ""):
                memory[name] = _mebibytes(limit)
        total = 1024 * math.ceil((_DOCKER_MIB + sum(memory.values())) / 1024)
        return max(1, math.ceil(sum(cpus.values()))), max(_LEAST_MIB, total)

    def _refuse_unsupported(self) -> None:
        if any("include" in document for document in self._documents):
            raise ValueError("Berth does not support `include` in a Compose file")
        for name, service in self._services:
            reservations = ((service.get("deploy") or {}).get("resources") or {}).get("reservations") or {}
            extends = service.get("extends")
            unsupported = {
                "extends.file": isinstance(extends, dict) and "file" in extends,
                "gpus": service.get("gpus"),
                "deploy.resources.reservations.devices": reservations.get("devices"),
                "runtime": service.get("runtime", "runc") != "runc",
                "x-local": service.get("x-local") and not service.get("build"),
            }
            for key, is_used in unsupported.items():
                if is_used:
                    raise ValueError(f"Berth does not support `{key}`, which the service {name!r} has")

    @staticmethod
    def _resources(document: dict[str, Any]) -> list[dict[str, Any]]:
        return [one or {} for kind in ("configs", "secrets") for one in (document.get(kind) or {}).values()]

    def _bound(self, service: dict[str, Any]) -> Iterator[Path]:
        """An absolute source outside the project, such as Docker's socket, is a path of the sandbox's."""
        for volume in service.get("volumes") or ():
            if isinstance(volume, dict):
                source = self._interpolate(volume.get("source", "")) if volume.get("type") == "bind" else ""
            else:
                source = self._interpolate(volume).rpartition(":")[0].partition(":")[0]
                source = source if source.startswith((".", "/")) else ""
            path = Path(os.path.normpath(self.directory / source))
            if source and (not source.startswith("/") or path.is_relative_to(self.directory)):
                yield path

    def _path(self, text: Any) -> Path:
        return Path(os.path.normpath(self.directory / self._interpolate(text)))

    def _interpolate(self, text: Any) -> str:
        def replace(match: re.Match[str]) -> str:
            if match[0] == "$$":
                return "$"
            value, operator = self.variables.get(match[1] or match[2]), match[3] or ""
            is_set = bool(value) if operator.startswith(":") else value is not None
            if operator.endswith("+"):
                return self._interpolate(match[4]) if is_set else ""
            return self._interpolate(match[4]) if operator.endswith("-") and not is_set else value or ""

        return _REFERENCE.sub(replace, str(text))
