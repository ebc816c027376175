"""Holding a fit against a larger one."""

from dataclasses import dataclass, field

import numpy as np

from fwdbwd.emissions.base import Emission
from fwdbwd.errors import FwdbwdError
from fwdbwd.learning.intervals.bootstrap import null_ratios
from fwdbwd.learning.result import Fit
from fwdbwd.parameters.part import parts_of
from fwdbwd.support import checks, text
from fwdbwd.support.checks import Floats, Seed

_ROUNDING = 1e-3  # of a log-likelihood at its peak


@dataclass(frozen=True, repr=False)
class Comparison(text.Report):
    """A likelihood-ratio test of two fits, as `compare` returns it.

    It prints as a table. Each pair holds the value of the smaller model, and then that of the larger.

    Attributes:
        statistic: Twice the gain in log-likelihood.
        df: The degrees of freedom, which is how many more parameters the larger model has.
        p_value: That of the chi-squared test, or of the bootstrap. It is NaN where the test does not hold.
        note: Why there is no p-value, or an empty string if there is one.
        log_likelihood: The pair of log-likelihoods.
        n_parameters: The pair of numbers of free parameters.
        aic: The pair of AIC values.
        bic: The pair of BIC values.
        replicates: The statistics of a bootstrap, with NaN where a fit failed.

    Examples:
        >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
        >>> test = fb.compare(fb.fit(x, 1), fb.fit(x, 2))
        >>> [round(bic) for bic in test.bic], test.p_value
        ([495, 334], nan)
        >>> test.note
        'No test: for different numbers of states the ratio is not chi-squared. Go by AIC or BIC.'
    """

    statistic: float  # twice the gain in log-likelihood
    df: int
    p_value: float  # NaN where the test does not hold; the note says why
    log_likelihood: tuple[float, float]
    n_parameters: tuple[int, int]
    aic: tuple[float, float]
    bic: tuple[float, float]
    note: str
    replicates: Floats = field(compare=False)

    def blocks(self) -> list[text.Block]:
        rows: list[list[object]] = [["", "parameters", "log-likelihood", "AIC", "BIC"]]
        for at, name in enumerate(["smaller", "larger"]):
            measures = (f"{pair[at]:.3f}" for pair in (self.log_likelihood, self.aic, self.bic))
            rows.append([name, self.n_parameters[at], *measures])
        ratio = f"Likelihood ratio {self.statistic:.3f} on {text.counted(self.df, 'degree')} of freedom"
        if n := len(self.replicates):
            n_failed = np.count_nonzero(np.isnan(self.replicates))
            ratio = f"Likelihood ratio {self.statistic:.3f}, against {n:,} replicates ({n_failed:,} failed)"
        test = self.note or f"{ratio}: p " + (f"= {self.p_value:.4f}" if self.p_value >= 1e-4 else "< 0.0001")
        return [text.Table(rows, range(1, 5)), test]


def _families(fit: Fit) -> set[bool]:
    """Whether each of its families has masses, and not densities."""
    parts = (part for _, _, part in parts_of(fit.model.core.emission))
    return {part.discrete for part in parts if isinstance(part, Emission) and not part.children()}


def _obstacle(smaller: Fit, larger: Fit, is_simulated: bool) -> str:
    if not _families(smaller) & _families(larger):
        return "No test: one model has densities and the other has masses, so neither holds the other."
    if smaller.model.n_states != larger.model.n_states and not is_simulated:
        return "No test: for different numbers of states the ratio is not chi-squared. Go by AIC or BIC."
    if smaller.n_parameters == larger.n_parameters and not is_simulated:
        return "No test: neither model has more parameters. Go by AIC or BIC."
    if larger.log_likelihood < smaller.log_likelihood - _ROUNDING:
        return "No test: the larger model fits worse, so it does not hold the smaller or missed its peak."
    if smaller.degenerate or larger.degenerate:
        return "No test: a fit is degenerate."
    return ""


def compare(smaller: Fit, larger: Fit, bootstrap: int | None = None, seed: Seed = 0) -> Comparison:
    """Test whether a larger model fits the same data better than a smaller one.

    This is the likelihood-ratio test. It holds if the smaller model is the larger with some parameters tied,
    or fixed inside their range. Fits with different numbers of states get a p-value only from a bootstrap.

    Args:
        smaller: The fit with fewer parameters.
        larger: The fit with more parameters, to the same data.
        bootstrap: How many data sets to simulate from the smaller model and fit with both. The p-value is
            the share with as large a ratio, counting the data's own. By default, the test is chi-squared.
        seed: For those, a whole number or a NumPy Generator.

    Returns:
        A `Comparison` with the `statistic`, `df` and `p_value`, and the AIC and BIC of both fits.

    Examples:
        >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
        >>> test = fb.compare(fb.fit(x, 2, tied={"variances": True}), fb.fit(x, 2))
        >>> test.df, round(test.p_value, 2)
        (1, 0.8)
    """
    from scipy.special import chdtrc

    for fit in smaller, larger:
        if not isinstance(fit, Fit):
            raise FwdbwdError(f"compare takes two results of fit or baum_welch; got {checks.show(fit)}")
    if smaller.n_parameters > larger.n_parameters:
        raise FwdbwdError(
            f"the first fit has {smaller.n_parameters} parameters and the second {larger.n_parameters}; give "
            "the smaller first"
        )
    if smaller.n_observations != larger.n_observations:
        raise FwdbwdError(
            f"the fits score {smaller.n_observations:,} and {larger.n_observations:,} steps, so their "
            "likelihoods cannot be compared. Give both the same weights and start. If they differ in their "
            "lags, give both the same lags, and fix the extra slopes at 0"
        )
    columns = smaller.model.data_columns, larger.model.data_columns
    if all(columns) and set(columns[0] or ()) != set(columns[1] or ()):
        raise FwdbwdError(f"the fits are to different columns: {checks.show(columns)}")
    if len({getattr(fit.model.core.transition, "exact", None) for fit in (smaller, larger)}) > 1:
        raise FwdbwdError("the fits differ in which times are exact, so their likelihoods cannot be compared")
    first, second = smaller.fingerprint(), larger.fingerprint()
    if not (
        first is None or second is None or (first.shape == second.shape and np.allclose(first, second, 1e-12))
    ):
        raise FwdbwdError(
            "the fits are to different values, sequences or known states, so their likelihoods cannot be "
            "compared"
        )
    statistic = 2 * (larger.log_likelihood - smaller.log_likelihood)
    df = larger.n_parameters - smaller.n_parameters
    note, ratios = _obstacle(smaller, larger, bootstrap is not None), np.empty(0)
    p_value = np.nan if note else float(chdtrc(df, max(statistic, 0)))
    if bootstrap is not None and not note:
        fits = (fit.fitted("a bootstrap") for fit in (smaller, larger))
        ratios = null_ratios(
            next(fits), next(fits), checks.whole_number("bootstrap", bootstrap, 1), checks.generator(seed)
        )
        p_value = (1 + np.count_nonzero(ratios >= statistic - _ROUNDING)) / (
            1 + np.count_nonzero(~np.isnan(ratios))
        )
    return Comparison(
        statistic,
        df,
        float(p_value),
        (smaller.log_likelihood, larger.log_likelihood),
        (smaller.n_parameters, larger.n_parameters),
        (smaller.aic, larger.aic),
        (smaller.bic, larger.bic),
        note,
        ratios,
    )
