"""Actions and queries on a browser tab that shows the review page."""

import json

from playwright.sync_api import expect

VIEW_KEYS = {"q": "questions", "c": "classes", "i": "images", "s": "check", "h": "history", "e": "export"}
PHONE_VIEWPORT = {"width": 360, "height": 700}

# Replaces Playwright's request routing, which works differently in each browser.
INTERCEPT_SCRIPT = """([operation, mode, body]) => {
    const original = window.fetch, { promise, resolve } = Promise.withResolvers();
    window.restoreFetch = () => resolve(window.fetch = original);
    window.fetch = async (url, options) => {
        if (!url.startsWith(`api/${operation}`)) return original(url, options);
        if (mode === "fail") throw new TypeError("offline");
        if (mode === "reply") return Response.json(body);
        await promise;
        return original(url, options);
    };
}"""
SECOND_CLICK_SCRIPT = """([clientX, clientY]) => {
    const event = new MouseEvent("click", { clientX, clientY, detail: 2, bubbles: true, cancelable: true });
    document.elementFromPoint(clientX, clientY).dispatchEvent(event);
}"""


def intercept_requests(tab, operation, mode, body=None):
    """`mode` is `delay` until `restore_requests`, `fail`, or `reply` with `body`."""
    tab.evaluate(INTERCEPT_SCRIPT, [operation, mode, body])


def restore_requests(tab):
    tab.evaluate("() => { window.restoreFetch() }")


def wait_until_idle(tab):
    tab.wait_for_selector("body:not([aria-busy]) main section:not(:has(.loading))")


def poll_status(tab):
    """Make the page poll now instead of after its interval."""
    tab.bring_to_front()
    tab.evaluate("() => { document.dispatchEvent(new Event('visibilitychange')) }")


def press_keys(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)
        if key in VIEW_KEYS:
            tab.wait_for_selector(f"section.{VIEW_KEYS[key]}")
        wait_until_idle(tab)


def wait_for_dialog_result(tab):
    expect(tab.locator("dialog[open]")).to_have_count(0)
    expect(tab.locator("dialog:not(#keys)")).to_have_count(0)
    wait_until_idle(tab)


def enter_name(tab, name, key="n"):
    tab.keyboard.press(key)
    tab.get_by_role("dialog").get_by_role("combobox").fill(name)
    tab.keyboard.press("Enter")
    wait_for_dialog_result(tab)


def click_in_dialog(tab, label):
    tab.get_by_role("dialog").get_by_role("button", name=label).click()
    wait_for_dialog_result(tab)


def double_click_slowly(tab, locator):
    """The second click arrives after the page has handled the first, as with a fast server.

    It is dispatched by script, because Firefox counts clicks by the clock and ignores Playwright's `click_count`.
    """
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    tab.mouse.click(x, y)
    wait_until_idle(tab)
    tab.evaluate(SECOND_CLICK_SCRIPT, [x, y])
    wait_until_idle(tab)


def get_question_path(tab):
    return tab.locator("figcaption bdi").inner_text()


def get_card(tab, name):
    return tab.get_by_role("article", name=name, exact=True)


def focus_card(tab, name):
    get_card(tab, name).get_by_role("link").first.focus()


def get_tile_paths(tab, selector=".tile-button"):
    """JSON escapes the surrogates of a path that is not UTF-8, which Firefox would otherwise replace."""
    return json.loads(tab.locator(selector).evaluate_all("tiles => JSON.stringify(tiles.map(tile => tile.title))"))


def get_labels(project):
    """Return a person's labels by path."""
    return {row.path: row.name for row in project.rows(source="person").rows}
