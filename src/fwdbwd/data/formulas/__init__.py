"""Formulas: text that says how columns of the data become the terms of a linear predictor."""
