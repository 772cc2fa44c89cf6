"""What a kernel has to catch up with before a cell, since it may have been started in another sandbox."""

import os
from pathlib import Path
from typing import Any


class Surroundings:
    def __init__(self) -> None:
        self.original = dict(os.environ)
        self.applied: dict[str, str] = {}
        self.machine = ""

    def is_new_sandbox(self) -> bool:
        before, self.machine = self.machine, Path("/etc/machine-id").read_text(errors="replace")
        return self.machine != before

    def changes(self, request: dict[str, Any]) -> dict[str, str | None]:
        """The variables to set or remove. One that a cell has set itself stays, unless its given value changes."""
        given = request["content"].get("variables", {})
        before, self.applied = self.applied, given.get("sandbox", {}) | given.get("cell", {})
        dropped = {name: self.original.get(name) for name in before if name not in self.applied}
        return dropped | {name: value for name, value in self.applied.items() if before.get(name) != value}
