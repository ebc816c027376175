"""Seattle's dry and wet spells, with and without a law for their lengths.

A Markov state's visits are geometric, so it all but rules out the long droughts of summer.
"""

from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

import fwdbwd as fb

days = pd.read_csv(Path(__file__).parent / "data" / "seattle.csv")
rained = (days.precipitation > 0).to_numpy()


def longest_dry_spell(rain: np.ndarray) -> int:
    return max(len(list(run)) for is_wet, run in groupby(rain) if not is_wet)


markov = fb.fit(rained, 2, fb.Bernoulli, states=["dry", "wet"])
spells = fb.fit(
    rained, 2, fb.Bernoulli, states=["dry", "wet"], transition=fb.Durations.using(dwell=fb.LogNormal)
)

record = longest_dry_spell(rained)
print(f"The longest dry spell lasted {record} days.")
for name, fit in ("Markov", markov), ("log-normal spells", spells):
    longest = [longest_dry_spell(fit.model.simulate(len(rained), seed).observations) for seed in range(200)]
    print(
        f"{name}: AIC {fit.aic:.1f}; {np.mean(np.array(longest) >= record):.0%} of simulations "
        "have one as long"
    )

print(spells.predict("dwell"))
fb.plot.durations(spells.model, rained)[0].figure.savefig("rain_spells.png")
