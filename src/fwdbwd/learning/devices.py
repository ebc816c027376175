"""Where a fit goes over all its data."""

import re
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.core import Core
from fwdbwd.learning.corpus import Corpus, LocalCorpus
from fwdbwd.support import checks
from fwdbwd.transitions.matrix import Matrix


def is_a_card(device: object) -> bool:
    if device is None or str(device) == "cpu":
        return False
    if not re.fullmatch(r"cuda(:\d+)?", str(device)):
        raise FwdbwdError(f'device is {checks.show(device)}; it must be "cpu", "cuda" or as in "cuda:1"')
    return True


def _obstacle(corpus: Corpus, model: Core) -> str | None:
    if not isinstance(corpus, LocalCorpus):
        return "data in Dask"
    if model.transition.final is not None:
        return "stop probabilities"
    if not isinstance(model.transition, Matrix):
        return type(model.transition).__name__
    if model.dynamics.starts_differ:
        return f"a start that is {type(model.start).__name__}"
    with corpus.data.placing_errors():
        has_features = model.emission.sufficient(model.observations(corpus.data.values[:1])) is not None
    return None if has_features else f"this {type(model.emission.given).__name__}"


def placing(device: object, corpus: Corpus, model: Core) -> Callable[[Corpus, Core], Corpus]:
    """What brings data to that device, in the form for such a model. Any that it cannot take is refused."""
    if not is_a_card(device):
        return lambda data, like: data.suited_to(like)
    if obstacle := _obstacle(corpus, model):
        raise FwdbwdError(
            f'device="cuda" does not take {obstacle}. It takes a constant matrix, and these with no formula: '
            "a Gaussian with independent columns, Poisson, Bernoulli, Gamma, LogNormal, VonMises, or a "
            "Categorical of up to 12 symbols"
        )
    if find_spec("torch") is None or find_spec("triton") is None:
        raise FwdbwdError(
            'device="cuda" needs PyTorch and Triton; in a clone of fwdbwd, run: pip install ".[cuda]"'
        )
    cards = import_module("fwdbwd.torch.gpu.corpus")  # a back end from the layer above
    card = cards.checked_device(device)
    return lambda data, like: cards.CardCorpus(data.suited_to(like), like, card)
