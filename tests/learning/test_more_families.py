"""The Weibull, beta, wrapped Cauchy, binomial and ordinal families, against R and statsmodels."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from fwdbwd.cli.main import main
from tests.support.places import shared_file


def table(name):
    return pd.read_csv(shared_file(f"data/{name}.csv"))


def test_the_elk_of_hmmtmb():
    elk = table("elk")
    x = fb.Sequences.from_frame(elk.assign(step=elk.step.where(elk.step > 0)), by="ID")
    fit = fb.fit(x, 2, {"step": fb.Weibull, "angle": fb.WrappedCauchy}, initial="stationary")
    assert fit.log_likelihood == pytest.approx(-1883.235080, abs=1e-4)
    shapes = [each for each in fit.estimates() if "shape" in each.name]
    assert_allclose([each.se / each.value for each in shapes], [0.049617, 0.092426], rtol=2e-3)


def test_the_whales_of_hmmtmb():
    families = {"dive_dur": fb.Weibull, "dive_depth": fb.GammaMeanSd, "dive_pitchvar2": fb.Beta}
    fit = fb.fit(fb.Sequences.from_frame(table("pilot_whales"), by="ID"), 3, families, initial="stationary")
    assert fit.log_likelihood > -5174.391


@pytest.mark.parametrize(
    ("n_states", "peak", "cuts", "errors"),
    [
        (1, -23356.264565, [-1.536947, 0.090446, 1.474526, 2.943099], [0.029342, 0.020847]),
        (2, -20004.837585, [-0.809038, 1.555352, 4.253092, 6.042757], [0.047307, 0.033121]),
    ],
)
def test_ratings_of_health(n_states, peak, cuts, errors):
    frame = table("srhs").assign(woman=lambda own: own.gender - 1, decades=lambda own: (own.age - 60) / 10)
    family, tied = (
        fb.Ordinal.using(shifts="~ woman + decades"),
        {"shifts.woman": True, "shifts.decades": True},
    )
    fit = fb.fit(fb.Sequences.from_frame(frame, by="id"), n_states, family, columns="srhs", tied=tied)
    assert fit.log_likelihood == pytest.approx(peak, abs=1e-3)
    assert_allclose(fit.model.emission.base.cuts, cuts, atol=1e-3)
    found = {each.name: each.se for each in fit.estimates()}
    assert_allclose([found["shift: woman"], found["shift: decades"]], errors, rtol=2e-3)


def reads():
    rng = np.random.default_rng(0)
    dose, totals = rng.normal(size=300), rng.poisson(6, 300)
    return pd.DataFrame(
        {"hits": rng.binomial(totals, 1 / (1 + np.exp(-dose))), "reads": totals, "dose": dose}
    )


def test_trials_in_a_column():
    import statsmodels.api as sm

    frame = reads()
    fit = fb.fit(frame, 1, fb.Binomial.using(trials="reads", probs="~ dose"))
    seen = frame[frame.reads > 0]
    counts = np.c_[seen.hits, seen.reads - seen.hits]
    theirs = sm.GLM(counts, sm.add_constant(seen.dose), sm.families.Binomial()).fit()
    assert fit.log_likelihood == pytest.approx(theirs.llf)
    assert_allclose([each.se for each in fit.estimates()[:2]], theirs.bse, rtol=1e-4)
    assert (fit.model.simulate(300, 0, covariates=frame).observations <= frame.reads).all()
    with pytest.raises(fb.StepError, match="number of trials"):
        fit.model.log_likelihood(frame.assign(reads=1))


def test_the_command_takes_trials(tmp_path):
    reads().drop(columns="dose").to_csv(data := tmp_path / "reads.csv", index=False)
    options = ["--emission", "beta-binomial", "--trials", "reads", "-o", str(tmp_path / "model.json")]
    assert main(["fit", str(data), "--states", "1", *options]) == 0
    assert fb.load(tmp_path / "model.json").emission.probs == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("first", ["", "fb.Weibull"])
def test_a_users_family_keeps_its_name(first, tmp_path):
    program = f"""
import fwdbwd as fb
{first}
class Weibull(fb.Family, name="weibull"):
    shapes, scales = fb.Parameter(fb.Positive()), fb.Parameter(fb.Positive())
    def log_pdf(self, x, covariates):
        return -x * self.scales
for family in Weibull, fb.Weibull:
    fb.HMM([1], [[1]], family([1], [2])).save("model.json")
    assert type(fb.load("model.json").emission) is family
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
