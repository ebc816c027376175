"""The rows of the speed table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import fwdbwd as fb

BOTH = "scaling", "dynamax"


@dataclass
class Case:
    job: str
    shape: str
    model: fb.HMM
    x: Any
    peers: tuple[str, ...] = BOTH  # hmmlearn's implementations, and dynamax
    hard: bool = False  # whether a peer may be wrong on it

    def ours(self) -> Any:
        if self.job == "smooth":
            return self.model.smooth(self.x).probs
        if self.job == "log-likelihood":
            return self.model.log_likelihood(self.x)
        if self.job == "Viterbi":
            return self.model.viterbi(self.x).path
        return fb.baum_welch(self.model, self.x, max_iter=5, tol=None).model.emission.means


def normal_model(transition: Any, spacing: float = 1, initial: Any = None) -> fb.HMM:
    size = transition.shape[0]
    initial = np.ones(size) / size if initial is None else initial
    return fb.HMM(initial, transition, fb.Gaussian(spacing * np.arange(size), np.ones(size)))


def sticky(size: int) -> np.ndarray:
    return 0.9 * np.eye(size) + 0.1 * np.random.default_rng(size).dirichlet(np.ones(size), size)


def draw(model: fb.HMM, length: int) -> np.ndarray:
    return model.simulate(length, seed=0).observations


def standard(job: str, size: int, length: int, peers: tuple[str, ...] = BOTH) -> Case:
    model = normal_model(sticky(size))
    return Case(job, f"K = {size}, T = {length:,}", model, draw(model, length), peers)


def main_cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for size, length in (2, 10**6), (4, 10**6), (16, 200_000), (64, 50_000):
        yield standard("smooth", size, length)
    yield standard("smooth", 256, 20_000)

    bases = fb.Categorical([[0.27, 0.2084, 0.198, 0.3236], [0.2462, 0.2476, 0.2985, 0.2077]])
    model = fb.HMM([0.5, 0.5], [[0.9998, 0.0002], [0.0002, 0.9998]], bases)
    yield Case("smooth", "DNA, slow to forget, T = 5,000,000", model, draw(model, 5_000_000))

    model = fb.HMM(np.ones(17) / 17, sticky(17), fb.Categorical(rng.dirichlet(np.ones(5000), 17)))
    lengths = rng.integers(5, 61, 20_000)
    x = fb.Sequences.from_lengths(draw(model, lengths.sum()), lengths)
    yield Case("smooth", "20,000 short sequences, K = 17, 5,000 symbols", model, x, ("scaling",))

    onward = 0.95 * np.eye(200) + 0.05 * np.eye(200, k=1)
    onward[-1, -1] = 1
    model = normal_model(onward, initial=np.eye(200)[0])
    yield Case("smooth", "left-to-right, K = 200, T = 4,000", model, draw(model, 4000), ("log",))
    yield standard("smooth", 3, 20)
    yield standard("log-likelihood", 4, 10**6)
    yield standard("Viterbi", 4, 10**6)
    yield standard("Viterbi", 64, 50_000)
    yield standard("5 EM iterations", 4, 200_000, ("scaling",))

    mixing = rng.normal(size=(8, 12, 12)) / 4
    emission = fb.Gaussian(rng.normal(size=(8, 12)), covariances=mixing @ mixing.mT + np.eye(12))
    model = fb.HMM(np.ones(8) / 8, sticky(8), emission)
    shape = "K = 8, 12 columns, full covariance, T = 100,000"
    yield Case("5 EM iterations", shape, model, draw(model, 100_000), ("scaling",))


def between_cases() -> Iterator[Case]:
    for size, length in (3, 700_000), (7, 400_000), (11, 300_000), (30, 100_000):
        yield standard("smooth", size, length)
    yield standard("smooth", 127, 30_000)
    yield standard("Viterbi", 13, 300_000)


def cliff_cases() -> Iterator[Case]:
    rng, length = np.random.default_rng(0), 500_000
    model = normal_model(sticky(4), spacing=40)
    yield Case("smooth", "states 40 sd apart, K = 4", model, draw(model, length), hard=True)

    model = normal_model(sticky(4))
    x = draw(model, length) + 1000 * (rng.random(length) < 0.001)
    yield Case("smooth", "far outliers, K = 4", model, x, ("log", "dynamax"), hard=True)  # scaling underflows

    for spacing in 1, 30:
        tiny = sticky(6) * np.where(
            np.eye(6) + np.roll(np.eye(6), 1, 1), 1, 10 ** rng.uniform(-320, -100, (6, 6))
        )
        model = normal_model(tiny / tiny.sum(axis=1, keepdims=True), spacing)
        yield Case(
            "smooth", f"near-zeros, K = 6, states {spacing} sd apart", model, draw(model, length), hard=True
        )

    for size, steps in (2, length), (4, length), (32, 50_000):
        periodic = rng.random((size, size)) * (np.add.outer(range(size), range(size)) % 2)
        model = normal_model(periodic / periodic.sum(axis=1, keepdims=True), 0.5)
        yield Case("smooth", f"periodic, K = {size}", model, draw(model, steps), hard=True)

    model, lengths = normal_model(sticky(4)), [20] * 2500 + [400_000] + [20] * 2500
    x = fb.Sequences.from_lengths(draw(model, length), lengths)
    yield Case("smooth", "one long among 5,000 short, K = 4", model, x, ("scaling",), hard=True)


GROUPS = {"Main": main_cases, "Shapes in between": between_cases, "Hard inputs": cliff_cases}
