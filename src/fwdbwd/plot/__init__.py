"""Pictures of a model and its data. They need matplotlib, which the `plot` extra installs.

Each function draws on `ax`, or on a new figure, and returns a panel or a pair of them. A panel's `.figure`
has all the others, and saves the picture.
"""

from importlib.util import find_spec

from fwdbwd.errors import FwdbwdError

if find_spec("matplotlib") is None:
    raise FwdbwdError('plots need matplotlib; in a clone of fwdbwd, run: pip install ".[plot]"')

from fwdbwd.plot.checks import emissions, residuals, selection
from fwdbwd.plot.curves import durations, effects, prevalence
from fwdbwd.plot.graphs import transitions, trellis
from fwdbwd.plot.maps import track
from fwdbwd.plot.panels import random_effects, sequences, shares
from fwdbwd.plot.series import forecast, states

__all__ = [
    "durations",
    "effects",
    "emissions",
    "forecast",
    "prevalence",
    "random_effects",
    "residuals",
    "selection",
    "sequences",
    "shares",
    "states",
    "track",
    "transitions",
    "trellis",
]
