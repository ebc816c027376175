"""Priors on a model's parameters, as terms of the objective and, where they are conjugate, as pseudo-data."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy

from fwdbwd.errors import FwdbwdError, argument
from fwdbwd.parameters.constraints import Constraint, Shares, group_sums
from fwdbwd.parameters.declarations import Indices, Key
from fwdbwd.parameters.domains import Definite, Domain, Link, Opaque, Probability, Simplex
from fwdbwd.parameters.naming import Constraints
from fwdbwd.parameters.part import parts_of
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

Given: TypeAlias = Mapping[str, Any] | None
"""By the names of parameters: frozen distributions of scipy.stats, or Dirichlet concentrations."""

# Most log-densities are sums of these, times coefficients. The last two are a normal on the link's scale.
LOG, LOG_COMPLEMENT, LINEAR, INVERSE, PRECISION, CENTRE = range(6)
_FORMS: dict[str, Callable[..., dict[int, Any]]] = {  # of the shapes, the location and the scale
    "norm": lambda loc, scale: {PRECISION: scale**-2, CENTRE: loc},
    "lognorm": lambda s, loc, scale: {LOG: -1, PRECISION: s**-2, CENTRE: np.log(scale)},
    "gamma": lambda a, loc, scale: {LOG: a - 1, LINEAR: -1 / scale},
    "expon": lambda loc, scale: {LINEAR: -1 / scale},
    "invgamma": lambda a, loc, scale: {LOG: -a - 1, INVERSE: -scale},
    "beta": lambda a, b, loc, scale: {LOG: a - 1, LOG_COMPLEMENT: b - 1},
    "uniform": lambda loc, scale: {},
}
_SUPPORTS = {
    Link.IDENTITY: (-np.inf, np.inf, "any number, as a normal has"),
    Link.LOG: (0, np.inf, "all the numbers above 0, as a gamma and a half-normal have"),
    Link.LOGIT: (0, 1, "0 to 1, as a beta has"),
    Link.ANGLE: (-np.pi, np.pi, "-π to π at least, as a von Mises has"),
}


class Density(NamedTuple):
    """A prior of no such form, on some entries of a parameter."""

    entries: Indices
    shares: Floats  # entries that are tied count once between them
    distribution: Any


class Belief:
    """The prior on one parameter. Its arrays are flat. A matrix has those of an inverse Wishart."""

    def __init__(self, size: int) -> None:
        self.coefficients = np.zeros((CENTRE + 1, size))
        self.densities: list[Density] = []
        self.constant = 0.0
        self.is_given = np.zeros(size, bool)


def _arguments(what: str, prior: Any) -> list[Floats]:
    """The shapes, the location and the scale of a frozen distribution."""
    if not isinstance(getattr(prior, "dist", None), scipy.stats.rv_continuous):
        raise FwdbwdError(
            f"{what} is {checks.show(prior)}; it must be a frozen continuous distribution of scipy.stats, "
            "such as stats.norm(0, 1), or stats.norm([0, 5], 1) with a mean for each state"
        )
    names = [*(prior.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    named = {"loc": 0, "scale": 1} | dict(zip(names, prior.args, strict=False)) | prior.kwds
    return [checks.numbers(what, named[name], *range(5)) for name in names]


def _require_support(what: str, frozen: Any, domain: Domain) -> None:
    (low, high), (least, most, words) = frozen.support(), _SUPPORTS[domain.link]
    if np.isnan(low).any():
        raise FwdbwdError(f"{what} has an argument out of range, such as a shape or a scale of 0 or less")
    if not np.all(
        (low <= least) & (high >= most) if domain.link is Link.ANGLE else (low == least) & (high == most)
    ):
        raise FwdbwdError(f"{what} is on {np.min(low):g} to {np.max(high):g}; its support must be {words}")


class Priors:
    """What is believed of the parameters that some constraints leave free. texts: of each, by its name."""

    def __init__(self, constraints: Constraints, given: Given = None, pseudocount: float = 0) -> None:
        self._constraints = constraints
        self.beliefs: dict[Key, Belief] = {}
        self.texts: dict[str, str] = {}
        if given is not None and not isinstance(given, Mapping):
            raise FwdbwdError(
                f'priors is {checks.show(given)}; it must be a dict, as in {{"means": stats.norm(0, 1)}}'
            )
        for name, prior in (given or {}).items():
            self.add(name, prior)
        if amount := float(checks.non_negative("pseudocount", pseudocount, 0)):
            for key, parameter in constraints.parameters.items():
                if isinstance(parameter.domain, Simplex | Probability):
                    self.add_counts(key, amount)

    def _belief(self, key: Key) -> Belief:
        return self.beliefs.setdefault(key, Belief(self._constraints.parameters[key].value.size))

    def add_counts(self, key: Key, counts: Any) -> None:
        """To the expected counts behind some probabilities, and those of their complements."""
        constraint = self._constraints.of(key)
        kinds = [LOG] if isinstance(constraint, Shares) else [LOG, LOG_COMPLEMENT]
        self._belief(key).coefficients[kinds] += np.ravel(counts) * constraint.moves

    def lacks(self, key: Key) -> bool:
        """Whether something in a parameter is learnt and has been given no prior."""
        is_given = self.beliefs[key].is_given if key in self.beliefs else np.False_
        return bool((self._constraints.of(key).moves & ~is_given).any())

    def add(self, name: str, prior: Any, only: Key | None = None) -> None:
        """only: the one parameter of that name, for a prior that yields to those it has."""
        what = f"{argument('priors')}[{name!r}]"
        for key, entries, aligned in self._constraints.entries_named("priors", name):
            if only not in (None, key):
                continue
            constraint, belief = self._constraints.of(key), self._belief(key)
            if isinstance(constraint.domain, Opaque):
                raise FwdbwdError(f"{what}: only declared parameters take priors; see the page on extending")
            if only is None and belief.is_given[entries].any():
                raise FwdbwdError(f"{what} is for entries that have a prior already")
            shares = np.zeros(len(constraint.moves))
            shares[constraint.moves] = 1 / np.bincount(constraint.groups)[constraint.groups]
            shares = (shares * ~belief.is_given)[entries]
            belief.is_given[entries] = True
            if (
                only is None
                and constraint.has_ties
                and hasattr(prior, "dist")
                and not isinstance(constraint, Shares)
            ):
                _require_one_for_ties(what, prior, constraint, entries, aligned)
            if isinstance(constraint, Shares):
                text = _add_dirichlet(what, prior, belief, constraint, entries, aligned)
            elif isinstance(constraint.domain, Definite):
                text = _add_inverse_wishart(what, prior, belief, constraint.shape[-1], shares)
            else:
                text = _add_density(
                    what, prior, belief, constraint.domain, Density(entries, shares, None), aligned
                )
            self.texts[name] = text

    def copied(self, constraints: Constraints, children: set[str]) -> "Priors":
        """Those on some children, for the constraints of a model that has the same ones."""
        carried = Priors(constraints)
        carried.beliefs = {
            key: copy.deepcopy(each) for key, each in self.beliefs.items() if key[0] in children
        }
        carried.texts = dict(self.texts)
        return carried

    def as_data(self) -> tuple[dict[Key, Floats], set[Key]]:
        """The pseudo-data of those that are conjugate, as Settle takes them; and the keys of the others."""
        parts = {path: part for path, _, part in parts_of(self._constraints.model)}
        found = {}
        for key, belief in self.beliefs.items():
            parameter, own = self._constraints.parameters[key], belief.coefficients
            logs, complements, linear, inverse, precision, centre = own
            forms = {
                "beta": ([LOG, LOG_COMPLEMENT], logs, logs + complements),
                "gamma": ([LOG, LINEAR], logs, -linear),
                "invgamma": ([LOG, INVERSE], -2 * inverse, -2 * logs),
                "norm": ([PRECISION, CENTRE], precision * centre, precision),
            }
            form = "beta" if parameter.domain.link is Link.LOGIT else parts[key[:-1]].conjugate_prior(key[-1])
            if form and not belief.densities:
                used, totals, weights = forms[form]
                is_data = (weights >= 0).all() and (form != "gamma" or (totals >= 0).all())
                if is_data and not np.delete(own, used, axis=0).any():
                    found[key] = np.reshape([totals, weights], (2, *parameter.value.shape))
        return found, self.beliefs.keys() - found.keys()


def _require_one_for_ties(
    what: str, prior: Any, constraint: Constraint, entries: Indices, aligned: Callable[..., Floats]
) -> None:
    groups = constraint.spread(np.arange(1.0, constraint.n_groups + 1)).ravel()[entries]
    table = np.column_stack([groups, *(aligned(what, each) for each in _arguments(what, prior))])[groups > 0]
    if len(np.unique(table, axis=0)) > len(np.unique(table[:, 0])):
        raise FwdbwdError(f"{what} differs between entries that are tied; give them one prior")


def _shown(kind: str, arguments: list[Floats]) -> str:
    texts = (
        np.array2string(np.asarray(own), separator=", ", threshold=12, formatter={"all": "{:.4g}".format})
        for own in (
            each.flat[0] if each.size and not np.ptp(each) else each for each in map(np.asarray, arguments)
        )
    )
    return f"{kind}({', '.join(' '.join(text.split()) for text in texts)})"


def _add_dirichlet(
    what: str, prior: Any, belief: Belief, shares: Shares, entries: Indices, aligned: Callable[..., Floats]
) -> str:
    if hasattr(prior, "dist"):
        raise FwdbwdError(
            f"{what} is for probabilities that sum to 1, so it must be Dirichlet concentrations"
        )
    given = checks.numbers(what, getattr(prior, "alpha", prior), *range(4))
    moves = shares.moves[entries]
    own, rows = aligned(what, given)[moves], shares.all_rows[entries][moves]
    if (own < 1).any():
        raise FwdbwdError(f"{what} has a concentration below 1, with which the posterior has no mode")
    belief.coefficients[LOG, entries[moves]] += own - 1
    totals = group_sums(rows, own)
    belief.constant += scipy.special.gammaln(totals[totals > 0]).sum() - scipy.special.gammaln(own).sum()
    return _shown("dirichlet", [given])


def _add_inverse_wishart(what: str, prior: Any, belief: Belief, size: int, shares: Floats) -> str:
    if type(prior).__name__ != "invwishart_frozen" or prior.dim != size:
        raise FwdbwdError(
            f"{what} is for {size} × {size} matrices, so it must be a stats.invwishart of those"
        )
    belief.coefficients[LOG] = -shares * (prior.df + size + 1) / 2
    belief.coefficients[INVERSE] = -shares * np.resize(prior.scale, len(shares)) / 2
    belief.constant += shares.sum() / size**2 * (prior.logpdf(np.eye(size)) + np.trace(prior.scale) / 2)
    return _shown("invwishart", [prior.df, prior.scale])


def _add_density(
    what: str, prior: Any, belief: Belief, domain: Domain, place: Density, aligned: Callable[..., Floats]
) -> str:
    given, counts = _arguments(what, prior), place.shares > 0
    _require_support(what, prior, domain)
    arguments, kind = [aligned(what, each)[counts] for each in given], prior.dist.name
    entries, shares, frozen = place.entries[counts], place.shares[counts], prior.dist(*arguments)
    if kind not in _FORMS:
        belief.densities.append(Density(entries, shares, frozen))
    else:
        own = np.zeros((CENTRE + 1, len(entries)))
        for feature, coefficients in _FORMS[kind](*arguments).items():
            own[feature] = coefficients
        if kind == "beta" and (own < 0).any():
            raise FwdbwdError(f"{what} has a shape below 1, with which the posterior may have no mode")
        middle = frozen.mean() if kind in ("beta", "gamma") else frozen.median()
        belief.constant += shares @ (
            frozen.logpdf(middle) - terms_of(own, middle, domain.link is Link.LOG)[0]
        )
        own[:CENTRE] *= shares
        belief.coefficients[:, entries] += own
    *shapes, location, scale = given
    options = f"loc={_shown('', [location])[1:-1]}, " * (kind == "norm" or bool(location.any()))
    shown = [_shown("", shapes)[1:-1]] * bool(shapes) + [f"{options}scale={_shown('', [scale])[1:-1]}"]
    return f"{kind}({', '.join(shown)})"


@np.errstate(all="ignore")
def terms_of(coefficients: Floats, values: Floats, are_logged: Any) -> tuple[Floats, Floats]:
    """Each value's log-density without its constant, and the slope of that on its link's scale."""
    logs, complements, linear, inverse, precision, centre = coefficients
    positive, rest = np.maximum(values, 1e-300), np.maximum(1 - values, 1e-300)
    own_logs, reciprocals = np.log(positive), inverse / positive
    misses = np.where(are_logged, own_logs, values) - centre
    terms = (
        logs * own_logs
        + complements * np.log(rest)
        + linear * values
        + reciprocals
        - precision * misses**2 / 2
    )
    return terms, logs - complements * values + linear * values - reciprocals - precision * misses
