"""baum_welch against published traces, against a plain EM step, and on inputs that break other libraries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import fwdbwd as fb
from tests.support.fitting import ICE_CREAM, NOISE, T, X, assert_sound
from tests.support.generators import random_chain
from tests.support.places import shared_columns, shared_numbers
from tests.support.reference import by_recursion


def sticky(emission, stay=0.9):
    size = emission.n_states
    return fb.HMM(np.ones(size) / size, np.where(np.eye(size), stay, (1 - stay) / (size - 1)), emission)


def normal(*means, variance=1):
    return sticky(fb.Gaussian(means, [variance] * len(means)))


@pytest.mark.parametrize(
    ("rates", "stay", "trace"),
    [
        ([10, 30], 0.9, [413.27542, 343.76023, 343.13618]),
        ([10, 20, 30], 0.8, [342.90781, 332.12143, 330.63689]),
    ],
)
def test_the_earthquake_traces(rates, stay, trace):
    fit = fb.baum_welch(sticky(fb.Poisson(rates), stay), shared_numbers("earthquakes.csv", "count"), 2, None)
    assert_allclose(-fit.history, trace, atol=5e-6, rtol=0)
    assert (fit.converged, fit.stop_reason) == (False, "reached max_iter")


def test_the_ice_cream_traces():
    cones = shared_columns("icecream.csv")["cones"]

    def assert_prints(found, expected):
        assert_allclose(found, expected, atol=5e-5, rtol=0)

    model = fb.baum_welch(ICE_CREAM.replace(initial=[0.3, 0.7]), cones, 1).model
    assert_prints(model.initial, [0.0597, 0.9403])
    assert_prints(model.transition, [[0.8797, 0.1049], [0.0921, 0.8658]])
    model = fb.baum_welch(ICE_CREAM, cones, 1).model
    assert_prints(model.emission.probs, [[0.6765, 0.2188, 0.1047], [0.0584, 0.4251, 0.5165]])
    assert_prints(model.final, [0.0153, 0.0423])
    model = fb.baum_welch(ICE_CREAM, cones, 10, None).model
    assert_prints([*model.initial, *model.final], [0, 1, 0, 0.0632])
    assert_prints(model.transition, [[0.9337, 0.0663], [0.0718, 0.865]])
    assert_prints(model.emission.probs, [[0.6407, 0.1481, 0.2112], [0.00015, 0.5341, 0.4657]])


@pytest.mark.parametrize("seed", range(24))
def test_one_step_against_the_textbook_update(seed, piece_rows):
    rng = np.random.default_rng(seed)
    if seed % 2:
        piece_rows(40)
    chain = random_chain(rng, 3, rng.choice(["mixing", "slow", "zeros"])) | {
        "initial": rng.dirichlet(np.ones(3))
    }
    hmm = fb.HMM(emission=fb.Gaussian([0, 1, 2], [1, 2, 3]), **chain)
    parts = [rng.normal(1, 2, size) for size in (300, 1, 45)]
    time_zero = 1 - chain["initial_time"]
    truths = []
    for part in parts:
        evidence = stats.norm.logpdf(part[:, None], [0, 1, 2], np.sqrt([1, 2, 3]))
        truths.append(
            by_recursion(
                **chain | {"initial_time": 1}, log_evidence=np.r_[np.zeros((time_zero, 3)), evidence]
            )
        )
    weights, x = np.concatenate([truth.smoothed[time_zero:] for truth in truths]), np.concatenate(parts)
    moves = sum(truth.pairwise.sum(axis=0) for truth in truths)
    stops = sum(truth.smoothed[-1] for truth in truths) * (chain["final"] is not None)
    means = x @ weights / weights.sum(axis=0)

    model = fb.baum_welch(hmm, fb.Sequences(parts), 1, None).model
    assert_allclose(model.initial, np.mean([truth.smoothed[0] for truth in truths], axis=0), atol=1e-11)
    assert_allclose(model.transition, moves / (moves.sum(axis=1) + stops)[:, None], atol=1e-10)
    assert_allclose(model.emission.means, means, atol=1e-10)
    assert_allclose(
        model.emission.variances, ((x[:, None] - means) ** 2 * weights).sum(0) / weights.sum(0), 1e-9
    )


def test_an_unvisited_state_keeps_its_parameters_and_is_reported():
    fit = fb.baum_welch(normal(0, 5, 1000), X)
    assert_sound(fit, X)
    assert (fit.model.emission.means[2], fit.model.emission.variances[2]) == (1000, 1)
    assert "state 2 is never visited" in fit.summary()


def test_a_row_with_no_counts_stays_as_it_was():
    start, x = normal(0, 5, 100), np.append(X[:-1], 100)
    fit = fb.baum_welch(start, x)
    assert_sound(fit, x)
    assert_allclose(fit.model.transition[2], start.transition[2], rtol=1e-15)


@pytest.mark.parametrize("lengths", [[1] * 200, [120, 1, 79]])
def test_short_and_empty_sequences(lengths):
    x, padded = fb.Sequences.from_lengths(X, lengths), fb.Sequences.from_lengths(X, [0, *lengths, 0])
    fit = fb.baum_welch(normal(1, 4), x)
    assert_sound(fit, x)
    assert_allclose(fit.model.emission.means, [0, 5], atol=0.3)
    assert_array_equal(fb.baum_welch(normal(1, 4), padded).history, fit.history)


def test_counts_of_zero_and_of_a_thousand():
    x = np.random.default_rng(0).poisson(1000, 200) * (T // 25 % 2)
    for fit in fb.baum_welch(sticky(fb.Poisson([1, 4])), x), fb.fit(x, 2, fb.Poisson):
        assert_sound(fit, x)
        assert_allclose(fit.model.emission.rates, [0, 1000], rtol=0.01, atol=1e-9)


@pytest.mark.parametrize(
    ("scale", "offset", "kind"), [(1, 1e9, float), (1e-3, 0, float), (1e-30, 0, float), (100, 0, np.int16)]
)
def test_other_units(scale, offset, kind):
    x = (X * scale + offset).astype(kind)
    plain = fb.baum_welch(normal(1, 4), (x - offset) / scale).model
    fitted = fb.baum_welch(normal(scale + offset, 4 * scale + offset, variance=scale**2), x).model
    assert_allclose((fitted.emission.means - offset) / scale, plain.emission.means, atol=1e-6)
    assert_allclose(fitted.emission.variances / scale**2, plain.emission.variances, rtol=1e-6)
    assert_allclose(fitted.transition, plain.transition, atol=1e-6)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("pseudocount", [0, 1])
def test_zeros_stay_zero(form, pseudocount):
    onward = np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]])
    start, x = fb.HMM([1, 0, 0], form(onward), fb.Gaussian([1, 4, 8], [1, 1, 1])), NOISE + 5 * (T // 70)
    fit = fb.baum_welch(start, x, pseudocount=pseudocount)
    assert_sound(fit, x)
    assert type(fit.model.transition) is type(start.transition)
    assert_array_equal(sparse.csr_array(fit.model.transition).toarray() > 0, onward > 0)
    assert_array_equal(fit.model.initial, [1, 0, 0])
    assert fit.n_parameters == 2 + 6


def test_a_missing_step_is_summed_out():
    x = np.where(T == 7, np.nan, X)
    fit = fb.baum_welch(normal(1, 4), x)
    assert_sound(fit, x)
    assert fit.n_observations == 199
    assert fit.model.emission.means[0] == pytest.approx(np.nanmean(x[T // 25 % 2 == 0]), abs=0.02)


def test_symbols_that_the_model_cannot_emit_are_refused():
    start = sticky(fb.Categorical([[0.5, 0.5, 0], [0.1, 0.9, 0]]))
    for symbol in 3, -1, 2:
        with pytest.raises(fb.FwdbwdError, match=f"sequence 1, step 2 .* {symbol} is"):
            fb.baum_welch(start, fb.Sequences([[0, 1], [1, 0, symbol]]))


@pytest.mark.parametrize("name", ["initial", "transition", "final", "emission", "means", "variances"])
def test_fixed_parts_hold_still(name):
    start = fb.HMM([0.5, 0.5], [[0.8, 0.1], [0.1, 0.8]], fb.Gaussian([1, 4], [1, 1]), final=[0.1, 0.1])
    fit = fb.baum_welch(start, X, fixed=[name])
    assert_sound(fit, X)

    def parts(model):
        return {
            key: getattr(model, key) for key in ("initial", "transition", "final")
        } | model.emission.arguments()

    held = {key for key, value in parts(start).items() if np.array_equal(value, parts(fit.model)[key])}
    assert held == {"transition": {"transition", "final"}, "emission": {"means", "variances"}}.get(
        name, {name}
    )
    assert fit.n_parameters == 9 - {"initial": 1, "transition": 4, "emission": 4}.get(name, 2)


def test_pseudocounts():
    start = fb.HMM([1], [[1]], fb.Categorical([[0.25] * 4]))
    assert_allclose(fb.baum_welch(start, [0, 0, 1]).model.emission.probs, [[2 / 3, 1 / 3, 0, 0]])
    assert_allclose(
        fb.baum_welch(start, [0, 0, 1], pseudocount=1).model.emission.probs, [[3 / 7, 2 / 7, 1 / 7, 1 / 7]]
    )


def test_a_refit_that_makes_things_worse_is_reported():
    class Wrong:
        def __init__(self, mean):
            self.mean = mean

        def log_density(self, x):
            return stats.norm.logpdf(x[:, None], self.mean)

        def statistics(self, x, weights):
            return 0

        def refit(self, statistics):
            return Wrong(self.mean + 10)

    fit = fb.baum_welch(fb.HMM([1], [[1]], Wrong(0)), NOISE)
    assert (fit.converged, fit.model.emission.mean, len(fit.history)) == (False, 0, 1)
    assert "lowered the likelihood" in fit.warnings[0]
