"""Fitting to sequences whose states are known, at every step or at some."""

from dataclasses import replace
from typing import Any

import numpy as np

from fwdbwd.data.sequences import Data
from fwdbwd.data.values import Coded, as_array
from fwdbwd.emissions.alphabet import factorise
from fwdbwd.emissions.base import Recipe
from fwdbwd.emissions.categorical import UNKNOWN, Categorical
from fwdbwd.emissions.custom import unwrapped
from fwdbwd.emissions.independent import Independent
from fwdbwd.emissions.recipes import as_recipe
from fwdbwd.engine.problem import Evidence
from fwdbwd.errors import FwdbwdError
from fwdbwd.learning import fitting
from fwdbwd.learning.corpus import LocalCorpus
from fwdbwd.learning.direct import start_run
from fwdbwd.learning.from_nothing import template_for
from fwdbwd.learning.m_step import MaximumLikelihood
from fwdbwd.learning.progress import watching
from fwdbwd.learning.result import Fit, report
from fwdbwd.model import HMM
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_START_ROWS_PER_STATE = 2000


class _LabelledEvidence(Evidence):
    def __init__(self, evidence: Evidence, labels: Coded) -> None:
        self._evidence, self._labels = evidence, labels.codes

    def rows(self, start: int, stop: int) -> Floats:
        rows, labels = self._evidence.rows(start, stop), self._labels[start:stop, None]
        return np.where((labels < 0) | (labels == np.arange(rows.shape[1])), rows, -np.inf)


class _LabelledCorpus(LocalCorpus):
    """A label rules out the other states, so EM counts where it can and infers where it must."""

    def __init__(self, data: Data, labels: Coded) -> None:
        super().__init__(data)
        self._labels = labels

    def _evidence(self, hmm: HMM) -> Evidence:
        return _LabelledEvidence(super()._evidence(hmm), self._labels)


def _with_unknown(recipe: Recipe) -> Recipe:
    if recipe.family is Independent:
        parts = recipe.options["parts"].items()
        return Independent.using(parts={name: _with_unknown(as_recipe(part)) for name, part in parts})
    return (
        Categorical.using(**{"unknown": UNKNOWN} | recipe.options) if recipe.family is Categorical else recipe
    )


def fit_supervised(
    x: Any,
    states: Any,
    emission: Any = Categorical,
    *,
    pseudocount: float = 0.1,
    unknown: bool = True,
    seed: Any = 0,
    max_iter: int = fitting.MAX_ITER,
    tol: float | None = fitting.TOL,
) -> Fit:
    """A model whose states are the distinct labels, sorted. states: a label per step; None where unknown.

    pseudocount: added to each count, so that nothing unseen is impossible.
    unknown: whether a Categorical gets a class for symbols not in x, estimated from those seen once.
    """
    recipe = _with_unknown(fitting.recipe_for(emission)) if unknown else fitting.recipe_for(emission)
    data, limits = fitting.data_for(recipe, x), fitting.checked_limits(max_iter, tol)
    labels = factorise(data.matching("states", states, by_frame_row=True))
    if not labels.symbols:
        raise FwdbwdError("states holds no label; to learn without labels, use fit")
    size, known = len(labels.symbols), np.flatnonzero(labels.codes >= 0)
    checks.fits_in_memory(
        f"a model with a state for each of the {size} labels", 16 * 8 * size**2, "check states"
    )
    survey = LocalCorpus(data).inspect(
        fitting.SAMPLE_ROWS, fitting.witnesses_for(recipe), lambda found: found
    )
    model = template_for(survey, recipe, size, labels.symbols)
    data = LocalCorpus(data).suited_to(model._family).data
    values = as_array(data.values) if isinstance(data.values, str) else data.values[: len(labels)]

    # The labelled steps alone give the emission a start, and say how common unknown symbols are.
    counts = _LabelledCorpus(Data(values[known]), labels[known]).expect(model, True)
    smoothing = MaximumLikelihood(model, (), pseudocount, counts.emission)
    rows = np.concatenate(
        [np.flatnonzero(labels.codes == state)[:_START_ROWS_PER_STATE] for state in range(size)]
    )
    started = model._family.started(values[rows], np.eye(size)[labels.codes[rows]], checks.generator(seed))
    model = model.replace(emission=unwrapped(started))

    with watching("EM", limits[0]) as on_step:
        run = start_run(_LabelledCorpus(data, labels), smoothing, model).advance(*limits, on_step)
    fit = report(run, smoothing, survey.n_observed)
    return replace(fit, log_likelihood=float(np.sum(run.model.log_likelihood(data))))
