"""The exceptions that fwdbwd raises."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar


class FwdbwdError(ValueError):
    """Input was refused. The message names the place and the value."""


class StepError(FwdbwdError):
    """One step of the data was refused: its value is invalid, or the model rules it out.

    `step` and `sequence` count from 0. `sequence` is None unless the input was a Sequences.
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


@contextmanager
def counting_from(first_step: int) -> Iterator[None]:
    """For work on a part of the data that starts at this step."""
    try:
        yield
    except StepError as error:
        raise StepError(error.problem, first_step + error.step) from None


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
