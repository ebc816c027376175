"""Lists the kernels in the cache as `signatures.jsonl`. `make signatures` first fills one by the tests."""

import json
import pickle

from numba import types

from fwdbwd.kernels import ahead, cache


def entry_of(kind):
    if isinstance(kind, types.Array):
        return f"{entry_of(kind.dtype)} {kind.ndim} {kind.layout}" + " readonly" * (not kind.mutable)
    if isinstance(kind, types.BaseTuple):
        own = getattr(kind, "instance_class", None)
        name = f"{own.__module__.removeprefix('fwdbwd.')}.{own.__name__}" if own else ""
        return {name: list(map(entry_of, kind))}
    return "boolean" if kind == types.boolean else str(types.unliteral(kind))


def cached():
    for path in sorted(cache.writable_folder().glob("[!.]*"), key=lambda path: path.stat().st_mtime):
        if not path.name.startswith("tests."):
            signature = pickle.loads(cache.stored(path.name))[3]
            yield [path.name.rpartition("-")[0], list(map(entry_of, signature.args))]


if __name__ == "__main__":
    # A kernel's first signature stays first, as the one of a plain fit.
    lines = [json.dumps(each) + "\n" for each in sorted(cached(), key=lambda each: each[0])]
    ahead.SIGNATURES.write_text("".join(dict.fromkeys(lines)), "utf-8")
