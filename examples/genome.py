"""Segmenting the lambda phage genome by its base composition, with no model to start from."""

from pathlib import Path

import fwdbwd as fb

lines = (Path(__file__).parent / "data" / "lambda_phage.fasta").read_text().splitlines()
genome = "".join(lines[1:])

# Categorical states come in order of their first symbol's probability, so the one rich in A is first.
hmm = fb.fit(genome, n_states=2, emission=fb.Categorical).model.replace(states=["AT-rich", "GC-rich"])
print(hmm)

segments = hmm.viterbi(genome).segments()
print(segments)
print(f"{len(segments)} segments")

doubtful = (hmm.smooth(genome).probs.max(axis=1) < 0.9).mean()
print(f"{doubtful:.1%} of the bases have no state with a probability of 0.9 or more")
