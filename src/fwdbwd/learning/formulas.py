"""The formulas among the arguments of a fit, which become terms once they have seen the data."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from fwdbwd.data.design import Inputs, is_formula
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
        elif name == "families":
            options[name] = list(map(inner, value))
    return Recipe(recipe.family, options)


def _sources(text: str) -> Inputs:
    from fwdbwd.data.formulas.parsing import parsed

    return parsed(text).sources


def _telling_rows(texts: list[str], values: Any) -> Any:
    from fwdbwd.data.formulas.coding import telling_rows

    return telling_rows(tuple(source for text in texts for source in _sources(text)), values)


def _terms(texts: list[str], survey: sampling.Survey) -> dict[str, Inputs]:
    from fwdbwd.data.formulas.coding import learnt
    from fwdbwd.data.formulas.parsing import parsed

    survey.require_observations()
    with survey.placing_errors():
        return {text: learnt(parsed(text), survey.sample.values) for text in texts}
