"""Runs clang-tidy on the files of a build, except those that passed before with the same inputs.

Most of its time goes into the libraries' headers, so files with the same flags are joined and checked as one.

Usage: tidy.py BUILD_DIR CACHE_DIR
"""

import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The newer one skips the declarations in system headers, and takes less than half of the time.
TIDY = "clang-tidy-22" if shutil.which("clang-tidy-22") else "clang-tidy-19"
MAX_BATCH = 16
# The build gives these to every file, so a result must not depend on which file came before.
PRECOMPILED = [
    "algorithm",
    "chrono",
    "deque",
    "filesystem",
    "functional",
    "limits",
    "map",
    "optional",
    "set",
    "utility",
]


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def flags_of(command: str) -> list[str]:
    """The compiler's flags, without its input, its output and the precompiled header."""
    command = re.sub(r" -Xclang -include(-pch)? -Xclang (\"[^\"]*\"|\S+)", "", command)
    words = shlex.split(command)
    return words[1 : words.index("-o")]


def configurations(source: Path) -> list[Path]:
    return [folder / ".clang-tidy" for folder in source.parents if (folder / ".clang-tidy").exists()]


def fingerprint(source: Path, flags: list[str], version: str) -> str:
    rule = subprocess.run(["clang++-19", *flags, "-M", source], capture_output=True, text=True, check=True).stdout
    inputs = [Path(word) for word in shlex.split(rule.replace("\\\n", " "))[1:]]
    inputs += configurations(source)
    text = json.dumps([version, flags, [(str(path), digest(path)) for path in inputs]])
    return hashlib.sha256(text.replace(str(ROOT), "").encode()).hexdigest()


@dataclass
class Source:
    path: Path
    flags: list[str]
    stamp: Path

    def private_names(self) -> set[str]:
        """Roughly those that it defines for itself, which another file may define too."""
        text = self.path.read_text()
        blocks = re.findall(r"^namespace \{$.*?^\}  // namespace$", text, re.S | re.M)
        lines = [*"\n".join(blocks).splitlines(), *re.findall(r"^(?:int main|void fuzz)\(", text, re.M)]
        names = (re.match(r"(?!TEST|namespace|/)\w[^(={]*?(\w+)(?: final| :[^:].*)? ?[(={]", line) for line in lines)
        return {name[1] for name in names if name}


def batches_of(sources: list[Source]) -> list[list[Source]]:
    batches: list[tuple[list[Source], set[str]]] = []
    for source in sources:
        names = source.private_names()
        for members, taken in batches:
            first = members[0]
            same_checks = configurations(first.path) == configurations(source.path)
            if first.flags == source.flags and same_checks and not names & taken and len(members) < MAX_BATCH:
                members.append(source)
                taken |= names
                break
        else:
            batches.append(([source], names))
    return [members for members, _ in batches]


def check(batch: list[Source]) -> int:
    """Returns how many of the files have findings."""
    first = batch[0]
    flags = [*first.flags, "-w", *(f"--include={header}" for header in PRECOMPILED)]
    texts = [source.path.read_text() for source in batch]
    with tempfile.TemporaryDirectory() as folder:
        joined, overlay = Path(folder, "joined.cpp"), Path(folder, "overlay.json")
        joined.write_text("".join(texts))
        # It stands in the first file's place, so that it gets that file's checks and finds its headers.
        entry = {"name": str(first.path), "type": "file", "external-contents": str(joined)}
        overlay.write_text(json.dumps({"version": 0, "use-external-names": False, "roots": [entry]}))
        compile_only = ["clang++-19", *flags, "-ivfsoverlay", str(overlay), "-fsyntax-only", str(first.path)]
        if len(batch) > 1 and subprocess.run(compile_only, capture_output=True, check=False).returncode != 0:
            return check_halves(batch)
        command = [TIDY, "--quiet", f"--vfsoverlay={overlay}", str(first.path), "--", *flags]
        result = subprocess.run(command, capture_output=True, text=True, check=False)

    print("clang-tidy", *(source.path.relative_to(ROOT) for source in batch), flush=True)
    if result.returncode == 0:
        for source in batch:
            source.stamp.touch()
        return 0
    if len(batch) == 1:
        print(result.stdout, result.stderr, flush=True)
        return 1
    # Joining can itself cause a finding, so one counts only if its file has it alone.
    owners = [index for index, text in enumerate(texts) for _ in range(text.count("\n"))]
    lines = re.findall(rf"^{re.escape(str(first.path))}:(\d+):\d+: error", result.stdout, re.M)
    if not lines:
        return check_halves(batch)
    blamed = [batch[index] for index in sorted({owners[int(line) - 1] for line in lines})]
    rest = [source for source in batch if source not in blamed]
    return sum(check([source]) for source in blamed) + (check(rest) if rest else 0)


def check_halves(batch: list[Source]) -> int:
    return check(batch[: len(batch) // 2]) + check(batch[len(batch) // 2 :])


def main() -> int:
    build, cache = (Path(argument).resolve() for argument in sys.argv[1:])
    cache.mkdir(parents=True, exist_ok=True)
    version = subprocess.run([TIDY, "--version"], capture_output=True, text=True, check=True).stdout
    entries = json.loads((build / "compile_commands.json").read_text())
    files = {Path(entry["file"]): flags_of(entry["command"]) for entry in entries}
    ours = sorted(path for path in files if not path.is_relative_to(build))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sources = pool.map(
            lambda path: Source(path, files[path], cache / fingerprint(path, files[path], version)), ours
        )
        failed = sum(pool.map(check, batches_of([source for source in sources if not source.stamp.exists()])))
    print(f"clang-tidy: {failed} of {len(ours)} files have findings")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
