"""A part-of-speech tagger from a few labelled sentences. It copes with words that it has never seen."""

import fwdbwd as fb

TAGGED = """
the/DET dog/NOUN barks/VERB
a/DET small/ADJ cat/NOUN sees/VERB the/DET dog/NOUN
the/DET old/ADJ cook/NOUN sees/VERB a/DET fish/NOUN
they/PRON fish/VERB
they/PRON cook/VERB the/DET small/ADJ fish/NOUN
the/DET bird/NOUN sings/VERB
"""
sentences = [[token.split("/") for token in line.split()] for line in TAGGED.strip().splitlines()]
words = fb.Sequences([[word for word, _ in sentence] for sentence in sentences])
tags = fb.Sequences([[tag for _, tag in sentence] for sentence in sentences])

tagger = fb.fit_supervised(words, tags).model

# "fish" and "cook" depend on their neighbours, and "otter" is new.
new = fb.Sequences([["they", "cook", "a", "fish"], ["the", "otter", "sees", "the", "cook"]])
for sentence, best in zip(new, tagger.viterbi(new), strict=True):
    print(" ".join(f"{word}/{tag}" for word, tag in zip(sentence, best.labels, strict=True)))
