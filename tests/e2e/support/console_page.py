"""The web console as a user handles it. With TEST_SCREENSHOTS=DIR, each page that is looked at is saved there."""

import os
import time
from pathlib import Path

from playwright.sync_api import expect

expect.set_options(timeout=60_000)

DESKTOP, PHONE = {"width": 1200, "height": 720}, {"width": 380, "height": 760}
MARKUP = "<img src=x onerror=window.ran=1>"


class Console:
    def __init__(self, page, url):
        self.page, self.url = page, url

    def sign_in(self, key):
        self.page.goto(f"{self.url}/console")
        self.page.get_by_label("API key").fill(key)
        self.page.keyboard.press("Enter")

    def open(self, name):
        self.page.get_by_role("link", name=name, exact=True).first.click()

    def click(self, name, within=None):
        (within or self.page).get_by_role("button", name=name, exact=True).first.click()

    def submit(self, verb, **fields):
        dialog = self.page.get_by_role("dialog").last
        for name, value in fields.items():
            dialog.locator(f"[name={name}]").fill(value)
        self.click(verb, dialog)

    def row(self, text):
        return self.page.get_by_role("row").filter(has_text=text)

    def see(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def type(self, line, awaited):
        self.page.keyboard.type(line + "\n")
        expect(self.page.locator(".xterm-rows")).to_contain_text(awaited)

    def look(self, name):
        """Nothing sticks out of the window, and every control has a name."""
        for label, size in (("phone", PHONE), ("desktop", DESKTOP)):
            self.page.set_viewport_size(size)
            self.page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
            if directory := os.environ.get("TEST_SCREENSHOTS"):
                self.save_both_themes(Path(directory), f"{name}-{label}")
        nameless = "all => all.filter(one => !(one.textContent || one.ariaLabel || one.labels?.length)).length"
        assert self.page.locator("a, button, input, select, textarea").evaluate_all(nameless) == 0
        assert self.page.evaluate("window.ran") is None and self.page.locator("img[src=x]").count() == 0

    def save_both_themes(self, directory, name):
        set_theme = "theme => { document.documentElement.dataset.theme = theme }"
        chosen = self.page.locator("html").get_attribute("data-theme")
        for theme in ("light", "dark"):
            self.page.evaluate(set_theme, theme)
            time.sleep(0.5)
            self.page.screenshot(path=directory / f"{name}-{theme}.png")
        self.page.evaluate(set_theme, chosen)
