"""The same model in hmmlearn and in dynamax, each set up to be as fast as it can be in float64."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model import hmm_filter, hmm_posterior_mode, hmm_smoother
from hmmlearn import hmm as hmmlearn

import fwdbwd as fb

jax.config.update("jax_enable_x64", True)


def in_hmmlearn(model: fb.HMM, implementation: str = "scaling", **options: Any) -> Any:
    emission, options = model.emission, {"implementation": implementation, "init_params": "", **options}
    if isinstance(emission, fb.Categorical):
        peer = hmmlearn.CategoricalHMM(model.n_states, **options)
        peer.emissionprob_ = emission.probs.copy()
    else:
        full = emission.covariances is not None
        peer = hmmlearn.GaussianHMM(model.n_states, "full" if full else "diag", covars_prior=0, **options)
        peer.means_ = emission.means.reshape(model.n_states, -1).copy()
        peer.covars_ = emission.covariances.copy() if full else emission.variances[:, None].copy()
    peer.startprob_, peer.transmat_ = model.initial.copy(), model.transition.copy()
    return peer


def in_dynamax(model: fb.HMM, job: str, x: np.ndarray) -> Callable[[], Any]:
    """A compiled call from observations to the result. XLA drops whatever the result does not need."""
    initial, transition, emission = jnp.asarray(model.initial), jnp.asarray(model.transition), model.emission

    @jax.jit
    def run(x: Any) -> Any:
        if isinstance(emission, fb.Categorical):
            evidence = jnp.log(emission.probs.T)[x]
        else:
            evidence = jax.scipy.stats.norm.logpdf(x[:, None], emission.means, np.sqrt(emission.variances))
        if job == "smooth":
            return hmm_smoother(initial, transition, evidence).smoothed_probs
        if job == "log-likelihood":
            return hmm_filter(initial, transition, evidence).marginal_loglik
        return hmm_posterior_mode(initial, transition, evidence)

    on_device = jnp.asarray(x)
    return lambda: run(on_device).block_until_ready()
