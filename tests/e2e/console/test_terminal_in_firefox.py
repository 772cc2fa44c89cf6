"""The console's terminal, in Firefox. Playwright drives only its own build of that, so this uses Selenium."""

import os
import shutil
import socket

import pytest
from client import eventually
from terminal_probes import PASTE, WIDE, install_probes, recorded

pytestmark = [pytest.mark.host, pytest.mark.slow]

# WebDriver's codes for keys. Control holds to the end of the text that it is in.
ENTER, CONTROL = "\ue007", "\ue009"


def offline_preferences(port):
    """Firefox resolves no name, and sends all that is not for loopback to a proxy that refuses it."""
    return {
        "network.dns.disabled": True,
        "network.trr.mode": 5,
        "network.proxy.type": 1,
        "network.proxy.socks": "127.0.0.1",
        "network.proxy.socks_port": port,
        "network.proxy.socks5_remote_dns": True,
        "network.proxy.allow_bypass": False,
        "network.proxy.failover_direct": False,
        "network.captive-portal-service.enabled": False,
        "network.connectivity-service.enabled": False,
        "services.settings.server": "data:,",
    }


@pytest.fixture
def firefox(monkeypatch):
    if not (driver := os.environ.get("TEST_GECKODRIVER")):
        pytest.skip("it needs Debian's Firefox, and micromamba for geckodriver; `scripts/test slow` installs them")
    monkeypatch.setenv("SE_OFFLINE", "true")
    from selenium import webdriver

    with socket.socket() as refuser:
        refuser.bind(("127.0.0.1", 0))
        options = webdriver.FirefoxOptions()
        options.binary_location = shutil.which("firefox-esr")
        options.add_argument("-headless")
        for name, value in offline_preferences(refuser.getsockname()[1]).items():
            options.set_preference(name, value)
        with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
            browser.implicitly_wait(60)
            yield browser


def test_typing_wide_characters_queries_a_reload_and_a_paste(api, firefox):
    sandbox = install_probes(api.create())

    def screen():
        return firefox.execute_script("return document.querySelector('.xterm-rows')?.textContent ?? ''")

    def see(text):
        eventually(lambda: text in screen(), 120, screen)

    def press(keys):
        firefox.switch_to.active_element.send_keys(keys)

    firefox.get(f"{api.url}/console#/sandboxes/{sandbox.id}/terminal")
    firefox.find_element("css selector", "input[type=password]").send_keys(api.key + ENTER)
    see("$")
    press(f"X=kept; echo é{WIDE} >wide; ./column {WIDE}{ENTER}")
    see("column=11")
    assert sandbox.read("wide").decode() == f"é{WIDE}\n"

    press(rf"./record '\e[?2004h'{ENTER}")
    see("recording-42")
    firefox.refresh()
    see("recording-42")
    press(".")
    assert recorded(sandbox) == "."

    press(rf"clear; echo $X-$?; ./record '\e[?2004h'{ENTER}")
    see("kept-0recording-42")
    # The browser's own copy, so that the paste comes from its real clipboard.
    supply = "event => { event.clipboardData.setData('text/plain', arguments[0]); event.preventDefault() }"
    firefox.execute_script(f"addEventListener('copy', {supply}, {{once: true}})", PASTE)
    field = firefox.execute_script("return document.body.appendChild(document.createElement('textarea'))")
    field.send_keys("x", CONTROL, "a", "c")
    firefox.find_element("css selector", ".terminal-screen").click()
    press(CONTROL + "v")
    press(".")
    assert recorded(sandbox) == "\x1b[200~" + PASTE.replace("\n", "\r") + "\x1b[201~."
