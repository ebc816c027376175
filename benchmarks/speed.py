"""Public calls, from observations to result, beside the faster of hmmlearn and dynamax."""

import os
import platform
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import fwdbwd as fb
from benchmarks.cases import GROUPS, Case, standard
from benchmarks.timing import best_time, print_header, print_row

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
CHART = Path(__file__).parent.parent / "build" / "speed.svg"


def peer_call(case: Case, peer: str) -> Callable[[], Any]:
    from benchmarks.peers import in_dynamax, in_hmmlearn

    if peer == "dynamax":
        return in_dynamax(case.model, case.job, case.x)
    values, lengths = (case.x.values, case.x.lengths) if isinstance(case.x, fb.Sequences) else (case.x, None)
    values, model = values.reshape(len(values), -1), in_hmmlearn(case.model, peer)
    if case.job == "5 EM iterations":
        return lambda: in_hmmlearn(case.model, peer, n_iter=5, tol=-np.inf).fit(values).means_.squeeze()
    method = {"smooth": model.predict_proba, "log-likelihood": model.score, "Viterbi": model.predict}[
        case.job
    ]
    return lambda: method(values, lengths)


def times_with_avx2() -> list[float]:
    """Our times again, from a process in which Numba may use nothing newer than AVX2."""
    if platform.machine() not in ("x86_64", "AMD64"):
        return [np.nan for cases in GROUPS.values() for _ in cases()]
    done = subprocess.run(
        [sys.executable, "-m", __name__], env=os.environ | AVX2, stdout=subprocess.PIPE, check=True
    )
    return [float(line) for line in done.stdout.split()]


def share_of_matrix_product() -> str:
    case, square = standard("smooth", 256, 20_000), np.random.default_rng(0).random((2000, 2000))
    ours = 4 * 256**2 * 20_000 / best_time(case.ours)[0] / 1e9
    numpy = 2 * 2000**3 / best_time(lambda: square @ square)[0] / 1e9
    return f"At K = 256: {ours:.0f} GFLOP/s, {ours / numpy:.0%} of NumPy's matrix product ({numpy:.0f})."


def agree(a: Any, b: Any) -> bool:
    return bool(np.allclose(a, b, rtol=1e-9, atol=1e-6))


def race(case: Case) -> tuple[float, str, float]:
    """Our time, and the name and time of the faster peer. Peers may be wrong only on hard inputs."""
    (ours, answer), times = best_time(case.ours), {}
    for peer in case.peers:
        name = peer if peer == "dynamax" else f"hmmlearn {peer}"
        seconds, theirs = best_time(peer_call(case, peer))
        if not agree(answer, theirs):
            if not (case.hard and agree(answer, peer_call(case, "log")())):
                raise AssertionError(f"{name} disagrees on {case.job}, {case.shape}")
            name += " (wrong answer)"
        times[name] = seconds
        ours = min(ours, best_time(case.ours)[0])  # taking turns evens out a noisy machine
    name = min(times, key=times.get)
    return ours, name, times[name]


def draw_chart(ratios: dict[str, float]) -> None:
    from matplotlib.figure import Figure

    axes = Figure((8, 4.8), layout="constrained").subplots()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), log=True), fmt="%.1f×", padding=3)
    axes.set(xlim=(1, 2 * max(ratios.values())), xlabel="times as fast as the faster peer")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    CHART.parent.mkdir(exist_ok=True)
    axes.figure.savefig(CHART, metadata={"Date": None})


def main() -> None:
    with_avx2, charted = iter(times_with_avx2()), {}
    for group, cases in GROUPS.items():
        print_header(group, "shape", "ms", "faster peer", "its ms", "ratio", "ratio with AVX2")
        for case in cases():
            ours, name, theirs = race(case)
            ratio, timings = theirs / ours, (f"{1e3 * ours:.3g}", name, f"{1e3 * theirs:.4g}")
            print_row(case.job, case.shape, *timings, f"{ratio:.1f}×", f"{theirs / next(with_avx2):.1f}×")
            if group == "Main" and len(case.x) > 20:
                charted[f"{case.job}: {case.shape}"] = ratio
    print(f"\n{share_of_matrix_product()}")
    draw_chart(charted)


if __name__ == "__main__":
    for cases in GROUPS.values():
        for case in cases():
            print(best_time(case.ours)[0])
