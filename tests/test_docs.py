"""The code in the manual runs, prints what its page says, and draws the page's pictures."""

import pytest

from tests.support import pages
from tests.support.processes import optional

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("page", list(filter(pages.blocks_of, pages.PAGES)), ids=lambda page: page.name)
def test_examples(page, tmp_path):
    if "import torch" in page.read_text("utf-8"):
        optional("torch")
    assert pages.run(page, tmp_path) == 0
    if page.name != "index.md":  # it borrows the tutorial's
        assert [name for name in pages.pictures_of(page) if not (tmp_path / name).exists()] == []


def test_the_pictures_that_are_kept_are_those_that_are_shown():
    shown = {name for page in pages.PAGES for name in pages.pictures_of(page)}
    assert shown == {path.name for path in pages.IMAGES.iterdir()}
