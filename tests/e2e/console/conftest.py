import shutil

import pytest
from console_page import DESKTOP, Console
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    names = "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*quiet, names])


@pytest.fixture
def console(browser, server):
    context = browser.new_context(viewport=DESKTOP)
    context.set_default_timeout(60_000)
    page, faults, origins = context.new_page(), [], set()
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: origins.add(request.url.removeprefix("blob:").split("/")[2]))
    yield Console(page, server.api.url)
    context.close()
    assert faults == [] and origins == {server.listen}
