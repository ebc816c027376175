"""The model file: versioned JSON that a person can type. Reading one runs no code."""

import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from fwdbwd.data.design import coding_of
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.registry import FAMILIES
from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.part import OURS, Part
from fwdbwd.support import checks
from fwdbwd.support.atomic import FilePath
from fwdbwd.transitions.base import Transition
from fwdbwd.transitions.clusters import Clusters
from fwdbwd.transitions.durations import Durations
from fwdbwd.transitions.logit import LogitTransition
from fwdbwd.transitions.rates import LinkedRates, Rates
from fwdbwd.transitions.starts import LogitStart, Start
from fwdbwd.transitions.stay_or_jump import StayOrJump

FORMAT = 2
_WITHOUT_FORMULAS = 1  # the format of a file that has none, which earlier versions read too
_NOT_A_MODEL = 'not a model file, which is a JSON object with "format": 1'
_BYTES_PER_CHARACTER = 20
_NAME_KEYS = (
    "states",
    "symbols",
    "unknown",
    "columns",
    "covariates",
    "value",
    "distance",
    "silent",
    "time",
    "exact",
    "censored",
)
_BUILT_IN = {kind.kind: kind for kind in (LogitTransition, StayOrJump, Rates, LinkedRates, Durations)}


class _Formula(dict[str, Any]):
    """The fields of a Coding."""


def _lists_objects(value: Any) -> TypeGuard[list[Any]]:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict | None)


def _has_formulas(value: Any) -> bool:
    if _lists_objects(value):
        return any(map(_has_formulas, value))
    return isinstance(value, _Formula) or (
        isinstance(value, dict) and any(map(_has_formulas, value.values()))
    )


def _registered_name(part: Any) -> str:
    """A subclass is saved under its parent's name only if it behaves as its parent does."""
    kind = type(part)
    registered = part.kinds().get(part.kind) if isinstance(part, Part) and part.kind else None
    if registered not in (None, kind) and kind is part.kinds().get(OURS + part.kind):
        return str(OURS + part.kind)
    if registered is not None and registered.__qualname__ == kind.__qualname__:
        return str(part.kind)
    if registered in kind.__mro__:
        added = {name for base in kind.__mro__[: kind.__mro__.index(registered)] for name in vars(base)}
        if not any(callable(getattr(registered, name, None)) for name in added - {"__init__", "__repr__"}):
            return str(part.kind)
    raise FwdbwdError(
        f"a model file holds built-in emissions and transitions, or those that register a name, and "
        f'{kind.__name__} is not one; define it as class {kind.__name__}(fb.Family, name="...")'
    )


def _plain(value: Any) -> Any:
    """The JSON form of a parameter."""
    if isinstance(value, LogitTransition) and _registered_name(value) == LogitTransition.kind:
        return _plain(value.arguments())
    if isinstance(value, Start):
        return _plain(value.arguments())
    if isinstance(value, Transition):
        return _plain({"kind": _registered_name(value), **value.arguments()})
    if hasattr(value, "log_density"):
        value = value.given if isinstance(value, Emission) else value
        return _plain({"family": _registered_name(value), **value.arguments()})
    if isinstance(value, dict):
        for key in value.keys() - {key for key in value if isinstance(key, str)}:
            raise FwdbwdError(f"in a model file, the name of a part must be text; got {checks.show(key)}")
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple) and (coding := coding_of(value)):
        return _Formula(coding.fields)
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if hasattr(value, "tocoo"):
        entries = value.tocoo()
        return _plain({"from": entries.row, "to": entries.col, "probs": entries.data, "size": value.shape[0]})
    if type(value) in (str, int, bool, type(None)) or (type(value) is float and np.isfinite(value)):
        return value
    raise FwdbwdError(
        f"a model file cannot hold {checks.show(value)}; names must be text, numbers or tuples of them"
    )


def _render(value: Any, indent: str = "") -> str:
    """JSON with a line for each key and each row."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{_render(key)}: {_render(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], list | dict | None):
        return "[\n" + ",\n".join(inner + _render(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, ensure_ascii=False)


def render(fields: dict[str, Any]) -> str:
    plain = _plain(fields)
    return _render({"format": FORMAT if _has_formulas(plain) else _WITHOUT_FORMULAS, **plain}) + "\n"


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    checks.names("an object", [key for key, _ in pairs], len(pairs))
    return {key: _tuples(value) if key in _NAME_KEYS else value for key, value in pairs}


def _check_keys(what: str, fields: dict[str, Any], required: list[str], allowed: list[str]) -> None:
    for key in fields:
        if key not in allowed:
            raise FwdbwdError(
                f"{what} has an unknown key {checks.show(key)}; its keys are {', '.join(allowed)}"
            )
    for key in required:
        if key not in fields:
            raise FwdbwdError(f'{what} lacks the key "{key}"')


def _call(make: type[Any], what: str, fields: dict[str, Any]) -> Any:
    signature = list(inspect.signature(make.__init__).parameters.values())[1:]
    named = [each for each in signature if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    declared = make.declared_names() if len(named) < len(signature) else []
    required = [each.name for each in named if each.default is each.empty]
    _check_keys(what, fields, required + declared, [each.name for each in named] + declared)
    return make(**fields)


def _registered(what: str, name: Any, kinds: dict[str, Any]) -> Any:
    try:
        checks.one_of(what, name, *(each for each in kinds if each == name or not each.startswith(OURS)))
    except FwdbwdError as error:
        raise FwdbwdError(f"{error}; for one of your own, import its class first") from None
    return kinds[name]


def _with_terms(value: Any) -> Any:
    """The fields of a model, with each formula as its terms."""
    if _lists_objects(value):
        return list(map(_with_terms, value))
    if not isinstance(value, dict):
        return value
    if not isinstance(value.get("formula"), str):
        return {key: _with_terms(item) for key, item in value.items()}
    from fwdbwd.data.formulas.coding import FIELDS, Coding

    _check_keys("a formula", value, list(FIELDS), list(FIELDS))
    return Coding(**value).terms()


def _emission(fields: Any) -> Any:
    if isinstance(fields, list):
        return list(map(_emission, fields))
    if not isinstance(fields, dict):
        raise FwdbwdError(f'emission must be an object with a "family"; got {checks.show(fields)}')
    family = _registered("the emission's family", fields.pop("family", None), FAMILIES)
    if isinstance(fields.get("parts"), dict):
        fields["parts"] = {name: _emission(part) for name, part in fields["parts"].items()}
    for key in fields.keys() & {"base", "families"}:
        fields[key] = _emission(fields[key])
    return _call(family, f"the {family.kind} emission", fields)


def _transition(fields: dict[str, Any]) -> Any:
    if fields.get("kind") == Durations.kind and "dwell" in fields:
        dwell = fields["dwell"]
        fields["dwell"] = (
            [each and _emission(each) for each in dwell] if isinstance(dwell, list) else _emission(dwell)
        )
    if "kind" in fields:
        return _call(
            _registered("the transition's kind", fields.pop("kind"), _BUILT_IN | Transition.kinds()),
            "transition",
            fields,
        )
    return _call(LogitTransition, "transition", fields) if "slopes" in fields else _sparse_matrix(fields)


def _sparse_matrix(fields: dict[str, Any]) -> Any:
    from scipy import sparse

    keys = ["from", "to", "probs", "size"]
    _check_keys("transition", fields, keys, keys)
    size = checks.whole_number("transition size", fields["size"], 1)
    sources, targets, probs = (checks.non_negative(f'transition "{key}"', fields[key], 1) for key in keys[:3])
    if not len(sources) == len(targets) == len(probs):
        raise FwdbwdError('in transition, "from", "to" and "probs" must have the same length')
    if size > 2 * len(probs) + 1_000_000:
        raise FwdbwdError(f"transition size is {size}, but it lists only {len(probs)} entries")
    for key, states in ("from", sources), ("to", targets):
        good = (states < size) & (states == np.floor(states))
        checks.require(f'transition "{key}"', states, good, f"a state's index, below {size}")
    return sparse.coo_array((probs, (sources.astype(np.intp), targets.astype(np.intp))), shape=(size, size))


def _content(path: Path) -> bytes:
    size = path.stat().st_size
    checks.fits_in_memory(
        "parsing it", _BYTES_PER_CHARACTER * size, "a large model needs a sparse transition"
    )
    with path.open("rb") as file:
        opening = file.read(1024)
        if b"{" not in opening:  # a data file or a device need not be read to the end
            raise FwdbwdError(_NOT_A_MODEL)
        return opening + file.read()


def check_version(fields: Any, key: str, newest: int, what: str) -> None:
    if not isinstance(fields, dict) or key not in fields:
        raise FwdbwdError(f'not {what}, which is a JSON object with "{key}": 1')
    version = checks.whole_number(key, fields[key], 1)
    if version > newest:
        raise FwdbwdError(f"{key} is {version}, and this version of fwdbwd reads up to {newest}; upgrade it")


def build(fields: Any, make: type[Any]) -> Any:
    """The model that a file's fields describe."""
    check_version(fields, "format", FORMAT, "a model file")
    arguments = {key: value for key, value in fields.items() if key not in ("format", "checkpoint")}
    arguments = _with_terms(arguments)
    if isinstance(arguments.get("initial"), dict):
        kind = Clusters if "sizes" in arguments["initial"] else LogitStart
        arguments["initial"] = _call(kind, "initial", arguments["initial"])
    if "emission" in arguments:
        arguments["emission"] = _emission(arguments["emission"])
    if isinstance(arguments.get("transition"), dict):
        arguments["transition"] = _transition(arguments["transition"])
    return _call(make, "the model", arguments)


@contextmanager
def reading(path: FilePath) -> Iterator[dict[str, Any]]:
    """Yields the JSON object in a file. Errors in using it come out with the file's name."""
    try:
        fields = json.loads(_content(Path(path)), object_pairs_hook=_object)
        if not isinstance(fields, dict):
            raise FwdbwdError(_NOT_A_MODEL)
        yield fields
    except OSError as error:
        raise FwdbwdError(f"cannot read {path}: {error.strerror}") from error
    except FwdbwdError as error:
        raise FwdbwdError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise FwdbwdError(f"{path}: not a model file, as it is not valid JSON: {error}") from None
