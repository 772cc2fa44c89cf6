"""The console's terminal, in Chromium."""

import re
import signal

import pytest
from client import eventually
from console_page import PHONE
from playwright.sync_api import expect
from terminal_probes import PASTE, WIDE, install_probes, recorded

pytestmark = [pytest.mark.host, pytest.mark.slow]

# Each query, and a pattern for its answer.
QUERIES = {
    r"\e[6n": r"\[\d+;\d+R",
    r"\e[?6n": r"\[\?\d+;\d+R",
    r"\e[5n": r"\[0n",
    r"\e[c": r"\[\?[\d;]+c",
    r"\e[>c": r"\[>[\d;]+c",
    r"\e[?2004\x24p": r"\[\?2004;\d\$y",
    r"\eP\x24qm\e\x5c": r"P1\$r0m\x1b\\",
    r"\e]10;?\a": r"\]10;rgb:[\w/]+\x1b\\",
    r"\e]11;?\a": r"\]11;rgb:[\w/]+\x1b\\",
    r"\e]4;1;?\a": r"\]4;1;rgb:[\w/]+\x1b\\",
}


class Terminal:
    def __init__(self, console, sandbox):
        self.console, self.page, self.sandbox = console, console.page, sandbox
        self.rows = self.page.locator(".xterm-rows")
        self.checks = 0

    def open(self, key=None):
        if key:
            self.console.sign_in(key)
            self.console.see("Sign out")
        self.page.goto(f"{self.console.url}/console#/sandboxes/{self.sandbox.id}/terminal")
        return self.connected()

    def connected(self):
        expect(self.page.locator(".terminal-status")).to_have_text("Connected.")
        expect(self.rows).to_contain_text("$")
        return self

    def value(self, name, expected):
        self.checks += 1
        self.console.type(f'echo "{self.checks}:${name}:"', f"{self.checks}:{expected}:")

    def mark(self):
        self.console.type("X=kept; echo $$ >shell; echo marked-$?", "marked-0")
        return self.sandbox.read("shell").decode().strip()

    def is_the_marked_shell(self):
        self.connected().value("X", "kept")
        assert len(self.sandbox.api.get(f"{self.sandbox.path}/sessions?kind=terminal")["data"]) == 1

    def record(self, first=""):
        self.checks += 1
        self.console.type(f"clear; echo round-$(({self.checks}))", f"round-{self.checks}")
        self.console.type(f"./record '{first}'", "recording-42")

    def recorded(self):
        self.page.keyboard.type(".")
        typed = recorded(self.sandbox)
        expect(self.rows).to_contain_text(re.compile(r"recording-42.*\$"))
        return typed.removesuffix(".")

    def point_at(self, text):
        """The middle of the first letter of the last row that starts with the text."""
        box = self.rows.locator("> div").filter(has_text=re.compile(f"^{text}")).last.bounding_box()
        return box["x"] + 4, box["y"] + box["height"] / 2


@pytest.fixture
def work(api):
    return install_probes(api.create(name="work"))


@pytest.fixture
def terminal(console, api, work):
    return Terminal(console, work).open(api.key)


@pytest.fixture
def clipboard(console):
    console.page.context.grant_permissions(["clipboard-read", "clipboard-write"])

    def use(text=None):
        return console.page.evaluate("text => navigator.clipboard[text ? 'writeText' : 'readText'](text)", text)

    return use


def has_ended(sandbox, pid):
    return sandbox.exec(f"kill -0 {pid}").code != 0


@pytest.mark.parametrize(("verb", "state", "back"), [("Pause", "paused", "Resume"), ("Suspend", "suspended", "Wake")])
def test_the_shell_outlasts_a_pause_or_a_suspend(console, terminal, work, verb, state, back):
    terminal.mark()
    console.open("Sandboxes")
    console.click(verb, console.row("work"))
    expect(console.row("work")).to_contain_text(state)
    console.open("work")
    console.see(f"andbox is {state}")
    console.look(f"terminal-{state}")
    console.click(back)
    terminal.connected()
    console.page.locator(".terminal-screen").click()
    terminal.is_the_marked_shell()

    work.do(verb.lower())
    console.click(back)
    work.reach("running")
    console.see("running")
    terminal.connected()
    console.page.locator(".terminal-screen").click()
    terminal.is_the_marked_shell()


def test_keys_for_a_paused_sandbox_are_dropped_with_a_warning(console, terminal, work):
    terminal.mark()
    work.do("pause")
    console.page.keyboard.type("X")
    console.see("What you typed was not sent, because the sandbox is not running.")
    console.look("terminal-warning")
    work.do("resume")
    console.click("Dismiss")
    terminal.is_the_marked_shell()


@pytest.mark.parametrize("noticed", [True, False], ids=["closed", "silent"])
def test_the_shell_outlasts_a_connection_lost_on_one_side(console, api, work, noticed):
    links = []

    def relay(browser):
        server = browser.connect_to_server()
        links.append((browser, server))
        browser.on_close(lambda *_: None)

    console.page.route_web_socket(re.compile("/attach"), relay)
    terminal = Terminal(console, work).open(api.key)
    terminal.mark()
    browser, server = links[0]
    unheard = []
    server.on_message(unheard.append)
    browser.on_message(lambda _: None)
    if noticed:
        browser.close()
    else:
        console.page.keyboard.type("X=lost\n")
    console.see("Reconnecting…")
    terminal.is_the_marked_shell()
    assert len(links) == 2 and "taken_over" in unheard[-1]
    expect(console.page.get_by_text("may not have arrived")).to_have_count(0 if noticed else 1)


def test_a_copy_of_the_tab_takes_the_shell_and_can_give_it_back(console, terminal):
    terminal.mark()
    with console.page.expect_popup() as popup:
        console.page.evaluate("void open(location.href)")
    console.see("The shell is now open somewhere else.")
    expect(popup.value.locator(".xterm-rows")).to_contain_text("marked-0")
    console.look("terminal-taken")
    console.click("Reconnect")
    expect(popup.value.get_by_text("The shell is now open somewhere else.")).to_be_visible()
    terminal.is_the_marked_shell()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_the_shell_outlasts_a_restart_of_the_server(console, server, terminal, ending):
    terminal.mark()
    server.end(ending)
    console.see("Reconnecting…")
    server.start()
    terminal.is_the_marked_shell()
    assert terminal.rows.inner_text().count("marked-0") == 1


def test_a_shell_that_has_ended_is_replaced(console, terminal, work):
    pid = terminal.mark()
    console.click("New shell")
    console.click("New shell", console.page.get_by_role("dialog"))
    expect(terminal.rows).not_to_contain_text("marked-0")
    terminal.connected().value("X", "")
    eventually(lambda: has_ended(work, pid))

    console.page.keyboard.type("exit 3\n")
    console.see("The shell has ended with code 3.")
    console.click("New shell")
    terminal.connected().mark()
    console.open("Sandboxes")
    work.do("stop")
    work.do("start")
    terminal.open().value("X", "")


@pytest.mark.parametrize("how", ["signed out", "signed out while paused", "revoked"])
def test_the_next_user_gets_a_fresh_shell_and_the_last_one_ends(console, tenant, how):
    acme = tenant()
    first, second, sandbox = acme.key(), acme.key(), acme.admin.create()
    terminal = Terminal(console, sandbox).open(first.key)
    pid = terminal.mark()
    if "paused" in how:
        sandbox.do("pause")
    if how == "revoked":
        acme.admin.call("DELETE", f"{acme.path}/api-keys/{first.record['id']}")
    else:
        console.click("Sign out")
    expect(console.page.get_by_label("API key")).to_be_visible()
    if how == "signed out":
        eventually(lambda: has_ended(sandbox, pid))
    if "paused" in how:
        sandbox.do("resume")

    console.page.get_by_label("API key").fill(second.key)
    console.page.keyboard.press("Enter")
    terminal.open().value("X", "")
    expect(terminal.rows).not_to_contain_text("marked")
    eventually(lambda: has_ended(sandbox, pid))
    assert sorted(one["state"] for one in acme.admin.get(f"{sandbox.path}/sessions")["data"]) == ["open", "revoked"]


def test_live_queries_are_answered_and_replayed_ones_are_not(console, terminal, work):
    queries, answers = "".join(QUERIES), "".join(rf"\x1b{answer}" for answer in QUERIES.values())
    terminal.record(queries)
    assert re.fullmatch(answers, terminal.recorded())

    terminal.record()
    console.page.reload()
    expect(terminal.rows).to_contain_text(re.compile("round-2.*recording-42"))
    assert terminal.recorded() == ""

    # These are new to the browser, but their program gave up on an answer long ago.
    terminal.record()
    console.open("Details")
    work.sh(f"printf '{queries}while-away' >/dev/pts/0")
    console.open("Terminal")
    expect(terminal.rows).to_contain_text("while-away")
    assert terminal.recorded() == ""

    terminal.record(queries)
    assert re.fullmatch(answers, terminal.recorded())


def test_wide_characters_take_two_columns(console, terminal, work):
    console.type(f"echo {WIDE} >wide; ./column {WIDE}", "column=11")
    assert work.read("wide").decode() == f"{WIDE}\n"
    console.type(r"printf '\xe6\x97'; sleep 0.3; printf '\xa5-%s\n' split", "日-split")


def test_copying_and_pasting_by_keyboard(console, terminal, clipboard):
    page = console.page
    console.type("echo first-$((1 + 1)); echo second$((1 + 2))", "second3")
    for word, keys in (("first", "Control+Shift+C"), ("second3", "Control+c")):
        page.mouse.dblclick(*terminal.point_at(word))
        page.keyboard.press(keys)
        eventually(lambda word=word: clipboard().startswith(word))

    terminal.record()
    clipboard("a\r\nb\n")
    for keys in ("Control+v", "Control+Shift+V", "Shift+Insert", "Control+c"):
        page.keyboard.press(keys)
    assert terminal.recorded() == "a\rb\r" * 3 + "\x03"

    terminal.record(r"\e[?2004h")
    clipboard(PASTE * 6 + "\x1b[201~tail")
    page.keyboard.press("Control+v")
    assert terminal.recorded() == "\x1b[200~" + PASTE.replace("\n", "\r") * 6 + "[201~tail\x1b[201~"


def test_a_phone_has_buttons_for_the_keys_and_the_clipboard(console, terminal, clipboard):
    page = console.page
    keys = page.get_by_role("group", name="Terminal keys")
    expect(keys).to_be_hidden()
    page.set_viewport_size(PHONE)
    terminal.record()
    for name in ("Esc", "Tab", "Left", "Down", "Up", "Right", "Ctrl", "Left", "Ctrl"):
        console.click(name, keys)
    # An on-screen keyboard gives text, and no keys.
    for letter in "cc":
        page.keyboard.insert_text(letter)
    assert terminal.recorded() == "\x1b\t\x1b[D\x1b[B\x1b[A\x1b[C\x1b[1;5D\x03c"

    terminal.record(r"\e[?1h")
    console.click("Up", keys)
    clipboard("read")
    console.click("Paste")
    expect(page.get_by_role("button", name="Paste")).not_to_have_attribute("aria-busy", "true")
    page.evaluate("void (navigator.clipboard.readText = () => Promise.reject(new DOMException('', 'NotAllowedError')))")
    console.click("Paste")
    console.submit("Paste", text="by\nhand")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert terminal.recorded() == "\x1bOAreadby\rhand"
    page.evaluate("delete navigator.clipboard.readText")

    console.type("seq 200; printf '%0150d\\n' 7", "0007")
    console.click("Copy")
    console.click("Copy all")
    eventually(lambda: f"\n200\n{7:0150}\n" in clipboard())
    console.look("terminal-copy")
    console.click("Close")

    touch = page.context.new_cdp_session(page)
    touch.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    x, y = terminal.point_at("190")
    touch.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [{"x": x, "y": y}]})
    for step in range(1, 6):
        touch.send("Input.dispatchTouchEvent", {"type": "touchMove", "touchPoints": [{"x": x, "y": y + 30 * step}]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    expect(terminal.rows).not_to_contain_text("199")


def test_the_keyboard_can_leave_the_terminal_and_reach_its_buttons(console, terminal):
    page = console.page
    page.keyboard.press("Shift+Tab")
    expect(page.get_by_role("navigation", name="Tabs").get_by_role("link").last).to_be_focused()
    for name in ("Copy", "Paste", "New shell"):
        page.keyboard.press("Tab")
        expect(page.get_by_role("button", name=name, exact=True)).to_be_focused()
    page.keyboard.press("Tab")
    console.type("echo back-$((1 + 1))", "back-2")


def test_the_terminal_follows_the_theme(console, terminal):
    for background in ("ffff/ffff/ffff", "0d0d/1515/1b1b"):
        terminal.record(r"\e]11;?\a")
        assert terminal.recorded() == f"\x1b]11;rgb:{background}\x1b\\"
        console.click("Theme")
        console.page.locator(".terminal-screen").click()
    colours = r"for c in {30..37} {90..97}; do printf '\e[%sm%s ' $c $c; done; printf '\e[0m\n'"
    console.type(f"clear; ls -F --color /; {colours}; echo {WIDE} $((1 + 1))", f"{WIDE} 2")
    console.look("terminal-colours")


def test_output_cannot_use_the_clipboard_open_a_page_or_freeze_the_tab(console, terminal, clipboard):
    page = console.page
    clipboard("mine")
    links = r"\e]8;;https://example.com/true\aweb\e]8;;\a\r\n\e]8;;javascript:window.ran=1\ascript\e]8;;\a\r\n"
    repeats = "".join(rf"x\e[2000000000{final}" for final in "bILMSTZ")
    terminal.record(rf"\e]52;c;dGhlaXJz\a\e]52;c;?\a\e]0;theirs\a\e[21t{repeats}\r\n{links}")
    assert terminal.recorded() == "" and clipboard() == "mine" and "theirs" not in page.title()
    for text in ("script", "web"):
        page.mouse.move(*terminal.point_at(text), steps=3)
        page.mouse.click(*terminal.point_at(text))
    expect(page.get_by_role("dialog").get_by_role("link")).to_have_text("https://example.com/true")
    console.look("terminal-link")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert page.context.pages == [page]


def test_a_flood_of_output_can_be_interrupted_and_replayed(console, terminal):
    console.type("head -c 12M /dev/zero | tr '\\0' x; yes flood-$((1 + 1))", "flood-2")
    console.page.keyboard.press("Control+c")
    console.type("echo calm-$((1 + 1))", "calm-2")
    console.page.reload()
    expect(terminal.rows).to_contain_text("calm-2")
