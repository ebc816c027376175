"""From the command's options to the constraints of a fit."""

import json
import re
from argparse import Namespace
from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np

from fwdbwd.data.design import is_formula
from fwdbwd.errors import FwdbwdError
from fwdbwd.support.checks import show

_FREE = "", "_", "none", "null", "nan", "na"
_PRIORS: dict[str, Callable[..., tuple[Any, ...]]] = {  # as scipy.stats names them and takes their arguments
    "normal": lambda mean, sd: ("norm", mean, sd),
    "t": lambda df, mean, scale: ("t", df, mean, scale),
    "cauchy": lambda centre, scale: ("cauchy", centre, scale),
    "halfnormal": lambda scale: ("halfnorm", 0, scale),
    "halfcauchy": lambda scale: ("halfcauchy", 0, scale),
    "lognormal": lambda meanlog, sdlog: ("lognorm", sdlog, 0, np.exp(meanlog)),
    "exponential": lambda scale: ("expon", 0, scale),
    "gamma": lambda shape, scale: ("gamma", shape, 0, scale),
    "invgamma": lambda shape, scale: ("invgamma", shape, 0, scale),
    "beta": lambda a, b: ("beta", a, b),
    "vonmises": lambda mean, concentration: ("vonmises", concentration, mean),
    "dirichlet": lambda concentrations: ("", concentrations),
}


def _prior(text: str) -> tuple[str, Any]:
    """From NAME=KIND(NUMBERS). Nothing in it is run."""
    from scipy import stats

    found = re.fullmatch(r"(.+)=\s*([a-z]+)\((.*)\)\s*", text)
    try:
        if not found:
            raise ValueError
        numbers = json.loads("[" + re.sub(r"(?<!\d)\.", "0.", found[3]) + "]")
        kind, *arguments = _PRIORS[found[2]](*(np.array(each, float) for each in numbers))
    except (KeyError, TypeError, ValueError, RecursionError):
        known = ", ".join(f"{name}({', '.join(signature(own).parameters)})" for name, own in _PRIORS.items())
        raise FwdbwdError(
            f"--prior has {show(text)}; write NAME= and then, with numbers for the words, one of {known}"
        ) from None
    return found[1].strip(), getattr(stats, kind)(*arguments) if kind else arguments[0]


def _array(option: str, text: str, convert: Callable[[str], Any]) -> Any:
    """One cell; cells between commas, in rows between semicolons; or JSON."""
    try:
        if text.lstrip().startswith("["):
            return json.loads(text)
        rows = [
            [None if cell.strip().lower() in _FREE else convert(cell.strip()) for cell in row.split(",")]
            for row in text.split(";")
        ]
    except (ValueError, RecursionError):
        raise FwdbwdError(
            f"{option} has {show(text)}; write numbers as in 0.5 or 1,_,0 or '1,1;0,1'"
        ) from None
    if len(rows) > 1:
        return rows
    return rows[0] if len(rows[0]) > 1 else rows[0][0]


def _by_name(option: str, texts: list[str], convert: Callable[[str], Any]) -> dict[str, Any]:
    """A name that stands alone gets True."""
    pairs = [text.partition("=") for text in texts]
    for name, equals, values in pairs:
        if equals and not values.strip():
            raise FwdbwdError(f"{option} {name}= has nothing after the =")
    named = {
        name.strip(): _array(option, values, convert) if equals else True for name, equals, values in pairs
    }
    if len(named) < len(texts):
        raise FwdbwdError(f"{option} names a parameter twice")
    return named


def _labels(given: Any) -> Any:
    """A single word is a switch or one label for all. The library would take each letter for a label."""
    return given.lower() != "false" if isinstance(given, str) else given


def constraints(arguments: Namespace) -> dict[str, Any]:
    """The keywords of a fit, for the options that were given."""
    options: dict[str, Any] = {}
    for name in "initial", "allowed":
        if (text := getattr(arguments, name)) is not None:
            options[name] = (
                text if text[:1].isalpha() or is_formula(text) else _array(f"--{name}", text, float)
            )
    if arguments.order_by:
        if getattr(arguments, "model", None):
            raise FwdbwdError("with --start, the states keep the model's order; leave out --order-by")
        options["order_by"] = arguments.order_by
    if arguments.priors:
        options["priors"] = dict(map(_prior, arguments.priors))
        if len(options["priors"]) < len(arguments.priors):
            raise FwdbwdError("--prior names a parameter twice")
    if arguments.tied:
        tied = _by_name("--tied", arguments.tied, str)
        options["tied"] = {name: _labels(given) for name, given in tied.items()}
    if arguments.fixed:
        fixed = _by_name("--fixed", arguments.fixed, float)
        alone = [name for name, values in fixed.items() if values is True]
        if alone and getattr(arguments, "model", None) is None:
            raise FwdbwdError(
                f"--fixed {alone[0]} needs values, as in {alone[0]}=0; with --start, a name will do"
            )
        options["fixed"] = fixed
    return options
