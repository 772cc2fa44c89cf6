#!/usr/bin/python3 -IS
"""Usage: keyboard.py type TEXT [MILLISECONDS] | keyboard.py press 'KEY+KEY KEY...' | keyboard.py clear

For a character that no key has, xdotool changes a key and changes it back at once. A program that reads the keyboard's
map a moment later gets another character, or none. So such characters are given keys here, which they keep until all
the spare keys have been used. `clear` empties those keys, before Xfce binds its shortcuts to them.
"""

import ctypes
import fcntl
import os
import subprocess
import sys
import time
from collections.abc import Iterator

XDOTOOL = "/usr/bin/xdotool"
STRIKE = "/opt/berth/desktop/strike"
X11 = ctypes.CDLL("libX11.so.6")
X11.XOpenDisplay.restype = ctypes.c_void_p
# The first keycode of each run of keys for media, without those such as Back and Reload that a browser uses. A run is
# changed in one request, since each request has every program on the display read the map again.
SPARE_RUNS = [148, 168, 191, 219, 231, 243]
RUN_LENGTH = 12
CLIENT_MESSAGE, SUBSTRUCTURE_NOTIFY = 33, 1 << 19
MODIFIERS = {"alt", "control", "ctrl", "meta", "shift", "super"}


def parts_of(text: str) -> Iterator[tuple[str, set[str]]]:
    """Each part, with its characters that need a key. They fit in one run."""
    part, needed = "", set[str]()
    for character in text:
        if not character.isascii():
            if len(needed | {character}) > RUN_LENGTH:
                yield part, needed
                part, needed = "", set()
            needed.add(character)
        part += character
    yield part, needed


def open_display() -> ctypes.c_void_p:
    return ctypes.c_void_p(X11.XOpenDisplay(None) or sys.exit("cannot open the display"))


def await_active_window() -> None:
    """Returns once its program has read all its events so far, which it shows by answering _NET_WM_PING."""
    window = subprocess.run([XDOTOOL, "getactivewindow"], capture_output=True, text=True).stdout.strip()
    if not window or b"_NET_WM_PING" not in subprocess.check_output(["xprop", "-id", window, "WM_PROTOCOLS"]):
        return
    display = open_display()
    protocols, ping = (X11.XInternAtom(display, name, False) for name in (b"WM_PROTOCOLS", b"_NET_WM_PING"))
    X11.XSelectInput(display, X11.XDefaultRootWindow(display), SUBSTRUCTURE_NOTIFY)
    # An XClientMessageEvent. Its data starts at the eighth word, and the answer repeats it.
    data = [ping, os.getpid(), int(window)]
    event = (ctypes.c_long * 24)(CLIENT_MESSAGE, 0, 0, 0, int(window), protocols, 32, *data)
    X11.XSendEvent(display, int(window), False, 0, event)
    deadline = time.monotonic() + 50
    while not (X11.XCheckTypedEvent(display, CLIENT_MESSAGE, event) and event[7:10] == data):
        if time.monotonic() > deadline:
            sys.exit("the window does not answer, so the rest of the text was not typed")
        time.sleep(0.02)
    X11.XCloseDisplay(display)


def assign_keys(first_keycode: int, characters: set[str]) -> None:
    display = open_display()
    keysyms = [point if point < 0x100 else 0x1000000 + point for point in map(ord, characters)]
    # The same with Shift as without, or X would take a capital for its small letter.
    levels = (ctypes.c_ulong * (2 * RUN_LENGTH))(*(keysym for keysym in keysyms for _ in range(2)))
    X11.XChangeKeyboardMapping(display, first_keycode, 2, levels, RUN_LENGTH)
    X11.XCloseDisplay(display)


def type_text(text: str, delay: str) -> None:
    with open(f"/tmp/.keyboard-{os.getuid()}", "a+") as count:
        fcntl.flock(count, fcntl.LOCK_EX)
        count.seek(0)
        runs_used = int(count.read() or 0)
        for part, needed in parts_of(text.replace("\r\n", "\n").replace("\n", "\r")):
            if needed:
                assign_keys(SPARE_RUNS[runs_used % len(SPARE_RUNS)], needed)
                runs_used += 1
                count.truncate(0)
                print(runs_used, file=count, flush=True)
                # Chromium learns of the map on another connection than the keys, and must have the map first. Its
                # answer also frees the run that is changed next.
                await_active_window()
            subprocess.run([STRIKE, "type", "--delay", delay, "--", part], check=True)


def press(presses: list[str]) -> None:
    """xdotool passes over a name that it does not know, and takes some for commands."""
    for name in (name for keys in presses for name in keys.split("+")):
        if name.lower() not in MODIFIERS and not X11.XStringToKeysym(name.encode()):
            sys.exit(f"there is no key {name!r}: use X11's names, such as Return, Escape, Page_Down, F5 or plus")
    if not presses:
        sys.exit("no key was named")
    for keys in presses:
        subprocess.run([STRIKE, "key", keys], check=True)


if __name__ == "__main__":
    if sys.argv[1] == "type":
        type_text(sys.argv[2], sys.argv[3] if len(sys.argv) > 3 else "12")
    elif sys.argv[1] == "press":
        press(sys.argv[2].split())
    else:
        for keycode in SPARE_RUNS:
            assign_keys(keycode, set())
