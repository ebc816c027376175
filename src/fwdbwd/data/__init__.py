"""The input of a call: sequences, columns, clocks and frames."""
