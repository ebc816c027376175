"""Silent states, against a list of every full path."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

import fwdbwd as fb
from tests.support.fitting import assert_gradient_is_right


class Case:
    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        size = 6
        self.silent = rng.permutation(size)[: rng.integers(1, 4)].tolist()
        self.emitting = [state for state in range(size) if state not in self.silent]
        matrix = rng.random((size, size)) * (rng.random((size, size)) < 0.45)
        matrix[:, rng.choice(self.emitting)] += 0.2
        matrix[np.ix_(self.silent, self.silent)] = np.triu(rng.random((len(self.silent),) * 2), 1)
        self.final = (
            rng.uniform(0.05, 0.3, size) * (np.arange(size) != self.emitting[0]) if seed % 2 else None
        )
        self.matrix = (
            matrix
            / matrix.sum(axis=1, keepdims=True)
            * (1 if self.final is None else 1 - self.final[:, None])
        )
        self.initial = rng.dirichlet(np.ones(size))
        self.probs = rng.dirichlet(np.ones(3), len(self.emitting))
        moves = sparse.csr_array(self.matrix) if seed % 3 else self.matrix
        self.hmm = fb.HMM(
            self.initial, moves, fb.Categorical(self.probs), final=self.final, silent=self.silent
        )
        self.x = rng.integers(3, size=3)

    def paths(self):
        """Each full path, with its probability."""
        found = {}

        def go_on(path, step, chance):
            if path[-1] in self.emitting:
                if step == len(self.x):
                    return
                chance *= self.probs[self.emitting.index(path[-1]), self.x[step]]
                step += 1
            if step == len(self.x):
                found[path] = chance * (
                    (path[-1] in self.emitting) if self.final is None else self.final[path[-1]]
                )
            for state in np.flatnonzero(self.matrix[path[-1]]).tolist():
                go_on((*path, state), step, chance * self.matrix[path[-1], state])

        for state, chance in enumerate(self.initial):
            go_on((state,), 0, chance)
        return {path: chance for path, chance in found.items() if chance}


@pytest.mark.parametrize("by_links", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_every_call_against_enumeration(seed, by_links, monkeypatch, tmp_path):
    monkeypatch.setattr("fwdbwd.engine.routes.Routes.is_quicker_by_links", by_links)
    case = Case(seed)
    hmm, x, paths = case.hmm, case.x, case.paths()
    total = sum(paths.values())
    smoothed, moves, first, last = np.zeros((3, hmm.n_states)), np.zeros((6, 6)), np.zeros(6), np.zeros(6)
    by_steps = Counter()
    for path, chance in paths.items():
        steps = tuple(case.emitting.index(state) for state in path if state in case.emitting)
        smoothed[range(3), steps] += chance / total
        by_steps[steps] += chance
        np.add.at(moves, (path[:-1], path[1:]), chance)
        first[path[0]] += chance / total
        last[path[-1]] += chance
    several = fb.Sequences([x[:1], [], x])
    assert hmm.log_likelihood(several)[2] == pytest.approx(np.log(total), rel=1e-12)
    assert_allclose(hmm.smooth(several)[2].probs, smoothed, atol=1e-13)
    assert_allclose(hmm.smooth(x, "each").pairwise.sum(axis=2), smoothed[:-1], atol=1e-13)
    assert_allclose(hmm.trellis(x).gamma, smoothed, atol=1e-13)
    ranked = hmm.best_paths(x, 15)
    assert_allclose([paths[tuple(each.full_path)] for each in ranked], sorted(paths.values())[::-1][:15])
    assert_allclose([each.log_prob for each in ranked], np.log(sorted(paths.values())[::-1][:15]))
    best = hmm.viterbi(several)[2]
    assert best.full_path.tolist() == ranked[0].full_path.tolist()
    assert best.labels.tolist() == [state for state in best.full_path if state in case.emitting]
    assert hmm.path_log_prob(x, best.labels) == pytest.approx(np.log(by_steps[tuple(best.path)]))
    assert_allclose(np.eye(hmm.n_states)[hmm.sample_paths(x, 2000, seed=0)].mean(axis=0), smoothed, atol=0.05)
    live = hmm.stream(3)
    assert_allclose(np.vstack([live.update(x), live.finish()]), smoothed, atol=1e-13)
    assert_allclose(hmm.stream().update(x), hmm.filter(x).probs, atol=1e-13)
    learnt = fb.baum_welch(hmm, x, 1, None).model
    departures = moves.sum(axis=1) + (0 if case.final is None else last)
    found = learnt.transition.toarray() if sparse.issparse(learnt.transition) else learnt.transition
    assert_allclose(
        found[departures > 0], (moves[departures > 0].T / departures[departures > 0]).T, atol=1e-12
    )
    assert_allclose(learnt.initial, first, atol=1e-12)
    hmm.save(tmp_path / "model.json")
    assert str(fb.load(tmp_path / "model.json")) == str(hmm)


@pytest.mark.parametrize("seed", range(4))
def test_learning_on_longer_data_in_pieces(seed, piece_rows):
    hmm = Case(seed).hmm
    x = fb.Sequences([np.random.default_rng(seed).integers(3, size=n) for n in (150, 7)], [1, 2])
    whole = fb.baum_welch(hmm, x, 5, None)
    piece_rows(40)
    assert_allclose(fb.baum_welch(hmm, x, 5, None).history, whole.history, rtol=1e-11)
    assert (np.diff(whole.history) > 0).all()
    assert_gradient_is_right(hmm, x)
    assert {each.state for each in whole.estimates()} == set(range(6))


def ladder(n_columns, onward):
    """Each column is matched or deleted, and the last deletion ends the sequence."""
    matched, deleted = np.arange(n_columns), n_columns + np.arange(n_columns + 1)
    matrix = sparse.lil_array((2 * n_columns + 1,) * 2)
    for own in matched, deleted[:-1]:
        matrix[own[:-1], matched[1:]] = 1 - onward
        matrix[own[:-1], deleted[1:-1]] = onward
        matrix[own[-1], deleted[-1]] = 1
    initial = np.zeros(2 * n_columns + 1)
    initial[[0, n_columns]] = 1 - onward, onward
    final = np.arange(len(initial)) == deleted[-1]
    return fb.HMM(
        initial, matrix.tocsr(), fb.Categorical(np.full((n_columns, 2), 0.5)), final=final, silent=deleted
    )


def test_long_runs_of_deletions_do_not_underflow():
    lengths = np.array([1, 3, 40, 399, 400, 401, 17, 200, 250, 5])
    x = fb.Sequences([np.zeros(length, int) for length in lengths])
    for onward in 0.5, 0.01:
        hmm = ladder(400, onward)
        with np.errstate(divide="ignore"):
            ways = np.log([float(special.comb(400, length, exact=True)) for length in lengths])
        each = lengths * np.log((1 - onward) / 2) + (400 - lengths) * np.log(onward)
        assert_allclose(hmm.log_likelihood(x), ways + each, rtol=1e-12)
    best = hmm.viterbi(np.zeros(3, int))
    assert (best.log_prob, len(best.full_path)) == (pytest.approx(each[1]), 401)
    assert_allclose(hmm.smooth(np.zeros(1, int)).probs, 1 / 400)


def test_refusals():
    emission = fb.Gaussian([0], [1])
    cycle = [[0, 1, 0], [0.5, 0, 0.5], [0, 1, 0]]
    with pytest.raises(fb.FwdbwdError, match=r"silent states '[bc]' → '[bc]' → '[bc]' form a cycle"):
        fb.HMM([1, 0, 0], cycle, emission, "abc", silent=["b", "c"])
    with pytest.raises(fb.FwdbwdError, match="'d' in silent is neither"):
        fb.HMM([1, 0, 0], cycle, emission, "abc", silent=["d"])
    with pytest.raises(fb.FwdbwdError, match="need one transition matrix"):
        fb.HMM([1, 0], fb.StayOrJump(0.1), emission, silent=[1])


def test_a_stop_that_is_too_unlikely_for_a_float_counts_in_every_call():
    hmm, x = ladder(400, 0.1), np.zeros(1, int)
    each = np.log(0.9 / 2) + 399 * np.log(0.1)
    live = hmm.stream()
    live.update(x)
    live.finish()
    totals = hmm.smooth(x, "sum").log_likelihood, hmm.trellis(x).log_likelihood, live.log_likelihood
    assert_allclose(totals, each + np.log(400), rtol=1e-13)
    assert hmm.path_log_prob(x, [0]) == pytest.approx(each)


def test_empty_sequences_and_the_command(command):
    moves = [[0, 0.5, 0.5], [0, 0.5, 0.5], [0, 0, 0]]
    hmm = fb.HMM([1, 0, 0], moves, fb.Poisson([1]), "bMe", final=[0, 0, 1], silent=["b", "e"])
    assert (hmm.log_likelihood([]), hmm.silent) == (pytest.approx(np.log(0.5)), ("b", "e"))
    assert [each.full_labels.tolist() for each in hmm.best_paths([], 2)] == [["b", "e"]]
    x = fb.Sequences([[], [1, 2], [], []], [1, 1, 1, 2])
    assert_allclose(fb.baum_welch(hmm, x).model.transition[0], [0, 0.2, 0.8])
    assert_gradient_is_right(hmm, x)
    hmm.save("m.json")
    assert command("decode m.json data.csv", "n\n1\n0\n").out.split()[1:] == ["1,M", "0,M"]


def test_known_integers_are_names_with_or_without_gaps():
    hmm = fb.HMM([1, 0, 0], [[0, 0.5, 0.5]] * 3, fb.Gaussian([0, 5], [1, 1]), silent=[0])
    assert hmm.viterbi([0.0, 0.0, 0.0], known=[2, 2, None]).labels.tolist() == [2, 2, 1]
    assert hmm.viterbi([5.0, 5.0, 5.0], known=[1, 1, 2]).labels.tolist() == [1, 1, 2]
