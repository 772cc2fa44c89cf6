"""Programs for a guest, and text to give them, that the terminal's tests use in every browser."""

from client import eventually

# With a terminal that gives each of these two columns, the cursor ends up in column 11.
WIDE = "日本語😀🚀"
PASTE = "".join(f"line {number} é 日本 😀\n" for number in range(10_000))

PROGRAMS = {
    # Prints its argument, and saves all input as it comes, up to a full stop.
    "record": r"""
        stty raw -echo; printf "$1"; echo "recording-$((6 * 7))"
        python3 -c 'if True:
            import os
            typed = b""
            while b"." not in typed: typed += os.read(0, 65536)
            open("typed.part", "wb").write(typed); os.rename("typed.part", "typed")'
        stty sane; printf '\e[?1l\e[?2004l'
    """,
    "column": r"""printf '\r%s\e[6n' "$1"; IFS=';' read -rsd R _ column; echo; echo "column=$column" """,
}


def install_probes(sandbox):
    for name, script in PROGRAMS.items():
        sandbox.put(name, f"#!/bin/bash\n{script}".encode(), "&mode=755")
    return sandbox


def recorded(sandbox):
    """What `record` has read, once it has ended."""
    eventually(lambda: sandbox.api.request("GET", sandbox.file_url("typed")).status == 200, 120)
    typed = sandbox.read("typed")
    sandbox.files("remove", path="typed")
    return typed.decode()
