"""Seeded random chains and evidence, of the kinds that break forward-backward."""

import numpy as np

MATRICES = ["mixing", "sticky", "slow", "zeros", "tiny", "periodic", "left_to_right", "blocks", "identity"]
EVIDENCE = ["weak", "strong", "runs", "outliers", "holes", "gaps"]


def random_matrix(kind, size, rng):
    matrix, eye = rng.random((size, size)) + 0.05, np.eye(size)
    index = np.arange(size)
    if kind in ("sticky", "slow"):
        matrix = eye + matrix * (0.05 if kind == "sticky" else 1e-4) / size
    elif kind == "zeros":
        matrix = matrix * (rng.random((size, size)) < 0.3) + np.roll(eye, 1, axis=1) + eye * (index == 0)
    elif kind == "tiny":
        matrix = eye + matrix * rng.choice([1, 1e-30, 1e-140, 1e-280, 1e-320, 0], (size, size))
    elif kind == "periodic":
        matrix *= (index[:, None] + index) % 2 if size > 1 else 1
    elif kind == "left_to_right":
        matrix = 20 * eye + np.triu(np.tril(matrix, 2))
    elif kind == "blocks":
        matrix *= (index[:, None] < size // 2) == (index < size // 2)
    elif kind == "identity":
        matrix = eye
    return matrix / matrix.sum(axis=1, keepdims=True)


def random_evidence(kind, n_steps, size, rng):
    evidence = rng.normal(size=(n_steps, size)) * {"weak": 0.1, "strong": 150}.get(kind, 1)
    if kind == "runs":  # a state falls far behind, and comes back
        favoured = rng.integers(size, size=n_steps // 50 + 1).repeat(50)[:n_steps]
        evidence -= 20 * (favoured[:, None] != np.arange(size))
    elif kind == "outliers":
        evidence[rng.random(n_steps) < 0.03] *= 1000
    elif kind == "holes":
        holes = rng.random((n_steps, size)) < 0.1
        holes[np.arange(n_steps), rng.integers(size, size=n_steps)] = False
        evidence[holes] = -np.inf
    elif kind == "gaps":  # stretches in which the chain forgets slowly
        evidence *= 5 * (np.arange(n_steps)[:, None] // 90 % 5 != 3)
    return evidence


def random_chain(rng, size, matrix_kind=None, n_steps=None):
    """The arguments of a Chain. With n_steps, it has a matrix for each step."""
    kind, initial_time = matrix_kind or rng.choice(MATRICES), int(rng.random() < 0.8)
    initial = rng.dirichlet(np.ones(size))
    if rng.random() < 0.3:
        initial = np.eye(size)[0]
    transition = random_matrix(kind, size, rng)
    if n_steps is not None:
        matrices = [random_matrix(kind, size, rng) for _ in range(n_steps - initial_time)]
        transition = np.reshape(matrices, (-1, size, size))
    final = None
    if rng.random() < 0.25:
        final = rng.choice([0, 0.1, 0.5], size)
        final[-1] = 0.2
        transition = transition * (1 - final[:, None])
    return {"initial": initial, "transition": transition, "final": final, "initial_time": initial_time}
