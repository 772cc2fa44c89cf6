#!/usr/bin/env python3
"""Sets a sandbox up once, tries each candidate in a fork of it, and names the one that passes most checks.

This needs the Python SDK: see docs/python.md.
"""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from berth import Client, Sandbox

CHECKS = """
from solution import is_leap
cases = {1900: False, 1996: True, 2000: True, 2023: False}
print(sum(is_leap(year) == leap for year, leap in cases.items()))
"""

# A model would write these. The second would ruin a sandbox that they shared.
CANDIDATES = [
    "def is_leap(y): return y % 4 == 0",
    "import os; os.system('rm -rf ~/*')",
    "def is_leap(y): return y % 4 == 0 and (y % 100 != 0 or y % 400 == 0)",
]


def score(fork: Sandbox, candidate: str) -> int:
    fork.write("solution.py", candidate)
    done = fork.run("python3 checks.py", timeout=300)
    return int(done.stdout) if done.ok and done.stdout.strip().isdecimal() else 0


def main() -> None:
    with Client().create() as prepared, contextlib.ExitStack() as cleanup, ThreadPoolExecutor() as threads:
        prepared.write("checks.py", CHECKS)
        forks = [cleanup.enter_context(fork) for fork in prepared.fork(len(CANDIDATES))]
        scores = list(threads.map(score, forks, CANDIDATES))
    print("scores:", *scores)
    print("best:", CANDIDATES[scores.index(max(scores))])


if __name__ == "__main__":
    main()
