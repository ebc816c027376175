"""Refusing the fits in continuous time whose exact times cannot mean what they were meant to."""

from functools import partial

import numpy as np

from fwdbwd.data.design import design_matrix
from fwdbwd.data.sequences import Sequences
from fwdbwd.data.times import Flag, Seen
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.inference.core import Core
from fwdbwd.learning import sampling
from fwdbwd.learning.corpus import Corpus
from fwdbwd.transitions.continuous import ContinuousTime

_CHECKED_ROWS = 1 << 12
_MOST_MOVES = 1e5  # in a usual interval


def require_exact_rows_to_show(model: Core, sample: Sequences) -> None:
    if Seen() in model.transition.inputs and not model.emission.state_names:
        raise FwdbwdError('exact="all" is for states that are seen, and needs the emission Observed')
    entry = model.dynamics.entry
    if entry is None:
        return
    if not entry.states:
        raise FwdbwdError(f'exact="absorbing" needs a state that {argument("allowed")} leaves no way out of')
    possible = model.dynamics.evidence_of(sample.values) > -np.inf
    entered = possible[:, entry.states].any(axis=1)
    if (entered & np.delete(possible, entry.states, axis=1).any(axis=1)).all():
        raise FwdbwdError(
            'exact="absorbing" needs observations that tell an absorbing state from the others: give it '
            f"Exactly(code), or zeros in {argument('fixed')}; or give exact= a column that marks the entries"
        )


def _most_moves(rates: ContinuousTime, survey: sampling.Survey) -> float:
    values = survey.sample.values
    lengths = design_matrix(values, rates.inputs[:1], len(values))
    inputs = design_matrix(values, rates.stationary_inputs, len(values))
    known = inputs[np.isfinite(inputs).all(axis=1)]
    return float(np.median(rates.generators(known).max(axis=(1, 2))) * np.nansum(lengths) / len(lengths))


def require_a_peak(model: Core, corpus: Corpus) -> None:
    """A marked move may follow any number of unseen ones.

    Round a cycle, ever faster rates then fit ever better.
    """
    rates = model.transition
    if not (isinstance(rates, ContinuousTime) and isinstance(rates.inputs[-1], Flag)):
        return
    if corpus.inspect(sampling.Request(_CHECKED_ROWS), partial(_most_moves, rates)) > _MOST_MOVES:
        raise FwdbwdError(
            "the likelihood has no peak, as the marked moves are ever likelier at ever faster "
            "rates; if no move "
            'went unseen, say exact="all", and otherwise mark only the moves that cannot be undone'
        )
