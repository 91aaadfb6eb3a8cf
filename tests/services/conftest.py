"""A browser, and by default its page on a new server behind a prefix and with keys on."""

import pytest
from playwright.sync_api import expect

from tests.browser import checked_page, chromium
from tests.servers import Server


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def site(request, tmp_path):
    settings = getattr(request, "param", {})
    with Server(tmp_path, root_path="/ml", api_keys="admin:secret", **settings) as server:
        server.client.headers["authorization"] = "Bearer secret"
        yield server


@pytest.fixture
def page(browser, site):
    """Logged in. Any request outside the prefix fails the test."""
    requests = []
    with checked_page(browser, viewport={"width": 1280, "height": 800}) as page:
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"{site.url}/ml/")
        page.get_by_label("Your API key").fill("secret")
        page.keyboard.press("Enter")
        expect(page.get_by_text("There are no models yet")).to_be_visible()
        yield page
    assert [url for url in requests if not url.startswith(f"{site.url}/ml/")] == []
