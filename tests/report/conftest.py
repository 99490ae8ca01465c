import shutil

import pytest

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on the path")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=_QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page. The test fails if that logs an error or asks for anything but itself."""
    page, trouble = browser.new_page(viewport={"width": 1280, "height": 1400}), []
    page.set_default_timeout(60_000)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error.stack))
    page.on("request", lambda request: request.url.startswith(tmp_path.as_uri()) or trouble.append(request.url))

    def go(name="page.html", link=""):
        page.goto((tmp_path / name).as_uri() + link)
        return page

    yield go
    page.close()
    assert trouble == []
