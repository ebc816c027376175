"""One script, written for hmmlearn with its default settings, under both imports."""

import logging
from functools import partial
from importlib import import_module
from types import ModuleType

import numpy as np

from benchmarks.cases import draw, normal_model, sticky
from benchmarks.timing import in_turns, print_header, print_row

IMPORTS = "fwdbwd.hmmlearn.hmm", "hmmlearn.hmm"


def script(hmm: ModuleType, X: np.ndarray, n_components: int) -> float:
    model = hmm.GaussianHMM(n_components=n_components, random_state=0).fit(X)
    model.predict(X)
    model.predict_proba(X)
    return model.score(X)


def main() -> None:
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    print_header("script", "fwdbwd ms", "hmmlearn ms", "ratio", "log-likelihood gained")
    for n_components, length in (3, 1000), (3, 10_000), (4, 100_000), (8, 100_000):
        X = draw(normal_model(sticky(n_components), spacing=2), length)[:, None]
        calls = {name: partial(script, import_module(name), X, n_components) for name in IMPORTS}
        (ours, our_score), (theirs, their_score) = in_turns(calls).values()
        timings = f"{1e3 * ours:.0f}", f"{1e3 * theirs:.0f}", f"{theirs / ours:.1f}×"
        print_row(f"K = {n_components}, T = {length:,}", *timings, f"{our_score - their_score:.0f}")
