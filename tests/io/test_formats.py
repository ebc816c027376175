"""Encodings, workbooks, arrays, Parquet and FASTQ."""

import bz2
import io
import lzma
import re
import subprocess
import sys
import zipfile
from datetime import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_series_equal

import fwdbwd as fb
from fwdbwd.io.readers import decoding
from fwdbwd.io.readers.request import Request
from tests.support.places import ROOT

X = [1.5, 40.25, -3.0, 0.5, 90.0, 2.0]


def assert_scores(result, *sequences):
    assert result.code == 0, result.err
    expected = fb.load("normal.json").log_likelihood(fb.Sequences(sequences))
    assert [float(row["log_likelihood"]) for row in result.rows] == list(expected)


class Trickle(io.RawIOBase):
    """A pipe that gives a few bytes at a time."""

    def __init__(self, content):
        self.content = io.BytesIO(content)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.content.readinto(memoryview(buffer)[:7])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("n_plain", [0, 1, 2, 3, 500])
@pytest.mark.parametrize("live", [False, True])
def test_a_letter_outside_ascii_may_first_come_anywhere(monkeypatch, encoding, n_plain, live):
    monkeypatch.setattr(decoding, "_BLOCK_BYTES", 16)
    text = "abcd\n" * n_plain + "é,€\nabc\n°\n"
    stream = io.BufferedReader(Trickle(text.encode(encoding)))
    assert b"".join(decoding.text_blocks(stream, Request(live=live))).decode() == text


def test_another_encoding_is_named(command):
    data = "天気,x\n晴,1.5\n雨,0.5\n".encode("shift_jis")
    rows = command("decode normal.json data.csv --encoding shift_jis", data).rows
    assert [row["天気"] for row in rows] == ["晴", "雨"]
    assert "not utf-8 text throughout" in command("decode normal.json data.csv --encoding utf-8").err


def test_a_workbook(command):
    book = openpyxl.Workbook()
    book.active.title = "Rates"
    for row in ["Rates by day"], [], ["day", "note", "x"]:
        book.active.append(row)
    for day, value in enumerate(X):
        book.active.append([datetime(2024, 1, day + 1), "+1|cmd", value])
    other = book.create_sheet("Other")
    book.save("a.xlsx")
    assert_scores(command("score normal.json a.xlsx"), X)
    first = command("decode normal.json a.xlsx").rows[0]
    assert (first["day"], first["note"]) == ("2024-01-01", "'+1|cmd")

    for cell in "x", 1, "#DIV/0!", 2:
        other.append([cell])
    book.save("a.xlsx")
    assert "'Rates', 'Other' hold data; choose one with --sheet" in command("score normal.json a.xlsx").err
    assert_scores(command("score normal.json a.xlsx --sheet rates"), X)
    assert "row 3, column 'x': '#DIV/0!'" in command("score normal.json a.xlsx --sheet Other").err
    assert "not a whole .xlsx" in command("score normal.json data.csv", Path("a.xlsx").read_bytes()[:900]).err


def test_a_workbook_without_its_library(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert "fwdbwd[excel]" in command("score normal.json data.csv", b"PK\x03\x04").err


def test_numpy_arrays(command):
    np.save("a.npy", np.array(X, ">f4"))
    assert_scores(command("score normal.json a.npy"), X)
    np.save("a.npy", np.asfortranarray(np.column_stack([X[::-1], X])))
    assert_scores(command("score normal.json a.npy --column 2"), X)
    np.save("a.npy", np.rec.fromarrays([range(6), X], names="n,x"))
    assert_scores(command("score normal.json a.npy"), X)
    assert "not a whole .npy" in command("score normal.json data.csv", Path("a.npy").read_bytes()[:-9]).err
    np.save("a.npy", np.zeros((2, 2, 2)))
    assert "its shape is (2, 2, 2)" in command("score normal.json a.npy").err
    np.save("a.npy", np.array([{}, 1], object))
    assert "pickled" in command("score normal.json a.npy").err


def test_a_folder_of_parquet_files(command):
    x = np.random.default_rng(0).normal(size=(2, 12, 2))
    for site, parts in zip((2, 10), x, strict=True):
        Path(f"parts/site={site}").mkdir(parents=True)
        for number, part in enumerate(parts):
            pd.DataFrame({"x": part}).to_parquet(f"parts/site={site}/part.{number}.parquet", index=True)
    Path("parts/_SUCCESS").touch()
    result = command("score normal.json parts --by site")
    assert_scores(result, *x.reshape(2, -1))
    assert [row["site"] for row in result.rows] == ["2", "10"]
    assert "a part of the data" in command("score normal.json parts -o parts/out.parquet").err
    Path("parts/notes.txt").write_text("notes")
    assert "notes.txt is not one" in command("score normal.json parts").err


@pytest.mark.parametrize(
    ("when", "written"),
    [
        (pd.period_range("2020Q1", periods=6, freq="Q"), "2020Q1"),
        (pd.timedelta_range("25h", periods=6, freq="h"), "1 days 01:00:00"),
    ],
)
def test_parquet_types_come_out_as_they_went_in(command, when, written):
    frame = pd.DataFrame({"id": np.int16([7, 7, 7, 3, 3, 3]), "when": when, "x": X})
    frame.to_parquet("a.parquet")

    def output(verb):
        assert command(f"{verb} normal.json a.parquet --by id -o out.parquet").code == 0
        return pd.read_parquet("out.parquet")

    assert_series_equal(output("smooth")["when"], frame["when"])
    assert output("decode --segments")["first_when"].dtype == frame["when"].dtype
    for verb in "smooth", "score", "forecast", "decode --segments":
        ids = output(verb)["id"]
        assert (ids.dtype, list(ids.unique())) == (np.int16, [7, 3])
    fresh = [sys.executable, "-m", "fwdbwd", "decode", "normal.json", "a.parquet", "--by", "id"]
    assert f"\n7,{written},1.5," in subprocess.run(fresh, capture_output=True, text=True).stdout


def test_ordered_categories_keep_their_order(command):
    levels = ["low", "mid", "high"]
    cells = pd.Categorical(["mid", "high", "low", "mid", "low", "high"], levels, ordered=True)
    pd.DataFrame({"level": cells, "x": X}).to_parquet("a.parquet")
    command("fit a.parquet --column level --emission categorical --states 1 -o fit.json")
    assert list(fb.load("fit.json").emission.symbols) == levels
    command("fit a.parquet --column x --labels level -o fit.json")
    assert list(fb.load("fit.json").states) == levels


def test_fastq(command):
    model = ROOT / "examples" / "lambda.json"
    reads = "@r1 first\nACGN\n+\n@>I#\n@r2\nggc\n+r2\n>>+\n"
    expected = command(f"smooth {model} data.csv", ">r1\nACGN\n>r2\nggc\n").rows
    assert command(f"smooth {model} data.csv", reads).rows == expected != []
    assert "record 3 is cut short" in command(f"score {model} data.csv", reads + "@r3\nAC\n").err
    assert "record 2 is not" in command(f"score {model} data.csv", reads[:-2]).err


@pytest.mark.parametrize(
    ("stored", "value"), [("><f>1+1</f><v>2</v>", 2), (' t="str"><f>""</f><v></v>', np.nan), (">", np.nan)]
)
def test_a_formula_needs_a_stored_result(command, stored, value):
    book = openpyxl.Workbook()
    for row in ["day", "x"], [1, 1.5], [2, "=1+1"], [3, 0.5], [4, 2.5]:
        book.active.append(row)
    book.save("a.xlsx")
    assert "the formula in B3 has no stored result" in command("score normal.json a.xlsx").err

    with zipfile.ZipFile("a.xlsx") as source, zipfile.ZipFile("b.xlsx", "w") as saved:
        for name in source.namelist():
            saved.writestr(name, re.sub(r"><f>1\+1</f><v ?(/|></v)>", stored, source.read(name).decode()))
    assert_scores(command("score normal.json b.xlsx"), [1.5, value, 0.5, 2.5])


def test_formats_that_are_not_read_are_named(command):
    assert "bzip2" in command("score normal.json data.csv", bz2.compress(b"1\n2\n")).err
    assert "xz" in command("score normal.json data.csv", lzma.compress(b"1\n2\n")).err
    np.savez("a.npz", x=X)
    assert "unpack it" in command("score normal.json a.npz").err
    np.save("a.npy", np.add(X, 1j))
    assert "complex numbers" in command("score normal.json a.npy").err


def test_a_folder_for_each_month_is_one_sequence_out_of_order(command):
    days = pd.date_range("2024-01-01", periods=120)
    x = np.tile(X, 20)
    pd.DataFrame({"day": days, "x": x, "month": days.strftime("%b")}).to_parquet(
        "a", partition_cols=["month"]
    )
    assert "--sort NAME" in command("score normal.json a").err
    assert_scores(command("score normal.json a --sort day"), x)
