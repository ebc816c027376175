"""Public calls, from observations to result, beside the faster of hmmlearn and dynamax."""

import numpy as np

import fwdbwd as fb
from benchmarks.peers import in_dynamax, in_hmmlearn
from benchmarks.timing import best_time, print_header, print_row


def standard_model(n_states: int) -> fb.HMM:
    rows = np.random.default_rng(n_states).dirichlet(np.ones(n_states), n_states)
    emission = fb.Gaussian(np.arange(n_states), np.ones(n_states))
    return fb.HMM(np.ones(n_states) / n_states, 0.9 * np.eye(n_states) + 0.1 * rows, emission)


def main() -> None:
    print_header("job", "shape", "fwdbwd ms", "hmmlearn ms", "dynamax ms", "ratio")
    for n_states, length in (2, 10**6), (4, 10**6), (16, 200_000):
        model = standard_model(n_states)
        x, peer = model.simulate(length, seed=0).observations, in_hmmlearn(model)
        ours, probs = best_time(lambda model=model, x=x: model.smooth(x).probs)
        times = []
        for call in lambda peer=peer, x=x: peer.predict_proba(x[:, None]), in_dynamax(model, "smooth", x):
            seconds, theirs = best_time(call)
            np.testing.assert_allclose(probs, theirs, atol=1e-8)
            times.append(seconds)
        shape = f"K = {n_states}, T = {length:,}"
        print_row("smooth", shape, *(f"{1e3 * t:.3g}" for t in (ours, *times)), f"{min(times) / ours:.1f}×")
