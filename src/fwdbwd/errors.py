"""The exceptions that fwdbwd raises."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar


class FwdbwdError(ValueError):
    """The error for any input that fwdbwd refuses.

    It is a `ValueError`, and its message names the place and the value.

    Examples:
        >>> try:
        ...     fb.Chain([0.5, 0.5], [[0.9, 0.3], [0.2, 0.8]])
        ... except fb.FwdbwdError as error:
        ...     print(error)
        transition row 0 sums to 1.2; it must sum to 1
    """


class StepError(FwdbwdError):
    """The error for one step of the data, whose value is invalid or is ruled out by the model.

    It is a `FwdbwdError`.

    Attributes:
        step: The position of the step within its sequence, counting from 0.
        sequence: The number of the sequence, counting from 0. It is None unless the input was a `Sequences`.
        problem: What is wrong, as text, without the place.
        called: What the data calls that sequence, such as "id 'b'", or an empty string.

    Examples:
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))
        >>> try:
        ...     hmm.smooth(fb.Sequences([[0.1], [2.0, 3.1, np.inf]]))
        ... except fb.StepError as error:
        ...     print(error.sequence, error.step, error.problem)
        1 2 inf is not a finite number
    """

    def __init__(self, problem: str, step: int, sequence: int | None = None, called: str = "") -> None:
        """called: what the data calls that sequence, if anything."""
        super().__init__(problem, step, sequence, called)
        self.problem, self.step, self.sequence = problem, int(step), sequence
        self.called = called

    def __str__(self) -> str:
        place = f"step {self.step}"
        if self.sequence is not None:
            place = f"sequence {self.sequence}, {place}"
        if self.called:
            return f"{place} (counting from 0), in {self.called}: {self.problem}"
        return f"{place} (counting from 0): {self.problem}"


class counting_from:
    """A context for work on a part of the data that starts at this step."""

    def __init__(self, first_step: int) -> None:
        self._first_step = first_step

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if isinstance(error, StepError):
            raise StepError(error.problem, self._first_step + error.step) from None


_spellings: ContextVar[Mapping[str, str]] = ContextVar("spellings")


def argument(name: str) -> str:
    """An argument as the user would write it: "columns=" in Python is "--column" in the command."""
    return _spellings.get({}).get(name, name)


@contextmanager
def spelling_arguments(spellings: Mapping[str, str]) -> Iterator[None]:
    """Have messages use these spellings in place of Python's."""
    token = _spellings.set(spellings)
    try:
        yield
    finally:
        _spellings.reset(token)
