"""Arrays in JSON, which has no infinity or NaN."""

from typing import Any

import numpy as np

from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


def listed(values: Floats) -> Any:
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def unlisted(fields: dict[str, Any], name: str, shape: tuple[int, ...], absent: float = -np.inf) -> Floats:
    """The array under a name, with `absent` for null."""
    if 0 in shape:
        return np.empty(shape)
    cells = np.array(fields.get(name), object)
    if cells.shape != shape:
        checks.wrong_shape(name, cells.shape, shape, "for this model")
    nulls = np.equal(cells, np.array(None))
    return np.where(nulls, absent, checks.numbers(name, np.where(nulls, 0, cells), len(shape)))
