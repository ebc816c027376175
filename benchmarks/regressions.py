"""Default fits of published models with formulas and lags, beside statsmodels and the recorded times of R."""

from functools import partial

import numpy as np
import pandas as pd
from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression

import fwdbwd as fb
from benchmarks.fitting import ROOT, SHARED
from benchmarks.timing import best_time, print_header, print_row

EXAMPLES = ROOT / "examples" / "data"


def report(name: str, ours: float, fit: fb.Fit, rival: str, theirs: float) -> None:
    print_row(
        name,
        f"{fit.log_likelihood:.4f}",
        f"{ours:.3g}",
        rival,
        f"{theirs:.3g}",
        f"{theirs / ours:.1f}×",
    )


def hamilton() -> None:
    growth = pd.read_csv(EXAMPLES / "hamilton_gnp.csv").growth.to_numpy()
    peer = MarkovAutoregression(growth, k_regimes=2, order=4, switching_ar=False)
    theirs, found = best_time(peer.fit)
    stay, enter, *means, variance = peer.start_params[:5]
    slopes = np.tile(peer.start_params[5:], (2, 1))
    start = fb.HMM(
        "stationary",
        [[stay, 1 - stay], [enter, 1 - enter]],
        fb.Regression(means, slopes, variance, lags=4, form="mean"),
    )
    emission = fb.Regression.using(lags=4, form="mean", shared_variance=True)
    tied = {"slopes": True}

    def with_errors(fit: fb.Fit) -> fb.Fit:
        fit.estimates()  # as statsmodels' fit has them
        return fit

    for name, call in (
        (
            "from nothing",
            lambda: with_errors(fb.fit(growth, 2, emission, initial="stationary", tied=tied)),
        ),
        ("from statsmodels' start", lambda: with_errors(fb.baum_welch(start, growth, tied=tied))),
    ):
        ours, fit = best_time(call)
        np.testing.assert_allclose(fit.log_likelihood, found.llf, atol=1e-4)
        report(f"Hamilton, {name}", ours, fit, "statsmodels", theirs)


def against_r() -> None:
    traffic, energy, balance, psid = (
        pd.read_csv(SHARED / f"{name}.csv") for name in ("traffic", "energy", "balance", "psid")
    )
    children = fb.Sequences.from_frame(balance.reset_index(), by="index", columns=["d1", "d2", "d3", "d4"])
    women = fb.Sequences.from_frame(psid, by="id", columns=["Y1Fertility", "Y2Employment"])
    formula = "~ " + " + ".join(name for name in psid if name.startswith("X"))
    for name, call, rival, theirs in (
        ("road deaths", partial(fb.fit, traffic, 2, fb.Poisson.using(rates="~ Temp + Prec")), "MSwM", 2.6),
        ("electricity", partial(fb.fit, energy, 2, columns="Price", transition="~ lag(Oil)"), "hmmTMB", 0.55),
        ("balance task", partial(fb.fit, children, 3, fb.Bernoulli, initial="~ age"), "depmixS4", 1.1),
        ("PSID", partial(fb.fit, women, 2, fb.Bernoulli, initial=formula, transition=formula), "LMest", 3.9),
    ):
        report(name, *best_time(call), f"{rival}, recorded", theirs)


def main() -> None:
    print_header("fit", "log-likelihood", "seconds", "rival", "its seconds", "ratio")
    hamilton()
    macro = pd.read_csv(EXAMPLES / "us_macro_growth.csv")
    seconds, fit = best_time(partial(fb.fit, macro, 2, fb.Regression.using(lags=1)))
    print_row("VAR(1) in three columns", f"{fit.log_likelihood:.4f}", f"{seconds:.3g}", "", "", "")
    if SHARED.exists():
        against_r()
