"""A model as a vector of free numbers, and the exact gradient of its log-likelihood in them.

The gradient of the log-likelihood is the expected gradient of the complete-data one (Fisher's
identity), so it comes from the same counts that EM uses.
"""

from typing import Any

import numpy as np

from fwdbwd.emissions.custom import unwrapped
from fwdbwd.learning.corpus import Counts
from fwdbwd.learning.m_step import MaximumLikelihood
from fwdbwd.model import HMM
from fwdbwd.parameters.domains import Domain, Real, Simplex
from fwdbwd.support.checks import Floats

_EMISSION = "emission"


def _through_stationary_start(hmm: HMM, first: Floats) -> Floats:
    """What each link adds to the gradient by moving the start, as the equivalent of a count."""
    graph, probs = hmm._dynamics.graph, hmm.initial
    matrix = graph.scatter(hmm._dynamics.values[0])
    pull = np.linalg.solve(np.eye(len(probs)) - matrix + probs, first / np.where(probs > 0, probs, 1))
    return graph.gather(probs[:, None] * matrix * pull)


class Coordinates:
    """Free numbers around a model. What the rule holds still has none."""

    def __init__(self, hmm: HMM, rule: MaximumLikelihood) -> None:
        self._hmm, self._rule, dynamics, fixed = hmm, rule, hmm._dynamics, rule.fixed
        domains: dict[Any, Domain] = {}
        if "initial" not in fixed:
            domains["initial"] = Simplex(hmm.initial)
        if "transition" not in fixed and dynamics.logit:
            off_diagonal = 1 - np.eye(hmm.n_states)[..., None]
            domains["logit"] = Real(dynamics.logit.coefficients, off_diagonal, rule.covariate_basis)
        elif "transition" not in fixed:
            stops = np.arange(hmm.n_states * ("final" not in fixed))
            values = np.append(dynamics.values[0], hmm.final[stops] if hmm.final is not None else [])
            domains["moves"] = Simplex(values, np.append(dynamics.graph.sources, stops))
        if rule.learns_emission and hmm._family.built_in:
            free = hmm._family.free_domains(rule.fixed_in_emission)
            domains |= {(_EMISSION, key): domain for key, domain in free.items()}
        self._domains = domains
        self._cuts = np.cumsum([len(domain.start) for domain in domains.values()])[:-1].astype(int)
        self.start, self.lower, self.upper = (
            np.concatenate(
                [[], *(np.broadcast_to(getattr(d, name), d.start.shape) for d in domains.values())]
            )
            for name in ("start", "lower", "upper")
        )

    def _marking(self, marks: list[bool]) -> Any:
        return np.repeat(np.array(marks, bool), [len(domain.start) for domain in self._domains.values()])

    @property
    def are_log_odds(self) -> Any:
        return self._marking([isinstance(domain, Simplex) for domain in self._domains.values()])

    @property
    def are_logit_coefficients(self) -> Any:
        return self._marking([key == "logit" for key in self._domains])

    def _split(self, free: Floats) -> list[tuple[Any, Domain, Floats]]:
        return list(zip(self._domains, self._domains.values(), np.split(free, self._cuts), strict=False))

    def model(self, free: Floats) -> HMM:
        hmm, values = self._hmm, {key: domain.value(part) for key, domain, part in self._split(free)}
        changes: dict[str, Any] = {"initial": values["initial"]} if "initial" in values else {}
        if "logit" in values:
            changes["transition"] = hmm.transition.with_coefficients(values["logit"])
        if "moves" in values:
            links, stops = np.split(values["moves"], [len(hmm._dynamics.graph.sources)])
            changes |= {"transition": hmm._dynamics.like_transition(links)} | (
                {"final": stops} if len(stops) else {}
            )
        if emission := {key[1]: value for key, value in values.items() if key[0] == _EMISSION}:
            changes["emission"] = unwrapped(hmm._family.with_values(emission))
        return hmm.replace(**changes)

    def gradient(self, free: Floats, model: HMM, counts: Counts) -> Floats:
        """At free, whose model has these counts."""
        counts, gradients = self._rule.totals(model, counts), dict[Any, Any]()
        if "moves" in self._domains:
            graph, links = model._dynamics.graph, counts.links
            if model._dynamics.stationary:
                links = links + _through_stationary_start(model, counts.first)
            links = self._hmm._dynamics.graph.aligned(graph, links)
            gradients["moves"] = np.append(links, counts.last if "final" not in self._rule.fixed else [])
        gradients |= {"initial": counts.first, "logit": counts.coefficients}
        if any(key[0] == _EMISSION for key in self._domains):
            gradients |= {
                (_EMISSION, key): slope for key, slope in model._family.gradient(counts.emission).items()
            }
        return np.concatenate(
            [[], *(domain.pull(part, gradients[key]) for key, domain, part in self._split(free))]
        )
