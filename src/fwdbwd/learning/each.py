"""A model of its own for each sequence."""

from typing import Unpack

import numpy as np

from fwdbwd.data.reading import read
from fwdbwd.data.sequences import Data, OneSequence, Sequences, as_sequences
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.engine.threads import alone, in_order
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.learning.arguments import Families, SelectOptions, wanted_by
from fwdbwd.learning.fitting import fit
from fwdbwd.learning.progress import progress, unseen
from fwdbwd.learning.result import Fit
from fwdbwd.support import checks

_STARTS = 4  # beside those at random; more follow where they disagree
_SHORT_ROWS = 1 << 14


def read_for_many(call: str, x: Data, emission: Families, options: SelectOptions) -> Sequences:
    if options.get("checkpoint") is not None:
        raise FwdbwdError(f"{call} takes no checkpoint, as a file holds one fit")
    return read(x, wanted_by(emission, options))


def fit_each(
    sequences: Sequences | list[OneSequence],
    n_states: int,
    emission: Families = Gaussian,
    **options: Unpack[SelectOptions],
) -> list[Fit]:
    """Fit a separate model to each of several sequences.

    To fit one model to all of them, pass a `Sequences` to `fit`.

    Args:
        sequences: A `Sequences`, or a list of sequences.
        n_states: K, the number of states of each model.
        emission: The family of the observations, as for `fit`.
        **options: Passed to `fit`, except `checkpoint`. Here `n_starts` is 4 by default.

    Returns:
        A list with a `Fit` for each sequence, in their order.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> traces = [rng.normal(np.repeat([10, high], 50)) for high in (15, 20)]
        >>> [fit.model.emission.means.round().tolist() for fit in fb.fit_each(traces, 2)]
        [[10.0, 15.0], [10.0, 20.0]]
    """
    data = read_for_many(
        "fit_each", sequences if isinstance(sequences, Sequences) else Sequences(sequences), emission, options
    )
    options.setdefault("n_starts", _STARTS)
    seed = options.pop("seed", 0)
    seeds = seed.spawn(len(data)) if isinstance(seed, np.random.Generator) else [seed] * len(data)
    fits: list[Fit] = []

    def fit_one(index: int) -> Fit:
        try:
            return fit(
                as_sequences(data.one(index).values), n_states, emission, **options | {"seed": seeds[index]}
            )
        except StepError as error:
            raise data.error_at(data.offsets[index] + error.step, error.problem) from None
        except FwdbwdError as error:
            name = data.origin.names[index] if data.origin and data.origin.names else index
            raise FwdbwdError(f"sequence {checks.show(name)}: {error}") from None

    def fit_beside_others(index: int) -> Fit:
        with alone(), unseen():
            return fit_one(index)

    with progress("fitting each sequence", len(data)) as step:

        def collect(index: int, found: Fit) -> None:
            fits.append(found)
            step(f"{index + 1} of {len(data)}")

        if data.lengths.max(initial=0) <= _SHORT_ROWS:
            in_order(fit_beside_others, range(len(data)), collect)
        else:  # each fit uses all the cores, and reports as it goes
            for index in range(len(data)):
                collect(index, fit_one(index))
    return fits
