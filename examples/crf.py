"""A small conditional random field, trained with PyTorch to tag words. Needs the torch extra."""

import torch
from torch.nn.utils.rnn import pad_sequence

from fwdbwd.torch import CRF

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
mask = torch.arange(words.shape[1]) < torch.tensor([len(sentence) for sentence in sentences])[:, None]

# Any network could give the words' scores. Here it is a table.
table = torch.zeros(len(vocabulary), len(names), requires_grad=True)
crf = CRF(len(names), batch_first=True)
optimiser = torch.optim.Adam([table, *crf.parameters()], lr=0.1, weight_decay=0.01)

for _ in range(100):
    loss = -crf(table[words], tags, mask, reduction="mean")
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
print(f"Loss after training: {loss.item():.3f}")

new = ["they", "cook", "the", "fish"]
(best,) = crf.decode(table[[vocabulary.index(word) for word in new]][None])
print(" ".join(f"{word}/{names[tag]}" for word, tag in zip(new, best, strict=True)))
