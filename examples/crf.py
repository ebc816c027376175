"""A small conditional random field, trained with PyTorch to tag words. Needs the torch extra."""

import torch
from torch.nn.utils.rnn import pad_sequence

from fwdbwd.torch import log_likelihood, viterbi

TAGGED = """
the/DET dog/NOUN barks/VERB
the/DET old/ADJ cook/NOUN sees/VERB a/DET fish/NOUN
they/PRON fish/VERB
they/PRON cook/VERB a/DET small/ADJ dog/NOUN
"""
sentences = [[token.split("/") for token in line.split()] for line in TAGGED.strip().splitlines()]
vocabulary = sorted({word for sentence in sentences for word, _ in sentence})
names = sorted({tag for sentence in sentences for _, tag in sentence})

words = pad_sequence([torch.tensor([vocabulary.index(w) for w, _ in s]) for s in sentences], batch_first=True)
tags = pad_sequence([torch.tensor([names.index(t) for _, t in s]) for s in sentences], batch_first=True)
lengths = torch.tensor([len(sentence) for sentence in sentences])

# Any network could give the words' scores. Here it is a table.
shapes = (len(names),), (len(names), len(names)), (len(vocabulary), len(names))
initial, transition, table = (torch.zeros(shape, requires_grad=True) for shape in shapes)
optimiser = torch.optim.Adam([initial, transition, table], lr=0.1, weight_decay=0.01)

for _ in range(100):
    scores = table[words]
    # With every other tag ruled out, the sum over paths is the score of the true one.
    only_true = scores.masked_fill(torch.arange(len(names)) != tags[..., None], -torch.inf)
    true_path = log_likelihood(initial, transition, only_true, lengths)
    loss = (log_likelihood(initial, transition, scores, lengths) - true_path).mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
print(f"Loss after training: {loss.item():.3f}")

new = ["they", "cook", "the", "fish"]
best = viterbi(initial, transition, table[[vocabulary.index(word) for word in new]][None])
print(" ".join(f"{word}/{names[tag]}" for word, tag in zip(new, best.path[0], strict=True)))
