"""Regimes of the US federal funds rate. Needs pandas and matplotlib, and writes regimes.png."""

from pathlib import Path

import numpy as np
import pandas as pd

import fwdbwd as fb

rates = pd.read_csv(Path(__file__).parent / "data" / "fedfunds.csv", index_col="quarter")["fedfunds"]

print(fb.select(rates, n_states=range(1, 5)))
hmm = fb.fit(rates, n_states=3).model.replace(states=["low", "mid", "high"])
print(hmm.viterbi(rates).segments())

# Smoothing uses hindsight. At the time, only the filtered state was known.
changed = hmm.filter(rates).path != hmm.smooth(rates).path
print(f"Hindsight changes the likeliest regime in {changed.sum()} of {len(rates)} quarters")

print(hmm.forecast(rates, steps=4).to_frame().round(2))

# A good model leaves no correlation between one quarter's surprise and the next. This one leaves plenty.
residuals = hmm.pseudo_residuals(rates, kind="forecast")
print(f"Autocorrelation of the residuals: {np.corrcoef(residuals[1:], residuals[:-1])[0, 1]:.2f}")

top, _ = fb.plot.states(hmm, rates)
top.figure.savefig("regimes.png", dpi=110)
