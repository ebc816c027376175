"""Build a profile from a small alignment, then score new sequences against it and align them.

Each column has a match state, an insert state after it, and a silent delete state that passes it over.
"""

from itertools import pairwise

import numpy as np

import fwdbwd as fb

# Made up for this example. Lower case is an insertion, and "-" a deletion.
ALIGNMENT = ["TATA..AT", "TATAcgAT", "TA-A..AT", "TACA..AT", "TATG..TT", "-ATA.aAT"]
LETTERS = "ACGT"
N_COLUMNS = 6

states = ["begin", "I0", *(f"{kind}{column}" for column in range(1, N_COLUMNS + 1) for kind in "MDI"), "end"]
number = {state: at for at, state in enumerate(states)}
emitting = [state for state in states if state[0] in "MI"]

# Every possible move and letter starts with a small count, and the alignment adds its own.
moves = np.zeros((len(states), len(states)))
for column in range(N_COLUMNS + 1):
    sources = [f"{kind}{column}" for kind in "MDI"] if column else ["begin", "I0"]
    onward = [f"M{column + 1}", f"D{column + 1}"] if column < N_COLUMNS else ["end"]
    for source in sources:
        moves[number[source], [number[target] for target in [f"I{column}", *onward]]] = 0.3
letters = np.full((len(emitting), len(LETTERS)), 0.3)
for row in ALIGNMENT:
    path, column = ["begin"], 0
    for letter in row.replace(".", ""):
        column += not letter.islower()
        path.append(f"{'I' if letter.islower() else 'D' if letter == '-' else 'M'}{column}")
        if letter != "-":
            letters[emitting.index(path[-1]), LETTERS.index(letter.upper())] += 1
    for source, target in pairwise([*path, "end"]):
        moves[number[source], number[target]] += 1

only = np.eye(len(states))
profile = fb.HMM(
    only[number["begin"]],
    moves / moves.sum(axis=1, keepdims=True).clip(1e-9),
    fb.Categorical(letters / letters.sum(axis=1, keepdims=True), LETTERS),
    states,
    final=only[number["end"]],
    silent=[state for state in states if state not in emitting],
)

new = ["TATAAT", "TAAAT", "TATAGGAT", "GCGCGC"]
scores = profile.log_likelihood(fb.Sequences(new))
for sequence, score, best in zip(new, scores, profile.viterbi(fb.Sequences(new)), strict=True):
    residues = iter(sequence)
    aligned = "".join(
        "-" if state[0] == "D" else next(residues) if state[0] == "M" else next(residues).lower()
        for state in best.full_labels[1:-1]
    )
    bits = (score - len(sequence) * np.log(1 / len(LETTERS))) / np.log(2)
    print(f"{aligned:10} {bits:5.1f} bits over random letters")

print("The three best alignments of TAAAT:")
for each in profile.best_paths("TAAAT", 3):
    print(f"{each.log_prob:7.2f}", *each.full_labels[1:-1])
