import pytest

from tests.support.browser import CHROMIUM, chromium, close_pages
from tests.support.firefox import FIREFOX, firefox


@pytest.fixture(scope="module")
def running_chromium():
    if CHROMIUM is None:
        pytest.skip("needs Chromium on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def running_firefox():
    if FIREFOX is None:
        pytest.skip("needs Firefox on PATH")
    with firefox() as browser:
        yield browser


@pytest.fixture
def browser(running_chromium):
    yield running_chromium
    close_pages(running_chromium)


@pytest.fixture(params=["chromium", "firefox"])
def each_browser(request):
    browser = request.getfixturevalue(f"running_{request.param}")
    yield browser
    close_pages(browser)
