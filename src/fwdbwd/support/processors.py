"""The baseline processors that kernels can be compiled for: x86-64's levels, as its psABI defines them."""

_V2 = "cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"
_V3 = *_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"
_V4 = *_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"
# The best come first. "generic" runs on any processor of its architecture.
_FEATURES = {"x86-64-v4": _V4, "x86-64-v3": _V3, "x86-64-v2": _V2, "generic": ()}
BASELINES = {name: ",".join(f"+{each}" for each in own) for name, own in _FEATURES.items()}


def can_run(baseline: str, features: str) -> bool:
    """features: of a processor, as LLVM lists them."""
    return {f"+{each}" for each in _FEATURES[baseline]} <= set(features.split(","))
