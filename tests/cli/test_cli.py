import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from tests.support.places import EXAMPLE_DATA, ROOT
from tests.support.processes import run_python

DAYS = "day,umbrella\n1,yes\n2,yes\n3,no\n4,yes\n5,yes\n"
LAMBDA = ROOT / "examples" / "lambda.json"
FWDBWD = [sys.executable, "-m", "fwdbwd"]


def column(result, name, kind=str):
    assert result.code == 0, result.err
    return [kind(row[name]) for row in result.rows]


def test_the_verbs_on_the_umbrella_example(command):
    assert_allclose(
        column(command("score umbrella.json data.csv", DAYS), "log_likelihood", float), [-3.372502044]
    )
    smoothed = command("smooth umbrella.json data.csv")
    assert smoothed.out.startswith("day,umbrella,state,p_rain,p_dry\n1,yes,rain,0.867")
    assert_allclose(column(smoothed, "p_rain", float), [0.8673, 0.8204, 0.3075, 0.8204, 0.8673], atol=5e-5)
    filtered = command("filter umbrella.json data.csv")
    assert_allclose(column(filtered, "p_rain", float), [0.8182, 0.8834, 0.1907, 0.7308, 0.8673], atol=5e-5)
    assert column(command("decode umbrella.json data.csv"), "state") == [
        "rain",
        "rain",
        "dry",
        "rain",
        "rain",
    ]
    segments = command("decode umbrella.json data.csv --segments").out
    assert (
        segments
        == "start,end,length,state,first_day,last_day\n1,2,2,rain,1,2\n3,3,1,dry,3,3\n4,5,2,rain,4,5\n"
    )
    assert "1  yes       0.45 " in command("explain umbrella.json data.csv").out


def test_interleaved_sequences_come_back_in_the_files_order(command):
    result = command("smooth umbrella.json data.csv --by id", "id,u\nb,yes\na,no\nb,yes\na,no\nb,no\n")
    hmm = fb.load("umbrella.json")
    b, a = hmm.smooth(["yes", "yes", "no"]).probs[:, 0], hmm.smooth(["no", "no"]).probs[:, 0]
    assert_allclose(column(result, "p_rain", float), [b[0], a[0], b[1], a[1], b[2]])
    assert column(command("score umbrella.json data.csv --by id"), "id") == ["b", "a"]


def test_the_lambda_genome(command):
    genome = EXAMPLE_DATA / "lambda_phage.fasta"
    assert_allclose(
        column(command(f"score {LAMBDA} {genome}"), "log_likelihood", float), [-66679.258607], atol=1e-6
    )
    starts = column(command(f"decode {LAMBDA} {genome} --segments"), "start", int)
    assert starts == [1, 177, 22500, 31225, 33187, 38366, 46494]


def test_simulated_data_can_be_decoded(command):
    assert command("simulate normal.json -n 50 --seed 1 -o drawn.csv").code == 0
    assert command("simulate normal.json -n 50 --seed 1").out == Path("drawn.csv").read_text()
    decoded = command("decode normal.json drawn.csv")
    assert list(decoded.rows[0]) == ["x", "input_state", "state"]
    assert sum(row["state"] == row["input_state"] for row in decoded.rows) > 40


def test_standard_input_and_a_closed_pipe(command):
    done = subprocess.run(
        [*FWDBWD, "score", "umbrella.json", "-"], input=DAYS, capture_output=True, text=True
    )
    assert done.stdout.startswith("log_likelihood\n-3.37250204")
    arguments = [*FWDBWD, "simulate", "umbrella.json", "-n", "1000000"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert b"rror" not in process.stderr.read()
        assert process.wait() == 0


@pytest.mark.parametrize(
    ("line", "data", "message"),
    [
        ("smooth umbrella.json data.csv", "u\nyes\nmaybe\nno\n", "data.csv: line 3: symbol 'maybe'"),
        ("smooth umbrella.json data.csv --by id", "id,u\na,yes\nb,no\na,x\nb,no\n", "line 4: symbol 'x'"),
        ("smooth normal.json data.csv", "x\n1\ninf\n", "line 3: inf is not a finite number"),
        ("smooth normal.json data.csv --column y", "x\n1\n", "no column 'y'; the columns are 'x'"),
        ("smooth normal.json data.csv --column a --column b", "a,b\n1,2\n", "takes 1 column(s)"),
        ("smooth normal.json nowhere.csv", None, "cannot read nowhere.csv"),
        ("smooth nowhere.json data.csv", "x\n1\n", "cannot read nowhere.json"),
        ("smooth data.csv normal.json", "x\n1\n", "data.csv: not a model file"),
        ("smooth normal.json data.csv -o no/where.csv", "x\n1\n", "cannot write no/where.csv"),
        ("smooth normal.json data.csv -o ./data.csv", "x\n1\n", "would overwrite the data file"),
        ("simulate normal.json -o normal.json", None, "would overwrite the model file"),
    ],
)
def test_bad_input_gets_one_line(command, line, data, message):
    result = command(line, data)
    assert (result.code, result.out, result.err.count("\n")) == (1, "", 1)
    assert message in result.err


def test_impossible_data_scores_minus_infinity_and_leaves_the_output_alone(command):
    fb.HMM([1, 0], [[1, 0], [0, 1]], fb.Categorical([[1, 0], [0, 1]], "ab")).save("strict.json")
    assert command("score strict.json data.csv", "s\na\nb\n").out == "log_likelihood\n-inf\n"
    Path("kept.csv").write_text("kept")
    assert (
        "line 3: the observation 'b' is impossible" in command("smooth strict.json data.csv -o kept.csv").err
    )
    assert Path("kept.csv").read_text() == "kept"


def test_names_from_a_model_stay_text_in_a_spreadsheet(command):
    fb.HMM([0.5, 0.5], [[0.5, 0.5]] * 2, fb.Gaussian([0, 9], 1), ['=HYPERLINK("a","b")', "+"]).save(
        "odd.json"
    )
    assert column(command("decode odd.json data.csv", "x\n0\n9\n"), "state") == ['\'=HYPERLINK("a","b")', "+"]


def test_help_loads_neither_numba_nor_numpy():
    code = """
        import sys
        from fwdbwd.cli.main import main
        try:
            main(["--help"])
        except SystemExit:
            print("numba" in sys.modules, "numpy" in sys.modules)
    """
    assert run_python(code).endswith("False False")


def test_fit_names_its_states_and_remembers_its_columns(command):
    truth = fb.Independent({"n": fb.Poisson([1, 9]), "kind": fb.Categorical([[0.9, 0.1], [0.2, 0.8]], "ab")})
    fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], truth, ["quiet", "busy"]).save("truth.json")
    command("simulate truth.json -n 400 --seed 0 -o drawn.csv")
    fitted = command(
        "fit drawn.csv --states quiet,busy --emission n=poisson --emission kind=categorical -o fit.json"
    )
    for part in "n rate", "kind P(a)", "mean dwell time", "Log-likelihood", "AIC", "BIC", "converged":
        assert part in fitted.out
    rows = command("decode fit.json drawn.csv").rows
    assert sum(row["state"] == row["input_state"] for row in rows) > 390

    again = command("fit drawn.csv --start truth.json")
    Path("again.json").write_text(again.out)
    assert_allclose(fb.load("again.json").transition, fb.load("fit.json").transition, atol=1e-3)

    command("fit drawn.csv --labels state --column kind --emission categorical -o tagger.json")
    assert fb.load("tagger.json").states == ("busy", "quiet")


def test_select_prints_a_table_and_saves_the_best(command):
    command("simulate normal.json -n 300 --seed 0 -o drawn.csv")
    result = command("select drawn.csv --states 1-3 -o best.json")
    assert column(result, "best") == ["false", "true", "false"]
    assert "mean dwell time" in result.err
    assert fb.load("best.json").columns == ("x",)
    assert command("score best.json data.csv", "1\n2\n").code == 0
    assert "no column 'x'" in command("score best.json data.csv", "a,b\n1,2\n").err


def test_only_the_first_run_says_that_it_is_compiling(command, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    runs = [
        subprocess.run([*FWDBWD, "simulate", "umbrella.json"], capture_output=True, text=True) for _ in "12"
    ]
    assert [run.stderr.count("compiling") for run in runs] == [1, 0]


def test_from_a_file_to_a_model_dated_regimes_and_pictures(command):
    rates = EXAMPLE_DATA / "fedfunds.csv"
    assert command(f"fit {rates} --states low,high -o rates.json").code == 0
    regimes = command(f"decode rates.json {rates} --segments").rows
    assert (regimes[0]["first_quarter"], regimes[-1]["last_quarter"]) == ("1954Q3", "2010Q4")
    for kind in "states", "emissions", "residuals", "transitions":
        assert command(f"plot rates.json {rates} --kind {kind} -o picture.png").code == 0
        assert Path("picture.png").read_bytes().startswith(b"\x89PNG")

    hmm, x = fb.load("rates.json"), column(command(f"check rates.json {rates}"), "fedfunds", float)
    assert_allclose(column(command(f"check rates.json {rates}"), "residual", float), hmm.pseudo_residuals(x))
    assert_allclose(
        column(command(f"forecast rates.json {rates} --steps 3"), "upper", float), hmm.forecast(x, 3).upper
    )
    assert command("show rates.json").out == f"{hmm}\n"
