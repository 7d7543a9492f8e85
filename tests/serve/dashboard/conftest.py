import pytest

from tests.real.browser import chromium, new_page


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("chromium")) as address:
        yield address


@pytest.fixture
async def page(browser):
    async with new_page(browser) as page:
        yield page
        await page.evaluate("0")
    assert page.faults == []
