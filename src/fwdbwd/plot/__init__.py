"""Pictures of a model and its data. They need matplotlib, which the `plot` extra installs.

Each function draws on `ax`, or on a new figure, and returns what it drew on. One with two panels
takes a pair of axes, or splits a single one.
"""

from importlib.util import find_spec

from fwdbwd.errors import FwdbwdError

if find_spec("matplotlib") is None:
    raise FwdbwdError('plots need matplotlib; in a clone of fwdbwd, run: pip install ".[plot]"')

from fwdbwd.plot.curves import durations, effects, prevalence
from fwdbwd.plot.data import emissions, residuals, states
from fwdbwd.plot.graphs import transitions, trellis

__all__ = ["durations", "effects", "emissions", "prevalence", "residuals", "states", "transitions", "trellis"]
