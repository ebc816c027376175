"""Hidden Markov models by the forward-backward algorithm: exact on every input, and fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fwdbwd.chain import Chain as Chain
    from fwdbwd.emissions.categorical import Categorical as Categorical
    from fwdbwd.emissions.gaussian import Gaussian as Gaussian
    from fwdbwd.emissions.poisson import Poisson as Poisson
    from fwdbwd.errors import FwdbwdError as FwdbwdError
    from fwdbwd.errors import StepError as StepError
    from fwdbwd.model import HMM as HMM
    from fwdbwd.model import load as load
    from fwdbwd.sequences import Sequences as Sequences

__version__ = "0.1.0"

# Names load on first use, so that the command's help does not wait for Numba.
_HOMES = {
    "Categorical": "emissions.categorical",
    "Chain": "chain",
    "FwdbwdError": "errors",
    "Gaussian": "emissions.gaussian",
    "HMM": "model",
    "Poisson": "emissions.poisson",
    "Sequences": "sequences",
    "StepError": "errors",
    "load": "model",
}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'fwdbwd' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"fwdbwd.{_HOMES[name]}"), name)
        return globals()[name]
