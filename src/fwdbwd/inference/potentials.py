"""Padded batches under log-potentials that need not be normalised, for PyTorch and JAX."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import Any

import numpy as np

from fwdbwd.engine import jobs
from fwdbwd.engine.scratch import padded_width, scratch
from fwdbwd.engine.threads import in_groups
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.inference import precision
from fwdbwd.inference.lattice import Lattice
from fwdbwd.inference.results import Path
from fwdbwd.kernels import covariances, lattices
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.potentials import RULE

Shape = Sequence[int]
IMPOSSIBLE = "the evidence is impossible: every path to it has -inf"
_LONG = 1 << 13  # steps, from which one sequence is better off cut into lanes and pieces


class Wanted(IntEnum):
    """How much of a pass. Each includes those before it."""

    SCORES = 0
    MARGINALS = 1
    MOVES = 2


def full_shapes(
    initial: Shape, transition: Shape, evidence: Shape, final: Shape, lengths: Shape
) -> tuple[tuple[int, ...], ...]:
    """Check the shapes, and give those of the initial, the transition and the final with all their axes."""
    if len(evidence) != 3 or evidence[2] == 0:
        reason = "with sequences, then steps, then states"
        checks.wrong_shape("log_evidence", tuple(evidence), "(B, T, K)", reason)
    n_items, n_steps, size = evidence
    if len(lengths) != 1 or lengths[0] != n_items:
        checks.wrong_shape("lengths", tuple(lengths), (n_items,), "to match log_evidence")

    def vector(name: str, given: Shape) -> tuple[int, ...]:
        shape = (1, *given) if len(given) == 1 else tuple(given)
        if len(shape) != 2 or shape[1] != size or not (shape[0] == 1 or shape[0] == n_items):
            checks.wrong_shape(name, tuple(given), f"({size},) or {n_items, size}", "to match log_evidence")
        return shape

    items = tuple(transition[:-2]) + (1,) * (4 - len(transition))
    fits = len(items) == 2 and (items[0] == 1 or items[0] == n_items)
    fits = fits and (items[1] == 1 or items[1] == n_steps - 1 or items[1] == n_steps == 0)
    if not fits or len(transition) < 2 or transition[-1] != size or transition[-2] != size:
        n_moves = max(n_steps - 1, 0)
        wanted = f"{size, size}, {n_items, size, size} or {n_items, n_moves, size, size}"
        checks.wrong_shape("log_transition", tuple(transition), wanted, "to match log_evidence")
    return vector("log_initial", initial), (*items, size, size), vector("log_final", final)


def checked_lengths(name: str, lengths: Any, most: int) -> Path:
    if lengths.size and lengths.dtype.kind not in "iu":
        raise FwdbwdError(f"{name} must be integers; got {lengths.dtype}")
    checks.require(name, lengths, (lengths >= 0) & (lengths <= most), f"from 0 to {most}")
    return np.array(lengths, np.intp)


def for_kernel(array: Any, dtype: Any) -> Any:
    """Contiguous and read-only, so that each float type is compiled once."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def _less_largest(potentials: Any) -> tuple[Floats, float]:
    """Each entry of the first axis less its largest, and the sum of those."""
    largest = potentials.max(axis=tuple(range(1, potentials.ndim)), keepdims=True).astype(np.float64)
    largest[~np.isfinite(largest)] = 0
    return potentials - largest, float(largest.sum())


@contextmanager
def _in_sequence(number: int) -> Iterator[None]:
    try:
        yield
    except StepError as error:
        raise StepError(error.problem, error.step, number) from None


class Batch:
    """The arrays have the shapes of lattices.Items. A sequence's steps beyond its length are never read."""

    def __init__(self, initial: Any, transition: Any, evidence: Any, final: Any, lengths: Any) -> None:
        self._n_items, self._n_steps, self._size = evidence.shape
        self._dtype = np.result_type(initial, transition, evidence, final)
        arrays = (for_kernel(array, self._dtype) for array in (initial, transition, evidence, final))
        self._items = lattices.Items(*arrays, checked_lengths("lengths", lengths, self._n_steps))  # type: ignore[call-arg]
        self._is_constant = transition.shape[1] == 1

    def _work(self, n_steps: int, looks_back: bool) -> lattices.Work:
        size = self._size
        width = padded_width(size)
        n_own = max(n_steps, 1) if looks_back and not self._is_constant else 1
        rows = scratch("lattice rows", (lattices.N_ROWS + 3 * n_steps, width))
        steps = rows[lattices.N_ROWS :].reshape(3, n_steps, width)
        matrices = scratch("lattice matrices", (3 + n_own, size, width))
        return lattices.Work(
            rows=rows[: lattices.N_ROWS],
            logs=steps[0],
            sources=steps[1],
            totals=steps[2],
            is_common=scratch("lattice marks", (n_steps,), np.int32),
            matrix=matrices[0],
            counts=matrices[1],
            weights=matrices[2:],
        )

    def _run(self, kernel: Callable[..., None], lengths: Any, looks_back: bool, *outputs: Any) -> None:
        items = self._items._replace(lengths=lengths)
        longest = int(lengths.max(initial=0))

        def work(first: int, last: int) -> None:
            kernel(items, first, last, self._work(longest, looks_back), *outputs)

        in_groups(work, lengths * (self._size + 8) ** 2)

    def _zeros(self, wanted: Wanted) -> tuple[Any, Any]:
        """For the marginals and the moves. What is not wanted has no steps."""
        n_steps = self._n_steps if wanted >= Wanted.MARGINALS else 0
        n_matrices = self._items.transition.shape[1] if wanted >= Wanted.MOVES else 0
        shape = self._n_items, n_matrices, self._size, self._size
        checks.fits_in_memory(
            "the expected moves of each sequence",
            self._dtype.itemsize * self._n_items * n_matrices * self._size**2,
            "use smaller batches",
        )
        return np.zeros((self._n_items, n_steps, self._size), self._dtype), np.zeros(shape, self._dtype)

    def _alone(self, b: int, shifts_evidence: bool = True) -> tuple[Lattice, Any, float]:
        """One sequence that has steps, as a model and its data; and what their scores leave out."""
        items = self._items
        length = items.lengths[b]
        initial, matrices, final = (
            array[min(b, len(array) - 1)] for array in (items.initial, items.transition, items.final)
        )
        matrices = matrices[: length - 1] if length > 1 else np.zeros((1, self._size, self._size))
        initial, start_shift = _less_largest(initial[None])
        matrices, move_shift = _less_largest(matrices)
        final, end_shift = _less_largest(final[None])
        evidence = items.evidence[b, :length]
        evidence, shift = _less_largest(evidence) if shifts_evidence else (evidence, 0.0)
        shift += start_shift + move_shift * (length - 1 if self._is_constant else 1) + end_shift
        return Lattice(initial[0], matrices[0] if len(matrices) == 1 else matrices, final[0]), evidence, shift

    def _refuse_unsound(self, b: int, step: int) -> None:
        items = self._items
        for name, array in ("log_initial", items.initial), ("log_final", items.final):
            own = array[0] if len(array) == 1 else array
            checks.require(name, own, own < np.inf, RULE)
        matrices = items.transition
        if self._is_constant:
            own = matrices[0, 0] if len(matrices) == 1 else matrices[:, 0]
            checks.require("log_transition", own, own < np.inf, RULE)
        with _in_sequence(b):
            row = items.evidence[b, step]
            if not (row < np.inf).all():
                raise StepError(f"log_evidence holds {row[(row < np.inf).argmin()]}; it must be {RULE}", step)
            if not self._is_constant and step < items.lengths[b] - 1:
                own = matrices[min(b, len(matrices) - 1), step].ravel()
                if not (own < np.inf).all():
                    raise StepError(
                        f"log_transition holds {own[(own < np.inf).argmin()]}; it must be {RULE}", step
                    )
            raise StepError("the potentials add up to more than a float can hold", step)

    def _check(
        self, scores: Floats, failures: Path, looks_back: bool, strict: bool, decodes: bool = False
    ) -> None:
        """strict: whether a sequence that is impossible is refused too."""
        for b in np.flatnonzero(failures != lattices.NO_STEP).tolist():
            if scores[b] == np.inf or (scores[b] == -np.inf and not (decodes or self._is_sound(b))):
                scores[b] = np.nan
            if scores[b] == -np.inf and strict:
                raise StepError(IMPOSSIBLE, failures[b], b)
            if scores[b] > -np.inf and looks_back:
                raise StepError(precision.LOST, failures[b], b)

    def _is_sound(self, b: int) -> bool:
        """The kernel reads no further than a step that is impossible."""
        *arrays, lengths = self._items
        initial, matrices, evidence, final = (array[min(b, len(array) - 1)] for array in arrays)
        read = initial, matrices[: max(lengths[b] - 1, 0)], evidence[: lengths[b]], final
        return all((each < np.inf).all() for each in read)

    def _spread_nan(self, is_spoilt: Any, probs: Any, moves: Any) -> None:
        """Fill what these sequences have of the marginals and the moves."""
        for b in np.flatnonzero(is_spoilt).tolist():
            length = self._items.lengths[b]
            probs[b, :length] = moves[b, : max(length - 1, 0)] = np.nan

    def _on_the_engine(self, b: int, probs: Any, moves: Any) -> float | None:
        """A long sequence's score. None, with nothing written, leaves anything unusual to the kernel."""
        out = probs[: self._items.lengths[b]]
        job = jobs.CountLinks(out) if len(moves) else jobs.Smooth(self._size, out) if len(out) else jobs.Job()
        with suppress(FwdbwdError):
            lattice, evidence, shift = self._alone(b, shifts_evidence=False)
            found = lattice.core.solve(lattice.core.read(evidence), job)
            if abs(found.log_likelihoods[0]) < precision.HUGE:
                if len(moves):
                    moves[0] = lattice.core.transition.graph.scatter(found.total)
                return float(found.log_likelihoods[0] + shift)
        out[:] = 0
        return None

    def expectations(
        self, wanted: Wanted, strict: bool = False, spreads_nan: bool = False
    ) -> tuple[Floats, Any, Any]:
        """The log-likelihoods (B,), the marginals (B, T, K), and the expected moves (B, 1 or T - 1, K, K).

        An impossible sequence has no marginals and no moves. If strict, it is refused.
        One with NaN or +inf scores NaN, and has none either, or NaN for them.
        """
        lengths = self._items.lengths
        scores = np.empty(self._n_items)
        failures = np.empty(self._n_items, np.intp)
        probs, moves = self._zeros(wanted)
        of_long = {}
        if self._is_constant and self._n_steps >= _LONG:
            lengths = lengths.copy()
            for b in np.flatnonzero(lengths >= _LONG).tolist():
                if (score := self._on_the_engine(b, probs[b], moves[b])) is not None:
                    of_long[b] = score
                    lengths[b] = 0
        looks_back = wanted > Wanted.SCORES
        self._run(lattices.expectations, lengths, looks_back, scores, failures, probs, moves)
        for b, score in of_long.items():
            scores[b] = score
        self._check(scores, failures, looks_back, strict)
        if spreads_nan:
            self._spread_nan(np.isnan(scores), probs, moves)
        return scores, probs, moves

    def covariances(self, by_step: Any, by_move: Any, wanted: Wanted) -> tuple[Any, Any]:
        """How the marginals and the moves change, if the evidence and the transition change by these.

        by_move may have no steps, and then counts as 0.
        """
        direction = covariances.Direction(for_kernel(by_step, self._dtype), for_kernel(by_move, self._dtype))
        probs, moves = self._zeros(wanted)

        def kernel(items: lattices.Items, first: int, last: int, work: lattices.Work) -> None:
            n_steps, width = work.logs.shape
            rows = scratch("tangents", (covariances.N_ROWS + n_steps + self._size, width))
            tangents = covariances.Tangents(*np.split(rows, [covariances.N_ROWS, -self._size]))
            covariances.covariances(items, first, last, work, direction, tangents, probs, moves)

        self._run(kernel, self._items.lengths, True)
        if not all(each.max(initial=0) < np.inf for each in self._items[:4]):
            is_moved = by_step.any(axis=(1, 2)) | by_move.any(axis=(1, 2, 3))
            self._spread_nan(np.isnan(self.expectations(Wanted.SCORES)[0]) & is_moved, probs, moves)
        return probs, moves

    def _no_paths(self, n: int) -> Path:
        shape = self._n_items, n, self._n_steps
        checks.fits_in_memory(f"keeping {n:,} paths", 8.0 * np.prod(shape, dtype=float), "ask for fewer")
        return np.full(shape, -1, np.int64)

    def viterbi(self, n: int) -> tuple[Path, Floats]:
        """The n best paths, (B, n, T) with -1 in the padding, and their scores.

        Those that lack score -inf.
        """
        paths = self._no_paths(n)
        scores = np.full((self._n_items, n), -np.inf)
        best = np.full((self._n_items, self._n_steps), -1, np.int64)
        best_scores = np.empty(self._n_items)
        failures = np.empty(self._n_items, np.intp)
        self._run(lattices.viterbi, self._items.lengths, False, best_scores, failures, best)
        for b in np.flatnonzero(~(best_scores < np.inf))[:1].tolist():
            self._refuse_unsound(b, failures[b])
        self._check(best_scores, failures, looks_back=True, strict=True, decodes=True)
        paths[:, 0] = best
        scores[:, 0] = best_scores
        if n > 1:
            for b in np.flatnonzero(self._items.lengths).tolist():
                lattice, evidence, shift = self._alone(b)
                for rank, found in enumerate(lattice.best_paths(evidence, n)):
                    paths[b, rank, : len(evidence)] = found.path
                    scores[b, rank] = found.log_prob + shift
        return paths, scores

    def sample_paths(self, seeds: Any, n: int) -> Path:
        """(B, n, T), with a seed for each sequence."""
        paths = self._no_paths(n)
        self.viterbi(1)  # which refuses what cannot be drawn from
        for b in np.flatnonzero(self._items.lengths).tolist():
            lattice, evidence, _ = self._alone(b)
            with _in_sequence(b):
                paths[b, :, : len(evidence)] = lattice.sample_paths(
                    evidence, n, int(seeds[min(b, len(seeds) - 1)])
                )
        return paths
