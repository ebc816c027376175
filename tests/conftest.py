import csv
import io
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import fwdbwd as fb
from fwdbwd.cli.main import main
from fwdbwd.engine import jobs, lane_pass, pieces
from fwdbwd.engine.lane_pass import LanePass
from fwdbwd.engine.ordered_pass import OrderedPass
from fwdbwd.engine.serial_pass import SerialPass
from tests.support.places import EXAMPLE_DATA, ROOT


@pytest.fixture(scope="session")
def genome():
    return "".join((EXAMPLE_DATA / "lambda_phage.fasta").read_text().splitlines()[1:])


@pytest.fixture
def piece_rows(monkeypatch):
    """A function that forces tiny pieces, all tried on the SIMD kernels, so that joins are everywhere."""

    def force(rows, growth=4):
        monkeypatch.setattr(pieces, "size_range", lambda problem, job: (rows, rows * growth))
        monkeypatch.setattr(pieces, "MARGIN_SHARE", 4)
        monkeypatch.setattr(jobs, "FEWEST_CELLS_IN_ORDER", 0)
        monkeypatch.setattr(lane_pass, "_FEWEST_ROWS", 0)

    return force


@pytest.fixture
def passes(monkeypatch):
    """The names of the kinds of pass that the engine has started."""
    started = set()
    for kind in LanePass, OrderedPass, SerialPass:

        def recording(self, *arguments, kind=kind, start=kind.__init__):
            started.add(kind.__name__)
            start(self, *arguments)

        monkeypatch.setattr(kind, "__init__", recording)
    return started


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
