"""Durations and silent states, beside plain Numba loops written for the job, and pyhmmer."""

from importlib.util import find_spec
from typing import Any

import numba
import numpy as np
from scipy import sparse, stats

import fwdbwd as fb
from benchmarks.timing import in_turns, print_header, print_row

LONGEST = 500
N_COLUMNS, N_PROTEINS, N_LETTERS = 200, 100, 20
MATCH, INSERT, DELETE = range(3)
MOVES = np.array([[0.9, 0.05, 0.05], [0.55, 0.45, 0.0], [0.6, 0.0, 0.4]])  # between those, in each column


@numba.njit(fastmath=True)
def visits_loop(initial: Any, jumps: Any, ends: Any, lasts: Any, densities: Any) -> Any:
    """Guédon's scaled forward-backward, for visits up to the length of the tables. densities: (K, T)."""
    size, n = densities.shape
    entered, left, ratios = np.zeros((size, n)), np.zeros((size, n)), np.zeros((size, n))
    entered[:, 0] = initial
    for t in range(n):
        scale = 0.0
        for k in range(size):
            product, ending, lasting = densities[k, t], 0.0, 0.0
            for age in range(min(t + 1, ends.shape[1])):
                ending += product * entered[k, t - age] * ends[k, age]
                lasting += product * entered[k, t - age] * lasts[k, age]
                product *= ratios[k, t - age - 1]
                if product < 1e-250:  # or it would turn subnormal, and slow
                    break
            left[k, t] = ending if t < n - 1 else lasting
            scale += lasting
        for k in range(size):
            ratios[k, t] = densities[k, t] / scale
            left[k, t] /= scale
            for j in range(size if t < n - 1 else 0):
                entered[j, t + 1] += left[k, t] * jumps[k, j]
    closing, opening, probs = np.ones((size, n)), np.zeros(size), np.zeros((n, size))
    probs[n - 1] = left[:, n - 1]
    for t in range(n - 1, 0, -1):
        for k in range(size):
            product, total = 1.0, 0.0
            for age in range(min(n - t, ends.shape[1])):
                product *= ratios[k, t + age]
                if product < 1e-250:
                    break
                total += product * closing[k, t + age] * (ends[k, age] if t + age < n - 1 else lasts[k, age])
            opening[k] = total
        for k in range(size):
            closing[k, t - 1] = 0.0
            for j in range(size):
                closing[k, t - 1] += jumps[k, j] * opening[j]
            probs[t - 1, k] = probs[t, k] + left[k, t - 1] * closing[k, t - 1] - entered[k, t] * opening[k]
    return probs


def visits(spacing: float) -> dict[str, Any]:
    """Free-form laws, so that both sides have exactly the same longest visit."""
    ends = stats.nbinom.pmf(np.arange(LONGEST), 4, 4 / (4 + np.array([[60], [120], [200]])))
    ends /= ends.sum(axis=1, keepdims=True)
    lasts = ends[:, ::-1].cumsum(axis=1)[:, ::-1].copy()
    initial, jumps, means = np.full(3, 1 / 3), (1 - np.eye(3)) / 2, spacing * np.arange(3)
    hmm = fb.HMM(initial, fb.Durations(jumps, fb.Categorical(ends)), fb.Gaussian(means, np.ones(3)))
    x = hmm.simulate(100_000, 0).observations
    return {
        "fwdbwd": lambda: hmm.smooth(x).probs,
        "loop": lambda: visits_loop(initial, jumps, ends, lasts, np.exp(-0.5 * (x - means[:, None]) ** 2)),
    }


def profile(letters: Any) -> fb.HMM:
    """Column c has the states 3c + MATCH, INSERT and DELETE. Two silent ones begin and end."""
    begin, end = 3 * N_COLUMNS, 3 * N_COLUMNS + 1
    matrix = sparse.lil_array((end + 1, end + 1))
    matrix[begin, [MATCH, DELETE]] = 0.95, 0.05
    for column in range(N_COLUMNS):
        for kind, (match, insert, delete) in enumerate(MOVES):
            state = 3 * column + kind
            matrix[state, 3 * column + INSERT] = insert
            if column < N_COLUMNS - 1:
                matrix[state, [3 * column + 3 + MATCH, 3 * column + 3 + DELETE]] = match, delete
            else:
                matrix[state, end] = match + delete
    probs = np.stack([letters, np.full(letters.shape, 1 / N_LETTERS)], axis=1).reshape(-1, N_LETTERS)
    only = np.eye(end + 1)
    silent = [*range(DELETE, begin, 3), begin, end]
    return fb.HMM(only[begin], matrix.tocsr(), fb.Categorical(probs), final=only[end], silent=silent)


@numba.njit(fastmath=True)
def profile_loop(moves: Any, by_letter: Any, residues: Any, offsets: Any) -> Any:
    """Scaled, with rows for the match, insert and delete states. moves: (3, 3, columns)."""
    scores = np.zeros(len(offsets) - 1)
    n = by_letter.shape[1]
    for protein in range(len(scores)):
        before, now = np.zeros((3, n)), np.zeros((3, n))
        before[DELETE, 0] = 0.05
        for c in range(1, n):
            before[DELETE, c] = before[DELETE, c - 1] * moves[DELETE, DELETE, c - 1]
        factor = 1.0
        for t in range(offsets[protein], offsets[protein + 1]):
            chances = by_letter[residues[t]]
            now[MATCH, 0] = 0.95 * chances[0] if t == offsets[protein] else 0.0
            for c in range(n - 1):
                arrived = (
                    before[MATCH, c] * moves[MATCH, MATCH, c] + before[INSERT, c] * moves[INSERT, MATCH, c]
                )
                now[MATCH, c + 1] = (
                    (arrived + before[DELETE, c] * moves[DELETE, MATCH, c]) * chances[c + 1] * factor
                )
            total = 0.0
            for c in range(n):
                arrived = (
                    before[MATCH, c] * moves[MATCH, INSERT, c] + before[INSERT, c] * moves[INSERT, INSERT, c]
                )
                now[INSERT, c] = arrived * factor / N_LETTERS
                total += now[MATCH, c] + now[INSERT, c]
            deleted = now[DELETE, 0] = 0.0
            for c in range(n - 1):
                deleted = deleted * moves[DELETE, DELETE, c] + now[MATCH, c] * moves[MATCH, DELETE, c]
                now[DELETE, c + 1] = deleted
            scores[protein] -= np.log(factor)
            factor = 1 / total
            before, now = now, before
        scores[protein] += np.log((before[:, -1] * (1 - moves[:, INSERT, -1])).sum())
    return scores


def with_pyhmmer(letters: Any, proteins: list[Any]) -> Any:
    """Its local alignment in single precision has other scores, so only the time is compared."""
    from pyhmmer import easel, plan7

    alphabet = easel.Alphabet.amino()
    model = plan7.HMM(alphabet, N_COLUMNS, "profile")
    np.asarray(model.match_emissions)[1:] = letters
    np.asarray(model.insert_emissions)[:] = 1 / N_LETTERS
    np.asarray(model.transition_probabilities)[:] = MOVES[MOVES > 0]
    model.set_composition()
    model.set_consensus()
    texts = ("".join(alphabet.symbols[letter] for letter in protein) for protein in proteins)
    block = easel.DigitalSequenceBlock(
        alphabet,
        [easel.TextSequence(name=str(at), sequence=text).digitize(alphabet) for at, text in enumerate(texts)],
    )
    model.evalue_parameters.m_mu = model.evalue_parameters.v_mu = model.evalue_parameters.f_tau = -10
    model.evalue_parameters.m_lambda = model.evalue_parameters.v_lambda = model.evalue_parameters.f_lambda = (
        0.7
    )
    return lambda: plan7.Pipeline(alphabet).search_hmm(model, block)


def proteins() -> dict[str, Any]:
    letters = np.random.default_rng(0).dirichlet(np.full(N_LETTERS, 0.5), N_COLUMNS) * 0.9 + 0.1 / N_LETTERS
    hmm = profile(letters)
    drawn = [hmm.simulate(1000, seed).observations for seed in range(N_PROTEINS)]
    x = fb.Sequences(drawn)
    moves, residues = np.repeat(MOVES[..., None], N_COLUMNS, axis=2), np.concatenate(drawn)
    calls = {
        "fwdbwd": lambda: hmm.log_likelihood(x),
        "loop": lambda: profile_loop(moves, letters.T.copy(), residues, np.array(x.offsets)),
    }
    return calls | ({"pyhmmer": with_pyhmmer(letters, drawn)} if find_spec("pyhmmer") else {})


def main() -> None:
    print_header("job", "ms", "the loop's", "ratio", "pyhmmer's search")
    for name, calls in {
        "durations: smooth, K = 3, T = 100,000, visits up to 500, states 1 sd apart": visits(1),
        "the same, 4 sd apart": visits(4),
        "silent states: score 100 proteins against 200 columns": proteins(),
    }.items():
        timed = in_turns(calls)
        (ours, found), (theirs, expected) = timed["fwdbwd"], timed["loop"]
        np.testing.assert_allclose(found, expected, atol=1e-8)
        other = f"{1000 * timed['pyhmmer'][0]:.3g}" if "pyhmmer" in timed else ""
        print_row(name, f"{1000 * ours:.3g}", f"{1000 * theirs:.3g}", f"{theirs / ours:.1f}×", other)
