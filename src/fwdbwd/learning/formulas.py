"""The formulas among the arguments of a fit, which become terms once they have seen the data."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fwdbwd.data.design import Inputs, coding_of, design_matrix, is_formula
from fwdbwd.data.lags import Lag
from fwdbwd.data.sequences import Sequences
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning import guides, sampling
from fwdbwd.learning.corpus import Corpus
from fwdbwd.parameters.part import Recipe

_LEARNT_ROWS = 1 << 20
_FORMULA_OPTIONS = "covariates", "formula"
Convert = Callable[[str], Inputs]


class Kinds(NamedTuple):
    """What a fit was asked for. A start with covariates is a Recipe."""

    emission: Recipe[Any]
    transition: Recipe[Any] | None
    initial: Any

    def converted(self, convert: Convert) -> "Kinds":
        return Kinds(*(_converted(each, convert) if isinstance(each, Recipe) else each for each in self))  # type: ignore[arg-type]

    def formulas(self) -> list[str]:
        texts: list[str] = []

        def note(text: str) -> Inputs:
            texts.append(text)
            return ()

        self.converted(note)
        return list(dict.fromkeys(texts))

    def factors(self) -> set[Any]:
        """The columns that the formulas say are levels."""
        return {column for text in self.formulas() for column in _factors(text)}

    def with_sources(self) -> "Kinds":
        """Each formula as the columns and lags that it reads, which is all that reading the data needs."""
        return self.converted(_sources)

    def with_terms(self, corpus: Corpus) -> "Kinds":
        texts = self.formulas()
        if not texts:
            return self
        request = sampling.Request(_LEARNT_ROWS, essential_rows=partial(_telling_rows, texts))
        return self.converted(corpus.inspect(request, partial(_terms, texts)).__getitem__)


def _converted(recipe: Recipe[Any], convert: Convert) -> Recipe[Any]:
    def inner(emission: Any) -> Recipe[Any]:
        return _converted(guides.as_recipe(emission), convert)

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

    return parsed(text).sources


def _factors(text: str) -> list[Any]:
    from fwdbwd.data.formulas.factors import Levels
    from fwdbwd.data.formulas.parsing import parsed

    return [each.expression.column for each in parsed(text).factors.values() if isinstance(each, Levels)]


def _telling_rows(texts: list[str], values: Any) -> Any:
    from fwdbwd.data.formulas.coding import telling_rows

    return telling_rows(tuple(source for text in texts for source in _sources(text)), values)


def _terms(texts: list[str], survey: sampling.Survey) -> dict[str, Inputs]:
    from fwdbwd.data.formulas.coding import learnt
    from fwdbwd.data.formulas.parsing import parsed

    survey.require_observations()
    with survey.placing_errors():
        return {text: learnt(parsed(text), survey.sample.values) for text in texts}


def require_distinct_terms(model: Core, data: Sequences) -> None:
    """A start sees only first rows, and a transition only the others, in which terms may be collinear."""
    is_first = np.zeros(len(data.values), bool)
    is_first[data.first_rows] = True
    for inputs, rows, where in (
        (model.start.inputs, is_first, "the first rows of the sequences"),
        (model.transition.regressors, ~is_first, "the rows that the moves depend on"),
    ):
        terms = tuple(each.column if isinstance(each, Lag) else each for each in inputs)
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
