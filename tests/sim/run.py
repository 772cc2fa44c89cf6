"""Runs seeds of the simulation on every core, or shows that they catch the bugs that bugs/*.patch bring back."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CORES = len(os.sched_getaffinity(0))
SHARD = 100
SEEDS_FOR_A_BUG = 20_000


def run_shard(program, first, count):
    """Returns a line for each violation."""
    done = subprocess.run([program, str(first), str(count)], capture_output=True, text=True, timeout=60 + 5 * count)
    violations = [line for line in done.stdout.splitlines() if line.startswith("seed ")]
    if done.returncode != 0 and not violations:
        sys.exit(f"the shard from seed {first} has ended with {done.returncode}: {done.stderr}")
    return violations


def shards(program, first, count):
    """Yields the violations of each shard in turn."""
    pool = ThreadPoolExecutor(CORES)
    try:
        starts = range(first, first + count, SHARD)
        yield from pool.map(lambda start: run_shard(program, start, min(SHARD, first + count - start)), starts)
    finally:
        pool.shutdown(cancel_futures=True)


def check_seeds(options):
    program, start, failed = options.build / "bin/berth-sim", time.monotonic(), 0
    for violations in shards(program, options.first, options.count):
        for line in violations:
            print(line, flush=True)
        failed += len(violations)
    print(f"{options.count} seeds from {options.first} in {time.monotonic() - start:.0f} s: {failed} failed")
    if failed:
        sys.exit(f"`{program} SEED` replays a seed.")


def build_with(patch, build, scratch):
    """Compiles patched copies of the sources, and links them ahead of the libraries, whose own then go unused."""
    listed = subprocess.check_output(["git", "apply", "--numstat", patch], cwd=ROOT, text=True)
    sources = [line.split("\t")[2] for line in listed.splitlines()]
    subprocess.run(["cp", "--parents", *sources, scratch], cwd=ROOT, check=True)
    subprocess.run(["git", "apply", patch], cwd=scratch, check=True)
    commands = {entry["file"]: entry["command"] for entry in json.loads((build / "compile_commands.json").read_text())}
    objects = [scratch / f"{source}.o" for source in sources]
    for source, compiled in zip(sources, objects, strict=True):
        words = shlex.split(commands[str(ROOT / source)])
        flags = words[: words.index("-o")]
        subprocess.run([*flags, "-w", "-o", compiled, "-c", scratch / source], cwd=build, check=True)
    last = subprocess.check_output(["ninja", "-t", "commands", "-s", "bin/berth-sim"], cwd=build, text=True)
    link = [word for word in shlex.split(last) if word not in (":", "&&")]
    at = link.index("-o")
    subprocess.run([*link[:at], *objects, "-o", scratch / "berth-sim", *link[at + 2 :]], cwd=build, check=True)
    return scratch / "berth-sim"


def check_bugs(options):
    for patch in sorted((ROOT / "tests/sim/bugs").glob("*.patch")):
        with tempfile.TemporaryDirectory(prefix="berth-sim-") as scratch:
            program = build_with(patch, options.build, Path(scratch))
            found = next(filter(None, shards(program, 1, SEEDS_FOR_A_BUG)), None)
        if not found:
            sys.exit(f"{patch.stem} is not caught by {SEEDS_FOR_A_BUG} seeds")
        if run_shard(options.build / "bin/berth-sim", int(found[0].split()[1].rstrip(":")), 1):
            sys.exit(f"even without {patch.name}, {found[0]}")
        print(f"{patch.stem} is caught by {found[0]}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    seeds, bugs = commands.add_parser("seeds"), commands.add_parser("bugs")
    for command, check in ((seeds, check_seeds), (bugs, check_bugs)):
        command.add_argument("build", type=Path)
        command.set_defaults(check=check)
    seeds.add_argument("first", type=int)
    seeds.add_argument("count", type=int)
    options = parser.parse_args()
    options.check(options)


if __name__ == "__main__":
    main()
