"""The one thing that the providers read from a Dockerfile themselves."""

import contextlib
import json
import re
from collections.abc import Sequence

_CONTINUATION = re.compile(r"\\[ \t]*\n(?:[ \t]*(?:#.*)?\n)*")
_FROM = re.compile(r"FROM\s+(?:--\S+\s+)*(\S+)(?:\s+AS\s+(\S+))?", re.IGNORECASE)
# An `=` is left out, since a here-document of Python may assign to a variable of this name.
_ENTRYPOINT = re.compile(r"ENTRYPOINT\s+([^=\s].*)", re.IGNORECASE)


def entrypoint(text: str, arguments: Sequence[str]) -> list[str]:
    """What Docker would run for the last stage's `ENTRYPOINT`, with `arguments` for its `CMD`. Empty if it has none."""
    stages: dict[str, str] = {}
    stage = ""
    for line in map(str.strip, _CONTINUATION.sub("", text).splitlines()):
        if match := _FROM.fullmatch(line):
            stage = (match[2] or "").lower()
            stages[stage] = stages.get(match[1].lower(), "")
        elif match := _ENTRYPOINT.fullmatch(line):
            stages[stage] = match[1]
    if not (written := stages.get(stage)):
        return []
    with contextlib.suppress(ValueError):
        if isinstance(words := json.loads(written), list):
            return [*words, *arguments] if words else []
    return ["/bin/sh", "-c", written]
