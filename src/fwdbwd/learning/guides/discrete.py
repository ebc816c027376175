"""Guides for symbols and counts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.values import Values, advice_on_several, as_array, as_counts, as_numbers, objects
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.alphabet import factorise
from fwdbwd.emissions.bernoulli import Bernoulli
from fwdbwd.emissions.categorical import Categorical
from fwdbwd.emissions.custom import Custom
from fwdbwd.emissions.exactly import Exactly
from fwdbwd.emissions.multinomial import Multinomial
from fwdbwd.emissions.observed import Observed, checked_sets
from fwdbwd.emissions.poisson import Poisson
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.learning.guides.base import Guide
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_INDICATORS = 24
_READ_LETTERS, _READ_ALPHABET = 8, 25  # the least mean length of reads, and the most letters that they use


def indicator_features(x: Values) -> Floats:
    """A column for each of the commonest symbols, which the others share in turn; NaN where missing."""
    coded = factorise(x)
    ranks = np.argsort(-np.bincount(coded.codes[coded.codes >= 0]), kind="stable").argsort()
    table = np.eye(min(len(ranks), _INDICATORS))[ranks % _INDICATORS]
    return np.vstack([table, np.full(table.shape[1], np.nan)]).take(coded.codes, axis=0)


class _PoissonGuide(Guide, family=Poisson):
    blur = 0.001

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int) -> Any:
        rates = np.tile(np.ma.masked_invalid(as_counts(x, None)).mean(axis=0).filled(1), (n_states, 1))
        return family(rates if rates.shape[1] > 1 else rates[:, 0])

    def features(self, x: Values) -> Floats:
        return np.sqrt(super().features(x))  # which has the same spread at every rate


class _BernoulliGuide(Guide, family=Bernoulli):
    @classmethod
    def template(cls, family: Any, x: Values, n_states: int) -> Any:
        n_columns = family.numbers(x, None).shape[1]
        return family(np.full((n_states, n_columns) if n_columns > 1 else n_states, 0.5))


class _TableGuide(Guide):
    def sort_keys(self, emission: Any) -> Floats:
        return np.asarray(
            -emission.probs.round(4)
        )  # so that two near-zeros tie, and the next category decides


class _MultinomialGuide(_TableGuide, family=Multinomial):
    @classmethod
    def template(cls, family: Any, x: Values, n_states: int) -> Any:
        counts = as_counts(x, None)
        if counts.shape[1] < 2:
            raise FwdbwdError("a Multinomial needs a column of counts for each of two or more categories")
        trials = int(np.median(np.nansum(counts, axis=1)))
        return family(np.full((n_states, counts.shape[1]), 1 / counts.shape[1]), trials)

    def features(self, x: Values) -> Floats:
        counts = as_counts(x, self.emission.n_columns)
        totals = counts.sum(axis=1, keepdims=True)
        return np.asarray(counts / np.where(totals > 0, totals, np.nan))


def _refuse_reads(symbols: tuple[Any, ...], n_steps: int) -> None:
    """Long strings over a few letters, which hardly ever recur, are sequences."""
    if 2 * len(symbols) <= n_steps or not all(isinstance(symbol, str) for symbol in symbols):
        return
    letters = "".join(symbols)
    few_letters = len(set(letters)) <= _READ_ALPHABET and (letters.isupper() or letters.islower())
    if (
        few_letters
        and letters.isalpha()
        and len(letters) >= max(_READ_LETTERS * len(symbols), 4 * len(set(letters)))
    ):
        raise FwdbwdError(
            f"x holds strings such as {checks.show(symbols[0])}, each of which would be one symbol; "
            f"{advice_on_several()}, "
            "as in Sequences(x). If they are symbols, list them in Categorical.using(symbols=...)"
        )


def _refuse_measurements(symbols: list[Any], n_steps: int) -> None:
    """Fractions that hardly ever recur are no symbols."""
    fractions = [symbol for symbol in symbols if isinstance(symbol, float)]
    if 2 * len(fractions) > max(n_steps, 20):
        raise FwdbwdError(
            f"x holds measurements such as {checks.show(fractions[0])}, each of which would be a "
            "symbol; pass a "
            "family such as Gaussian as the emission, or list the symbols in Categorical.using(symbols=...)"
        )


class _CategoricalGuide(_TableGuide, family=Categorical):
    @classmethod
    def wanted(cls, family: Any, **options: Any) -> Wanted:
        return Wanted(n_columns=1, numbers=False)

    @classmethod
    def template(
        cls, family: Any, x: Values, n_states: int, *, symbols: Any = None, unknown: Any = None
    ) -> Any:
        listed = [*(factorise(x).symbols if symbols is None else checks.names("symbols", symbols, None))]
        if symbols is None and isinstance(x, np.ndarray):
            _refuse_reads(tuple(listed), len(x))
        if symbols is None:
            _refuse_measurements(listed, len(x))
        if unknown is not None and unknown not in listed:
            listed.append(unknown)
        if not listed:
            raise FwdbwdError("there are no symbols to learn from: every value is missing")
        return family(np.full((n_states, len(listed)), 1 / len(listed)), listed, unknown)

    @classmethod
    def essential_rows(cls, x: Values, **options: Any) -> Indices:
        coded = factorise(x)
        rows = np.zeros(len(coded.symbols) + 1, np.intp)
        rows[coded.codes] = np.arange(len(coded))
        return rows[:-1]

    def features(self, x: Values) -> Floats:
        return indicator_features(x)


def _states_in(symbols: list[Any], n_states: int, names: tuple[Any, ...] | None) -> list[Any]:
    by_text = {str(symbol): symbol for symbol in symbols}
    strangers = by_text.keys() - set(map(str, names or ()))
    if names and not strangers:
        return [by_text.get(str(name), name) for name in names]
    if names and (len(strangers) < len(symbols) or all(isinstance(symbol, str) for symbol in symbols)):
        raise FwdbwdError(
            f"the data has {checks.show(by_text[min(strangers)])}, which is not among {argument('states')}: "
            f"{checks.show(list(names))}"
        )
    if len(symbols) == n_states:
        return symbols
    counts = [list(own) for own in (range(n_states), range(1, n_states + 1)) if set(symbols) <= set(own)]
    if len(counts) != 1:
        advice = (
            f"list all the states in {argument('states')}"
            if len(symbols) < n_states
            else (f"a value that stands for several states goes in {argument('censored')}")
        )
        raise FwdbwdError(
            f"the data has {len(symbols)} values, {checks.show(symbols)}, for {n_states} states; {advice}"
        )
    return counts[0]


class _ObservedGuide(Guide, family=Observed):
    @classmethod
    def wanted(cls, family: Any, **options: Any) -> Wanted:
        return Wanted(n_columns=1, numbers=False)

    @classmethod
    def template(
        cls, family: Any, x: Values, n_states: int, *, states: Any = None, censored: Any = None
    ) -> Any:
        found = factorise(x).symbols
        written = {str(symbol): symbol for symbol in found}
        sets = {
            written.get(code, code): [written.get(state, state) for state in own]
            for code, own in checked_sets(censored).items()
        }
        symbols = [symbol for symbol in found if symbol not in sets]
        if unseen := {state for own in sets.values() for state in own} - set(symbols):
            if symbols and {isinstance(each, str) for each in unseen} - {
                isinstance(each, str) for each in symbols
            }:
                raise FwdbwdError(
                    f"{argument('censored')} must list states as the data has them: {checks.show(symbols)}"
                )
            symbols = list(factorise(objects([*symbols, *unseen])).symbols)
        names = None if states is None else checks.names("states", states, n_states)
        return family(_states_in(symbols, n_states, names), sets)

    @classmethod
    def essential_rows(cls, x: Values, **options: Any) -> Indices:
        return _CategoricalGuide.essential_rows(x)

    def features(self, x: Values) -> Floats:
        return np.empty((len(x), 0))

    def possible(self, x: Values) -> NDArray[np.bool]:
        return np.asarray(self.emission.evidence(x) == 0)

    def started(self, x: Values, weights: Floats, rng: np.random.Generator) -> Any:
        return self.emission

    def sort_keys(self, emission: Observed) -> Floats:
        return np.array([[self.emission.states.index(state)] for state in emission.states], float)


class _ExactlyGuide(Guide, family=Exactly):
    @classmethod
    def wanted(cls, family: Any, **options: Any) -> Wanted:
        return Wanted(numbers=family(**options).takes_numbers)

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int, *, value: Any = None) -> Any:
        if n_states > 1:
            raise FwdbwdError(
                "Exactly is the emission of one state; give a list with a family for each state"
            )
        return family(value)

    @classmethod
    def essential_rows(cls, x: Values, **options: Any) -> Indices:
        return np.flatnonzero(Exactly(**options).matches(x))[:1]

    def features(self, x: Values) -> Floats:
        return np.empty((len(x), 0))

    def started(self, x: Values, weights: Floats, rng: np.random.Generator) -> Any:
        return self.emission


class _CustomGuide(Guide, family=Custom):
    blur = 0.001

    @classmethod
    def template(cls, family: Any, x: Values, n_states: int, *, emission: Any = None) -> Any:
        return emission if hasattr(emission, "refit") else emission(n_states)

    @classmethod
    def essential_rows(cls, x: Values, **options: Any) -> Indices:
        return super().essential_rows(x) if as_array(x).dtype.kind in "biuf" else np.arange(0)

    @classmethod
    def wanted(cls, family: Any, **options: Any) -> Wanted:
        return Wanted(n_columns=getattr(options["emission"], "n_columns", None), numbers=False)

    def features(self, x: Values) -> Floats:
        try:
            return as_numbers(x, None)
        except FwdbwdError:
            return indicator_features(x)
