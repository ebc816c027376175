"""Observations that are the states themselves."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.values import Values, objects
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.alphabet import factorise
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.categorical import Categorical, CategoricalGuide
from fwdbwd.emissions.guide import Guide
from fwdbwd.emissions.laws import Law, SymbolLaw
from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

Censored = Mapping[Any, Iterable[Hashable]] | None


def checked_sets(censored: Censored) -> dict[Any, tuple[Any, ...]]:
    try:
        sets = dict(censored or {})
    except (TypeError, ValueError):
        raise FwdbwdError(f"censored is {checks.show(censored)}; write it as in {{99: [1, 2]}}") from None
    return {code: checks.names(f"censored[{code!r}]", own, None) for code, own in sets.items()}


def names_in_clusters(names: tuple[Any, ...], n_clusters: int) -> tuple[Any, ...]:
    """For clusters that each have states of these names."""
    return (
        tuple(f"{name} ({own})" for own in range(n_clusters) for name in names) if n_clusters > 1 else names
    )


class Observed(Emission, name="observed"):
    """Observations that are the states themselves, so that nothing is hidden but the gaps.

    The data are one column of the states' names. A missing value stands for any state.

    For a fit, give the class, or `Observed.using(censored=...)`. The states are then those of the fit's
    `states=` if the data uses those names, and otherwise the data's own values in sorted order.

    Args:
        states: The K values by which the data calls the states. A model that has no names for its states
            takes these. In a mixture of chains, they are listed again for each cluster.
        censored: A dict from each value that says only that the state is one of several, to those states. By
            default, there are no such values.

    Examples:
        >>> seen = fb.Observed(["well", "ill", "dead"], censored={"alive": ["well", "ill"]})
        >>> hmm = fb.HMM([1, 0, 0], [[0.8, 0.15, 0.05], [0.2, 0.5, 0.3], [0, 0, 1]], seen)
        >>> hmm.smooth(["well", "alive", "dead"]).probs[1].round(2).tolist()
        [0.47, 0.53, 0.0]
    """

    takes_numbers = False
    discrete = True
    rows_repeat = False

    def __init__(self, states: Iterable[Hashable], censored: Censored = None) -> None:
        self.states = (
            tuple(states) if isinstance(states, list | tuple) else checks.names("states", states, None)
        )
        counts = Counter(checks.names("states", [each], None)[0] for each in self.states)
        is_repeated = len(counts) > 1 and len(set(counts.values())) == 1  # once for each cluster
        distinct = checks.names("states", list(counts) if is_repeated else self.states, None)
        self.n_states = len(self.states)
        self.censored = checked_sets(censored)
        for code, own in self.censored.items():
            if code in self.states or not own or not set(own) <= set(self.states):
                raise FwdbwdError(
                    f"censored has {checks.show({code: list(own)})}; a code must not be a state, and must "
                    f"stand for some of {checks.show(list(self.states))}"
                )
        self.symbols, self._distinct = (*distinct, *self.censored), distinct
        probs = np.eye(len(distinct), len(self.symbols))[list(map(distinct.index, self.states))]
        self._recorded = Categorical(probs, self.symbols)
        self.unknown = None

    def arguments(self) -> dict[str, Any]:
        return {"states": self.states} | ({"censored": tuple(self.censored.items())} if self.censored else {})

    @property
    def state_names(self) -> tuple[Any, ...]:
        return names_in_clusters(self._distinct, self.n_states // len(self._distinct))

    @cached_property
    def _table(self) -> Floats:
        sets = [*((state,) for state in self._distinct), *self.censored.values(), self.states]
        return np.where([[state in own for state in self.states] for own in sets], 0, -np.inf)

    def evidence(self, x: Values) -> Floats:
        return self._table.take(self._recorded.codes(x), axis=0)

    def outside(self, x: Values) -> NDArray[np.bool]:
        return self._recorded.outside(x)

    def compact(self, x: Values) -> Values:
        return self._recorded.compact(x)

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        return self._recorded.sample(states, rng)

    def laws(self, x: Values | None) -> list[Law | None]:
        return [None]

    def symbol_laws(self, x: Values | None) -> list[SymbolLaw | None]:
        return self._recorded.symbol_laws(x)

    def observed(self, x: Values) -> Floats:
        return np.full((len(x), 1), np.nan)

    def statistics_of(self, x: Values, weights: Any) -> None:
        return None

    def taken(self, states: Indices) -> Self:
        names = [self.states[state] for state in states]
        sets = {code: [each for each in own if each in names] for code, own in self.censored.items()}
        return type(self)(names, sets)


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
        return CategoricalGuide.essential_rows(x)

    def features(self, x: Values) -> Floats:
        return np.empty((len(x), 0))

    def possible(self, x: Values) -> NDArray[np.bool]:
        return np.asarray(self.emission.evidence(x) == 0)

    def started(self, x: Values, weights: Floats, rng: np.random.Generator) -> Any:
        return self.emission

    def sort_keys(self, emission: Observed) -> Floats:
        return np.array([[self.emission.states.index(state)] for state in emission.states], float)
