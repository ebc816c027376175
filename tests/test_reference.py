"""The reference lists every public name, and each entry has an example that prints what it says."""

import doctest
import inspect
import re
from operator import attrgetter

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import fwdbwd as fb
from tests.support.places import ROOT
from tests.support.processes import optional

pytestmark = pytest.mark.slow


def listed():
    for page in sorted(ROOT.glob("docs/reference/*.md")):
        pattern = r"::: fwdbwd\.(\S+)(?:\s+options:\s+members: \[(.*)\])?"
        for name, members in re.findall(pattern, page.read_text("utf-8")):
            yield name
            yield from (f"{name}.{member}" for member in members.split(", ") if member)


ENTRIES = list(listed())


@pytest.mark.parametrize("module", ["", "plot.", "dask.", "torch."])
def test_every_public_name_is_listed(module):
    if module == "torch.":
        optional("torch")
    names = (getattr(fb, module[:-1]) if module else fb).__all__
    assert {module + name for name in names} - set(ENTRIES) <= {"Floats"}


@pytest.mark.parametrize("name", ENTRIES)
def test_example(name, tmp_path, monkeypatch):
    names = {"fb": fb, "np": np, "pd": pd}
    library = name.split(".")[0]
    if library in ("torch", "jax"):
        optional(library)
    if library == "plot":
        matplotlib.use("agg")
        hmm = fb.HMM([1, 0], [[0.9, 0.1], [0.1, 0.9]], fb.Gaussian([0, 4], [1, 1]))
        names |= {"hmm": hmm, "x": hmm.simulate(200, seed=0).observations}
    monkeypatch.chdir(tmp_path)
    entry = attrgetter(name)(fb)
    test = doctest.DocTestParser().get_doctest(inspect.cleandoc(entry.__doc__), names, name, None, 0)
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(test)
    pyplot.close("all")
    assert result.attempted
    assert not result.failed
