"""From the text of a formula to its factors and terms. formulaic parses it, and evaluates nothing."""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from fwdbwd.data.design import is_formula
from fwdbwd.data.formulas import expressions
from fwdbwd.data.formulas.factors import KINDS, Factor, factor_of
from fwdbwd.data.formulas.penalised import RandomEffect, Smooth
from fwdbwd.data.lags import Lag, Marker
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.support.checks import show

_MAX_CHARACTERS = 5000
_MAX_TERMS = 1000
_MAX_ORDER = 5  # factors in one interaction
_QUOTED = r""""[^"]*"|'[^']*'|`[^`]*`"""


@contextmanager
def naming(what: str) -> Iterator[None]:
    try:
        yield
    except StepError as error:
        raise StepError(f"in {what}, {error.problem}", error.step) from None
    except FwdbwdError as error:
        raise FwdbwdError(f"in {what}, {error}") from None


def _written(factor: Any) -> str:
    """A factor of formulaic's as an expression."""
    is_name = factor.eval_method.name == "LOOKUP"
    return f"`{factor.expr}`" if is_name else str(factor.expr)


def _bar_in(text: str) -> tuple[int, int, int] | None:
    """The places of the first | and of the brackets around it."""
    plain = re.sub(_QUOTED, lambda found: "_" * len(found[0]), text)
    if (bar := plain.find("|")) < 0:
        return None
    opened: list[int] = []
    for place, character in enumerate(plain):
        if character == "(":
            opened.append(place)
        elif character == ")" and opened and (start := opened.pop()) < bar < place:
            if plain[start:place].count("|") == 1 and not plain[start - 1 : start].isalnum():
                return start, bar, place
            break
    raise FwdbwdError("write a random effect as in (1 | id), and independent ones as (1 | id) + (0 + x | id)")


class Formula:
    """Made by `parsed`. Every factor has been checked against the vocabulary."""

    def __init__(self, text: str) -> None:
        from formulaic.errors import FormulaicError
        from formulaic.parser import DefaultFormulaParser

        self.text = text
        self.factors: dict[str, Factor] = {}
        if len(text) > _MAX_CHARACTERS:
            raise FwdbwdError(f"there are {len(text):,} characters, and the limit is {_MAX_CHARACTERS:,}")
        # R's power is Python's exclusive or, which binds less tightly.
        self._right = re.sub(rf"({_QUOTED})|\^", lambda found: found[1] or "**", text.lstrip()[1:])
        self._effects: dict[str, RandomEffect] = {}  # by their stand-ins, as formulaic has its own use for |
        while places := _bar_in(right := self._right):
            (start, bar, stop), stand_in = places, f"({len(self._effects)} | group)"
            self._effects[stand_in] = RandomEffect(right[start + 1 : bar], right[bar + 1 : stop])
            self._right = f"{right[:start]}`{stand_in}`{right[stop + 1 :]}"
        try:
            tree = DefaultFormulaParser(include_intercept=False).get_ast(self._right)
            n_terms = 0 if tree is None else self._count(tree)
        except FwdbwdError:
            raise
        except (FormulaicError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise FwdbwdError(
                f"the syntax is wrong: {str(error).splitlines()[0] if str(error) else 'too deep'}"
            ) from None
        if n_terms > _MAX_TERMS:
            raise FwdbwdError(f"there could be more than {_MAX_TERMS:,} terms; write fewer interactions")
        own = [source for factor in self.factors.values() for source in factor.sources]
        markers = [Lag(Marker.ROW, source.steps) for source in own if isinstance(source, Lag)]
        self.sources = tuple(dict.fromkeys(own + markers))

    def _name(self, factor: Any) -> str:
        if factor.eval_method.name != "LOOKUP":
            return ast.unparse(expressions.parse(factor.expr))
        return self._effects[factor.expr].name if factor.expr in self._effects else str(factor.expr)

    def _count(self, node: Any) -> float:
        """The most terms that a part of the tree can make, without making them. It gathers the factors."""
        if not hasattr(node, "operator"):
            factor = node.to_factor()
            if factor.eval_method.name != "LITERAL":
                self.factors[self._name(factor)] = self._effects.get(factor.expr) or factor_of(
                    expressions.parse(_written(factor)), KINDS | {"s": Smooth}
                )
            elif factor.expr not in ("0", "1"):
                raise FwdbwdError(f"{show(factor.expr)} is no term; arithmetic goes inside I(...)")
            return 1
        symbol = node.operator.symbol
        if symbol == "**":
            power = str(getattr(node.args[1], "token", ""))
            count = self._count(node.args[0])
            if count == 1 or not power.isdecimal() or not 1 <= int(power[:9]) <= _MAX_ORDER:
                raise FwdbwdError(
                    f"** crosses a sum with itself up to {_MAX_ORDER} times; for a power, write I(x**2)"
                )
            return min(count ** int(power), 1e9)
        counts = [self._count(each) for each in node.args]
        if symbol in ("+", "-", "/", "in"):
            return sum(counts)
        if symbol in ("*", ":"):
            return min(counts[0] * counts[1] + (sum(counts) if symbol == "*" else 0), 1e9)
        raise FwdbwdError(f"{show(symbol)} is not allowed; name each column, and put nothing before the ~")

    def terms(self) -> list[tuple[str, ...]]:
        """Each as the names of its factors. The intercept has none."""
        import formulaic

        if "%in%" in re.sub(_QUOTED, "", self._right):  # which formulaic reads otherwise than R does
            raise FwdbwdError("%in% is not allowed; write a:b for a %in% b, or b / a to have b as well")
        try:
            found = formulaic.Formula(self._right or "1")
        except (formulaic.errors.FormulaicError, TypeError) as error:
            raise FwdbwdError(f"the syntax is wrong: {str(error).splitlines()[0]}") from None
        terms = [
            tuple(self._name(each) for each in term.factors if each.eval_method.name != "LITERAL")
            for term in found
        ]
        if max(map(len, terms), default=0) > _MAX_ORDER:
            raise FwdbwdError(f"an interaction may have {_MAX_ORDER} factors at most")
        return terms


@lru_cache(maxsize=64)
def parsed(text: str) -> Formula:
    if not is_formula(text):
        raise FwdbwdError(f'{show(text)} is not a formula, which starts with a tilde, as in "~ age + sex"')
    with naming(f"the formula {text[:200]!r}"):
        return Formula(text)
