"""Segments lie where the file says that its rows lie."""

from pathlib import Path

import pytest

import fwdbwd as fb

X = [0.1, -0.3, 0.4, 5.2, 4.9, 5.1]
STARTS = [1000, 1200, 1400, 1600, 1800, 2000]
BED = "decode m.json data.csv --segments --format bed"


@pytest.fixture(autouse=True)
def _model(command):
    fb.HMM([0.8, 0.2], [[0.9, 0.1], [0.3, 0.7]], fb.Gaussian([0, 5], [1, 1]), ["low", "high"]).save("m.json")


def intervals(starts, chromosome="chr1", first=0):
    return [f"{chromosome}\t{s + first}\t{s + 200}\t{x}\n" for s, x in zip(starts, X, strict=True)]


def lines(result):
    assert result.code == 0, result.err
    return result.out.replace("\t", " ").splitlines()


def test_a_bedgraph(command):
    Path("a.bedGraph").write_text(
        "".join(intervals(STARTS) + intervals([0, 200, 900, 1100, 1300, 1501], "chr2"))
    )
    assert lines(command("decode m.json a.bedGraph --segments --format bed")) == [
        "chr1 1000 1600 low",
        "chr1 1600 2200 high",
        "chr2 0 400 low",
        "chr2 900 1100 low",
        "chr2 1100 1500 high",
        "chr2 1501 1701 high",
    ]
    table = lines(command("decode m.json a.bedGraph --segments"))
    assert table[:2] == ["chrom,start,end,length,state", "chr1,1000,1600,600,low"]


@pytest.mark.parametrize("rows", [intervals(STARTS), intervals(STARTS)[::-1], intervals(STARTS, first=1)])
def test_any_table_with_intervals(command, rows):
    result = command(f"{BED} --by seq", "seq\tvon\tbis\tx\n" + "".join(rows))
    assert lines(result) == ["chr1 1000 1600 low", "chr1 1600 2200 high"]


def test_positions(command):
    data = "c,p,x\n" + "".join(f"1,{p},{x}\n" for p, x in zip([100, 200, 300, 400, 500, 900], X, strict=True))
    assert lines(command(f"{BED} --by c", data)) == ["1 99 300 low", "1 399 900 high"]
    assert lines(command(f"{BED} --by c --bin-size 100")) == [
        "1 100 400 low",
        "1 400 600 high",
        "1 900 1000 high",
    ]


def test_row_numbers_are_not_bases(command):
    refused = command(f"{BED} --by c", "c,x\n" + "".join(f"chr1,{x}\n" for x in X))
    assert (refused.code, refused.out) == (1, "")
    assert "--bin-size" in refused.err
    assert lines(command(f"{BED} --by c --bin-size 200")) == ["chr1 0 600 low", "chr1 600 1200 high"]


def test_chromhmm_names_the_chromosome_in_its_title(command):
    data = "cell\tchr11\na\tb\tc\n" + "".join(f"0\t{x}\t0\n" for x in X)
    assert lines(command(f"{BED} --column b --bin-size 200", data)) == [
        "chr11 0 600 low",
        "chr11 600 1200 high",
    ]


def test_intervals_of_one_sequence_need_no_by(command):
    data = "from,to,x\n" + "".join(f"{s},{s + 200},{x}\n" for s, x in zip(STARTS, X, strict=True))
    table = lines(command("decode m.json data.csv --segments", data))
    assert table == ["start,end,length,state", "1000,1600,600,low", "1600,2200,600,high"]


def test_meter_readings_are_no_intervals(command):
    rows = (f"2024-01-0{n + 1},{100 * n},{100 * n + 100},{x}\n" for n, x in enumerate(X))
    table = lines(
        command("decode m.json data.csv --segments --column x", "date,open,close,x\n" + "".join(rows))
    )
    assert table[1] == "1,3,3,low,2024-01-01,2024-01-03"
