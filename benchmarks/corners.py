"""A seeded grid of calls, each beside a plain Numba loop for its job. Both sides have one thread."""

import itertools
import sys
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from threadpoolctl import threadpool_limits

import fwdbwd as fb
from benchmarks import recursions
from benchmarks.timing import best_time, print_header, print_row
from fwdbwd.engine.threads import alone

Rng = np.random.Generator
Call = Callable[[], Any]
LOG_FACTORIALS = special.gammaln(np.arange(1, 2000))
KINDS = "matrix", "slow to forget", "logit", "rates", "jumps by distance", "each step's matrix", "potentials"
FAMILIES = {  # and their widths
    "Gaussian": (1, 8, 80),
    "Poisson": (1, 200),
    "Bernoulli": (3, 80),
    "symbols": (1,),
    "counts of a total": (2,),
    "gamma": (1,),
    "Poisson formula": (1,),
    "autoregression": (1,),
}
CALLS = "log_likelihood", "filter", "smooth", "viterbi", "sample_paths", "simulate", "stream"
SHAPES = "one long", "many short", "separate calls"
CELLS, SHORT, SEPARATE, CHUNK = 2_000_000, 60, 900, 1000
GROWN_SHARE = 3  # one cell in so many is also run at ten times its size


class Family(NamedTuple):
    emission: Any
    densities: Callable[[Any, Any], Any]  # of the observations and the covariate
    draw: Callable[[Any, Any, Rng], Any]  # given the path and the covariate


def family_of(name: str, size: int, width: int, rng: Rng) -> Family:
    levels, ones = np.arange(1.0, size + 1), np.ones(size)
    if name == "Gaussian":
        means = rng.normal(0, size / width, (size, width))
        variances = np.ones_like(means)
        return Family(
            fb.Gaussian(means, variances),
            lambda x, z: recursions.normal(x, means, variances),
            lambda path, z, rng: means[path] + rng.standard_normal((len(path), width)),
        )
    if name == "Poisson":
        rates = rng.gamma(3 * width, 1 / width, (size, width))
        slopes, totals = np.log(rates).T.copy(), rates.sum(axis=1)
        return Family(
            fb.Poisson(rates),
            lambda x, z: x @ slopes - totals + recursions.log_ways(x, LOG_FACTORIALS, False),
            lambda path, z, rng: rng.poisson(rates[path]),
        )
    if name == "Bernoulli":
        chances = rng.beta(width, 2 * width, (size, width))
        odds, bases = special.logit(chances).T.copy(), np.log1p(-chances).sum(axis=1)
        return Family(
            fb.Bernoulli(chances),
            lambda x, z: x @ odds + bases,
            lambda path, z, rng: (rng.random((len(path), width)) < chances[path]).astype(int),
        )
    if name == "symbols":
        probs = rng.dirichlet(np.ones(20), size)
        table, sums = np.log(probs).T.copy(), (probs.cumsum(axis=1) + np.arange(size)[:, None]).ravel()
        return Family(
            fb.Categorical(probs),
            lambda x, z: table.take(x[:, 0], axis=0),
            lambda path, z, rng: sums.searchsorted(path + rng.random(len(path))) % 20,
        )
    if name == "counts of a total":
        probs = rng.dirichlet(np.ones(width), size)
        logs = np.log(probs).T.copy()
        return Family(
            fb.Multinomial(probs, 30),
            lambda x, z: x @ logs + recursions.log_ways(x, LOG_FACTORIALS, True),
            lambda path, z, rng: rng.multinomial(rng.poisson(30, len(path)), probs[path]),
        )
    if name == "gamma":
        natural = np.array([2 * levels - 1, -ones])
        bases = -special.gammaln(2 * levels)
        return Family(
            fb.Gamma(2 * levels, ones),
            lambda x, z: np.hstack([np.log(x), x]) @ natural + bases,
            lambda path, z, rng: rng.gamma(2 * levels[path]),
        )
    if name == "Poisson formula":
        rows = np.c_[np.log(2 * levels), rng.normal(0, 0.2, size)]
        return Family(
            fb.Linked(fb.Poisson(ones), {"rates": ["z"]}, {"rates": rows}),
            lambda x, z: recursions.poisson_regression(x[:, 0], z, rows, LOG_FACTORIALS),
            lambda path, z, rng: rng.poisson(np.exp(rows[path, 0] + rows[path, 1] * z)),
        )
    terms = levels, rng.uniform(-0.5, 0.8, size), ones
    return Family(
        fb.Regression(*terms, lags=1),
        lambda x, z: recursions.autoregressive(x[:, 0], *terms),
        lambda path, z, rng: recursions.autoregression(path, rng.standard_normal(len(path)), *terms),
    )


class Kind(NamedTuple):
    transition: Any
    matrix_at: Any
    moves: Callable[[Any, bool], tuple[Any, ...]]  # from the table, and whether for Viterbi
    inputs: tuple[str, ...] = ()


def kind_of(name: str, size: int, n_rows: int, rng: Rng) -> Kind:
    def column(x: Any, name: str) -> Any:
        return np.asarray(x[name])

    leave = 5e-4 if name == "slow to forget" else 0.1
    matrix = (1 - leave) * np.eye(size) + leave * rng.dirichlet(np.ones(size), size)
    logs = np.log(matrix)
    if name == "logit":
        slopes = rng.normal(0, 0.5, (size, size))
        transition = fb.LogitTransition(logs, slopes, "z")
        return Kind(transition, recursions.logit, lambda x, _: (logs, slopes, column(x, "z")), ("z",))
    if name == "rates":
        rates = (matrix + matrix.T) * (1 - np.eye(size))
        values, vectors = np.linalg.eigh(rates - np.diag(rates.sum(axis=1)))
        parts = vectors, values, vectors.T.copy()
        return Kind(
            fb.Rates(rates, "t"),
            recursions.rates,
            lambda x, _: (*parts, np.diff(column(x, "t"), prepend=0)),
            ("t",),
        )
    if name == "jumps by distance":
        target = rng.dirichlet(np.full(size, 5))
        parts = 0.03, target, np.log(target)
        return Kind(
            fb.StayOrJump(0.03, target, "gap"), None, lambda x, _: (*parts, column(x, "gap")), ("gap",)
        )
    if name in KINDS[-2:]:
        shares = rng.uniform(0.5, 1, (n_rows - 1, 1, 1))
        matrices = shares * matrix + (1 - shares) / size
        each = np.log(matrices), matrices
        if name == "potentials":
            return Kind(each[0], recursions.listed, lambda x, best: (each[0] if best else np.exp(each[0]),))
        return Kind(matrices, recursions.listed, lambda x, best: (each[not best],))
    return Kind(matrix, recursions.constant, lambda x, best: (logs if best else matrix,))


class Cell(NamedTuple):
    call: str
    shape: str
    kind: str
    family: str
    width: int
    n_states: int
    is_frame: bool
    seed: int

    def __str__(self) -> str:
        family = "log-evidence" if self.kind == "potentials" else f"{self.family} × {self.width}"
        form = "frame" if self.is_frame else "arrays"
        return f"{self.call}, {self.shape}; {self.kind}, K = {self.n_states}; {family}, {form}"

    @property
    def is_possible(self) -> bool:
        if self.kind in KINDS[-2:]:  # their matrices are for one sequence
            is_live = self.call in ("simulate", "stream")
            return self.shape != "many short" and not (is_live or (self.is_frame and self.kind == KINDS[-1]))
        is_bank = (self.call, self.shape) == ("stream", "many short")
        looks_back = self.kind == "rates" or self.family == "autoregression"
        return not (is_bank and looks_back) and (self.call, self.shape) != ("simulate", "many short")


def cells(seed: int, count: int) -> Iterator[Cell]:
    """Calls, shapes and kinds come round in turn; the rest is drawn."""
    rng = np.random.default_rng(seed)

    def drawn() -> Iterator[Cell]:
        for number in itertools.count():
            call, shape = CALLS[number % len(CALLS)], SHAPES[number % len(SHAPES)]
            kind = KINDS[(number + number // 21) % len(KINDS)]
            family = str(rng.choice(list(FAMILIES)))
            sizes = {"jumps by distance": (3, 6, 60), "matrix": (2, 4, 10, 40), "slow to forget": (2, 4, 20)}
            size, width = int(rng.choice(sizes.get(kind, (2, 3, 5, 10)))), int(rng.choice(FAMILIES[family]))
            yield Cell(call, shape, kind, family, width, size, rng.random() < 0.4, int(rng.integers(1 << 30)))

    return itertools.islice((cell for cell in drawn() if cell.is_possible), count)


class Job:
    """Both sides of a cell. scale: of its number of rows."""

    def __init__(self, cell: Cell, scale: float = 1) -> None:
        rng, size = np.random.default_rng(cell.seed), cell.n_states
        per_row = 4 + size + cell.width / 2 + size**2 / (2 if cell.kind in KINDS[2:4] + KINDS[5:] else 20)
        self.cell, self._rng = cell, rng
        self.n_rows = n_rows = SEPARATE if cell.shape == "separate calls" else int(scale * CELLS / per_row)
        self._kind = kind = kind_of(cell.kind, size, n_rows, rng)
        self._family = family = family_of(cell.family, size, cell.width, rng)
        self._loops, self._initial = recursions.loops(kind.matrix_at), np.full(size, 1 / size)
        gaps = rng.exponential(1, n_rows)
        inputs = {"z": rng.normal(size=n_rows), "t": gaps.cumsum(), "gap": gaps}
        path = self._path(inputs)
        y = family.draw(path, inputs["z"], rng).reshape(n_rows, -1)
        self._names = [f"y{d}" for d in range(cell.width)]
        self._inputs = {name: inputs[name] for name in kind.inputs + ("z",) * ("formula" in cell.family)}
        self._offsets = np.array([0, n_rows])
        if cell.shape == "many short" and cell.call != "stream":
            self._offsets = np.unique([0, *rng.integers(n_rows, size=n_rows // SHORT), n_rows])
        self.x = self._table(y)
        if cell.kind == "potentials":
            self.x = family.densities(y, inputs["z"])
        else:
            names = self._names if cell.is_frame or (self._inputs and cell.width == 1) else None
            self._hmm = fb.HMM(self._initial, kind.transition, family.emission, columns=names)

    def _path(self, inputs: Any) -> Any:
        return self._loops.walk(self._initial, self._kind.moves(inputs, False), self.n_rows)

    def _table(self, y: Any) -> Any:
        if self.cell.is_frame:
            frame = pd.DataFrame(dict(zip(self._names, y.T, strict=True)) | self._inputs)
            lengths = np.diff(self._offsets)
            return frame.assign(id=np.arange(len(lengths)).repeat(lengths)) if len(lengths) > 1 else frame
        y = y[:, 0] if self.cell.width == 1 else y
        return {"y0": y} | self._inputs if self._inputs else y

    def _densities(self, x: Any) -> Any:
        if self.cell.kind == "potentials":
            return x.copy()
        if self.cell.is_frame:
            y = (x[self._names] if self.cell.width > 1 else x["y0"]).to_numpy()
        else:
            y = x["y0"] if self._inputs else x
        z = np.asarray(x["z"]) if "z" in self._inputs else None
        return self._family.densities(y.reshape(len(y), -1), z)

    def _parts(self) -> list[Any]:
        """What a stream gets at each update: a row, a chunk, or a row for each stream of a bank."""
        size, count = (1, 200) if self.cell.shape == "separate calls" else (CHUNK, self.n_rows // CHUNK)
        rows = [slice(number * size, (number + 1) * size) for number in range(count)]
        if isinstance(self.x, dict):
            return [{name: cells[own] for name, cells in self.x.items()} for own in rows]
        return [self.x[own] for own in rows]

    def ours(self) -> Call:
        cell, x = self.cell, self.x
        if cell.call == "simulate":
            covariates = (pd.DataFrame if cell.is_frame else dict)(self._inputs) if self._inputs else None
            return lambda: self._hmm.simulate(self.n_rows, self._rng, covariates=covariates)
        if cell.call == "stream":
            parts = self._parts()

            def through() -> Any:
                live = self._hmm.streams(CHUNK) if cell.shape == "many short" else self._hmm.stream()
                return [live.update(part) for part in parts][-1]

            return through

        def call() -> Any:
            data, options = x, {"seed": self._rng} if cell.call == "sample_paths" else {}
            if cell.shape == "many short" and cell.is_frame:
                data = fb.Sequences.from_frame(x, by="id")
            elif cell.shape == "many short":
                data = fb.Sequences.from_lengths(x, np.diff(self._offsets))
            is_lattice = cell.kind == "potentials"
            model = (
                fb.Chain.from_log_potentials(np.log(self._initial), self._kind.transition)
                if is_lattice
                else self._hmm
            )
            found = getattr(model, cell.call)(data, **options)
            return found.path if cell.call == "viterbi" else getattr(found, "probs", found)

        return call

    def theirs(self) -> Call:
        cell, x, loops, moves = self.cell, self.x, self._loops, self._kind.moves
        if cell.call == "simulate":
            return lambda: self._family.draw(self._path(self._inputs), self._inputs.get("z"), self._rng)
        if cell.call == "stream":
            parts, stride = self._parts(), int(cell.shape == "many short")

            def through() -> Any:
                probs = np.tile(self._initial, (CHUNK if stride else 1, 1))
                for part in parts:
                    probs = loops.carry_on(probs, moves(part, False), self._densities(part), 0, stride)
                return probs

            return through
        loop, is_best = getattr(loops, cell.call), cell.call == "viterbi"
        initial = np.log(self._initial) if is_best else self._initial

        def call() -> Any:
            offsets = self._offsets
            if cell.shape == "many short" and cell.is_frame:
                offsets = np.flatnonzero(np.diff(x["id"].to_numpy(), prepend=-1, append=-1))
            logs = self._densities(x)
            if cell.family == "autoregression" and cell.kind != "potentials":
                logs[offsets[:-1]] = 0
            return loop(initial, moves(x, is_best), logs, offsets)

        return call


def _agree(cell: Cell, ours: Any, theirs: Any) -> bool:
    if cell.call == "viterbi":
        return bool(np.mean(ours == theirs) > 0.99)  # counts have ties
    if cell.call == "log_likelihood":
        return bool(np.isclose(np.sum(ours), theirs, rtol=1e-9))
    return cell.call not in ("filter", "smooth") or np.allclose(ours, theirs, atol=1e-7)


def timed(cell: Cell, scale: float = 1) -> tuple[float, float]:
    """Our seconds and the loop's."""
    job = Job(cell, scale)
    with alone(), threadpool_limits(1):
        (ours, answer), (theirs, other) = best_time(job.ours(), 0.1), best_time(job.theirs(), 0.1)
    if not _agree(cell, answer, other):
        raise AssertionError(f"the loop disagrees on {cell}")
    return ours, theirs


def growth(cell: Cell) -> tuple[float, float]:
    """Of our time and of our peak memory, from the cell's size to ten times that."""
    found = []
    for scale in 1, 10:
        call = Job(cell, scale).ours()
        with alone():
            seconds = best_time(call, 0.1)[0]
            tracemalloc.start()
            call()
            found.append((seconds, tracemalloc.get_traced_memory()[1]))
            tracemalloc.stop()
    return found[1][0] / found[0][0], found[1][1] / found[0][1]


def summary(values: Any, worst: Callable[..., float] = min) -> str:
    """The geometric mean, and the worst."""
    return f"{np.exp(np.log(values).mean()):.2g}× ({worst(values):.2g})" if len(values) else ""


def main(seed: int = 100, count: int = 147) -> None:
    ratios = {cell: np.divide(*timed(cell)[::-1]) for cell in cells(seed, count)}
    print_header("our speed over the loop's: geometric mean (least)", *SHAPES)

    for call in (*CALLS, "all"):
        own = [
            [ratio for cell, ratio in ratios.items() if cell.shape == shape and call in (cell.call, "all")]
            for shape in SHAPES
        ]
        print_row(call, *map(summary, own))
    n_slower = sum(ratio < 1 for ratio in ratios.values())
    print(f"\nAll {count} cells: {summary([*ratios.values()])}; {n_slower} are under 1×.")
    long_cells = [cell for cell in ratios if cell.shape != "separate calls"][::GROWN_SHARE]
    times, memories = np.array([growth(cell) for cell in long_cells]).T
    print(f"With ten times the rows, time grows {summary(times, max)} and memory {summary(memories, max)}.")
    print_header("the worst cells", "ratio")
    for cell in sorted(ratios, key=ratios.__getitem__)[:8]:
        print_row(cell, f"{ratios[cell]:.2g}×")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
