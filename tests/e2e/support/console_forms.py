"""What the tests of the console's forms share."""

from playwright.sync_api import expect


def refusal_beside(console, field):
    """The message under a field of the open form."""
    row = console.page.get_by_role("dialog").locator(".field", has=console.page.locator(f"[name={field}]"))
    return row.get_by_role("alert")


def control(console, field):
    return console.page.get_by_role("dialog").locator(f"[name={field}]")


def expect_no_dialog(console):
    expect(console.page.get_by_role("dialog")).to_have_count(0)


def cancel_once_made(console, method, url, verb, **fields):
    """Submits the open form, and cancels it after the server has acted and before its answer has arrived."""
    page, held = console.page, []

    def hold(route):
        if route.request.method != method or held:
            return route.fallback()
        held.append((route, route.fetch()))
        page.evaluate("window.held = true")

    page.route(url, hold)
    console.submit(verb, **fields)
    page.wait_for_function("() => window.held")
    console.click("Cancel", page.get_by_role("dialog"))
    expect_no_dialog(console)
    ((route, response),) = held
    assert response.ok, response.text()
    with page.expect_response(lambda reply: reply.request.method == "DELETE"):
        route.fulfill(response=response)
    page.unroute(url, hold)
    page.evaluate("window.held = false")
