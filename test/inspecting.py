"""What the tests of the inspector share: a browser at 1280×720, and a kernel to inspect."""

import json
import os
import re
import shutil

import pytest
from jupyter_client.manager import start_new_kernel
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def playwright():
    with sync_playwright() as running:
        yield running


@pytest.fixture(scope="module")
def chromium(playwright):
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "install Chromium, or name a browser in CHROMIUM"
    return playwright.chromium.launch(executable_path=path)


@pytest.fixture
def browser(chromium):
    with chromium.new_context(viewport={"width": 1280, "height": 720}) as context:
        yield context


@pytest.fixture
def page(browser):
    """A page that must raise no error, break no policy, and ask for nothing from elsewhere."""
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.on("console", lambda m: "Content Security Policy" in m.text and problems.append(m.text))
    local = ("http://127.0.0.1:", "http://localhost:", "file:", "data:", "blob:")
    page.on("request", lambda r: r.url.startswith(local) or problems.append(r.url))
    yield page
    assert problems == []


class Session:
    def __init__(self, client):
        self.client = client
        self.url = json.loads(self.run("%inspect --json"))["url"]

    def run(self, code, status="ok"):
        printed = []
        reply = self.client.execute_interactive(
            code, output_hook=lambda m: printed.append(m["content"].get("text", ""))
        )
        assert reply["content"]["status"] == status, reply["content"]
        return "".join(printed)


@pytest.fixture
def session(kernelspec, tmp_path, monkeypatch):
    """A kernel whose first cell started the inspector."""
    for name in ["GOTPU_CACHE_SHARED", "GOTPU_CACHE_REMOTE"]:
        monkeypatch.setenv(name, str(tmp_path / name))
    manager, client = start_new_kernel(kernel_name=kernelspec)
    try:
        running = Session(client)
        running.interrupt = manager.interrupt_kernel
        yield running
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def view(page, name):
    page.get_by_role("tab", name=name).click()
    return page.locator("#" + name.lower())


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def row(within, text):
    return within.locator("tbody tr").filter(has_text=re.compile(text))


def open_report(page, folder):
    """Downloads a live page's report, and opens that in its place."""
    page.locator("#exports summary").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Report").click()
    path = folder / "report.html"
    download.value.save_as(path)
    page.goto(path.as_uri())
