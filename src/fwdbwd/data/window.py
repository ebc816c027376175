"""The rows of some data that an answer is wanted for, when the rest belong to its neighbours."""

from typing import Any, NamedTuple


class Window(NamedTuple):
    """Rows low..high. Any before or after them are margins, in sequences that go on beyond the data."""

    low: int
    high: int
    entry: Any = None  # the forward message into row low, if it is known
    last: Any = None  # the result in row high, if it is known
