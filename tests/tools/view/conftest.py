import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import lowerpy


@pytest.fixture(scope="module")
def page():
    """One tab for all of a file's tests, since a new one costs more than most of them."""
    names = ["chromium", "chromium-browser", "google-chrome"]
    if not (found := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("no Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found).new_page()


@pytest.fixture
def opened(page, tmp_path):
    """Opens a model's page, and checks afterwards that it raised nothing and fetched nothing.

    Without a model, it opens the page.html that the test has written.
    """
    path, errors, requests = tmp_path / "page.html", [], []
    listeners = {
        "pageerror": lambda error: errors.append(error),
        "console": lambda message: errors.append(message.text),
        "request": lambda request: requests.append(request.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)

    def open_page(*models, **settings):
        if models:
            lowerpy.view(*models, **settings).save(path)
        page.goto(path.as_uri())
        within = page.frame_locator("iframe") if page.locator("iframe").count() else page
        expect(within.locator(".node").first).to_be_visible()
        return page

    yield open_page
    page.evaluate("new Promise(requestAnimationFrame)")
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert (errors, set(requests)) == ([], {path.as_uri()})
