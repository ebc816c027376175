"""Simulated machines that only wear out, seen through their daily downtime, which is often none."""

import fwdbwd as fb

downtime = fb.ZeroInflated(fb.Gamma(shapes=[2, 2, 2], scales=[1, 3, 9]), zeros=[0.8, 0.4, 0.1])
truth = fb.HMM([1, 0, 0], [[0.95, 0.05, 0], [0, 0.9, 0.1], [0, 0, 1]], downtime)
machines = fb.Sequences([truth.simulate(60, seed).observations for seed in range(30)])

# Every machine starts new and never recovers, and the states differ in scale and not in shape.
fit = fb.fit(
    machines,
    n_states=3,
    emission=fb.ZeroInflated(fb.Gamma),
    allowed="left-to-right",
    initial=[1, 0, 0],
    tied={"shapes": True},
    states=["new", "worn", "failing"],
    n_starts=8,
)
print(fit.summary())
print(
    f"A failing machine gets through {fit.model.emission.zeros[2]:.0%} of its days, by "
    f"{fit.n_parameters} parameters"
)

# An inspection on day 20 found the first machine still new.
inspected = [None] * 19 + ["new"] + [None] * 40
print(fit.model.viterbi(machines[0], known=inspected).segments())
