"""Checks that each directory of src/ includes only those below it in the table of docs/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# The directories that may include each of these libraries.
OWNERS = {"boost/beast": {"http", "gateway"}, "curl/": {"http"}, "sqlite3": {"store"}, "libpq": {"store"}}


def faults() -> Iterator[str]:
    table = (ROOT / "docs/architecture.md").read_text().split("## Layout")[1].split("\n## ")[0]
    layers = re.findall(r"^\| `(\w+)` \|", table, re.M)
    for file in sorted(ROOT.glob("src/*/**/*.[ch]pp")):
        name = file.relative_to(ROOT)
        layer, text = name.parts[1], file.read_text()
        if layer not in layers:
            yield f"{name}: the table has no row for {layer}"
            continue
        for used in re.findall(r'^#include "([^/"]+)/', text, re.M):
            if used not in layers[layers.index(layer) :]:
                yield f"{name}: {used} is not below {layer}"
        for library, owners in OWNERS.items():
            if f"#include <{library}" in text and layer not in owners:
                yield f"{name}: {library} belongs in {' and '.join(sorted(owners))}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
