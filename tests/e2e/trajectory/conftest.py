import pytest

from tests.support.browser import chromium, visitor


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with visitor(browser) as page:
        yield page
