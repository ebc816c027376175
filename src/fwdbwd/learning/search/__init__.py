"""Finding starting values: guesses at the states, a race between them, and the stages of a fit."""
