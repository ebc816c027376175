import csv
from pathlib import Path

import numpy as np
import pytest

from fwdbwd.engine import lane_pass, pieces

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
EXAMPLE_DATA = ROOT / "examples" / "data"


def shared_file(name):
    """A reference file that may not be redistributed. Tests that need one skip without it."""
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not beside this checkout")
    return SHARED / name


def shared_columns(name):
    with shared_file(f"data/{name}").open(encoding="utf-8") as file:
        options = {"delimiter": "\t", "quoting": csv.QUOTE_NONE} if name.endswith(".tsv") else {}
        header, *rows = csv.reader(file, **options)
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


def shared_numbers(name, column):
    return np.array([float(cell or "nan") for cell in shared_columns(name)[column]])


@pytest.fixture(scope="session")
def genome():
    return "".join((EXAMPLE_DATA / "lambda_phage.fasta").read_text().splitlines()[1:])


@pytest.fixture
def piece_rows(monkeypatch):
    """A function that forces tiny pieces, all tried on the SIMD kernels, so that joins are everywhere."""

    def force(rows, growth=4):
        monkeypatch.setattr(pieces, "size_range", lambda problem, job: (rows, rows * growth))
        monkeypatch.setattr(pieces, "MARGIN_SHARE", 4)
        monkeypatch.setattr(lane_pass, "_FEWEST_ROWS", 0)

    return force
