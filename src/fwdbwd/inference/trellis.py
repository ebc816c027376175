"""Every quantity of the textbook algorithm, for checking sums by hand."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import Values, as_array
from fwdbwd.engine import wide
from fwdbwd.engine.problem import GivenEvidence, Problem, Span, Start
from fwdbwd.engine.serial_pass import SerialPass
from fwdbwd.inference.core import Core
from fwdbwd.support import text
from fwdbwd.support.checks import Floats

_PRINTED_ROWS = 200


@np.errstate(over="ignore", under="ignore")
def _exp(logs: Any) -> Any:
    return np.exp(logs)


@dataclass(frozen=True, eq=False, repr=False)
class Trellis:
    """The tables of the textbook forward-backward algorithm, as a model's `trellis` returns them.

    With `initial_time=0`, every table but the scales has one more row at its start, for time 0. Plain α and β
    underflow on long sequences, but their logarithms and the printed tables do not.

    Attributes:
        alpha: (T, K), α: the probability of the observations up to t together with state k at t.
        beta: (T, K), β: the probability of the observations after t, given state k at t.
        scale: (T,), the probability of observation t, given the earlier ones.
        scaled_alpha: (T, K), α divided by the scales up to t, which gives the filtered probabilities.
        scaled_beta: (T, K), β divided by the scales after t, among which stopping counts.
        gamma: (T, K), γ: the smoothed probabilities, which are `scaled_alpha * scaled_beta`.
        xi: (T - 1, K, K), ξ: the probability of state i at t and state j at t + 1, given all the data.
        log_alpha: (T, K), the logarithm of `alpha`.
        log_beta: (T, K), the logarithm of `beta`.
        log_scale: (T,), the logarithm of `scale`.
        log_scaled_alpha: (T, K), the logarithm of `scaled_alpha`.
        log_scaled_beta: (T, K), the logarithm of `scaled_beta`.
        forward_likelihood: P(x) by the forward pass.
        backward_likelihood: P(x) by the backward pass, which agrees up to rounding.
        log_likelihood: log P(x) by the forward pass.
        backward_log_likelihood: log P(x) by the backward pass.
        states: The K names of the states.
        observations: The T observations, or None for a `Chain`.

    Examples:
        >>> coins = fb.Categorical([[0.5, 0.5], [0.9, 0.1]], symbols="HT")
        >>> trellis = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], coins).trellis("HT")
        >>> trellis.beta.round(2).tolist(), round(trellis.forward_likelihood, 3)
        ([[0.46, 0.18], [1.0, 1.0]], 0.196)
    """

    log_alpha: Floats
    log_beta: Floats
    log_scaled_alpha: Floats
    log_scaled_beta: Floats
    log_scale: Floats
    gamma: Floats
    xi: Floats  # xi[t] joins rows t and t + 1 of gamma
    log_likelihood: float  # by the forward pass
    backward_log_likelihood: float
    states: tuple[Any, ...]
    observations: Values | None

    @property
    def alpha(self) -> Floats:
        """P(observations up to t, state k at t)."""
        return np.asarray(_exp(self.log_alpha))

    @property
    def beta(self) -> Floats:
        """P(observations after t, given state k at t)."""
        return np.asarray(_exp(self.log_beta))

    @property
    def scaled_alpha(self) -> Floats:
        """α divided by the scales up to t: the filtered probabilities."""
        return np.asarray(_exp(self.log_scaled_alpha))

    @property
    def scaled_beta(self) -> Floats:
        """β divided by the scales after t, among which stopping counts; gamma = scaled α * scaled β."""
        return np.asarray(_exp(self.log_scaled_beta))

    @property
    def scale(self) -> Floats:
        """c_t = P(observation t given the earlier ones), (T,)."""
        return np.asarray(_exp(self.log_scale))

    @property
    def forward_likelihood(self) -> float:
        return float(_exp(self.log_likelihood))

    @property
    def backward_likelihood(self) -> float:
        return float(_exp(self.backward_log_likelihood))

    def to_text(self, max_rows: int | None = None, digits: int = 6) -> str:
        """Lay out the forward, backward, smoothed and pairwise tables as text.

        Args:
            max_rows: The most rows to show of each table; the middle of a longer one is left out. By default,
                all are shown.
            digits: The number of significant digits in the tables.

        Returns:
            The four tables and the likelihood, as one string. Its steps count from 1, as in textbooks.

        Examples:
            >>> coins = fb.Categorical([[0.5, 0.5], [0.9, 0.1]], symbols="HT")
            >>> trellis = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], coins).trellis("HT")
            >>> for line in trellis.to_text(digits=4).splitlines()[:4]:
            ...     print(line)
            Forward
            t  observed  α(0)    α(1)    c     α̂(0)    α̂(1)
            1  H         0.25    0.45    0.7   0.3571  0.6429
            2  T         0.1575  0.0385  0.28  0.8036  0.1964
        """
        first_time = 1 + len(self.log_scale) - len(self.gamma)
        observations = None if self.observations is None else as_array(self.observations)

        def block(title: str, headings: list[str], logs: Floats) -> str:
            def line(row: int) -> list[object]:
                time = first_time + row
                seen = [] if observations is None else [observations[time - 1] if time else ""]
                return [time, *seen, *("" if np.isnan(v) else text.from_log(v, digits) for v in logs[row])]

            header: list[object] = ["t", *([] if observations is None else ["observed"]), *headings]
            lines = [header]
            if max_rows is None or len(logs) <= max_rows:
                lines += map(line, range(len(logs)))
            else:
                lines += map(line, range(max_rows - max_rows // 2))
                lines += [["..."] * len(header), *map(line, range(len(logs) - max_rows // 2, len(logs)))]
            return f"{title}\n{text.table(lines)}"

        def named(symbol: str) -> list[str]:
            return [f"{symbol}({state})" for state in self.states]

        scale = np.concatenate([[np.nan] * (1 - first_time), self.log_scale])
        with np.errstate(divide="ignore"):
            log_gamma = np.log(self.gamma)
            log_xi = np.log(self.xi).reshape(len(self.xi), len(self.states) ** 2)
        blocks = [
            block(
                "Forward",
                [*named("α"), "c", *named("α̂")],
                np.c_[self.log_alpha, scale, self.log_scaled_alpha],
            ),
            block("Backward", [*named("β"), *named("β̂")], np.c_[self.log_beta, self.log_scaled_beta]),
            block("Smoothed", named("γ"), log_gamma),
            block(
                "Pairwise, from t to t + 1",
                [f"ξ({i}→{j})" for i, j in product(self.states, repeat=2)],
                log_xi,
            ),
            text.table(
                [
                    ["Likelihood, forward pass", text.from_log(self.log_likelihood, digits + 4)],
                    ["Likelihood, backward pass", text.from_log(self.backward_log_likelihood, digits + 4)],
                    ["Log-likelihood", f"{self.log_likelihood:.{digits + 6}g}"],
                ]
            ),
        ]
        return "\n\n".join(blocks)

    def __repr__(self) -> str:
        return self.to_text(_PRINTED_ROWS)


def build_trellis(core: Core, one: Sequences) -> Trellis:
    """The trellis of one sequence, which must be possible."""
    dynamics, graph, size = core.dynamics, core.transition.graph, core.n_states
    time_zero = 1 - core.initial_time
    log_evidence = np.concatenate([np.zeros((time_zero, size)), core.evidence(one).rows(0, len(one.values))])
    n_rows = len(log_evidence)
    span = Span.whole(n_rows)
    log_origin = dynamics.log_origin_of(one)
    transitions, evidence = dynamics.leaving(one, from_origin=True).by_links, GivenEvidence(log_evidence)
    problem = Problem(Start(wide.exp(log_origin)), transitions, core.transition.final, evidence, span.bounds)

    problem.exact_final = core.transition.wide_final
    forward = SerialPass(problem, span)
    log_likelihood = float(forward.log_scales.sum())
    pairs = forward.expect(None, each_move=True).each
    assert pairs
    gamma = forward.states().rows().copy()
    log_filtered = wide.log(forward.tables[0])
    log_scales = SerialPass(replace(problem, final=None), span).log_scales.copy()

    backward = SerialPass(problem.reversed(), span)
    log_shape = wide.log(backward.tables[1])[::-1]
    log_beta = log_shape + np.append(0, backward.log_scales[:-1].cumsum())[::-1, None]
    log_overlap = np.logaddexp.reduce(log_filtered + log_shape, axis=1, keepdims=True)

    return Trellis(
        log_alpha=log_filtered + log_scales.cumsum()[:, None],
        log_beta=log_beta,
        log_scaled_alpha=log_filtered,
        log_scaled_beta=log_shape - log_overlap,
        log_scale=log_scales[time_zero:],
        gamma=gamma,
        xi=graph.scatter(pairs.rows()[:-1]),
        log_likelihood=log_likelihood,
        backward_log_likelihood=float(np.logaddexp.reduce(log_origin + log_evidence[0] + log_beta[0])),
        states=core.states,
        observations=None if core.is_a_chain else as_array(one.values).copy(),
    )
