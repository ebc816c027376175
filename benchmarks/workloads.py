"""Real jobs, beside the usual tool, a plain Numba loop written for the job, or our own plainest model."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

import fwdbwd as fb
from benchmarks import loops
from benchmarks.cases import Case, draw, normal_model, standard, sticky
from benchmarks.speed import agree, peer_call
from benchmarks.timing import in_turns, print_header, print_row

Call = Callable[[], Any]
MARKS = 10


class Race(NamedTuple):
    job: str
    ours: Call
    rivals: dict[str, Call]  # the fastest counts
    aim: float
    same_answer: bool = True  # or else the rival is another model, on the same amount of data


def copy_number() -> Iterator[Race]:
    rng, length = np.random.default_rng(0), 200_000
    leave = -np.expm1(-rng.exponential(0.01, (length - 1, 1, 1)))
    matrices = (1 - leave) * np.eye(5) + leave * rng.dirichlet(np.ones(5), 5)
    means, deviations = np.array([-1.5, -0.6, 0, 0.4, 0.7]), np.full(5, 0.25)
    hmm = fb.HMM(np.ones(5) / 5, matrices, fb.Gaussian(means, deviations**2))
    x, steps = draw(hmm, length), np.arange(length)

    def loop() -> Any:
        return loops.smooth(hmm.initial, matrices, loops.normal_densities(x, means, deviations), steps)

    yield Race(
        "copy number: a matrix per step, K = 5, T = 200,000", lambda: hmm.smooth(x).probs, {"loop": loop}, 3
    )


def coalescent() -> Iterator[Race]:
    times = np.linspace(0.05, 4, 64)
    leave = 2e-4 * times[:, None]
    matrix = (1 - leave) * np.eye(64) + leave * special.softmax(-abs(times - times[:, None]), axis=1)
    differs = -np.expm1(-1e-3 * times)
    hmm = fb.HMM(np.ones(64) / 64, matrix, fb.Categorical(np.c_[1 - differs, differs]))
    x, densities = draw(hmm, 200_000), hmm.emission.probs.T.copy()
    rivals = {"loop": lambda: loops.smooth(hmm.initial, matrix[None], densities, x)}
    yield Race("coalescent: K = 64, stays of thousands, T = 200,000", lambda: hmm.smooth(x).probs, rivals, 3)


def against_peers(case: Case, job: str) -> Race:
    names = {peer: peer if peer == "dynamax" else f"hmmlearn {peer}" for peer in case.peers}
    return Race(job, case.ours, {name: peer_call(case, peer) for peer, name in names.items()}, case.target)


def chains_that_never_forget() -> Iterator[Race]:
    rng = np.random.default_rng(0)
    for size, length in (2, 500_000), (4, 500_000), (8, 200_000), (32, 50_000):
        periodic = rng.random((size, size)) * (np.add.outer(range(size), range(size)) % 2)
        onward = np.eye(size) + size / length * (np.eye(size, k=1) - np.diag(np.arange(size) < size - 1))
        models = {
            "periodic": normal_model(periodic / periodic.sum(axis=1, keepdims=True), 0.5),
            "left-to-right": normal_model(onward, initial=np.eye(size)[0]),
        }
        for name, model in models.items():
            case = Case("smooth", "", model, draw(model, length), 3)
            yield against_peers(case, f"{name}, K = {size}, T = {length:,}")


def haplotype_copying() -> Iterator[Race]:
    rng, size, length = np.random.default_rng(0), 2000, 8000
    jumps = rng.exponential(0.005, length - 1)
    chain = fb.Chain(np.ones(size) / size, fb.StayOrJump(jumps))
    panel = rng.random((length, size)) < rng.beta(0.5, 2, (length, 1))
    copied = panel[np.arange(length), chain.simulate(length, seed=0).states]
    evidence = np.where(panel == copied[:, None], np.log(0.999), np.log(0.001))
    rivals = {"O(K) loop": lambda: loops.copy_haplotypes(jumps, evidence)}
    yield Race("haplotype copying: K = 2,000, T = 8,000", lambda: chain.smooth(evidence).probs, rivals, 4)


def five_iterations(hmm: fb.HMM, x: Any) -> Call:
    return lambda: fb.baum_welch(hmm, x, max_iter=5, tol=None).history[0]


def binary_marks() -> Iterator[Race]:
    rng = np.random.default_rng(0)
    chances = np.where(rng.random((15, MARKS)) < 0.2, 0.8, 0.002)
    hmm = fb.HMM(np.ones(15) / 15, sticky(15), fb.Bernoulli(chances))
    x = draw(hmm, 1_300_000).astype(np.int8)
    codes, symbols = np.unique(x @ 2 ** np.arange(MARKS), return_index=True, return_inverse=True)[1:]
    probs = np.exp(hmm.emission.log_density(x[codes])).T
    coded = hmm.replace(emission=fb.Categorical(np.c_[probs, (1 - probs.sum(axis=1)).clip(0)]))
    rivals = {f"ours, as {len(codes)} symbols": five_iterations(coded, symbols)}
    yield Race("15 states, ten binary marks, T = 1,300,000: EM", five_iterations(hmm, x), rivals, 0.8)


def one_iteration(hmm: fb.HMM, x: Any) -> Call:
    """An E-step and its statistics. Where a fit is by L-BFGS, an iteration may take more than one."""
    from fwdbwd.learning.corpus import LocalCorpus

    corpus = LocalCorpus(hmm.core.read(x)).suited_to(hmm.core)
    return lambda: corpus.expect(hmm.core, True)


def other_models() -> Iterator[Race]:
    length, levels, rng = 500_000, np.arange(1.0, 5), np.random.default_rng(0)
    plain = normal_model(sticky(4))
    plain_x, ones = draw(plain, length), np.ones(4)
    emissions = {
        "Poisson": fb.Poisson(levels**2),
        "negative binomial": fb.NegativeBinomial(levels**2, 5 * ones),
        "gamma": fb.Gamma(4 * levels, ones),
        "log-normal": fb.LogNormal(levels, ones),
        "Student's t": fb.StudentT(levels, ones, 4 * ones),
        "von Mises": fb.VonMises(levels - 2, 3 * ones),
        "zero-inflated gamma": fb.ZeroInflated(fb.Gamma(4 * levels, ones), levels / 10),
        "zero-inflated Poisson": fb.ZeroInflated(fb.Poisson(levels**2), levels / 10),
        "mixture of two normals": fb.GaussianMixture(np.full((4, 2), 0.5), np.c_[levels, -levels], 1),
        "autoregression": fb.Regression(levels, 0.3 * ones, ones, lags=1),
        "three Bernoulli columns": fb.Bernoulli(rng.random((4, 3))),
    }
    models = {name: (plain.replace(emission=emission), None, 0.5) for name, emission in emissions.items()}
    logit = fb.LogitTransition(np.log(sticky(4)), rng.normal(0, 0.5, (4, 4)), "z")
    models["logit transitions"] = plain.replace(transition=logit), {"z": rng.normal(size=length)}, 0.25
    for name, family, parameter in (
        ("normal means", plain.emission, "means"),
        ("Poisson rates", emissions["Poisson"], "rates"),
        ("gamma scales", emissions["gamma"], "scales"),
    ):
        linked = fb.Linked(family, {parameter: ["z"]}, {parameter: np.c_[levels / 2, 0.2 * ones]})
        models[f"a formula on {name}"] = plain.replace(emission=linked), {"z": rng.normal(size=length)}, 0.2
    for name, (hmm, covariates, aim) in models.items():
        x = hmm.simulate(length, seed=0, covariates=covariates).observations
        x = {"y": x} | covariates if covariates else x
        for job, call in ("smooth", lambda hmm, x: lambda: hmm.smooth(x)), ("E-step", one_iteration):
            yield Race(
                f"{name}, K = 4: {job}", call(hmm, x), {"our Gaussian": call(plain, plain_x)}, aim, False
            )


def live_streams() -> Iterator[Race]:
    hmm = normal_model(sticky(4))
    matrix, means, deviations = hmm.transition, hmm.emission.means, np.sqrt(hmm.emission.variances)
    x = np.random.default_rng(0).normal(1.5, 1, (200, 10_000))

    def in_numpy(steps: Any) -> Any:
        probs, total = hmm.initial @ np.linalg.inv(matrix), 0
        for step in steps:
            probs = probs @ matrix * np.exp(-0.5 * ((step - means) / deviations) ** 2) / deviations
            scales = probs.sum(axis=-1, keepdims=True)
            probs /= scales
            total += np.log(scales)
        return probs

    def together() -> Any:
        bank = hmm.streams(10_000)
        for step in x:
            probs = bank.update(step)
        return probs

    def alone() -> Any:
        stream = hmm.stream()
        for number in numbers:
            probs = stream.update(number)
        return probs[0]

    numbers = x[0].tolist()
    yield Race("200 steps of 10,000 streams, K = 4", together, {"NumPy": lambda: in_numpy(x[..., None])}, 2)
    yield Race("10,000 steps of one stream", alone, {"NumPy": lambda: in_numpy(numbers)}, 1)


def small_jobs() -> Iterator[Race]:
    yield against_peers(
        standard("5 EM iterations", 3, 500, 2, ("scaling",)), "5 EM iterations, K = 3, T = 500"
    )
    yield against_peers(standard("smooth", 3, 20, 1, ("dynamax",)), "smooth, K = 3, T = 20")


GROUPS = (
    copy_number,
    coalescent,
    chains_that_never_forget,
    haplotype_copying,
    binary_marks,
    other_models,
    live_streams,
    small_jobs,
)


def report(race: Race) -> None:
    timed = in_turns({"ours": race.ours} | race.rivals)
    ours, answer = timed.pop("ours")
    rival = min(timed, key=lambda name: timed[name][0])
    theirs, other = timed[rival]
    if race.same_answer and not agree(answer, other):
        raise AssertionError(f"{rival} disagrees on {race.job}")
    ratio = theirs / ours
    aim = f"{race.aim}×" + " (missed)" * (ratio < race.aim)
    print_row(race.job, f"{1e3 * ours:.3g}", rival, f"{1e3 * theirs:.4g}", f"{ratio:.2g}×", aim)


def main(names: tuple[str, ...] = ()) -> None:
    print_header("job", "ms", "rival", "its ms", "ratio", "aim")
    for group in GROUPS:
        if not names or group.__name__ in names:
            for race in group():
                report(race)


if __name__ == "__main__":
    main(tuple(sys.argv[1:]))
