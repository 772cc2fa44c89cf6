"""The tabs that lead to a guest's own content: its ports, and its screen."""

import json

import pytest
from client import eventually
from console_page import MARKUP
from playwright.sync_api import expect

pytestmark = [pytest.mark.host, pytest.mark.slow]

# It answers with the request's cookies, and notes each path.
SITE = """
import http.server, sys
class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        print(self.command, self.path, file=open("seen", "a"))
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\nContent-Type: text/html\\r\\n\\r\\n")
        self.wfile.write(f"Cookies: {self.headers['Cookie']}".encode())
    do_POST = do_GET
server = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Page)
print("listening", flush=True)
server.serve_forever()
"""


def serve(sandbox, port):
    _, stream = sandbox.start(["python3", "-c", SITE, str(port)])
    stream.until("stdout")
    stream.close()


def preview(console, within, verb="Preview"):
    with console.page.context.expect_page() as opened:
        console.click(verb, within)
    expect(opened.value.locator("body")).to_have_text("Cookies: None")
    return opened.value


def test_a_private_port_opens_in_one_click_and_for_no_other_page(console, api):
    sandbox = api.create(name=MARKUP)
    console.sign_in(api.key)
    console.open(MARKUP)
    console.open("Ports")
    console.see("No program listens on a port")
    serve(sandbox, 3000)
    serve(sandbox, 4000)
    console.click("Refresh")
    expect(console.row("4000")).to_contain_text("private")
    console.look("ports")

    tab = preview(console, console.row("3000"))
    assert tab.url == console.url.replace("127.0.0.1", sandbox.host(3000).replace(".", "-preview.", 1)) + "/"
    assert tab.evaluate("[opener, document.cookie, sessionStorage.length, document.referrer]") == [None, "", 0, ""]
    assert tab.evaluate("fetch('/own', {method: 'POST'}).then(reply => reply.status)") == 200
    console.click("Preview a page…")
    console.look("preview-a-page")
    console.page.get_by_label("Port", exact=True).fill("4000")
    console.page.get_by_label("Path").fill("a é?b")
    other = preview(console, console.page.get_by_role("dialog"))
    assert other.url.endswith("/a%20%C3%A9?b")
    other.evaluate(
        "url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'}).catch(() => {})",
        tab.url + "stranger",
    )
    assert "POST /own" in sandbox.sh("cat seen") and "stranger" not in sandbox.sh("cat seen")

    def as_stranger():
        return api.request("GET", "/", headers={"Host": sandbox.host(4000), "Authorization": None}).status

    for verb, state, status in [("Make public", "public", 200), ("Close", "closed", 401), ("Open", "private", 401)]:
        console.click(verb, console.row("4000"))
        if state == "public":
            console.submit(verb)
        expect(console.row("4000").locator(".badge")).to_have_text(state)
        assert as_stranger() == status

    sandbox.do("suspend")
    expect(console.row("3000")).to_have_count(0)
    assert sandbox.state == "suspended"
    console.click("Sign out")
    expect(console.page.get_by_label("API key")).to_be_visible()
    assert tab.reload().status == 401
    expect(tab.locator("body")).to_contain_text("Berth: this browser has no preview of the port")
    assert console.page.get_by_role("link", name="Screen").count() == 0


def test_an_open_list_of_ports_does_not_keep_a_sandbox_awake(console, api):
    sandbox = api.create(name="work", idle_timeout="1h")
    serve(sandbox, 3000)
    console.sign_in(api.key)
    console.page.goto(f"{console.url}/console#/sandboxes/{sandbox.id}/ports")
    expect(console.row("3000")).to_contain_text("Listening")
    api.call("POST", f"{sandbox.path}:set_timeout", {"timeout": "8s"})
    expect(console.page.get_by_role("heading", level=1)).to_contain_text("suspended")


@pytest.mark.timeout(3600)
def test_a_member_watches_the_screen_and_takes_over(console, api):
    page, sandbox = console.page, api.create(template="desktop", name="web")
    sandbox.sh("setsid --fork xfce4-terminal --maximize --color-bg=#f00 -x sh -c 'cat >typed' >/dev/null 2>&1")
    eventually(lambda: sandbox.exec("test -e typed").code == 0, 300)
    console.sign_in(api.key)
    console.open("web")
    console.open("Screen")
    console.see("You are watching")
    canvas = page.frame_locator("iframe").locator("canvas").first
    pixel = "canvas => [...canvas.getContext('2d').getImageData(500, 400, 1, 1).data.slice(0, 3)]"
    eventually(lambda: canvas.evaluate(pixel) == [255, 0, 0], 300)
    console.look("screen")

    reach = """async () => {
        const tried = async (work) => { try { await work(); return "allowed" } catch { return "refused" } };
        return [origin, await tried(() => sessionStorage.length), await tried(() => parent.sessionStorage.length)];
    }"""
    assert canvas.evaluate(reach) == ["null", "refused", "refused"]
    policy = api.request("GET", "/console/screen.html").headers["Content-Security-Policy"]
    assert policy.startswith("sandbox allow-scripts; default-src 'none';") and "connect-src" not in policy

    canvas.click()
    page.keyboard.type("unseen\n")
    console.click("Take over")
    console.see("You have the mouse and the keyboard")
    console.look("screen-in-control")
    box = canvas.bounding_box()
    canvas.click(position={"x": box["width"] / 4, "y": box["height"] / 2})
    page.keyboard.type("by hand\n")
    page.get_by_label("Text to type").fill("é 日本")
    console.click("Type")
    console.click("Enter")
    eventually(lambda: sandbox.read("typed").decode() == "by hand\né 日本\n", 120, lambda: sandbox.read("typed"))
    x, y = json.loads(sandbox.sh('eval "$(xdotool getmouselocation --shell)"; echo "[$X, $Y]"'))
    assert abs(x - 256) < 6 and abs(y - 384) < 6
    canvas.click()
    page.keyboard.press("Shift+Escape")
    expect(page.get_by_role("button", name="Take over")).to_be_focused()

    sandbox.do("suspend")
    console.see("The sandbox is suspended")
    sandbox.do("restore")
    console.see("You are watching")
    eventually(lambda: canvas.evaluate(pixel) == [255, 0, 0], 300)
