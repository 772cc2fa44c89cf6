"""The tools of `berth mcp --desktop`."""

import base64
import contextlib
import json

import pytest
from anyio.from_thread import start_blocking_portal
from client import Sandbox, eventually
from mcp import Client, StdioServerParameters

from server import BERTH

pytestmark = [pytest.mark.host, pytest.mark.slow, pytest.mark.timeout(3600)]


@contextlib.contextmanager
def model(server, *flags):
    """Gives a function that calls a tool on one new sandbox, and that sandbox."""
    launch = StdioServerParameters(command=str(BERTH), args=["mcp", *flags], env=server.environment)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(launch)) as client:
        box = portal.call(client.call_tool, "create_sandbox", {}).structured_content

        def use(tool, fails=False, **arguments):
            result = portal.call(client.call_tool, tool, box | arguments)
            assert result.is_error == fails, result.content
            return result.content[0].text if fails else result.content

        yield use, Sandbox(server.api, box["sandbox_id"])


def test_a_model_sees_a_page_and_fills_in_its_form(site, server):
    with model(server, "--desktop", "--allow", "a.test") as (use, sandbox):

        def screenshot():
            size, image = use("screenshot")
            assert json.loads(size.text) == {"width": 1024, "height": 768} and image.mime_type == "image/png"
            return base64.b64decode(image.data)

        def await_title(start):
            eventually(lambda: sandbox.sh("xdotool getwindowfocus getwindowname").startswith(start), 600)

        use("open_url", url="https://a.test/form?a=$(b)&c")
        field, slider, button = (site.find(colour, screenshot) for colour in (site.FIELD, site.SLIDER, site.BUTTON))
        assert "/form?a=$(b)&c" in site.internet.targets()
        use("click", x=field[0], y=field[1])
        await_title("Focused")
        use("type_text", text="wrong")
        use("press_keys", keys="ctrl+a BackSpace")
        use("type_text", text="-- $(id) 'é' \"日本\"")
        use("drag", x=slider[0] - 192, y=slider[1], to_x=slider[0] + 300, to_y=slider[1])
        use("scroll", x=800, y=600, direction="down")
        await_title("Scrolled")
        use("click", x=800, y=600, count=2)
        await_title("Twice")
        use("move_mouse", x=0, y=7)
        assert sandbox.sh("xdotool getmouselocation").startswith("x:0 y:7 ")
        use("click", x=button[0], y=button[1])
        assert eventually(site.sent, 600) == [("a.test", "POST", {"who": "-- $(id) 'é' \"日本\"", "level": "100"})]

        assert "outside the screen, which is 1024x768" in use("click", fails=True, x=1024, y=0)
        assert "there is no key 'exec'" in use("press_keys", fails=True, keys="a exec reboot")
        assert "neither a URL" in use("open_url", fails=True, url="--help")
        assert "direction" in use("scroll", fails=True, x=1, y=1)


def test_a_template_without_a_desktop_says_so_and_a_false_screenshot_is_refused(server):
    with model(server, "--desktop", "--template", "base") as (use, sandbox):
        assert "has no desktop" in use("screenshot", fails=True)
        assert "has no desktop" in use("click", fails=True, x=1, y=1)
        for output, refusal in [("echo text", "not a PNG"), ("head -c 17M /dev/zero", "larger than 16 MiB")]:
            sandbox.sh(f"printf '#!/bin/sh\\n{output}' | sudo install /dev/stdin /usr/bin/scrot")
            assert refusal in use("screenshot", fails=True)
