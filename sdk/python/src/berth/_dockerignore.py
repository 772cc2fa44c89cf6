"""The rules of a `.dockerignore`, which differ from git's: each pattern starts at the context's root."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath


def for_fnmatch(part: str) -> str:
    """Docker negates a class with `^` and escapes with a backslash, and Python's `fnmatch` does neither."""

    def translate(found: re.Match[str]) -> str:
        return "[!" if found[1] is None else f"[{found[1]}]" if found[1] in "*?[" else found[1]

    return re.sub(r"\\(.)|\[\^", translate, part)


def covers(pattern: Sequence[str], path: Sequence[str], or_below: bool) -> bool:
    """Whether the pattern matches the path or a directory above it, or with `or_below`, could match below it."""
    if not pattern:
        return True
    if not path:
        return or_below
    if pattern[0] == "**":
        return covers(pattern[1:], path, or_below) or covers(pattern, path[1:], or_below)
    return fnmatchcase(path[0], pattern[0]) and covers(pattern[1:], path[1:], or_below)


class IgnoreRules:
    def __init__(self, text: str) -> None:
        self._rules: list[tuple[bool, list[str]]] = []
        for line in text.split("\n"):
            spares = line.strip().startswith("!")
            pattern = line.strip().removeprefix("!").strip()
            parts: list[str] = []
            for part in filter(None, posixpath.normpath("/" + pattern).split("/")):
                # As in `**.log`.
                parts += ["**", for_fnmatch(part)] if part.startswith("**") and part != "**" else [for_fnmatch(part)]
            if parts and not line.startswith("#"):
                self._rules.append((spares, parts))

    def ignores(self, path: PurePosixPath) -> bool:
        return next((not spares for spares, parts in reversed(self._rules) if covers(parts, path.parts, False)), False)

    def may_spare_below(self, directory: PurePosixPath) -> bool:
        return any(spares and covers(parts, directory.parts, True) for spares, parts in self._rules)
