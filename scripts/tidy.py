"""Runs clang-tidy on the files of a build, except those that passed before with the same inputs.

Usage: tidy.py BUILD_DIR CACHE_DIR
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = "clang-tidy-19"


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def flags_of(command: str) -> list[str]:
    """The compiler's flags, without its input, its output and the precompiled header."""
    command = re.sub(r" -Xclang -include(-pch)? -Xclang (\"[^\"]*\"|\S+)", "", command)
    words = shlex.split(command)
    return words[1 : words.index("-o")]


def fingerprint(source: Path, flags: list[str], version: str) -> str:
    rule = subprocess.run(["clang++-19", *flags, "-M", source], capture_output=True, text=True, check=True).stdout
    inputs = [Path(word) for word in shlex.split(rule.replace("\\\n", " "))[1:]]
    inputs += [folder / ".clang-tidy" for folder in source.parents if (folder / ".clang-tidy").exists()]
    text = json.dumps([version, flags, [(str(path), digest(path)) for path in inputs]])
    return hashlib.sha256(text.replace(str(ROOT), "").encode()).hexdigest()


def check(source: Path, flags: list[str], version: str, cache: Path) -> bool:
    stamp = cache / fingerprint(source, flags, version)
    if stamp.exists():
        return True
    result = subprocess.run([TIDY, "--quiet", source, "--", *flags], capture_output=True, text=True, check=False)
    print(f"clang-tidy {source.relative_to(ROOT)}", flush=True)
    if result.returncode != 0:
        print(result.stdout, result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    build, cache = (Path(argument).resolve() for argument in sys.argv[1:])
    cache.mkdir(parents=True, exist_ok=True)
    version = subprocess.run(["clang++-19", "--version"], capture_output=True, text=True, check=True).stdout
    entries = json.loads((build / "compile_commands.json").read_text())
    files = {Path(entry["file"]): flags_of(entry["command"]) for entry in entries}
    ours = sorted(source for source in files if not source.is_relative_to(build))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda source: check(source, files[source], version, cache), ours))
    print(f"clang-tidy: {results.count(False)} of {len(results)} files have findings")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
