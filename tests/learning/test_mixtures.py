"""Mixtures of chains, against written-out sums, seqHMM and momentuHMM, and with the other features."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.linalg import block_diag
from scipy.special import logsumexp, softmax

import fwdbwd as fb
from fwdbwd.cli.main import main
from tests.support.places import shared_file

by = fb.Sequences.from_frame
CHAINS = [
    fb.HMM([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], fb.Gaussian([0, 3], [1, 1])),
    fb.HMM([0.5, 0.5], [[0.3, 0.7], [0.6, 0.4]], fb.Gaussian([0, 3], [1, 1])),
]


def herd(n_animals=24, n_tracks=3, length=20, seed=0):
    """Two thirds are in the first cluster, and most of the others are female."""
    rng, frames = np.random.default_rng(seed), []
    for animal in range(n_animals):
        cluster = int(animal % 3 == 2)
        sex = "f" if rng.random() < (0.3, 0.7)[cluster] else "m"
        for track in range(n_tracks):
            y = CHAINS[cluster].simulate(length, rng).observations
            frames.append(pd.DataFrame({"animal": f"a{animal}", "track": track, "sex": sex, "y": y}))
    return pd.concat(frames, ignore_index=True)


def tracks(frame):
    return by(frame, ["animal", "track"], "y")


def mixture(membership=(0.6, 0.4), **options):
    start = fb.Clusters([2, 2], membership, [0.5] * 4, **options)
    moves = block_diag(*(chain.transition for chain in CHAINS))
    return fb.HMM(start, moves, fb.Gaussian([0, 3, 0, 3], [1] * 4), columns=["y"])


@pytest.mark.parametrize("together", [None, "animal"])
def test_the_likelihood_and_the_membership_are_those_of_the_sum(together):
    x = tracks(herd(5, length=6))
    own = np.column_stack([chain.log_likelihood(x) for chain in CHAINS])
    joint = np.log([0.6, 0.4]) + (own.reshape(5, 3, 2).sum(axis=1) if together else own)
    hmm = mixture(by=together)
    assert_allclose(hmm.log_likelihood(x).sum(), logsumexp(joint, axis=1).sum(), rtol=1e-12)
    found = hmm.membership(x)
    assert list(found.columns) == ["animal", "track", "cluster", "p_0", "p_1"]
    assert_allclose(
        found[["p_0", "p_1"]], softmax(joint, axis=1).repeat(3 if together else 1, axis=0), atol=1e-12
    )


@pytest.fixture(scope="module")
def fit():
    clusters = fb.Clusters.using(2, formula="~ sex", by="animal", shared="emission")
    return fb.fit(tracks(herd()), 2, clusters=clusters)


def test_a_fit_by_animal_reaches_the_peak_of_the_written_sum(fit):
    frame = herd()
    x, is_male = tracks(frame), (frame.groupby("animal", sort=False).sex.first() == "m").to_numpy()

    def loss(free):
        emission, probs = fb.Gaussian(free[:2], np.exp(free[2:4])), 1 / (1 + np.exp(-free[4:10]))
        chains = (fb.HMM([a, 1 - a], [[b, 1 - b], [1 - c, c]], emission) for a, b, c in probs.reshape(2, 3))
        own = np.column_stack([chain.log_likelihood(x) for chain in chains]).reshape(24, 3, 2).sum(axis=1)
        odds = np.column_stack([np.zeros(24), free[10] + free[11] * is_male])
        return -(logsumexp(odds + own, axis=1) - logsumexp(odds, axis=1)).sum()

    best = optimize.minimize(loss, [0, 3, 0, 0, 0, 3, 2, 0, -1, 0, 0, 0])
    assert (fit.log_likelihood, fit.n_parameters) == (pytest.approx(-best.fun, abs=1e-3), 12)
    assert fit.model.membership(x).cluster.tolist() == np.tile([0, 0, 1], 8).repeat(3).tolist()
    (slope,) = [each for each in fit.estimates() if "sex" in each.name]
    # The clusters are plain to see, so the error is that of a log odds ratio.
    table = pd.crosstab(is_male, np.tile([0, 0, 1], 8)).to_numpy()
    assert (slope.value, slope.se) == pytest.approx((best.x[11], (1 / table).sum() ** 0.5), rel=0.01)


def test_it_is_saved_streamed_and_improved(fit, tmp_path):
    frame = herd(seed=1)
    fit.model.save(tmp_path / "model.json")
    loaded, x = fb.load(tmp_path / "model.json"), tracks(frame)
    assert (loaded.log_likelihood(x) == fit.model.log_likelihood(x)).all()
    assert_allclose(loaded.stream().update(frame[:20]), loaded.filter(frame[:20]).probs, atol=1e-12)
    assert fb.baum_welch(loaded, x).log_likelihood > loaded.log_likelihood(x).sum()


def test_errors_go_by_the_groups(fit):
    assert "by animal (24 clusters)" in fit.robust().summary()
    usual = fit.predict("means").se[:2]
    for kind in "parametric", "sequences":
        assert_allclose(fit.bootstrap(80, kind)["means"].std(axis=0)[:2], usual, rtol=0.35)


@pytest.mark.parametrize(
    "emission",
    [fb.Gaussian([0, 3], [1, 1]), fb.Poisson([1, 9]), fb.Categorical([[0.9, 0.1, 0], [0, 0.1, 0.9]])],
)
def test_a_plain_mixture_learns_its_weights(emission):
    chains = [chain.replace(emission=emission) for chain in CHAINS]
    x = fb.Sequences([chains[number % 3 == 2].simulate(150, number).observations for number in range(30)])
    fit = fb.fit(x, 2, type(emission), clusters=2, states=["low", "high"])
    assert (fit.converged, fit.model.states) == (True, ("low (0)", "high (0)", "low (1)", "high (1)"))
    assert_allclose(fit.predict("membership").estimate, [2 / 3, 1 / 3], atol=0.01)
    assert_allclose(fit.predict("stationary").estimate, [2 / 3, 1 / 3, 6 / 13, 7 / 13], atol=0.08)


def test_a_mixture_of_seen_chains_counts_each_clusters_moves(tmp_path):
    paths = [CHAINS[number % 3 == 2].simulate(80, number).states for number in range(30)]
    x = fb.Sequences([np.array(["home", "away"])[own] for own in paths])
    fit = fb.fit(x, 2, fb.Observed, clusters=2, states=["home", "away"])
    counts = pd.crosstab(
        *(np.concatenate([own[rows] for own in paths[2::3]]) for rows in (np.s_[:-1], np.s_[1:])),
        normalize="index",
    )
    assert_allclose(fit.model.transition[2:, 2:], counts, atol=1e-4)
    fit.model.save(tmp_path / "model.json")
    assert fb.load(tmp_path / "model.json").viterbi(x[2][:40]).labels[0] == f"{x[2][0]} (1)"
    assert fb.fit(x, 2, fb.Observed, clusters=2).model.states == (
        "away (0)",
        "home (0)",
        "away (1)",
        "home (1)",
    )


def test_filtering_uses_only_a_groups_earlier_sequences():
    hmm, frame = mixture(by="animal"), herd(1, length=5)
    whole, early = tracks(frame), tracks(frame[:7])
    for call in hmm.filter, hmm.one_step_ahead:
        assert_allclose(call(whole).probs[:7], call(early).probs, atol=1e-12)
    assert_allclose(hmm.filter(early).probs[-1], hmm.smooth(early).probs[-1], atol=1e-12)
    assert_allclose(hmm.one_step_ahead(early).probs[5, :2].sum(), hmm.membership(tracks(frame[:5])).p_0[0])


def test_a_simulated_animal_keeps_its_cluster():
    drawn = mixture(by="animal").simulate(tracks(herd(300, length=2)), seed=0).to_frame()
    clusters = (drawn.state.astype(int) // 2).groupby(drawn.animal)
    assert (clusters.nunique() == 1).all()
    assert clusters.first().mean() == pytest.approx(0.4, abs=0.09)


def test_select_ranges_over_clusters():
    shared = [fb.Clusters.using(count, shared="emission") for count in (1, 2, 3)]
    fits = fb.select(tracks(herd()), [2], clusters=shared)
    assert fits.best is fits[2, 2]
    assert fits.to_frame().n_clusters.tolist() == [1, 2, 3]
    assert len(fb.plot.selection(fits).lines) == 7


@pytest.mark.parametrize(
    "options",
    [
        {"transition": "~ temp"},
        {"transition": fb.Durations.using(dwell=fb.Poisson)},
        {"transition": fb.Rates.using(time="day")},
        {"emission": fb.Gaussian.using(means="~ temp")},
        {"initial": "stationary"},
    ],
    ids=str,
)
@pytest.mark.slow
def test_clusters_go_with_any_part(options):
    frame = herd(12, 1, 60).drop(columns=["track", "sex"])
    frame["temp"], frame["day"] = np.random.default_rng(0).normal(size=720), np.tile(np.arange(60.0), 12)
    fit = fb.fit(by(frame, "animal", "y"), 2, clusters=2, **options)
    assert fit.model.membership(by(frame, "animal")).cluster.tolist() == [0, 0, 1] * 4


@pytest.mark.slow
def test_the_families_of_seqhmm():
    frame = pd.read_csv(shared_file("data/biofam.csv"))
    frame["cohort"] = pd.cut(frame.birthyr, [0, 1935, 1945, 1957], labels=["a", "b", "c"]).astype(str)
    fit = fb.fit(
        by(frame, "id"),
        [5, 4],
        dict.fromkeys(["married", "children", "left"], fb.Categorical),
        allowed=[np.triu(np.ones((size, size), bool)) for size in (5, 4)],
        clusters=fb.Clusters.using(2, formula="~ sex + cohort"),
    )
    assert fit.log_likelihood > -12969.57


@pytest.mark.slow
def test_the_whales_of_momentuhmm():
    frame = pd.read_csv(shared_file("data/pilot_whales.csv"))
    first = fb.Weibull, fb.Gamma, fb.Gamma, fb.Beta, fb.VonMises, fb.Poisson
    families = dict(zip(frame.columns[1:], [*first, *[fb.Bernoulli] * 5], strict=True))
    fit = fb.fit(
        by(frame, "ID"),
        4,
        families,
        initial="stationary",
        fixed={"breath_headchange.means": 0},
        clusters=fb.Clusters.using(3, shared="emission"),
    )
    assert (fit.log_likelihood > -18445.14, fit.n_parameters) == (True, 98)


def test_the_command(fit, tmp_path, capsys):
    herd().to_csv(data := tmp_path / "herd.csv", index=False)
    read, model = [str(data), "--by", "animal", "--by", "track"], str(tmp_path / "model.json")
    options = ["--column", "y", "--membership", "~ sex", "--together", "animal", "--shared-emission"]
    assert main(["fit", *read, *options, "--states", "2+2", "--clusters", "2", "-o", model]) == 0
    assert f"{fit.log_likelihood:.2f}"[:-1] in capsys.readouterr().out
    assert main(["membership", model, *read, "-o", str(tmp_path / "out.csv")]) == 0
    assert pd.read_csv(tmp_path / "out.csv").cluster.tolist() == np.tile([0, 0, 1], 8).repeat(3).tolist()
    assert main(["select", *read, *options, "--states", "2-2", "--clusters", "1-2"]) == 0
    assert capsys.readouterr().out.startswith("n_states,n_clusters")
    assert main(["simulate", model, *read, "--seed", "0", "-o", str(tmp_path / "out.csv")]) == 0
    drawn = pd.read_csv(tmp_path / "out.csv")
    assert ((drawn.state // 2).groupby(drawn.animal).nunique() == 1).all()
    assert (drawn.y - 3 * (drawn.state % 2)).std() < 1.1
    assert main(["plot", model, *read, "--kind", "sequences", "-o", str(tmp_path / "index.png")]) == 0


@pytest.mark.parametrize(
    ("n_states", "clusters", "message"),
    [
        (2, 30, "30 clusters need as many sequences"),
        ([2, 3], fb.Clusters.using(2, shared="emission"), "same number of states"),
        ([2, 2, 2], 2, "lists 3 numbers for 2"),
        (2, fb.Clusters.using(2, by="noise"), "changes within a sequence"),
        (2, fb.Clusters.using(2, formula="~ track", by="animal"), "same in all sequences of one animal"),
    ],
)
def test_refusals(n_states, clusters, message):
    frame = herd(4).assign(part=lambda own: own.track, noise=lambda own: own.y + 1)
    with pytest.raises(fb.FwdbwdError, match=message):
        fb.fit(by(frame, ["animal", "part"], "y"), n_states, clusters=clusters)


def test_a_group_that_changes_and_changes_back_is_refused():
    frame = herd(4).assign(part=lambda own: own.track, pen=lambda own: own.animal)
    frame.loc[3, "pen"] = frame.pen.iloc[-1]
    with pytest.raises(fb.FwdbwdError, match="changes within a sequence"):
        fb.fit(by(frame, ["animal", "part"], "y"), 2, clusters=fb.Clusters.using(2, by="pen"))
    for call in mixture(by="pen").smooth, mixture(by="pen").simulate:
        with pytest.raises(fb.FwdbwdError, match="changes within a sequence"):
            call(by(frame, ["animal", "part"], "y"))
