"""A formula with what it has learnt in a fit, so that new rows are coded as the old ones were."""

import json
import re
from collections.abc import Iterator
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.design import Term, require_covariates
from fwdbwd.data.formulas.expressions import Read
from fwdbwd.data.formulas.factors import MAX_COLUMNS, Factor, State, suited_to
from fwdbwd.data.formulas.parsing import Formula, naming, parsed
from fwdbwd.data.formulas.penalised import RandomEffect
from fwdbwd.data.lags import Grouping, Lag, Marker, column_behind
from fwdbwd.data.values import Columns, Values, as_array, is_missing, missing_rows
from fwdbwd.errors import FwdbwdError
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

Product = dict[str, int]
"""A column of the design: for some factors, which of their columns to multiply."""
FIELDS = "formula", "intercept", "factors", "products", "means"
_WAVE = re.compile(r"\b(sin|cos|cosinor)\(")
_COLLINEAR = 1e-9


class Coding:
    """Its arguments are the fields of a model file. means: of the products, in the data of the fit."""

    def __init__(
        self,
        formula: str,
        intercept: bool,
        factors: dict[str, State],
        products: list[Product],
        means: list[float],
    ) -> None:
        self.formula = parsed(formula)
        self.has_intercept = bool(intercept)
        self.fields: dict[str, Any] = dict(
            zip(FIELDS, (formula, intercept, factors, products, means), strict=True)
        )
        self._states = dict(factors)
        self._products = products
        self._means = means
        with naming(f"the formula {formula[:200]!r}"):
            try:
                self._factors = self._checked_factors()
                self._key = json.dumps(self.fields)
            except (TypeError, KeyError, AttributeError, ValueError) as error:
                cause = error if isinstance(error, FwdbwdError) else "what is kept of its factors is damaged"
                raise FwdbwdError(str(cause)) from None

    def _checked_factors(self) -> dict[str, Factor]:
        if self._states.keys() != self.formula.factors.keys():
            raise FwdbwdError("the factors are not those that were fitted; a formula cannot be edited")
        factors = {}
        for name, factor in self.formula.factors.items():
            factors[name] = factor.restored(self._states[name])
            factors[name].check(self._states[name])
            self._states[name] = factors[name].prepared(self._states[name])
        sizes = {name: len(factor.labels(self._states[name])) for name, factor in factors.items()}
        in_range = all(
            type(column) is int and 0 <= column < sizes[name]
            for each in self._products
            for name, column in each.items()
        )
        if not (
            in_range
            and all(self._products)
            and len(checks.numbers("means", self._means, 1)) == len(self._products) <= MAX_COLUMNS
        ):
            raise FwdbwdError("its products are damaged")
        return factors

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Coding) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Coding, tuple(self.fields.values())

    def terms(self) -> tuple[Term, ...]:
        labels = {name: factor.labels(self._states[name]) for name, factor in self._factors.items()}
        for name, own in labels.items():
            if own == ["False", "True"] and all(each.get(name, 1) for each in self._products):
                own[1] = ""  # the term is the truth value itself
        penalties = {name: factor.penalties(self._states[name]) for name, factor in self._factors.items()}
        terms = []
        for number, each in enumerate(self._products):
            name = ":".join(
                f"{factor}[{labels[factor][column]}]".removesuffix("[]") for factor, column in each.items()
            )
            is_offset = any(self._factors[factor].is_offset for factor in each)
            (first, column), *_ = each.items()
            penalty = penalties[first][column] and (first + penalties[first][column]).removesuffix("[]")
            terms.append(Term(self, number, name, ":".join(each), is_offset, penalty))
        return tuple(terms)

    def levels_of(self, column: Any) -> list[Any] | None:
        """Those of a column that is a factor."""
        found = (factor.levels_of(column, self._states[name]) for name, factor in self._factors.items())
        return next(filter(None, found), None)

    def random_effects(self) -> Iterator[tuple[RandomEffect, State]]:
        for name, factor in self._factors.items():
            if isinstance(factor, RandomEffect):
                yield factor, self._states[name]

    def with_states(self, changes: dict[str, State]) -> "Coding":
        """With other values for some of what these factors have learnt."""
        states = {name: own | changes.get(name, {}) for name, own in self.fields["factors"].items()}
        formula, intercept, _, products, means = self.fields.values()
        return Coding(formula, intercept, states, products, means)

    def strangers(self, covariates: dict[Any, Any]) -> Iterator[str]:
        """A warning for each column with groups that it has no effects for."""
        import pandas as pd

        for factor, state in self.random_effects():
            cells = covariates[factor.column][:]
            levels = state["levels"]
            is_unknown = factor.numbers({factor.column: cells}.__getitem__, levels) == len(levels)
            if not (levels and is_unknown.any()):
                continue
            labels = pd.unique(as_array(cells)[is_unknown]).tolist()
            new = [label for label in labels if not is_missing(label)]
            if len(new) > 1:
                which = f"{checks.show(new[0])} and {len(new) - 1:,} more were not in the fit, so their"
            else:
                which = f"{checks.show(new[0])} was not in the fit, so its" if new else "is missing, so its"
            yield f"the {factor.column} {which} rows have the population's values"

    def has_dates_in(self, column: Any) -> bool:
        return any(column in state.get("zones", ()) for state in self._states.values())

    def periods_of(self, column: Any) -> list[float]:
        """Of each factor that uses a column: infinite if it does not repeat, and NaN if that is not known."""
        return [
            np.nan if factor.expression.column is None and _WAVE.search(name) else factor.period
            for name, factor in self._factors.items()
            if column in map(column_behind, factor.expression.sources)
        ]

    def _sources_behind(self, number: int) -> list[Any]:
        return [source for name in self._products[number] for source in self._factors[name].sources]

    def columns_behind(self, number: int) -> list[Any]:
        return list(dict.fromkeys(map(column_behind, self._sources_behind(number))))

    @np.errstate(all="ignore")
    def products(self, read: Read) -> Floats:
        """(terms, n)."""
        made = {}
        for name in dict.fromkeys(name for each in self._products for name in each):
            with naming(name):
                self._factors[name].require_zones(read, self._states[name])
                made[name] = self._factors[name].columns(read, self._states[name])
        return np.array(
            [reduce(np.multiply, (made[name][at] for name, at in each.items())) for each in self._products]
        )

    def columns(self, x: Columns, n_rows: int, filled: bool) -> Floats:
        """(terms, n_rows), as a Term describes them."""
        cells = {
            name: column[:n_rows] for name, column in require_covariates(x, self.formula.sources).items()
        }
        columns = self.products(cells.__getitem__)
        for number in np.flatnonzero(~np.isfinite(columns).all(axis=1)).tolist():
            column = columns[number]
            column[~np.isfinite(column)] = np.inf
            sources = self._sources_behind(number)
            lags = [source for source in sources if isinstance(source, Lag)]
            if not lags:
                continue
            needed = [source for source in sources if not isinstance(source, Lag | Grouping)]
            is_known = ~np.any([missing_rows(cells[source]) for source in needed], axis=0)
            column[is_known & np.any([np.isnan(cells[lag]) for lag in lags], axis=0)] = np.nan
            if filled:
                column[is_known & np.isnan(cells[Lag(Marker.ROW, max(lag.steps for lag in lags))])] = (
                    self._means[number]
                )
        return columns


def _full_rank(terms: list[tuple[str, ...]], factors: dict[str, Factor]) -> Iterator[dict[str, bool]]:
    """formulaic's choice of contrasts: products of factors, each with whether to leave out its first column.

    It sees only stand-ins for the factors, which have plain names.
    """
    import formulaic
    import pandas as pd

    if not any(factor.spans_intercept() for factor in factors.values()):
        yield from (dict.fromkeys(term, False) for term in terms)
        return
    stand_in = {name: f"f{number}" for number, name in enumerate(factors)}
    frame = pd.DataFrame(
        {
            stand_in[name]: ["a", "b"] if factor.spans_intercept() else [1.0, 2.0]
            for name, factor in factors.items()
        }
    )
    text = " + ".join(["0", *(":".join(stand_in[name] for name in term) or "1" for term in terms)])
    name_of = {plain: name for name, plain in stand_in.items()}
    for number, term in enumerate(formulaic.model_matrix(text, frame, context={}).model_spec.structure):
        for scoped in term.scoped_terms:
            found = {name_of[each.factor.expr]: each.reduced for each in scoped.factors}
            for name in (name for name in terms[number] if factors[name].spans_intercept()):
                if not found.get(name):
                    _require_margin(terms[number], name, terms[:number])
            yield found


def _require_margin(term: tuple[str, ...], name: str, earlier: list[tuple[str, ...]]) -> None:
    """R leaves out a factor's first level if an earlier term merely contains the rest of this one."""
    rest = [each for each in term if each != name]
    for other in (other for other in earlier if rest and set(rest) <= set(other)):
        raise FwdbwdError(
            f"after {':'.join(other)}, it is not clear whether {':'.join(term)} covers the first level of "
            f"{name}, which R would leave out; add the term {':'.join(rest)}"
        )


def _products(
    terms: list[tuple[str, ...]], factors: dict[str, Factor], states: dict[str, State]
) -> list[Product]:
    """Offsets come last but for penalised columns."""
    products: list[Product] = []
    offsets = [term for term in terms if any(factors[name].is_offset for name in term)]
    penalised = [term for term in terms if any(factors[name].is_penalised for name in term)]
    if any(len(term) > 1 for term in offsets):
        raise FwdbwdError("an offset cannot be part of an interaction")
    if any(len(term) > 1 for term in penalised):
        raise FwdbwdError("an interaction takes no smooth or random effect; write s(x, by=z) or (1 + z | id)")
    for scoped in _full_rank([term for term in terms if term not in offsets + penalised], factors):
        ranges = [
            range(reduced or factors[name].first_column, len(factors[name].labels(states[name])))
            for name, reduced in scoped.items()
        ]
        if len(products) + np.prod(list(map(len, ranges)), dtype=float) > MAX_COLUMNS:
            raise FwdbwdError(f"there would be more than {MAX_COLUMNS:,} columns")
        if scoped:
            products += [dict(zip(scoped, columns, strict=True)) for columns in product(*ranges)]
    columns_of = [
        (bool(penalty), {name: column})
        for (name,) in penalised
        for column, penalty in enumerate(factors[name].penalties(states[name]))
    ]
    free, rest = ([own for is_penalised, own in columns_of if is_penalised == each] for each in (False, True))
    if len(products) + len(columns_of) > MAX_COLUMNS:
        raise FwdbwdError(f"there would be more than {MAX_COLUMNS:,} columns")
    return products + free + [{name: 0} for (name,) in offsets] + rest


def refuse_collinear(columns: Floats, terms: tuple[Term, ...], has_intercept: bool) -> None:
    """Name the first term that those before it determine."""
    free = [number for number, term in enumerate(terms) if not (term.is_offset or term.penalty)]
    names = ["the intercept", *(terms[number].name for number in free)][not has_intercept :]
    rows = columns[free][:, np.isfinite(columns).all(axis=0)].T
    if not len(rows):
        raise FwdbwdError("no row has a value for every term")
    if has_intercept:
        rows = np.column_stack([np.ones(len(rows)), rows - rows[:1]])
    sizes = np.linalg.norm(rows, axis=0)
    triangle: Any = np.linalg.qr(
        np.vstack([rows / np.where(sizes > 0, sizes, 1), np.zeros((len(names),) * 2)]), "r"
    )
    for number in np.flatnonzero(abs(np.diag(triangle)) < _COLLINEAR):
        if not sizes[number]:
            raise FwdbwdError(
                f"the term {names[number]} never changes, so it is collinear with the intercept; drop it"
            )
        shares = np.linalg.solve(triangle[:number, :number], triangle[:number, number])
        others = ", ".join(name for name, share in zip(names, shares, strict=False) if abs(share) > 1e-6)
        raise FwdbwdError(f"the term {names[number]} is collinear with {others}; drop one of them")


def learnt(
    formula: Formula, x: Values, is_idle: NDArray[np.bool], subject: Any = None, n_channels: int = 1
) -> tuple[Term, ...]:
    """The formula's terms, with the levels, knots and centres that these rows give them.

    is_idle: marks the rows that the model will not use. What occurs only in those is no level.
    subject: a column whose groups own whole sequences, and whose effects so go in channels.
    """
    assert isinstance(x, Columns)

    def read(source: Any) -> Values:
        """A lag has the values of its column."""
        (cells,) = require_covariates(x, (column_behind(source),)).values()
        return cells[:]  # type: ignore[no-any-return]

    with naming(f"the formula {formula.text[:200]!r}"):
        terms = formula.terms()
        factors = {}
        states = {}
        for name, factor in formula.factors.items():
            with naming(name):
                factors[name] = suited_to(factor, read)
                if isinstance(factor, RandomEffect) and factor.column == subject:
                    states[name] = factor.learn(read, is_idle, n_channels)
                else:
                    states[name] = factors[name].learn(read, is_idle)
        products = _products(terms, factors, states)
        if not (products or () in terms):
            raise FwdbwdError("there is no term and no intercept")
    if not products:
        return ()
    arguments = formula.text, () in terms, states, products
    unlagged = np.ma.masked_invalid(Coding(*arguments, [0.0] * len(products)).products(read))
    coding = Coding(*arguments, unlagged.mean(axis=1).filled(0).tolist())
    columns = coding.columns(x, len(x), filled=False)
    with naming(f"the formula {formula.text[:200]!r}"):
        refuse_collinear(columns, coding.terms(), coding.has_intercept)
    return coding.terms()


def telling_rows(sources: tuple[Any, ...], x: Values) -> Any:
    """Rows that a sample must hold: one for each level of a column, and the ends of its range."""
    import pandas as pd

    names = set(map(column_behind, sources)) - {Marker.ROW}
    rows = [np.empty(0, np.intp)]
    for column in require_covariates(x, tuple(names)).values():
        firsts = pd.Series(as_array(column[:])).dropna().drop_duplicates()
        if len(firsts) > MAX_COLUMNS + 1:
            is_ordered = firsts.dtype.kind != "O"
            firsts = firsts[[firsts.idxmin(), firsts.idxmax()]] if is_ordered else firsts[: MAX_COLUMNS + 1]
        rows.append(firsts.index.to_numpy())
    return np.concatenate(rows)
