"""Which rows of which files are the steps of which sequence."""

import gzip
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from tests.support.fitting import X
from tests.support.places import ROOT, shared_file

COUNTS = fb.HMM([0.5, 0.5], [[0.999, 0.001], [0.001, 0.999]], fb.Poisson([0.05, 3]), ["deleted", "normal"])
DEPTHS = [3, 2, 2, 4, 3, 3, 3, 5, 2, 4] * 2 + [0] * 20 + [4, 4, 2, 3, 5, 2, 2, 2, 4, 3] * 2
DELETION = ["chr1 0 1000 normal", "chr1 1000 2000 deleted", "chr1 2000 3000 normal"]


def lines(result):
    assert result.code == 0, result.err
    return result.out.replace("\t", " ").splitlines()


def scores(result):
    assert result.code == 0, result.err
    return [float(row["log_likelihood"]) for row in result.rows]


def merged(chromosome="chr1", first=0):
    edges = [0, *(np.flatnonzero(np.diff(DEPTHS)) + 1), len(DEPTHS)]
    return "".join(
        f"{chromosome}\t{50 * low + first}\t{50 * high}\t{DEPTHS[low]}\n" for low, high in pairwise(edges)
    )


def test_merged_intervals_are_read_bin_by_bin(command):
    COUNTS.save("m.json")
    Path("a.bedGraph").write_text(merged())
    Path("a.bedgraph.bgz").write_bytes(gzip.compress(merged().encode()))
    Path("closed.tsv").write_text("c\tfrom\tto\tdepth\n" + merged(first=1))
    for data in "a.bedGraph", "a.bedgraph.bgz", "closed.tsv --by c":
        assert lines(command(f"decode m.json {data} --segments --format bed")) == DELETION
        assert scores(command(f"score m.json {data}")) == [COUNTS.log_likelihood(DEPTHS)]
    assert "each bin of 50 is a step" in command("smooth m.json a.bedGraph").err
    assert lines(command("decode m.json a.bedGraph"))[2:4] == [
        "chr1,50,100,2,normal",
        "chr1,100,150,2,normal",
    ]
    assert scores(command("score m.json a.bedGraph --bin-size 25")) == [
        COUNTS.log_likelihood(np.repeat(DEPTHS, 2))
    ]
    assert len(command("decode m.json a.bedGraph --no-bins").rows) == merged().count("\n")


def test_the_reference_coverage_file(command):
    files = " ".join(str(shared_file(f"cases/files/{name}")) for name in ("counts.json", "merged.bedGraph"))
    assert lines(command(f"decode {files} --segments --format bed")) == DELETION


@pytest.mark.parametrize(
    ("ends", "message"), [([30, 80, 125, 200], "not all multiples of 30"), ([1, 2, 9e12], "more than")]
)
def test_intervals_that_are_no_bins_are_refused(command, ends, message):
    Path("a.bed").write_text("".join(f"1\t{a:.0f}\t{b:.0f}\t2\n" for a, b in pairwise([0, *ends])))
    result = command("score normal.json a.bed --column 4")
    assert message in result.err
    assert "--no-bins" in result.err


def test_several_files_are_several_sequences(command):
    COUNTS.save("m.json")
    for name in "chr1", "chr2":
        Path(f"{name}.bedGraph").write_text(merged(name))
        Path(f"{name}.csv").write_text("depth\n" + "\n".join(map(str, DEPTHS)))
        Path(f"{name}.txt").write_text(f"K562\t{name}\nmark\tother\n" + "".join(f"{n}\t0\n" for n in DEPTHS))
    both = DELETION + [line.replace("chr1", "chr2") for line in DELETION]
    for files in (
        "chr1.bedGraph chr2.bedGraph",
        "chr1.csv chr2.csv --bin-size 50",
        "chr1.txt chr2.txt --bin-size 50 --column mark",
    ):
        assert lines(command(f"decode m.json {files} --segments --format bed")) == both
    assert [row["file"] for row in command("score m.json chr1.csv chr2.csv").rows] == ["chr1.csv", "chr2.csv"]
    assert (
        "Observations    120" in command("fit chr1.csv chr2.csv --states 2 --emission poisson -o f.json").out
    )
    assert (
        "chr1.txt: its columns are not those of 'chr1.csv'"
        in command("score m.json chr1.csv chr1.txt --column 1").err
    )
    assert "would overwrite" in command("score m.json chr1.csv chr2.csv -o chr2.csv").err
    Path("bad.csv").write_text("depth\n1\n2.5\n")
    assert "bad.csv, line 3: 2.5 is not a count" in command("score m.json chr1.csv bad.csv").err


def test_files_share_their_symbols(command):
    Path("a.fa").write_text(">x\nTTGA\n>y\nGG\n")
    Path("b.fa").write_text(">x\nCATT\n")
    assert command("fit a.fa b.fa --states 1 -o m.json").code == 0
    assert_allclose(fb.load("m.json").emission.probs, [[0.2, 0.1, 0.3, 0.4]])
    model = ROOT / "examples" / "lambda.json"
    assert (
        scores(command(f"score {model} a.fa b.fa"))
        == fb.load(model).log_likelihood(fb.Sequences(["TTGA", "GG", "CATT"])).tolist()
    )


def test_several_columns_name_the_sequences(command):
    frame = pd.DataFrame({"year": [2014] * 4 + [2015] * 4, "tag": list("ababaabb"), "y": X[21:29]})
    hmm = fb.load("normal.json")
    expected = [hmm.log_likelihood(own.to_numpy()) for _, own in frame.groupby(["year", "tag"]).y]
    for table in frame, pl.from_pandas(frame), frame.set_index(["year", "tag"]):
        x = fb.Sequences.from_frame(table, by=["year", "tag"])
        assert x.names == ((2014, "a"), (2014, "b"), (2015, "a"), (2015, "b"))
        assert_allclose(hmm.log_likelihood(x), expected)
        assert list(hmm.viterbi(x).segments().columns[:2]) == ["year", "tag"]
    assert_allclose(
        fb.dask.log_likelihood(hmm, dd.from_pandas(frame, npartitions=3), by=["year", "tag"]), expected
    )
    frame.to_parquet("data.parquet")
    for data in "data.csv", "data.parquet":
        result = command(f"score normal.json {data} --by year --by tag --column y", frame.to_csv(index=False))
        assert scores(result) == pytest.approx(expected)
        assert [(row["year"], row["tag"]) for row in result.rows][1:3] == [("2014", "b"), ("2015", "a")]
    with pytest.raises(fb.StepError, match="in year 2015, tag 'b'"):
        hmm.smooth(
            fb.Sequences.from_frame(frame.assign(y=frame.y.mask(frame.index == 7, np.inf)), ["year", "tag"])
        )


@pytest.mark.parametrize(
    "options", ["--sort a --sort b", "--states 2 --states 3", "-o a.json -o b.json", "--seed 0 --seed 1"]
)
def test_an_option_that_is_given_twice_is_not_dropped(command, options, capfd):
    with pytest.raises(SystemExit):
        command(f"fit data.csv --states 2 {options}")
    assert "is given twice" in capfd.readouterr().err


@pytest.mark.parametrize("ids", [("A1", "#2", "B3"), ("1", "#2", "3")])
def test_an_id_that_starts_with_a_hash_is_not_lost(command, ids):
    data = "id,y\n" + "".join(f"{name},{y}\n" for name in ids for y in (0.1, 4.9))
    assert "'#2,0.1' could be a row or a comment" in command("score normal.json data.csv --by id", data).err
    assert [row["id"] for row in command("score normal.json data.csv --by id --no-comments").rows] == list(
        ids
    )
    assert len(command("score normal.json data.csv --by id --comments").rows) == 2


@pytest.mark.parametrize(
    "values", [[0.1, 0.3, 4.9, 5.2, 0.2, 4.8, 5.1, 0.4], X, X.round(1), np.arange(30) % 4]
)
def test_a_row_of_totals_is_refused_whatever_its_label(command, values):
    frame = pd.DataFrame(
        {"site": [*map("s{}".format, range(len(values))), "Summe"], "y": [*values, sum(values)]}
    )
    hmm = fb.load("normal.json")
    for table in frame, frame[["y"]], frame.set_index("site"):
        with pytest.raises(fb.FwdbwdError, match="row of totals"):
            hmm.viterbi(table)
        with pytest.raises(fb.FwdbwdError, match="row of totals"):
            fb.dask.viterbi(hmm, dd.from_pandas(table, npartitions=2, sort=False))
        assert len(hmm.viterbi(table[:-1]).path) == len(values)
    assert "row of totals" in command("decode normal.json data.csv", frame.to_csv(index=False)).err
    assert command("decode normal.json data.csv --keep-order").code == 0
    assert hmm.viterbi(frame.assign(site=pd.date_range("2020", periods=len(frame))))


@pytest.mark.parametrize("name", ["time", "Time (s)", "t", "day"])
def test_a_time_in_no_order_is_not_fitted(name):
    frame = pd.DataFrame({name: np.random.default_rng(0).uniform(0, 50, 200), "y": X})
    with pytest.raises(fb.FwdbwdError, match="is headed like a time"):
        fb.fit(frame, 2)
    assert fb.fit(frame, 1, columns=[name, "y"]).model.columns == (name, "y")
    assert fb.fit(frame[[name]], 1).model.columns == (name,)


@pytest.mark.parametrize("gap", [" ", "\t", "  "])
def test_a_quotation_mark_is_a_word_in_conll(command, gap):
    sentences = [['"', "She", "said", '"', '""'], ["Paris", "sleeps"]]
    Path("a.conll").write_text(
        "\n".join("".join(f"{w}{gap}{w[0]}{gap}O\n" for w in own) for own in sentences)
    )
    assert command("fit a.conll --states 1 -o m.json").code == 0
    rows = command("decode m.json a.conll").rows
    assert [(row["block"], row["1"]) for row in rows] == [
        (str(n), w) for n, own in enumerate(sentences, 1) for w in own
    ]


@pytest.mark.parametrize(
    "second", ["t,y\n1,4\n", "\nt,y\n1,4\n", "\nt,y,z\n1,4,5\n", "\nSite B\nt,y\n", "\nday,rain\n1,4\n"]
)
def test_a_second_table_is_named_as_the_cause(command, second):
    result = command(
        "score normal.json data.csv", "t,y\n" + "".join(f"{t},{y}\n" for t, y in enumerate(X[:9])) + second
    )
    assert result.code == 1
    assert "second table" in result.err


def test_elapsed_times_in_a_workbook(command):
    book = openpyxl.Workbook()
    for row in (
        ("elapsed", "y"),
        *((timedelta(hours=7 * step), y) for step, y in enumerate(X[:12]) if step != 8),
    ):
        book.active.append(row)
    book.save("a.xlsx")
    result = command("decode normal.json a.xlsx")
    assert [row["elapsed"] for row in result.rows][3:5] == ["21:00:00", "28:00:00"]
    assert "1 step(s) from 49:00:00 to 63:00:00" in result.err


@pytest.mark.filterwarnings("ignore:Stored array in format 3")
@pytest.mark.parametrize("unit", ["M8[m]", "m8[m]", "M8[h]", "M8[D]", "M8[M]"])
def test_npy_with_coarse_times_and_names_in_any_script(command, unit):
    array = np.zeros(9, [("時刻", unit), ("温度", float)])
    array["時刻"], array["温度"] = np.arange(9).astype(unit), X[:9]
    np.save("a.npy", array)
    assert scores(command("score normal.json a.npy --column 温度")) == [
        fb.load("normal.json").log_likelihood(X[:9])
    ]


@pytest.mark.parametrize(
    ("name", "written"), [("+A1", "'+A1"), ("-2+3", "'-2+3"), ("@a", "'@a"), ("-1.5", "-1.5"), ("-", "-")]
)
def test_names_stay_text_in_a_spreadsheet(command, name, written):
    fb.load("normal.json").replace(states=[name, "b"]).save("m.json")
    (row,) = command("decode m.json data.csv --by id --segments", f"id,y\n{name},1\n").rows
    assert (row["id"], row["state"]) == (written, written)


def test_files_share_a_bin_size_and_may_order_their_columns_freely(command):
    COUNTS.save("m.json")
    Path("a.bedGraph").write_text(merged())
    Path("b.bedGraph").write_text("chr1\t0\t100\t3\nchr1\t100\t400\t0\nchr1\t400\t500\t2\n")
    assert "--bin-size N" in command("score m.json a.bedGraph b.bedGraph").err
    expected = [COUNTS.log_likelihood(DEPTHS), COUNTS.log_likelihood(np.repeat([3, 0, 2], [2, 6, 2]))]
    assert_allclose(scores(command("score m.json a.bedGraph b.bedGraph --bin-size 50")), expected)
    Path("a.csv").write_text("day,n\n2024-01-01,3\n2024-01-02,0\n")
    Path("b.csv").write_text("n,day\n3,2024-01-01\n0,2024-01-02\n")
    assert_allclose(scores(command("score m.json a.csv b.csv")), COUNTS.log_likelihood([3, 0]))


def test_holes_between_merged_intervals(command):
    COUNTS.save("m.json")
    Path("a.bedGraph").write_text("".join(line for line in merged().splitlines(True) if line[-2] != "0"))
    assert "1 hole(s), the largest of 20 step(s)" in command("score m.json a.bedGraph").err
    expected = COUNTS.log_likelihood([depth or np.nan for depth in DEPTHS])
    assert_allclose(scores(command("score m.json a.bedGraph --fill-gaps")), expected)


@pytest.mark.parametrize("label", ["Total", "Summe"])
def test_totals_that_a_note_follows(command, label):
    COUNTS.save("m.json")
    rows = "".join(f"site {chr(200 + row)},{depth}\n" for row, depth in enumerate(DEPTHS))
    table = f"place,n\n{rows}{label},{sum(DEPTHS)}\nSource: survey,\n"
    assert "row of totals" in command("score m.json data.csv --column n", table).err
