"""How often 95% confidence intervals hold the true value."""

import numpy as np

import fwdbwd as fb
from benchmarks.timing import print_header, print_row

REPEATS, LENGTH = 200, 1000
STICKY = [[0.9, 0.1], [0.2, 0.8]]
LOGIT = fb.LogitTransition([[0, -2], [-1.5, 0]], [[0, 1], [-0.5, 0]], "z")
MODELS = {
    "Gaussian, stationary": fb.HMM("stationary", STICKY, fb.Gaussian([0, 3], [1, 2])),
    "zero-inflated gamma": fb.HMM(
        "stationary", STICKY, fb.ZeroInflated(fb.Gamma([2, 6], [1, 2]), [0.2, 0.1])
    ),
    "autoregression, with a covariate on transitions": fb.HMM(
        [1, 0], LOGIT, fb.Regression([0, 2], [0.5, 0.2], 1, lags=1)
    ),
}


def of_predictions() -> None:
    """Stationary shares, dwell times, moves and rates at three values of a covariate."""
    rates = np.array([[0.5, 0.3], [2, -0.2]])
    truth = fb.HMM([1, 0], LOGIT, fb.Linked(fb.Poisson([1, 1]), {"rates": ["z"]}, {"rates": rates}))
    at = {"z": np.array([-1.0, 0, 1.5])}
    matrices = LOGIT.at(at)
    leaving = matrices[:, [0, 1], [1, 0]]
    expected = {
        "transition": matrices,
        "stationary": leaving[:, ::-1] / leaving.sum(axis=1, keepdims=True),
        "dwell": 1 / leaving,
        "rates": np.exp(rates[:, 0] + np.outer(at["z"], rates[:, 1])),
    }
    hits = []
    for seed in range(REPEATS):
        table = {"z": np.random.default_rng([1, seed]).normal(size=LENGTH)}
        fit = fb.baum_welch(truth, table | {"x": truth.simulate(LENGTH, seed, covariates=table).observations})
        found = [(fit.predict(what, at), values.ravel()) for what, values in expected.items()]
        hits.append(
            np.concatenate([(frame.lower <= values) & (values <= frame.upper) for frame, values in found])
        )
    name = "`predict`, with a covariate on Poisson rates and on transitions"
    print_row(name, np.size(hits), f"{np.mean(hits):.1%}", f"{np.mean(hits, axis=0).min():.1%}")


def main() -> None:
    print_header(
        f"{REPEATS} fits of {LENGTH:,} steps", "intervals", "share that cover", "least for a parameter"
    )
    for name, model in MODELS.items():
        truth, hits = {row.label: row.values for row in model.core.quantities()}, {}
        for seed in range(REPEATS):
            table = {"z": np.random.default_rng([1, seed]).normal(size=LENGTH)}
            x = model.simulate(LENGTH, seed, covariates=table).observations
            for estimate in fb.baum_welch(model, table | {"x": x} if model.covariates else x).estimates():
                if not estimate.note:
                    covered = estimate.lower <= truth[estimate.name][estimate.state] <= estimate.upper
                    hits.setdefault((estimate.name, estimate.state), []).append(covered)
        every = np.concatenate(list(hits.values()))
        print_row(name, len(every), f"{every.mean():.1%}", f"{min(map(np.mean, hits.values())):.1%}")
    of_predictions()
