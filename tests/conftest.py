import csv
import importlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import fwdbwd as fb
from fwdbwd.cli.main import main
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


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """Runs the command in an empty folder that holds umbrella.json and normal.json."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "examples" / "umbrella.json", tmp_path)
    fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([1, 4], [1, 900]), ["low", "high"]).save(
        "normal.json"
    )

    def run(line, data=None):
        if data is not None:
            Path("data.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
        code = main(shlex.split(line))
        out, err = capfd.readouterr()
        err = re.sub("fwdbwd: compiling .*\n", "", err)  # depends on what ran before
        return SimpleNamespace(code=code, out=out, err=err, rows=list(csv.DictReader(io.StringIO(out))))

    return run


def run_python(code, **environment):
    """What a fresh interpreter prints."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def optional(name):
    """A library that `make test` does not install. CI does, and there its tests may not skip."""
    return (
        importlib.import_module(name)
        if os.environ.get("FWDBWD_TEST_EVERYTHING")
        else pytest.importorskip(name)
    )
