"""The likelihood and gradient of a logistic GLM-HMM in a batch, beside a plain Numba loop, on one thread."""

from functools import partial

import numpy as np

import fwdbwd as fb
from benchmarks.cases import sticky
from benchmarks.loops import compiled
from benchmarks.timing import in_turns, print_header, print_row
from fwdbwd.engine.threads import alone
from fwdbwd.learning.climbing.back_ends import evaluator_for
from fwdbwd.learning.climbing.points import Models, Need
from fwdbwd.learning.corpus import LocalCorpus

N_MODELS = 32


@compiled
def by_a_loop(initial, matrix, coefficients, terms, y):
    n_steps, size = len(y), len(initial)
    chances, alphas, totals = np.empty((n_steps, size)), np.zeros((n_steps, size)), np.zeros(n_steps)
    for t in range(n_steps):
        for j in range(size):
            linear = 0.0
            for p in range(terms.shape[1]):
                linear += coefficients[j, p] * terms[t, p]
            chances[t, j] = 1 / (1 + np.exp(-linear if y[t] else linear))
            prior = 0.0 if t else initial[j]
            for i in range(size if t else 0):
                prior += alphas[t - 1, i] * matrix[i, j]
            alphas[t, j] = prior * chances[t, j]
            totals[t] += alphas[t, j]
        for j in range(size):
            alphas[t, j] /= totals[t]
    beta, ratios = np.ones(size), np.empty(size)
    moves, gradient = np.zeros((size, size)), np.zeros_like(coefficients)
    for t in range(n_steps - 1, -1, -1):
        for j in range(size):
            slope = alphas[t, j] * beta[j] * (1 - chances[t, j]) * (1 if y[t] else -1)
            for p in range(terms.shape[1]):
                gradient[j, p] += slope * terms[t, p]
            ratios[j] = beta[j] * chances[t, j] / totals[t]
        for i in range(size if t else 0):
            beta[i] = 0.0
            for j in range(size):
                beta[i] += matrix[i, j] * ratios[j]
                moves[i, j] += alphas[t - 1, i] * matrix[i, j] * ratios[j]
    return np.log(totals).sum(), gradient, moves


def in_a_batch(evaluate, models):
    with alone():
        points = evaluate(models, Need.GRADIENTS)
    return points.scores[-1], points.gradient[-1]


def main() -> None:
    print_header("rows, with K = 3 and three covariates", "µs for a model", "a loop's", "ratio")
    rng = np.random.default_rng(0)
    names, coefficients = ["a", "b", "c"], rng.normal(size=(3, 4))
    family = fb.Linked(fb.Bernoulli([0.5] * 3), {"probs": names}, {"probs": coefficients})
    hmm = fb.HMM(np.ones(3) / 3, sticky(3), family)
    for n_rows in 300, 2000, 10_000, 20_000:
        covariates = dict(zip(names, rng.normal(size=(3, n_rows)), strict=True))
        y = hmm.simulate(n_rows, 0, covariates=covariates).observations
        x = {"y": y} | covariates
        objective = fb.baum_welch(hmm, x, 0)._objective  # noqa: SLF001
        evaluate = evaluator_for(objective, LocalCorpus(hmm.core.read(x)).suited_to(hmm.core))
        models = Models.of(objective.layout, [hmm.core] * N_MODELS)
        terms = np.column_stack([np.ones(n_rows), *covariates.values()])
        (ours, (score, gradient)), (theirs, (expected, slopes, _)) = in_turns(
            {
                "ours": partial(in_a_batch, evaluate, models),
                "loop": partial(by_a_loop, hmm.initial, hmm.transition, coefficients, terms, y),
            }
        ).values()
        np.testing.assert_allclose([score, *gradient[-slopes.size :]], [expected, *slopes.flat], rtol=1e-7)
        ours /= N_MODELS
        print_row(f"{n_rows:,}", f"{1e6 * ours:.3g}", f"{1e6 * theirs:.3g}", f"{theirs / ours:.1f}×")
