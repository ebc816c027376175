"""The files that people have, typed out here: each gives the result of the clean one, however it is saved."""

import re
from datetime import date
from pathlib import Path

import pytest

import fwdbwd as fb
from tests.support.places import shared_file

CLEAN_SCORE = -9.123405695
VALUES = [0.1, -0.3, 0.4, 5.2, 4.9, 5.1]


def dated(form="{},{}"):
    return "".join(form.format(date(2024, 1, day + 1), value) + "\n" for day, value in enumerate(VALUES))


DAYS = ["1,29", "1,30", "1,31", "2,1", "2,2", "2,3"]
SAMPLES = {
    "clean.csv": "date,value\n" + dated(),
    "series_header.csv": "0\n" + dated("{1}"),
    "comments.csv": "# mast 4, 10.5 m\n# by hand\ndate,value\n"
    + dated().replace("-0.3\n", "-0.3\n#2024-01-03,9\n"),
    "hash_header.csv": "# m,d,y,value\n"
    + "".join(f"{d},2021,{x}\n" for d, x in zip(DAYS, VALUES, strict=True)),
    "aligned.dat": "date          value\n" + dated("{}{:9.2f}"),
    "row_names.tsv": '"date"\t"value"\n'
    + "".join(f'"{n + 1}"\t{row}\n' for n, row in enumerate(dated("{}\t{}").splitlines())),
    "percent.csv": "date,value\n" + dated("{},{:.2f}%"),
    "ticker_rows.csv": "Price,value\nTicker,XYZ\nDate,\n" + dated(),
    "windows_1252.csv": "date;value (°C)\n" + dated("{};{}").replace(".", ","),
    "unicode_text.txt": "date\tvalue\n" + dated("{}\t{}"),
    "newest_first.csv": "ts,value\n"
    + "".join(f"{1700000300 - 60 * n},{x}\n" for n, x in enumerate(VALUES[::-1])),
    "depth.bedGraph": 'track type=bedGraph name="d"\n'
    + "".join(f"chr1\t{1000 + 200 * n}\t{1200 + 200 * n}\t{x}\n" for n, x in enumerate(VALUES)),
}
ENCODINGS = {"windows_1252.csv": "cp1252", "unicode_text.txt": "utf-16"}


def separated(mark):
    return lambda text: re.sub("[;\t]" if re.search("[;\t]", text) else ",", mark, text)


def spelt(form):
    return lambda text: re.sub(r"\d{4}-\d\d-\d\d", lambda day: f"{date.fromisoformat(day[0]):{form}}", text)


def padded_title(text):
    """As a spreadsheet saves it: as wide as the rows."""
    last = text.splitlines()[-1]
    delimiter = "\t" if "\t" in last else ","
    padding = delimiter * last.count(delimiter)
    return f"Readings of the mast{padding}\n{padding}\n{text}"


CHANGES = {
    "as it is": str,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no final newline": str.rstrip,
    "tabs": separated("\t"),
    "semicolons": separated(";"),
    "bars": separated("|"),
    "title": lambda text: "Readings of the mast\n\n" + text,
    "title with a date": lambda text: "Readings\nExported 2024-03-01\n\n" + text,
    "padded title": padded_title,
    "comment": lambda text: "# made in 2024, by hand\n" + text,
    "day first": spelt("%d/%m/%Y"),
    "month first": spelt("%m/%d/%y"),
    "points": spelt("%d.%m.%Y"),
    "month names": spelt("%d-%b-%Y"),
    "times": spelt("%Y-%m-%dT%H:%M:%SZ"),
}


@pytest.fixture(autouse=True)
def _model(command):
    fb.HMM([0.8, 0.2], [[0.9, 0.1], [0.3, 0.7]], fb.Gaussian([0, 5], [1, 1]), ["low", "high"]).save("m.json")


def score(command, path, options=""):
    result = command(f"score m.json {path} {options}")
    assert result.code == 0, result.err
    (row,) = result.rows
    return float(row["log_likelihood"])


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_reads_the_same_however_it_is_saved(command, name, change):
    Path(name).write_bytes(CHANGES[change](SAMPLES[name]).encode(ENCODINGS.get(name, "utf-8")))
    assert score(command, name) == pytest.approx(CLEAN_SCORE, abs=1e-9)


@pytest.mark.parametrize("name", SAMPLES)
def test_the_reference_files(command, name):
    options = "--column value" if name == "hash_header.csv" else ""
    assert score(command, shared_file(f"cases/files/{name}"), options) == pytest.approx(CLEAN_SCORE, abs=1e-9)


@pytest.mark.parametrize(
    ("data", "values"),
    [
        ("sep=,\n0,\n0.5,\n−2.5,\n", [0.5, -2.5]),
        ('"date","x"\n"2024-01-01","1"\n"#2024-01-02","9"\n"2024-01-02","3"\n', [1, 3]),
        ("Report,\n,\n# date,x\n2024-01-01,1\n2024-01-02,3\n", [1, 3]),
        ("Price,x\nTicker,A\n\nDate,\n45292,1.5\n45293,3\n45294,2\n45295,1\n", [1.5, 3, 2, 1]),
        ("0\n1\n0\n2\n", [0, 1, 0, 2]),
        ("0\n0.5\n0\n2.5\n", [0, 0.5, 0, 2.5]),
        ('x\n"$1,200.50"\n-$3.00\n($4.25)\n', [1200.5, -3, -4.25]),
        ("x;note\n1.200,5 €;a\n-3,25 €;b\n", [1200.5, -3.25]),
        ("x;note\n1 200,5;a\n-3,25;b\n", [1200.5, -3.25]),
        ("id,x\n#ab,1.5\n#cd,0.5\n#ef,2.5\n", [1.5, 0.5, 2.5]),
        ('note,x\n"a\n#b",1.5\nc,0.5\n# 5" of rain\nd,2.5\n', [1.5, 0.5, 2.5]),
        ("# a remark\n" * 300 + "x\n1.5\n0.5\n", [1.5, 0.5]),
        ('"x" "note"\n"1" 1.5 "a b"\n"2" 0.5 "c"\n', [1.5, 0.5]),
        ("when               x\n2024-01-01 10:00   1.5\n2024-01-01 11:00   0.5\n", [1.5, 0.5]),
        ("t,x\ns,mV\n0,1.5\n1,0.5\n2,2.5\n3,0.25\n", [1.5, 0.5, 2.5, 0.25]),
    ],
)
def test_others_of_the_same_kinds(command, data, values):
    Path("data.csv").write_text(data, "utf-8")
    assert score(command, "data.csv") == fb.load("m.json").log_likelihood(values)


def test_a_panel_is_refused_without_by(command):
    data = "who,date,value\n" + "".join(f"{who},{row}\n" for row in dated().splitlines() for who in "AB")
    for path in "data.csv", shared_file("cases/files/panel.csv"):
        refused = command(f"score m.json {path}", data)
        assert refused.code == 1
        assert re.search("the times in 'date' repeat.* '(who|id)' tells the rows apart.* --by", refused.err)
    rows = command("score m.json data.csv --by who").rows
    assert [float(row["log_likelihood"]) for row in rows] == pytest.approx([CLEAN_SCORE] * 2)


@pytest.mark.parametrize(
    ("letters", "n_observed", "n_symbols"), [("MNKLNNFEPQWNHISDNRTVNYCGANNL", 28, 20), ("ACNNGTNRAC", 7, 5)]
)
def test_n_is_missing_only_in_nucleotides(command, letters, n_observed, n_symbols):
    fitted = command("fit data.csv --states 1 -o fit.json", f">Pfam file\n{letters}\n")
    assert re.search(rf"Observations +{n_observed}\n", fitted.out)
    assert len(fb.load("fit.json").emission.symbols) == n_symbols


def test_the_reference_protein(command):
    fitted = command(f"fit {shared_file('cases/files/protein.fasta')} --states 1 -o fit.json")
    assert re.search(r"Observations +28\n", fitted.out)
    assert len(fb.load("fit.json").emission.symbols) == 20


def test_the_reference_bedgraph(command):
    result = command(f"decode m.json {shared_file('cases/files/depth.bedGraph')} --segments --format bed")
    assert result.out.splitlines() == ["chr1\t1000\t1600\tlow", "chr1\t1600\t2200\thigh"]


SENTENCES = "the\tDET\nfox\tNOUN\nruns\tVERB\n\nsnow\tNOUN\nmelts\tVERB\n\n" * 4
TAGGING = "--column 1 --labels 2 --emission categorical --pseudocount 0 -o tagger.json"


def assert_eight_sentences(result):
    assert re.search(r"Observations +20\n", result.out), result.err
    tagger = fb.load("tagger.json")
    assert dict(zip(tagger.states, tagger.initial, strict=True)) == {"DET": 0.5, "NOUN": 0.5, "VERB": 0}


@pytest.mark.parametrize("change", ["as it is", "crlf", "no final newline", "semicolons", "comment", "title"])
def test_blocks_of_words_are_sentences_only_when_asked(command, change):
    refused = command(f"fit data.csv {TAGGING}", CHANGES[change](SENTENCES))
    assert refused.code == 1
    assert "--blocks" in refused.err
    assert_eight_sentences(command(f"fit data.csv {TAGGING} --blocks"))
    assert "--blocks" in command("decode tagger.json data.csv").err
    rows = command("decode tagger.json data.csv --blocks").rows
    assert [row["state"] for row in rows] == re.findall("[A-Z]+", SENTENCES)
    assert [row["block"] for row in rows[:6]] == [*"111223"]


def test_the_reference_sentences(command):
    assert_eight_sentences(command(f"fit {shared_file('cases/files/sentences.tsv')} {TAGGING} --blocks"))


def test_an_empty_line_among_symbols_can_be_a_missing_step(command):
    result = command("score umbrella.json data.csv --no-blocks", "yes\n\nno\n")
    assert float(result.rows[0]["log_likelihood"]) == fb.load("umbrella.json").log_likelihood(
        ["yes", None, "no"]
    )


def test_a_hashtag_is_a_word(command):
    command(f"fit data.csv {TAGGING} --blocks", "a\tX\n#tag\tY\n#\tY\n# a remark\n\nb\tX\n")
    assert set(fb.load("tagger.json").emission.symbols) >= {"a", "#tag", "#", "b"}


def test_conll_needs_no_option(command):
    Path("a.conll").write_text("-DOCSTART- -X-\n\n" + SENTENCES.replace("\t", " "))
    assert_eight_sentences(command("fit a.conll --labels 2 --pseudocount 0 -o tagger.json"))

    lines = []
    for sentence in SENTENCES.strip().split("\n\n"):
        lines += ["# text = 1, 2", "1-2\tboth" + "\t_" * 8]
        for number, line in enumerate(sentence.splitlines()):
            word, tag = line.split()
            lines.append(f"{number + 1}\t{word}\t_\t{tag}" + "\t_" * 6)
        lines.append("")
    Path("a.conllu").write_text("\n".join(lines))
    assert_eight_sentences(command("fit a.conllu --labels UPOS --pseudocount 0 -o tagger.json"))
    assert len(command("score tagger.json a.conllu").rows) == 8


@pytest.mark.parametrize(
    "text",
    [
        "date,value\n" + "".join(f"{n + 1},{row}\n" for n, row in enumerate(dated().split())),
        "date\tvalue\t\n"
        + "".join(f"{n + 1}\t{row}\t\n" for n, row in enumerate(dated("{}\t{}").splitlines())),
        "Made by us, in 2024\n\n,value\n" + dated(),
        "Made by us, Inc.\n\n,value\n" + dated(),
    ],
    ids=["row names and commas", "row names and a last tab", "title with a year", "title with a comma"],
)
def test_a_header_with_no_name_for_its_first_column(command, text):
    Path("a.csv").write_text(text)
    assert score(command, "a.csv") == pytest.approx(CLEAN_SCORE, abs=1e-9)


def test_a_comment_in_a_later_column_is_not_scored(command):
    result = command(
        "score m.json data.csv", "value,date\n" + dated("{1},{0}").replace("0.4,", "9,#2024-01-03\n0.4,")
    )
    assert "line 4: '#2024-01-03' is no time like the others" in result.err


@pytest.mark.parametrize("ending", ["\n", ""])
def test_a_protein_keeps_its_n_however_the_file_ends(command, ending):
    assert command("fit data.csv --states 1 -o p.json", f">p\nMNKLNNFE{ending}").code == 0
    assert "N" in fb.load("p.json").emission.symbols


def test_a_padded_title_is_not_a_sentence(command):
    data = "Our corpus\t\n\t\nthe\tDET\nowl\tNOUN\n\nthe\tDET\nrain\tNOUN\n"
    assert (
        command("fit data.csv --states 1 --emission categorical --column 1 --blocks -o w.json", data).code
        == 0
    )
    assert set(fb.load("w.json").emission.symbols) == {"the", "owl", "rain"}
