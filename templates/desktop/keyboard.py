#!/usr/bin/python3 -IS
"""Usage: keyboard.py type TEXT [MILLISECONDS] | keyboard.py press 'KEY+KEY KEY...'

For a character that no key has, xdotool changes a key and changes it back at once. A program that reads the keyboard's
map a moment later gets another character, or none. So such characters are given keys here, which they keep until all
the spare keys have been used.
"""

import ctypes
import fcntl
import os
import subprocess
import sys
import time

XDOTOOL = "/usr/bin/xdotool"
# Keys for media and for launching programs, without those such as Back and Reload that a browser uses.
SPARE = [*range(148, 166), *range(168, 181), *range(191, 203), *range(208, 218), *range(219, 256)]
BATCH = len(SPARE) // 4
MODIFIERS = {"alt", "control", "ctrl", "meta", "shift", "super"}


def keysym_of(character: str) -> int:
    return ord(character) if ord(character) < 0x100 else 0x1000000 + ord(character)


def type_text(text: str, delay: str) -> None:
    text = text.replace("\r\n", "\n").replace("\n", "\r")
    with open(f"/tmp/.keyboard-{os.getuid()}", "a+") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        turn.seek(0)
        used = int(turn.read() or 0)
        step = len(text) if text.isascii() else BATCH
        for start in range(0, len(text), max(step, 1)):
            part = text[start : start + step]
            changes = []
            for character in {one for one in part if not one.isascii()}:
                symbol = hex(keysym_of(character))
                changes += ["-e", f"keycode {SPARE[used % len(SPARE)]} = {symbol} {symbol}"]
                used += 1
            if changes:
                turn.truncate(0)
                print(used, file=turn, flush=True)
                subprocess.run(["xmodmap", *changes], check=True)
                time.sleep(0.1)
            subprocess.run([XDOTOOL, "type", "--delay", delay, "--", part], check=True)


def press(presses: list[str]) -> None:
    """xdotool passes over a name that it does not know, and takes some for commands."""
    lookup = ctypes.CDLL("libX11.so.6").XStringToKeysym
    for name in (name for keys in presses for name in keys.split("+")):
        if name.lower() not in MODIFIERS and not lookup(name.encode()):
            sys.exit(f"there is no key {name!r}: use X11's names, such as Return, Escape, Page_Down, F5 or plus")
    if not presses:
        sys.exit("no key was named")
    for keys in presses:
        subprocess.run([XDOTOOL, "key", keys], check=True)


if __name__ == "__main__":
    if sys.argv[1] == "type":
        type_text(sys.argv[2], sys.argv[3] if len(sys.argv) > 3 else "12")
    else:
        press(sys.argv[2].split())
