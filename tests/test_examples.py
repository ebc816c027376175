import runpy

import matplotlib
import pytest

from tests.support.places import ROOT

pytestmark = pytest.mark.slow

PRINTED = {
    "textbook": "0.2405 forwards, 0.2405 backwards",
    "genome": "7 segments",
    "interest_rates": "of 226 quarters",
    "tagging": "they/PRON cook/VERB a/DET fish/NOUN\nthe/DET otter/NOUN sees/VERB the/DET cook/NOUN",
    "profile_search": "TATAggAT",
    "rain_spells": "lasted 48 days",
    "wear": "by 9 parameters",
    "custom_emission": "residuals: 1.0",
}


@pytest.mark.parametrize("name", PRINTED)
def test_example(name, capsys, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples" / f"{name}.py")
    assert PRINTED[name] in capsys.readouterr().out
