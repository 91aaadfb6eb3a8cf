"""Headless Chromium. `python -m tests.browser` remakes the manual's screenshot."""

from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import expect, sync_playwright

from tests.backends import program
from tests.servers import Server
from tests.uploads import PENGUINS, train_file

SCREENSHOT = Path(__file__).parents[1] / "docs/figures/console.png"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
PATIENCE = 120_000

expect.set_options(timeout=PATIENCE)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=OFFLINE)


@contextmanager
def checked_page(browser, **options):
    """A page in a context of its own. Any script error or breach of the policy fails the test."""
    faults = []
    with browser.new_context(**options) as context:
        context.set_default_timeout(PATIENCE)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []


def follow(page, link):
    page.get_by_role("link", name=link, exact=True).click()
    page.wait_for_load_state()


def press(page, button):
    page.wait_for_load_state()
    page.get_by_role("button", name=button, exact=True).click()


def drop(page, file):
    page.wait_for_load_state()
    page.locator(".drop input").set_input_files(file)


def file(name, content):
    content = content.encode() if isinstance(content, str) else content
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def downloaded(page, control):
    with page.expect_download() as download:
        page.get_by_text(control).click()
    return download.value.path().read_bytes()


def unfold(within, *titles):
    for title in titles:
        within.locator("summary").get_by_text(title, exact=True).filter(visible=True).click()


def answer_dialog(page, button, accept):
    """Presses the button, and returns the question that it asks."""
    with page.expect_event("dialog") as asked:
        page.once("dialog", lambda dialog: dialog.accept() if accept else dialog.dismiss())
        press(page, button)
    page.locator("[aria-busy=true]").wait_for(state="detached")
    return asked.value.message


def remake_screenshot():
    with TemporaryDirectory() as folder, Server(Path(folder)) as server, chromium() as browser:
        train_file(server.client, "penguins", PENGUINS.read_text(), "species", validation="{}")
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.goto(f"{server.url}/console/models/penguins?y=flipper_length_mm")
        first_row = page.locator("#regions").bounding_box()
        height = first_row["y"] + first_row["height"] + 12
        page.screenshot(path=SCREENSHOT, clip={"x": 0, "y": 0, "width": 1280, "height": height})


if __name__ == "__main__":
    remake_screenshot()
