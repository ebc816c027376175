"""The Python examples in the docs run, and print what the docs say they print."""

import doctest
import re

import pytest

from tests.support.places import ROOT
from tests.support.processes import optional

PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```py" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    if "import torch" in page.read_text("utf-8"):
        optional("torch")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    names, runner = {"__name__": "docs"}, doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for kind, block in re.findall(r"```(python|pycon)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if kind == "python":
            exec(block, names)
        else:
            test = doctest.DocTestParser().get_doctest(block, names, page.name, str(page), 0)
            assert runner.run(test, clear_globs=False).failed == 0
            names = test.globs
