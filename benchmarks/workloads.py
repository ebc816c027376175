"""Chains that forget slowly or never, and very small jobs, beside the usual tool or a plain Numba loop."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

import fwdbwd as fb
from benchmarks import loops
from benchmarks.cases import Case, draw, normal_model, standard
from benchmarks.speed import agree, peer_call
from benchmarks.timing import in_turns, print_header, print_row

Call = Callable[[], Any]


class Race(NamedTuple):
    job: str
    ours: Call
    rivals: dict[str, Call]  # the fastest counts


def coalescent() -> Iterator[Race]:
    times = np.linspace(0.05, 4, 64)
    leave = 2e-4 * times[:, None]
    matrix = (1 - leave) * np.eye(64) + leave * special.softmax(-abs(times - times[:, None]), axis=1)
    differs = -np.expm1(-1e-3 * times)
    hmm = fb.HMM(np.ones(64) / 64, matrix, fb.Categorical(np.c_[1 - differs, differs]))
    x, densities = draw(hmm, 200_000), hmm.emission.probs.T.copy()
    rivals = {"loop": lambda: loops.smooth(hmm.initial, matrix[None], densities, x)}
    yield Race("coalescent: K = 64, stays of thousands, T = 200,000", lambda: hmm.smooth(x).probs, rivals)


def against_peers(case: Case, job: str) -> Race:
    names = {peer: peer if peer == "dynamax" else f"hmmlearn {peer}" for peer in case.peers}
    return Race(job, case.ours, {name: peer_call(case, peer) for peer, name in names.items()})


def left_to_right() -> Iterator[Race]:
    for size, length in (2, 500_000), (4, 500_000), (8, 200_000), (32, 50_000):
        onward = np.eye(size) + size / length * (np.eye(size, k=1) - np.diag(np.arange(size) < size - 1))
        model = normal_model(onward, initial=np.eye(size)[0])
        case = Case("smooth", "", model, draw(model, length))
        yield against_peers(case, f"left-to-right, K = {size}, T = {length:,}")


def haplotype_copying() -> Iterator[Race]:
    rng, size, length = np.random.default_rng(0), 2000, 8000
    jumps = rng.exponential(0.005, length - 1)
    chain = fb.Chain(np.ones(size) / size, fb.StayOrJump(jumps))
    panel = rng.random((length, size)) < rng.beta(0.5, 2, (length, 1))
    copied = panel[np.arange(length), chain.simulate(length, seed=0).states]
    evidence = np.where(panel == copied[:, None], np.log(0.999), np.log(0.001))
    rivals = {"O(K) loop": lambda: loops.copy_haplotypes(jumps, evidence)}
    yield Race("haplotype copying: K = 2,000, T = 8,000", lambda: chain.smooth(evidence).probs, rivals)


def small_jobs() -> Iterator[Race]:
    yield against_peers(standard("5 EM iterations", 3, 500, ("scaling",)), "5 EM iterations, K = 3, T = 500")


GROUPS = (
    coalescent,
    left_to_right,
    haplotype_copying,
    small_jobs,
)


def report(race: Race) -> None:
    timed = in_turns({"ours": race.ours} | race.rivals)
    ours, answer = timed.pop("ours")
    rival = min(timed, key=lambda name: timed[name][0])
    theirs, other = timed[rival]
    if not agree(answer, other):
        raise AssertionError(f"{rival} disagrees on {race.job}")
    print_row(race.job, f"{1e3 * ours:.3g}", rival, f"{1e3 * theirs:.4g}", f"{theirs / ours:.2g}×")


def main(names: tuple[str, ...] = ()) -> None:
    print_header("job", "ms", "rival", "its ms", "ratio")
    for group in GROUPS:
        if not names or group.__name__ in names:
            for race in group():
                report(race)


if __name__ == "__main__":
    main(tuple(sys.argv[1:]))
