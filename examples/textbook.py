"""The sums of a textbook, to hold against your own: balls drawn from four boxes."""

import fwdbwd as fb

boxes = fb.HMM(
    initial=[0.25, 0.25, 0.25, 0.25],
    transition=[[0, 1, 0, 0], [0.4, 0, 0.6, 0], [0, 0.4, 0, 0.6], [0, 0, 0.5, 0.5]],
    emission=fb.Categorical([[0.5, 0.5], [0.3, 0.7], [0.6, 0.4], [0.8, 0.2]], symbols=["red", "white"]),
    states=["box 1", "box 2", "box 3", "box 4"],
)

# Both passes arrive at the same likelihood.
trellis = boxes.trellis(["red", "white"])
print("alpha:", trellis.alpha, "beta:", trellis.beta, sep="\n")
print(f"Likelihood: {trellis.forward_likelihood:.4f} forwards, {trellis.backward_likelihood:.4f} backwards")

# The likeliest path is not the likeliest state at each step, which here cannot even happen.
balls = ["red", "red", "white", "white", "red"]
for name, result in ("Viterbi", boxes.viterbi(balls)), ("Step by step", boxes.smooth(balls)):
    print(
        f"{name}: {', '.join(result.labels)}; log-probability {boxes.path_log_prob(balls, result.path):.4f}"
    )
