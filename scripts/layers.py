"""Checks the layout of the sources.

Each directory of src/ includes only those below it in the table of docs/architecture.md. No folders include each other
in a cycle, and neither do the files of the control plane. No folder holds too many sources, and code that the
simulation runs reads no clock and makes no id but those that it is given.
"""

import graphlib
import re
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MAX_SOURCES = 22
SOURCE_SUFFIXES = {".cpp", ".hpp", ".py", ".ts", ".js"}

# The directories that may include each of these libraries.
OWNERS = {"boost/beast": {"http", "gateway"}, "curl/": {"http"}, "sqlite3": {"store"}, "libpq": {"store"}}

SIMULATED = ("control/", "cluster/", "model/", "store/queries/")
AMBIENT = re.compile(
    r"(?<![\w.>])(?:Clock::now|now|after|millis_since|new_uuid|system_time)\(|::generate\(\)|random_device"
)


def cycles(graph: dict[str, set[str]]) -> Iterator[str]:
    try:
        graphlib.TopologicalSorter({name: used - {name} for name, used in graph.items()}).prepare()
    except graphlib.CycleError as error:
        yield "an include cycle: " + " -> ".join(reversed(error.args[1]))


def include_faults() -> Iterator[str]:
    table = (ROOT / "docs/architecture.md").read_text().split("## Layout")[1].split("\n## ")[0]
    layers = re.findall(r"^\| `(\w+)` \|", table, re.M)
    folders: dict[str, set[str]] = defaultdict(set)
    components: dict[str, set[str]] = defaultdict(set)
    for file in sorted(ROOT.glob("src/*/**/*.[ch]pp")):
        name, text = file.relative_to(ROOT / "src"), file.read_text()
        layer = name.parts[0]
        if layer not in layers:
            yield f"src/{name}: the table has no row for {layer}"
            continue
        for used in map(Path, re.findall(r'^#include "(.+\.hpp)"', text, re.M)):
            if used.parts[0] not in layers[layers.index(layer) :]:
                yield f"src/{name}: {used.parts[0]} is not below {layer}"
            folders[str(name.parent)].add(str(used.parent))
            if layer in ("control", "cluster"):
                components[str(name.with_suffix(""))].add(str(used.with_suffix("")))
        for library, owners in OWNERS.items():
            if f"#include <{library}" in text and layer not in owners:
                yield f"src/{name}: {library} belongs in {' and '.join(sorted(owners))}"
        if str(name).startswith(SIMULATED) and (found := AMBIENT.search(re.sub(r"//.*", "", text))):
            yield f"src/{name}: `{found[0]}` bypasses the clock and the ids that it is given"
    yield from cycles(folders)
    yield from cycles(components)


def size_faults() -> Iterator[str]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    files = map(Path, subprocess.check_output(command, cwd=ROOT, text=True).splitlines())
    for folder, count in Counter(file.parent for file in files if file.suffix in SOURCE_SUFFIXES).items():
        if count > MAX_SOURCES:
            yield f"{folder} holds {count} source files: divide it"


if __name__ == "__main__":
    sys.exit("\n".join([*include_faults(), *size_faults()]) or None)
