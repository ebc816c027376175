"""Where the tests find their files."""

import csv
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
SAMPLES = ROOT / "tests" / "samples"
EXAMPLE_DATA = ROOT / "examples" / "data"


def shared_file(name):
    """A reference file that may not be redistributed. A test skips only if the whole folder is absent."""
    if not SHARED.is_dir():
        pytest.skip("the shared folder is not beside this checkout")
    assert (SHARED / name).exists(), f"the shared folder lacks {name}"
    return SHARED / name


def shared_columns(name):
    with shared_file(f"data/{name}").open(encoding="utf-8") as file:
        options = {"delimiter": "\t", "quoting": csv.QUOTE_NONE} if name.endswith(".tsv") else {}
        header, *rows = csv.reader(file, **options)
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


def shared_numbers(name, column):
    return np.array([float(cell or "nan") for cell in shared_columns(name)[column]])
