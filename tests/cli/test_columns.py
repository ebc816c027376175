"""Which columns the command reads, and what it makes of the clock."""

import gzip
import subprocess
import sys
from datetime import date, timedelta
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from tests.support.places import shared_file

X = np.random.default_rng(0).normal(size=(40, 3)).round(3)


def table(header, *columns):
    rows = (",".join(map(str, row)) for row in zip(*columns, strict=True))
    return "\n".join([header, *rows] if header else rows) + "\n"


def fitted(command, options, data, verb="fit"):
    result = command(f"{verb} data.csv --states 1 -o fit.json {options}", data)
    assert result.code == 0, result.err
    return fb.load("fit.json")


@pytest.mark.parametrize("verb", ["fit", "select"])
@pytest.mark.parametrize(
    ("text", "names"), [("2-3", "a b"), ("b:a:b", "b a:b"), ("all", "a b a:b"), ("a:b", "a:b"), ("3", "b")]
)
def test_ranges_of_columns(command, verb, text, names):
    hmm = fitted(command, f"--column {text}", table("n,a,b,a:b", range(40), *X.T), verb)
    assert hmm.columns == tuple(names.split())


def test_the_ten_marks(command):
    with gzip.open(shared_file("data/GM12878_chr11_binary.txt.gz"), "rt") as file:
        lines = list(islice(file, 3000))
    for text in "all", "1-10", "CTCF:WCE":
        hmm = fitted(command, f"--emission bernoulli --column {text}", "".join(lines))
        assert hmm.columns == tuple(lines[1].split())
    assert command("decode fit.json data.csv --segments --bin-size 200 --format bed").out.startswith(
        "chr11\t0\t599600\t"
    )


def test_a_model_remembers_its_column_of_a_headerless_file(command):
    hmm = fitted(command, "--column 2", table("", *X.T))
    expected = hmm.log_likelihood(X[:, 1])
    assert_allclose(hmm.emission.means.ravel(), X[:, 1].mean())
    for data in table("", *X.T), table("", X[:, 1]), table("n,y", range(40), X[:, 1]):
        assert float(command("score fit.json data.csv", data).rows[0]["log_likelihood"]) == expected
    assert "name them with --column" in command("score fit.json data.csv", table("a,b,c", *X.T)).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            "--states 1 --column a --by id --covariate id",
            "'id' names the sequences (--by), and also is a covariate",
        ),
        (
            "--states 1 --column a --by id --regressor id",
            "'id' names the sequences (--by), and also is a covariate",
        ),
        ("--states 1 --column a --column a:b", "'a' is named twice"),
        ("--states 1 --column b:a", "runs backwards"),
        ("--states 1 --by id", "--column all"),
        ("--states 0 --column a", "--states is 0"),
        ("--states 1 --column a --pseudocount -1", "--pseudocount is -1"),
    ],
)
def test_messages_name_the_cause_in_the_commands_words(command, options, message):
    assert message in command(f"fit data.csv {options}", table("id,a,b", [1, 2] * 20, *X.T[:2])).err


@pytest.mark.parametrize("n_empty", [1000, 12_000])
def test_a_column_that_starts_empty_is_still_the_data(command, n_empty):
    hmm = fitted(
        command, "", table("time_s,value", np.arange(n_empty + 40) / 4, [""] * n_empty + list(X[:, 0]))
    )
    assert hmm.columns == ("value",)


def test_no_other_column_takes_the_place_of_one_that_starts_empty(command):
    data = table("late,early", [""] * 12_000 + list(X[:, 0]), np.tile(X[:, 1], 301))
    assert "could be in 'late', 'early'" in command("score normal.json data.csv", data).err


@pytest.mark.parametrize("name", ["Index", "period", "id", "date"])
def test_a_name_does_not_make_a_clock(command, name):
    assert fitted(command, "", table(f"value,{name}", range(40), X[:, 0])).columns == (name,)


DAYS = [date(2024, 1, 1) + timedelta(n) for n in [*range(20), *range(25, 45)]]


def test_holes_and_repeats_are_named(command):
    holed = command("score normal.json data.csv", table("d,x", DAYS, X[:, 0]))
    assert "5 step(s) from 2024-01-20 to 2024-01-26" in holed.err
    assert "--fill-gaps" in holed.err
    repeated = command("score normal.json data.csv", table("d,x", DAYS[:9] + DAYS[8:19], X[:20, 0]))
    assert "repeats a time in 1 row(s), first at 2024-01-09" in repeated.err


@pytest.mark.parametrize(
    ("order", "options"),
    [(np.arange(80), ""), (np.arange(80)[::-1], ""), (np.random.default_rng(1).permutation(80), "--sort d")],
)
def test_fill_gaps(command, order, options):
    x = X[:, :2] * 3
    filled = np.insert(x, [20] * 5, np.nan, axis=0)
    probs = [np.delete(fb.load("normal.json").smooth(each).probs[:, 0], range(20, 25)) for each in filled.T]
    columns = [np.tile(["a", "b"], 40), np.repeat(DAYS, 2), x.ravel()]
    options = f"normal.json data.csv --by id --fill-gaps {options}"
    result = command(f"smooth {options}", table("id,d,x", *(column[order] for column in columns)))
    assert_allclose([float(row["p_low"]) for row in result.rows], np.transpose(probs).ravel()[order])
    assert "filled 2 hole(s) in 'd' with 10 missing step(s)" in result.err
    assert sum(int(row["length"]) for row in command(f"decode {options} --segments").rows) == 80


def test_fill_gaps_needs_a_clock_and_a_sane_hole(command):
    line = "score normal.json data.csv --fill-gaps"
    assert "needs a column of times" in command(line, table("x", X[:, 0])).err
    assert "would add" in command(line, table("t,x", [*range(39), 10**13], X[:, 0])).err


def test_a_pipe_waits_until_its_rows_tell_the_clock_from_the_data(command):
    data = table("t,x", [*range(0, 390, 10), 5], ["", *X[1:, 0]])
    expected = command("filter normal.json data.csv --column x --keep-order", data).out.splitlines(True)
    lines = data.splitlines(True)
    arguments = [sys.executable, "-m", "fwdbwd", "filter", "normal.json", "-"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(arguments, text=True, bufsize=1, **pipes) as process:
        process.stdin.writelines(lines[:11])
        assert [process.stdout.readline() for _ in range(11)] == expected[:11]
        for line in lines[11:-1]:
            process.stdin.write(line)
            assert process.stdout.readline().startswith(line.strip())
        _, err = process.communicate(lines[-1])
    assert "line 41: column 't' goes back in time" in err


def test_a_skip_may_be_longer_than_the_first_block(command, monkeypatch):
    monkeypatch.setattr("fwdbwd.io.readers.decoding._BLOCK_BYTES", 64)
    Path("data.csv").write_text("junk 1, 2\n" * 500 + "x\n1\nbad\n")
    assert "line 503, column 'x'" in command("score normal.json data.csv --skip 500").err
    assert "passes over all of its 503 line(s)" in command("score normal.json data.csv --skip 9999").err
