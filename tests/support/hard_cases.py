"""Inputs on which scaled arithmetic goes wrong, and their answers in 60-digit arithmetic."""

import mpmath
import numpy as np

STICKY, IDENTITY = [[0.9, 0.1], [0.1, 0.9]], [[1, 0], [0, 1]]
ONWARD, ONWARD_3 = [[0.9, 0.1], [0, 1]], [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]
EVEN = [0.5, 0.5]
CASES = {
    "one_step": (EVEN, STICKY, [[-1, -2]]),
    "revived": (EVEN, IDENTITY, [[0, -10]] * 80 + [[-10, 0]] * 100),
    "revived_from_subnormal": (EVEN, IDENTITY, [[0, -10]] * 74 + [[-10, 0]] * 74),
    "no_floor": (EVEN, IDENTITY, [[0, -10]] * 10 + [[-10, 0]] * 5),
    "sandwich": (EVEN, IDENTITY, [[-450, 0], [0, -800], [-450, 0]]),
    "onward_revived": ([1, 0], ONWARD, [[0, -12.5]] * 5 + [[-12.5, 0]] * 70 + [[0, -12.5]] * 100),
    "outlier": (EVEN, STICKY, [[0, -0.5], [-0.5, 0], [-841, -800], [0, -0.5]]),
    "huge_outlier": (EVEN, STICKY, [[0, -0.5], [-5e17, -4.99999999e17], [0, -0.5]]),
    "densities_overflow": (EVEN, STICKY, [[800, 799]] * 3),
    "best_is_unreachable": ([1, 0, 0], ONWARD_3, [[-800, -800, 0], [0, -1, -2], [-2, -1, 0]]),
    "best_is_far_and_unreachable": ([0.3, 0.7, 0], ONWARD_3, [[-1e17, -1e17 - 16, 0], [0, -1, -2]]),
    "unreachable_is_huge": ([0.3, 0.7, 0], ONWARD_3, [[-1, -2, 1e17], [0, -1, -2]]),
    "beta_overflows": ([1, 0], IDENTITY, [[-10, 0]] * 80),
    "rare_switch": ([1, 0], [[1 - 1e-9, 1e-9], [1e-9, 1 - 1e-9]], [[0, -30]] * 3 + [[-30, 0]] * 3),
    "subnormal_switch": ([1, 0], [[1, 1e-320], [1e-320, 1]], [[0, -500]] * 2 + [[-500, 0]] * 2),
    "subnormal_start": ([1, 1e-320], IDENTITY, [[-370, 0]] * 2),
}


def exact_answers(initial, transition, log_evidence):
    """The textbook recursions in 60-digit numbers, whose exponents have no limit."""
    with mpmath.workdps(60):
        exact = np.vectorize(mpmath.mpf, otypes=[object])
        matrix, evidence = exact(np.array(transition, float)), exact(np.array(log_evidence, float))
        evidence = np.vectorize(mpmath.exp)(evidence)
        alpha, beta = [exact(np.array(initial, float)) * evidence[0]], [np.ones(len(matrix), object)]
        best = alpha[0]
        for t in range(1, len(evidence)):
            alpha.append(alpha[-1] @ matrix * evidence[t])
            beta.insert(0, matrix @ (evidence[-t] * beta[0]))
            best = (best[:, None] * matrix).max(axis=0) * evidence[t]
        alpha, beta, total = np.array(alpha), np.array(beta), alpha[-1].sum()
        return {
            "log_likelihood": float(mpmath.log(total)),
            "viterbi_log_prob": float(mpmath.log(best.max())),
            "filtered": (alpha / alpha.sum(axis=1)[:, None]).astype(float),
            "smoothed": (alpha * beta / total).astype(float),
            "pairwise_sum": (
                (alpha[:-1, :, None] * matrix * (evidence * beta)[1:, None]).sum(0) / total
            ).astype(float),
        }
