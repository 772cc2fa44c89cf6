import io
from urllib.parse import parse_qsl

import pytest
from client import eventually
from internet import response
from PIL import Image

from server import build_packages

# The title says what has happened, so that a test can wait for it. The colours say where to click.
FORM = b"""<!doctype html><meta charset=utf-8><title>Form</title><body style="margin: 0; height: 5000px">
<form method=post action=/sent style="position: fixed" oninput="document.title = 'Typed ' + this.who.value.length">
<input name=who style="background: #f00; width: 400px; height: 100px" onfocus="document.title = 'Focused'">
<input name=level type=range value=0 style="display: block; width: 400px; outline: 20px solid #00f; margin: 30px">
<button style="background: #0f0; width: 400px; height: 100px">Send</button></form>
<script>onscroll = () => { document.title = "Scrolled" }; ondblclick = () => { document.title = "Twice" }</script>"""


class Site:
    """https://a.test, with a form."""

    FIELD, SLIDER, BUTTON = (255, 0, 0), (0, 0, 255), (0, 255, 0)

    def __init__(self, internet):
        self.internet = internet
        html = {"content-type": "text/html"}
        internet.routes["/form"] = lambda _: response(FORM, headers=html)
        internet.routes["/sent"] = lambda _: response(b"<title>Thanks</title>", headers=html)

    def sent(self):
        posts = (one for one in self.internet.requests if one.target == "/sent" and one.complete)
        return [(one.sni, one.method, dict(parse_qsl(one.body.decode()))) for one in posts]

    def find(self, colour, screenshot):
        """The middle of that colour on the screen, once it is there."""

        def middle():
            image = Image.open(io.BytesIO(screenshot())).convert("RGB")
            grid = [(x, y) for x in range(0, image.width, 4) for y in range(0, image.height, 4)]
            points = [point for point in grid if image.getpixel(point) == colour]
            return len(points) > 500 and [sum(axis) // len(points) for axis in zip(*points, strict=True)]

        return eventually(middle, 900)


@pytest.fixture(scope="session")
def packages():
    """Out here, since the server's namespace has no way to a package mirror."""
    build_packages("desktop")


@pytest.fixture
def site(packages, internet):
    return Site(internet)
