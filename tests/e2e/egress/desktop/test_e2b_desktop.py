"""The template `desktop`, through the unmodified `e2b-desktop`."""

import ast
import json
import os
import re
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from client import eventually
from websockets.sync.client import connect

pytestmark = [pytest.mark.host, pytest.mark.slow, pytest.mark.timeout(3600)]

EVALUATE = """
import sys
from e2b_desktop import Sandbox
for line in sys.stdin:
    value = eval(line)
    print(repr(None if isinstance(value, Sandbox) else value), flush=True)
"""
CREATE = "d := Sandbox.create(timeout=3600, request_timeout=3000, %s)"
# More characters that no key has than there are spare keys.
NAME = "Zoë (É) 😀 & <b>" + "".join(map(chr, range(0x4E00, 0x4E00 + 100)))


@pytest.fixture
def sdk(packages, server):
    """Evaluates in a child, since the SDK's threads would stay in the namespace that they began in."""
    variables = os.environ | json.loads(server.ok("env", "e2b", "--json"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", EVALUATE], env=variables, **pipes) as child:

        def evaluate(expression):
            print(f"({expression})", file=child.stdin, flush=True)
            answer = child.stdout.readline()
            assert answer, f"{expression} failed"
            return ast.literal_eval(answer)

        yield evaluate
        child.kill()


def await_title(sdk, start, box="d"):
    def title():
        return sdk(f"{box}.commands.run('xdotool getwindowfocus getwindowname || true').stdout")

    eventually(lambda: title().startswith(start), 900, title)


def test_a_form_is_filled_in_and_sent_and_a_fork_has_the_page_open(sdk, site):
    def screenshot(box="d"):
        return sdk(f"bytes({box}.screenshot())")

    sdk(CREATE % "resolution=(1100, 700), network={'allow_out': ['a.test'], 'deny_out': ['0.0.0.0/0']}")
    assert sdk("d.get_screen_size()") == (1100, 700)
    sdk("d.open('https://a.test/form')")
    field, slider, button = (site.find(colour, screenshot) for colour in (site.FIELD, site.SLIDER, site.BUTTON))
    sdk(f"d.left_click(*{field})")
    await_title(sdk, "Focused")
    assert sdk("d.get_cursor_position()") == tuple(field)
    sdk(f"d.write({NAME + 'x'!r})")
    sdk("d.press('backspace')")
    sdk(f"d.drag(({slider[0] - 192}, {slider[1]}), ({slider[0] + 300}, {slider[1]}))")
    sdk("d.scroll('down', 3)")
    await_title(sdk, "Scrolled")
    window = sdk("d.get_current_window_id()")
    assert sdk("d.get_application_windows('chromium')") == [window]

    sdk("c := d.fork(timeout=3600, request_timeout=600)[0]")
    sdk(f"d.left_click(*{button})")
    await_title(sdk, "Thanks")
    assert site.sent() == [("a.test", "POST", {"who": NAME, "level": "100"})]

    assert sdk(f"c.get_window_title({window!r})") == "Scrolled - Chromium"
    assert site.find(site.BUTTON, lambda: screenshot("c")) == button
    sdk(f"c.left_click(*{field})")
    sdk("c.press('end')")
    sdk("c.write(' too')")
    sdk("c.press('enter')")
    await_title(sdk, "Thanks", "c")
    assert site.sent()[1:] == [("a.test", "POST", {"who": f"{NAME} too", "level": "100"})]
    assert site.internet.targets().count("/form") == 1


def test_a_busy_desktop_neither_repeats_a_key_nor_loses_one(sdk, site):
    sdk(CREATE % "")
    sdk("d.open('https://a.test/form')")
    field = site.find(site.FIELD, lambda: sdk("bytes(d.screenshot())"))
    sdk(f"d.left_click(*{field})")
    await_title(sdk, "Focused")
    # Each key stays down for longer than X waits before it repeats one.
    sdk("d.write('a', delay_in_ms=6000)")
    sdk("d.commands.run('xdotool key --delay 6000 b').stdout")
    assert re.search(r"auto repeat: +on", sdk("d.commands.run('xset q').stdout"))
    # The browser finds the new keymap and the keys that need it waiting together.
    for text in ("日本", "語é", "上下"):
        sdk("d.commands.run('pkill -STOP -ox chromium; (sleep 8; pkill -CONT -ox chromium) &>/dev/null &').stdout")
        sdk(f"d.write({text!r})")
        eventually(lambda: not sdk("d.commands.run('pgrep -x -r T chromium || true').stdout"), 120)
    sdk("d.press('enter')")
    assert eventually(site.sent, 600) == [("a.test", "POST", {"who": "ab日本語é上下", "level": "0"})]


def test_the_stream_asks_for_its_password_and_ends(sdk, server):
    sdk(CREATE % "")
    sdk("d.stream.start(require_auth=True)")
    url = urlsplit(sdk("d.stream.get_url(auth_key=d.stream.get_auth_key())"))

    def page():
        return server.api.request("GET", f"{url.path}?{url.query}", headers={"Host": url.netloc, "Authorization": None})

    assert b"noVNC" in page().body
    address = urlsplit(server.api.url)
    with connect(
        f"ws://{url.netloc}/websockify",
        sock=socket.create_connection((address.hostname, address.port)),
        open_timeout=120,
    ) as screen:
        assert screen.recv(120) == b"RFB 003.008\n"
        screen.send(b"RFB 003.008\n")
        only_a_password = b"\x01\x02"
        assert screen.recv(120) == only_a_password
    sdk("d.stream.stop()")
    eventually(lambda: page().status == 502)


def test_firefox_is_launched_and_trusts_the_gateway(sdk, site):
    sdk(CREATE % "dpi=120")
    assert sdk("d.get_screen_size()") == (1024, 768)
    assert "120x120 dots" in sdk("d.commands.run('xdpyinfo').stdout")
    sdk("d.launch('firefox', 'https://a.test/form')")
    site.find(site.BUTTON, lambda: sdk("bytes(d.screenshot())"))
    await_title(sdk, "Form")


def test_the_desktop_returns_after_a_stop_and_runs_beside_a_start_command(packages, api):
    api.build("kiosk", dockerfile='FROM desktop\nCMD ["touch", "/tmp/started"]\n')
    sandbox = api.create(template="kiosk")
    sandbox.sh("test -e /tmp/started && pgrep -x xfwm4")
    sandbox.do("stop")
    sandbox.do("start")
    eventually(lambda: sandbox.exec("xdotool search --onlyvisible --class xfce4-panel").code == 0, 600)
    assert [(app["name"], app["restarts"]) for app in api.get(f"{sandbox.path}/services")] == [("desktop", 0)]
    sandbox.delete()
    api.call("DELETE", "/admin/api/v1/templates/kiosk")
