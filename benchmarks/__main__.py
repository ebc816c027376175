"""Runs the named benchmarks, or all of them, and prints Markdown tables."""

import sys
from importlib import import_module

ALL = (
    "speed",
    "corners",
    "workloads",
    "lock",
    "scaling",
    "startup",
    "large",
    "switching",
    "gradients",
    "layers",
    "fitting",
    "searches",
    "hard",
    "grid",
    "evaluations",
    "regressions",
    "panels",
    "structures",
    "intervals",
    "coverage",
    "subjects",
)

if __name__ == "__main__":  # worker processes import this module too
    for name in sys.argv[1:] or ALL:
        import_module(f"benchmarks.{name}").main()
