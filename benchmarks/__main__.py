"""Runs the named benchmarks, or all of them, and prints Markdown tables."""

import sys
from importlib import import_module

for name in sys.argv[1:] or ["speed", "scaling", "startup", "fitting"]:
    import_module(f"benchmarks.{name}").main()
