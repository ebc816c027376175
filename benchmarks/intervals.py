"""The sampler beside NumPyro's, and a bootstrap beside as many separate fits."""

import time

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from numpyro import distributions as laws
from numpyro.infer import MCMC, NUTS, init_to_value
from scipy import stats

import fwdbwd as fb
from benchmarks.timing import print_header, print_row
from tests.support.places import SHARED

jax.config.update("jax_enable_x64", True)
N_CHAINS, N_DRAWS = 4, 1000


def _problems():
    """Each has its data, family, priors, NumPyro's priors, and NumPyro's law of the observations."""
    closes = pd.read_csv(SHARED / "data/sp500_daily.csv").iloc[:, -1].to_numpy()
    normal = (
        fb.Gaussian,
        {"means": stats.norm(0, 5), "variances": stats.invgamma(2)},
        {"means": laws.Normal(0, 5), "variances": laws.InverseGamma(2, 1)},
        lambda means, variances: laws.Normal(means, jnp.sqrt(variances)),
    )
    levels = fb.HMM([0.5, 0.5], [[0.7, 0.3], [0.1, 0.9]], fb.Gaussian([-3, 3], [1, 1]))
    yield "two levels", 2, levels.simulate(100, 0).observations, *normal
    counts = pd.read_csv(SHARED / "data/earthquakes.csv")["count"].to_numpy()
    rates = {"rates": stats.gamma(2, scale=10)}, {"rates": laws.Gamma(2, 0.1)}
    yield "earthquakes", 3, counts, fb.Poisson, *rates, lambda rates: laws.Poisson(rates)
    yield "S&P 500", 2, 100 * np.diff(np.log(closes)), *normal


def _numpyro(x, fit, priors, law):
    """A function that runs all its chains, compiled as one."""
    size = fit.model.n_states

    def model():
        matrix = numpyro.sample("transition", laws.Dirichlet(jnp.ones((size, size))).to_event(1))
        values = {
            name: numpyro.sample(name, each.expand([size]).to_event(1)) for name, each in priors.items()
        }
        logs = law(**values).log_prob(x[:, None])
        tops = jax.lax.stop_gradient(logs.max(axis=1, keepdims=True))

        def step(ahead, evidence):
            joint = ahead * evidence
            return joint / joint.sum() @ matrix, joint.sum()

        sums = jax.lax.scan(step, jnp.full(size, 1 / size), jnp.exp(logs - tops))[1]
        numpyro.factor("x", jnp.log(sums).sum() + tops.sum())

    start = {name: getattr(fit.model.emission, name) for name in priors}
    start["transition"] = 0.98 * np.asarray(fit.model.transition) + 0.02 / size

    @jax.jit
    def chain(key):
        kernel = NUTS(model, init_strategy=init_to_value(values=start))
        sampler = MCMC(kernel, num_warmup=N_DRAWS, num_samples=N_DRAWS, progress_bar=False)
        sampler.run(key)
        return sampler.get_samples()

    def run():
        each = [chain(jax.random.key(seed)) for seed in range(N_CHAINS)]
        return {name: np.array([own[name] for own in each]) for name in start}

    run()
    return run


def _in_order(draws):
    """Chains may label the states otherwise, so each draw is sorted by whatever sets them farthest apart."""
    emitted = [np.sort(own) for name, own in draws.items() if name != "transition"]
    gaps = [np.diff(own).mean() / own.std(axis=(0, 1)).mean() for own in emitted]
    order = list(draws.values())[int(np.argmax(gaps))].argsort()
    found = {name: np.take_along_axis(own, order, 2) for name, own in draws.items() if name != "transition"}
    rows = np.take_along_axis(draws["transition"], order[..., None], 2)
    return found | {"transition": np.take_along_axis(rows, order[..., None, :], 3)}


def _rate(run):
    """The least bulk effective size for a second of a processor, and the draws."""
    start = time.process_time()
    draws = run()
    seconds, draws = time.process_time() - start, _in_order(draws)
    return float(arviz.ess(arviz.from_dict(draws)).to_array().min()) / seconds, draws


def _sampling():
    print_header("posterior", "rows", "effective draws a second", "NumPyro's", "ratio")
    for name, size, x, family, priors, theirs, law in _problems():
        fit = fb.fit(x, size, family, initial=np.full(size, 1 / size), priors=priors)
        fit.sample(10, 1)

        def ours(fit=fit, names=(*priors, "transition")):
            draws = fit.sample(N_DRAWS, N_CHAINS)
            return {each: draws[each].reshape(N_CHAINS, N_DRAWS, *draws[each].shape[1:]) for each in names}

        (own, found), (other, expected) = _rate(ours), _rate(_numpyro(x, fit, theirs, law))
        for each, values in expected.items():
            misses = found[each].mean(axis=(0, 1)) - values.mean(axis=(0, 1))
            assert (abs(misses) < 0.2 * values.std(axis=(0, 1))).all()
        print_row(name, f"{len(x):,}", f"{own:.0f}", f"{other:.0f}", f"{own / other:.2f}×")


def _bootstrap():
    print_header("1,000 replicates", "rows", "seconds", "separate fits", "ratio")
    for name, size, x, family, *_ in _problems():
        fit = fb.fit(x, size, family, initial=np.full(size, 1 / size))
        fit.bootstrap(10)
        replicates = [fit.model.simulate(len(x), seed).observations for seed in range(1000)]
        start = time.perf_counter()
        fit.bootstrap(1000)
        middle = time.perf_counter()
        for each in replicates:
            fb.baum_welch(fit.model, each, fixed=["initial"])
        own, separate = middle - start, time.perf_counter() - middle
        print_row(name, f"{len(x):,}", f"{own:.3g}", f"{separate:.3g}", f"{separate / own:.1f}×")


def main() -> None:
    _sampling()
    _bootstrap()
