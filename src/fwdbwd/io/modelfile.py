"""The model file: versioned JSON that a person can type. Reading one runs no code."""

import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fwdbwd.emissions.base import Family
from fwdbwd.emissions.registry import FAMILIES
from fwdbwd.errors import FwdbwdError
from fwdbwd.support import checks
from fwdbwd.support.atomic import FilePath
from fwdbwd.transitions.logit import LogitTransition

FORMAT = 1
_NOT_A_MODEL = f'not a model file, which is a JSON object with "format": {FORMAT}'
_BYTES_PER_CHARACTER = 20
_NAME_KEYS = "states", "symbols", "unknown", "columns", "covariates"


def _plain(value: Any) -> Any:
    """The JSON form of a parameter."""
    if isinstance(value, Family):
        parameters = value.parameters()
        return _plain({"family": value.family, **parameters})
    if isinstance(value, LogitTransition):
        return _plain(value.parameters())
    if isinstance(value, dict):
        for key in value.keys() - {key for key in value if isinstance(key, str)}:
            raise FwdbwdError(f"in a model file, the name of a part must be text; got {checks.show(key)}")
        return {key: _plain(item) for key, item in value.items()}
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
    if isinstance(value, dict):
        lines = [f"{inner}{_render(key)}: {_render(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], list | dict):
        return "[\n" + ",\n".join(inner + _render(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, ensure_ascii=False)


def render(fields: dict[str, Any]) -> str:
    return _render({"format": FORMAT, **_plain(fields)}) + "\n"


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
    parameters = dict(list(inspect.signature(make.__init__).parameters.items())[1:])
    _check_keys(
        what, fields, [name for name, p in parameters.items() if p.default is p.empty], list(parameters)
    )
    return make(**fields)


def _emission(fields: Any) -> Any:
    if not isinstance(fields, dict):
        raise FwdbwdError(f'emission must be an object with a "family"; got {checks.show(fields)}')
    family = fields.pop("family", None)
    checks.one_of("the emission's family", family, *FAMILIES)
    if isinstance(fields.get("parts"), dict):
        fields["parts"] = {name: _emission(part) for name, part in fields["parts"].items()}
    if "base" in fields:
        fields["base"] = _emission(fields["base"])
    return _call(FAMILIES[family], f"the {family} emission", fields)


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
        raise FwdbwdError(f'not {what}, which is a JSON object with "{key}": {newest}')
    version = checks.whole_number(key, fields[key], 1)
    if version > newest:
        raise FwdbwdError(f"{key} is {version}, and this version of fwdbwd reads up to {newest}; upgrade it")


def build(fields: Any, make: type[Any]) -> Any:
    """The model that a file's fields describe."""
    check_version(fields, "format", FORMAT, "a model file")
    arguments = {key: value for key, value in fields.items() if key not in ("format", "checkpoint")}
    if "emission" in arguments:
        arguments["emission"] = _emission(arguments["emission"])
    if isinstance(arguments.get("transition"), dict):
        given = arguments["transition"]
        arguments["transition"] = (
            _call(LogitTransition, "transition", given) if "slopes" in given else _sparse_matrix(given)
        )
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
