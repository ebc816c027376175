"""The formulas among the arguments of a fit, which become terms once they have seen the data."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.design import Inputs, Term, coding_of, design_matrix, is_formula, require_covariates
from fwdbwd.data.lags import Grouping, column_behind
from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import as_array, missing_rows
from fwdbwd.emissions import recipes
from fwdbwd.emissions.linked import Linked
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning import sampling
from fwdbwd.learning.corpus import Corpus, LocalCorpus
from fwdbwd.parameters.domains import Simplex
from fwdbwd.parameters.naming import Fixed
from fwdbwd.parameters.part import Recipe, as_tree, parts_of
from fwdbwd.support import checks

_LEARNT_ROWS = 1 << 20
_FORMULA_OPTIONS = "covariates", "formula"
Convert = Callable[[str, str], Inputs]
"""From a field of Kinds, and a formula there, to its inputs."""


class Kinds(NamedTuple):
    """What a fit was asked for. A start with covariates is a Recipe."""

    emission: Recipe[Any]
    transition: Recipe[Any] | None
    initial: Any

    def converted(self, convert: Convert) -> "Kinds":
        emission, transition, initial = (
            _converted(kind, partial(convert, role)) if isinstance(kind, Recipe) else kind
            for role, kind in self._asdict().items()
        )
        return Kinds(emission, transition, initial)

    def formulas(self) -> list[tuple[str, str]]:
        """Each with its role, which is the field that it is in."""
        found: list[tuple[str, str]] = []

        def note(role: str, text: str) -> Inputs:
            found.append((role, text))
            return ()

        self.converted(note)
        return list(dict.fromkeys(found))

    def groups(self) -> tuple[Any, ...]:
        """The columns of random effects, and any that clusters go by."""
        own = (name for _, text in self.formulas() for name in _groupings(text))
        return (*own, *filter(None, [self._clustered_by]))

    @property
    def _clustered_by(self) -> Any:
        return self.initial.options.get("by") if isinstance(self.initial, Recipe) else None

    def factors(self) -> set[Any]:
        """The columns that the formulas say are levels."""
        return {column for _, text in self.formulas() for column in _factors(text)} | set(self.groups())

    def with_sources(self) -> "Kinds":
        """Each formula as the columns and lags that it reads, which is all that reading the data needs."""
        return self.converted(lambda _, text: _sources(text))

    def with_terms(
        self, corpus: Corpus, earlier: Core | None = None, n_channels: Mapping[str, int] = {}
    ) -> "Kinds":
        """earlier: the model that the fit carries on from, whose formulas keep their knots and levels.

        n_channels: that each formula needs for its subjects' effects, if that is more than 1.
        """
        texts = [text for _, text in self.formulas()]
        if not texts:
            return self
        request = sampling.Request(_LEARNT_ROWS, essential_rows=partial(_telling_rows, texts))
        learn = partial(
            self._terms,
            _subject([name for name in self.groups() if self._clustered_by in (None, name)], corpus),
            n_channels,
        )
        terms = corpus.inspect(request, learn) | (_terms_of(earlier) if earlier else {})
        return self.converted(lambda *key: terms[key])

    def _idle_rows(self, role: str, survey: sampling.Survey) -> NDArray[np.bool]:
        """Those of the sample whose covariates count for nothing in this role."""
        values = survey.sample.values
        rows = np.arange(len(values)) if survey.rows is None else survey.rows
        if role == "transition" and self.transition:
            start = self.initial.options.get("initial") if isinstance(self.initial, Recipe) else self.initial
            idle = self.transition.family.idle_rows(survey.layout, str(start) == "stationary")
            return np.pad(np.isin(rows, idle), (0, len(values) - len(rows)))
        if not survey.whole:  # a level may be in use in the rows that the sample lacks
            return np.zeros(len(values), bool)
        return missing_rows(values) if role == "emission" else ~np.isin(rows, survey.layout.first_rows)

    def _terms(
        self, subject: Any, n_channels: Mapping[str, int], survey: sampling.Survey
    ) -> dict[tuple[str, str], Inputs]:
        from fwdbwd.data.formulas.coding import learnt
        from fwdbwd.data.formulas.parsing import parsed

        survey.require_observations()
        with survey.placing_errors():
            return {
                (role, text): learnt(
                    parsed(text),
                    survey.sample.values,
                    self._idle_rows(role, survey),
                    subject,
                    n_channels.get(text, 1),
                )
                for role, text in self.formulas()
            }


def _converted(recipe: Recipe[Any], convert: Callable[[str], Inputs]) -> Recipe[Any]:
    def inner(emission: Any) -> Recipe[Any]:
        return _converted(recipes.as_recipe(emission), convert)

    options = dict(recipe.options)
    for name, value in options.items():
        if name in _FORMULA_OPTIONS and is_formula(value):
            options[name] = convert(value)
        elif name == "formulas":
            options[name] = {
                key: convert(each) if isinstance(each, str) else each for key, each in value.items()
            }
        elif name == "base":
            options[name] = inner(value)
        elif name == "parts" and isinstance(value, Mapping):
            options[name] = {column: inner(each) for column, each in value.items()}
        elif name == "dwell":
            listed = isinstance(value, list | tuple)
            options[name] = (
                [None if each is None else inner(each) for each in value]
                if listed
                else value and inner(value)
            )
        elif name == "families":
            options[name] = list(map(inner, value))
    return Recipe(recipe.family, options)


def _sources(text: str) -> Inputs:
    from fwdbwd.data.formulas.parsing import parsed

    return tuple(str(each) if isinstance(each, Grouping) else each for each in parsed(text).sources)


def _groupings(text: str) -> list[Any]:
    from fwdbwd.data.formulas.parsing import parsed

    return [str(each) for each in parsed(text).sources if isinstance(each, Grouping)]


def _subject(names: list[Any], corpus: Corpus) -> Any:
    """Of the random effects' columns that never change within a sequence, the one with the most groups."""
    import pandas as pd

    counts = {}
    for name in names if isinstance(corpus, LocalCorpus) else ():
        data = corpus.layout
        codes = pd.factorize(as_array(require_covariates(data.values, (name,))[name][:]))[0]
        if (codes < 0).any():
            raise data.error_at(int(codes.argmin()), f"the column {checks.show(name)} is missing")
        if np.array_equal(codes, codes[data.first_rows].repeat(data.lengths[data.lengths > 0])):
            counts[name] = codes.max(initial=0)
    return max(counts, key=counts.__getitem__, default=None)


def _factors(text: str) -> list[Any]:
    from fwdbwd.data.formulas.factors import Levels
    from fwdbwd.data.formulas.parsing import parsed

    factors = parsed(text).factors.values()
    return [each.expression.column for each in factors if isinstance(each, Levels)]


def _telling_rows(texts: list[str], values: Any) -> Any:
    from fwdbwd.data.formulas.coding import telling_rows

    return telling_rows(tuple(source for text in texts for source in _sources(text)), values)


def _terms_of(model: Core) -> dict[tuple[str, str], Inputs]:
    roles = {
        "emission": model.emission.inputs,
        "transition": model.transition.covariates,
        "initial": model.start.inputs,
    }
    return {
        (role, term.coding.formula.text): term.coding.terms()
        for role, inputs in roles.items()
        for term in map(column_behind, inputs)
        if isinstance(term, Term) and not term.number
    }


def require_distinct_terms(model: Core, data: Sequences) -> None:
    """A start sees only first rows, and a transition only the others, in which terms may be collinear."""
    is_first = np.zeros(len(data.values), bool)
    is_first[data.first_rows] = True
    for inputs, rows, where in (
        (model.start.covariates, is_first, "the first rows of the sequences"),
        (model.transition.regressors, ~is_first, "the rows that the moves depend on"),
    ):
        terms = tuple(map(column_behind, inputs))
        coding = coding_of(terms)
        if coding is None or not rows.any():
            continue
        from fwdbwd.data.formulas.coding import refuse_collinear

        columns = design_matrix(data.values, inputs, len(rows))[rows].T
        try:
            refuse_collinear(columns, terms, coding.has_intercept)
        except FwdbwdError as error:
            raise FwdbwdError(
                f"in {where}, {error}, or merge a level that is not in them with another"
            ) from None


def with_zeros_ruled_out(model: Core, fixed: Fixed) -> tuple[Core, Fixed]:
    """Probabilities with a formula have no values to hold, but a state may never give some category."""
    if not isinstance(fixed, Mapping):
        return model, fixed
    for path, prefix, part in parts_of(model):
        if not isinstance(part, Linked):
            continue
        for name in part.terms:
            if prefix + name not in fixed or not isinstance(part.domain_of(name), Simplex):
                continue
            with suppress(TypeError, ValueError):  # Constraints says what is wrong
                given = np.broadcast_to(
                    np.array(fixed[prefix + name], float), part.coefficients[name].shape[:2]
                )
                if not (abs(given) > 0).any():
                    model = model.with_values(as_tree({(*path, "possible"): {name: np.isnan(given)}}))
                    fixed = {key: value for key, value in fixed.items() if key != prefix + name}
    return model, fixed
