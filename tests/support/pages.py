"""Running the code of the manual's pages. `python -m tests.support.pages` draws their pictures afresh."""

import doctest
import re
import shlex
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import matplotlib

from fwdbwd.cli.main import main
from tests.support.places import ROOT

IMAGES = ROOT / "docs" / "images"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
_STYLE = {"savefig.dpi": 100}


class _Checker(doctest.OutputChecker):
    """How many iterations and starts a fit took depends on rounding, and so on the processor."""

    def check_output(self, want, got, optionflags):
        counts = re.compile(r"after \d+ iterations?|at least \d+ of \d+")
        return super().check_output(counts.sub("", want), counts.sub("", got), optionflags)


def blocks_of(page):
    return re.findall(r"```(python|pycon|sh)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def pictures_of(page):
    return re.findall(r"!\[.*?\]\((?:[./]|docs/)*images/(.*?)\)", page.read_text("utf-8"))


def _run_commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        if line.startswith("fwdbwd "):
            assert main(shlex.split(line, comments=True)[1:]) == 0, line


def run(page, folder):
    """As from the root of a clone. Returns how many examples printed something else than the page says."""
    matplotlib.use("agg")
    from matplotlib import pyplot

    (folder / "examples").symlink_to(ROOT / "examples")
    names = {"__name__": "docs"}
    runner = doctest.DocTestRunner(_Checker(), optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    with chdir(folder), matplotlib.rc_context(_STYLE):
        for kind, block in blocks_of(page):
            if kind == "python":
                exec(block, names)
            elif kind == "sh":
                _run_commands(block)
            else:
                marked = re.sub(r"(?m)^$\n", "<BLANKLINE>\n", block)
                test = doctest.DocTestParser().get_doctest(marked, names, page.name, str(page), 0)
                runner.run(test, clear_globs=False)
                names = test.globs
    pyplot.close("all")
    return runner.failures


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    for page in [Path(name).resolve() for name in sys.argv[1:]] or filter(pictures_of, PAGES):
        with tempfile.TemporaryDirectory() as folder:
            run(page, Path(folder))
            for name in pictures_of(page):
                if Path(folder, name).exists():
                    shutil.copy(Path(folder, name), IMAGES)
