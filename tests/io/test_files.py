"""Files as people save them give the result of a clean one, or a message that names the cause."""

import gzip
import io
import json
from datetime import datetime
from math import nan
from pathlib import Path

import pyarrow.csv
import pytest
from pyarrow import parquet

import fwdbwd as fb
from fwdbwd.io.readers import decoding
from tests.support.places import ROOT

RATES = [1.5, 1200.25, nan, -3]
CLEAN = "date,rate\n2020-01-31,1.5\n2020-02-29,1200.25\n2020-03-31,\n2020-04-30,-3\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons and decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "quoted with tabs": "".join('"' + line.replace(",", '"\t"') + '"\n' for line in CLEAN.splitlines()),
    "title": "Rates, by month\n\n" + EUROPEAN,
    "padded title": "Rates,\n,\n" + CLEAN,
    "comments": "# exported 2020-05-01\n# source: a bank\n" + CLEAN,
    "empty rows": CLEAN.replace("1.5\n", "1.5\n\n  \n,\n") + ",\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "typographic minus": CLEAN.replace(",-3", ",−3"),
    "an empty column": CLEAN.replace("\n", ",\n").replace("rate,", "rate,note"),
    "durations": "subject,time\n7,1.5\n7,1200.25\n7,\n7,-3\n",
    "details above": "Series,FEDFUNDS\nUpdated,2024-05-01\n\n" + CLEAN,
    "one column with a trailing delimiter": "rate,\n1.5,\n1200.25,\n\n-3,\n",
    "newest first, in two columns": "year,month,rate\n2021,2,-3\n2021,1,\n2020,12,1200.25\n2020,11,1.5\n",
    "newest first, with a date missing": (
        "date,rate\n2024-01-04T10:00Z,-3\nNA,\n2024-01-02T10:00Z,1200.25\n2024-01-01T10:00Z,1.5\n"
    ),
    "newest first, by quarter": "when,rate\nQ2 2024,-3\nQ1 2024,\nQ4 2023,1200.25\nQ3 2023,1.5\n",
    "no header": CLEAN.partition("\n")[2],
    "row numbers": ",0\n0,1.5\n1,1200.25\n2,\n3,-3\n",
    "years": "when,rate\n2001,1.5\n2002,1200.25\n2003,\n2004,-3\n",
    "a note over two lines": 'note,rate\n"a,\nb",1.5\n5" of rain,1200.25\nc,\nd,-3\n',
    "one column with a gap": "rate\n1.5\n1200.25\n\n-3\n\n",
    "one column with a title": "Monthly rates\n\nrate\n1.5\n1200.25\n\n-3\n",
    "one column with decimal commas": "rate\n1,5\n1200,25\n\n-3\n",
    "bare values": "1.5\n1200.25\n\n-3\n",
    **{
        f"missing as {text}": CLEAN.replace(",\n", f",{text}\n")
        for text in ("NA", "n/a", "NaN", "NULL", "#N/A", "-")
    },
}


def scores(result):
    assert result.code == 0, result.err
    return [float(row["log_likelihood"]) for row in result.rows]


@pytest.fixture(params=[1 << 22, 97], ids=["whole", "in blocks"])
def _blocks(request, monkeypatch):
    monkeypatch.setattr(decoding, "_BLOCK_BYTES", request.param)


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_it_was_saved(command, name):
    expected = fb.load("normal.json").log_likelihood(RATES)
    assert scores(command("score normal.json data.csv", SAVED[name])) == [expected]


def test_a_column_is_found_in_any_letter_case(command):
    result = command("score normal.json data.csv --column rate", "x, Rate \n7,1.5\n2,3\n")
    assert scores(result) == [fb.load("normal.json").log_likelihood([1.5, 3])]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a,b\n1.5,2.5\n0.5,7\n", "name them with --column"),
        ("year,note\n2001,a\n2002,b\n2003,c\n2004,d\n", "name them with --column"),
        ('rate\n"1,200"\n950\n', "line 2, column 'rate': '1,200' could have a decimal mark"),
        ("id;rate\na;1.200\nb;950\n", "'1.200' could have a decimal mark"),
        ("id;rate\na;1,5\nb;2.5\n", "line 3, column 'rate': '2.5' is not a number with the decimal mark ','"),
        ("rate\n1\n#DIV/0!\n3\n", "line 3, column 'rate': '#DIV/0!' is not a number"),
        ("rate\nabout 1\n2\n3\n", "line 2, column 'rate': 'about 1' is not a number"),
        ("id,rate\na,1\nb\nc,3\nd,4\n", "line 3 has 1 field(s) where the table has 2: 'b'"),
        ("id,rate\na,1\nb,2\nc,3,5\nd,4\ne,5\n", "line 4 has 3 field(s)"),
        ('id,rate\na,1\n"b,2\nc,3\n', "never closed"),
        ("id,rate\na,1\n".encode("utf-16-le"), "--encoding utf-16-le"),
        (b"id,rate\n\x81,1\n", "name its encoding with --encoding"),
        (CLEAN + "Total,1198.75\n", "line 6 is a row of totals"),
        ("5O\n1\n2\n", "line 1, column '1': '5O' is not a number"),
        ("date,x,note\n2020-01-01,5%,\n2020-01-02,0.02,\n", "'0.02' lacks the % of the numbers above"),
        ("sales\n$5\n4 €\n", "line 3, column 'sales': '4 €' lacks the $"),
        ("rate\n5\n4%\n", "'4%' is not a number"),
        ("x,y\n1,2\n3\n", "line 3 has 1 field(s)"),
        (CLEAN + "All,1198.75\nSource: a bank,\n", "line 6 has no 'date'"),
        ("date\n20240101\n20240102\n", "'date' seems to be the clock"),
        ("1,5\n2,5\n3,5\n4,1\n", "one with decimal commas"),
        ("date,time,x\n2024-01-02,9:00,1\n2024-01-02,10:00,2\n2024-01-01,9:00,3\n", "goes back in time"),
        ("2024-01-01,#DIV/0!\n2024-01-02,2\n2024-01-03,1\n", "line 1, column '2': '#DIV/0!'"),
        ("", "it is empty"),
        ("id,rate\n", "it has no data"),
        (">dna\nACGT\n", "needs a categorical emission"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(command, data, message):
    result = command("score normal.json data.csv", data)
    assert result.code == 1
    assert message in result.err


@pytest.mark.parametrize(
    ("options", "data", "values"),
    [
        ("--decimal .", 'rate\n"1,200"\n950\n', [1200, 950]),
        ("--decimal ,", 'rate\n"1,200"\n950\n', [1.2, 950]),
        ("--missing=-999", "rate\n1\n-999\n-999.0\n2\n", [1, nan, nan, 2]),
        ("--skip 1", "Rates\nrate\n1\n2\n", [1, 2]),
        ("--header", "2020\n1\n2\n", [1, 2]),
        ("--column 2", "5,1.5\n7,2.5\n", [1.5, 2.5]),
        ("--delimiter space", "id rate\na 1\nb 2\n", [1, 2]),
    ],
)
def test_options_settle_doubts(command, options, data, values):
    expected = fb.load("normal.json").log_likelihood(values)
    assert scores(command(f"score normal.json data.csv {options}", data)) == [expected]


def test_declared_symbols_stay_symbols(command):
    symbols = ["NA", "01", "1", "é", "晴", '"']
    hmm = fb.HMM([1], [[1]], fb.Categorical([[0.05, 0.1, 0.15, 0.2, 0.23, 0.27]], symbols))
    hmm.save("odd.json")
    data = 'n\tword\n1\tNA\n2\t01\n3\t"\n4\t1\n5\te\u0301\n6\t晴\n7\t\n8\t"\n'
    expected = hmm.log_likelihood(["NA", "01", '"', "1", "é", "晴", None, '"'])
    assert scores(command("score odd.json data.csv", data)) == [expected]


@pytest.mark.usefixtures("_blocks")
def test_carried_columns_come_out_as_they_went_in(command):
    rows = '007,"a ""b"",\nc",1.50\nNA,=1+1,2e0\n' * 20
    result = command("decode normal.json data.csv", "id,note,x\n" + "1,plain,1\n" * 9 + rows)
    assert result.out.replace(",low\n", "\n").endswith(rows)


@pytest.mark.usefixtures("_blocks")
def test_fasta_records_cases_and_unknown_bases(command):
    model = ROOT / "examples" / "lambda.json"
    data = ">a first\r\nACgt\r\n\r\nnNAC\r\n>empty\r\n>a\r\n" + "ggggccccat\n" * 30
    parts = [[*"ACGT", None, None, *"AC"], [], "GGGGCCCCAT" * 30]
    assert scores(command(f"score {model} data.csv", data)) == list(
        fb.load(model).log_likelihood(fb.Sequences(parts))
    )
    rows = command(f"smooth {model} data.csv").rows
    assert [int(row["position"]) for row in rows] == [*range(1, 9), *range(1, 301)]
    assert (
        "record 'b', position 3: symbol 'R'" in command(f"score {model} data.csv", ">a\nAC\n>b\nAC\nrT\n").err
    )
    assert command(f"score {model} data.csv --missing RY").code == 0


def test_parquet_and_gzip_in_and_out(command):
    expected = command("smooth normal.json data.csv", CLEAN).rows
    assert command("smooth normal.json data.csv", gzip.compress(CLEAN.encode())).rows == expected
    table = pyarrow.csv.read_csv(io.BytesIO(CLEAN.encode()))
    parquet.write_table(table, "data.parquet", row_group_size=3)
    assert command("smooth normal.json data.parquet").rows == expected

    for name in "out.parquet", "out.json", "out.csv.gz":
        assert command(f"smooth normal.json data.parquet -o {name}").code == 0
    probs = [float(row["p_low"]) for row in expected]
    assert parquet.read_table("out.parquet").select(["date", "rate"]) == table
    assert parquet.read_table("out.parquet")["p_low"].to_pylist() == probs
    assert [row["p_low"] for row in json.loads(Path("out.json").read_text())] == probs
    assert pyarrow.csv.read_csv("out.csv.gz")["p_low"].to_pylist() == probs
    assert "cannot read" in command("score normal.json data.csv", gzip.compress(CLEAN.encode())[:-9]).err


def test_bed_counts_from_zero(command):
    model, data = ROOT / "examples" / "lambda.json", ">chr1 x\n" + "AT" * 200 + "GC" * 200
    bed = command(f"decode {model} data.csv --segments --format bed", data).out
    assert bed == "chr1\t0\t400\tAT-rich\nchr1\t400\t800\tGC-rich\n"


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y %H:%M",
        "%d %b %Y",
        "%Y-%m",
        "%Y",
        "%a %d %b %Y",
        "%Y-W%W",
        "%Y%m%d",
        "%m/%d/%Y %H:%M:%S.500 UTC",
    ],
)
def test_dates_that_run_backwards(command, form):
    rows = [f"{datetime(2001 + n, 12 - n, 28 - n):{form}},{(n * 7) % 10}\n" for n in range(12)]
    forwards = command("filter normal.json data.csv", "date,x\n" + "".join(rows)).rows
    backwards = command("filter normal.json data.csv", "date,x\n" + "".join(rows[::-1]))
    assert backwards.rows == forwards[::-1]
    assert "runs backwards" in backwards.err

    shuffled = "date,x\n" + "".join(rows[5:] + rows[:5])
    assert "line 9: column 'date' goes back in time" in command("filter normal.json data.csv", shuffled).err
    assert command("filter normal.json data.csv --sort date").rows == forwards[5:] + forwards[:5]
    assert command("filter normal.json data.csv --keep-order").code == 0


def test_a_heading_may_wrap_onto_a_second_line(command):
    found = command("decode normal.json data.csv", 'date,"rate\n(percent)"\n2020-01-01,1.5\n2020-01-02,90\n')
    assert [(row["rate\n(percent)"], row["state"]) for row in found.rows] == [("1.5", "low"), ("90", "high")]


@pytest.mark.parametrize("notes", [('"5 inch', '"fine'), ('"', '"')])
def test_stray_quotes_do_not_swallow_rows(notes, command):
    found = command("decode normal.json data.csv", "x,note\n1,{}\n2,ok\n3,{}\n4,end\n".format(*notes))
    assert "line 2 opens a quote" in found.err
    assert found.code == 1


@pytest.mark.parametrize("header", ["date,x\n,-", "Details,Values\ndate,x", '"Rates 2020\ndate,x'])
def test_a_second_line_of_header_is_not_a_step(header, command):
    rows = "\n2020-01-01,1.5\n2020-01-02,2.5\n2020-01-03,90\n"
    expected = command("smooth normal.json data.csv --column x", "date,x" + rows).rows
    assert command("smooth normal.json data.csv --column x", header + rows).rows == expected != []
