"""What can be known of the Triton kernels without a card."""

import os
import subprocess
import sys

import pytest

from tests.support.places import ROOT
from tests.support.processes import optional, run_python

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _needs_triton():
    optional("torch")
    optional("triton")


def test_the_kernels_under_the_interpreter():
    environment = os.environ | {"TRITON_INTERPRET": "1", "FWDBWD_CUDA": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-x", str(ROOT / "tests" / "torch" / "cuda_checks.py")]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_every_launch_compiles_for_a_card(tmp_path):
    """The kernels do not run, so the results are left aside."""
    code = """
        import torch, triton
        from triton.backends.compiler import GPUTarget
        from triton.runtime.jit import mangle_type
        from fwdbwd.inference.potentials import Wanted
        from fwdbwd.torch.gpu import ctc, lattices

        def compiled(kernel, n_programs, *arguments, num_warps, **constants):
            named = dict(zip(kernel.arg_names, arguments))
            types = {name: mangle_type(value) for name, value in named.items()}
            # A launch compiles an argument of 1 as a constant.
            constants |= {name: 1 for name, value in named.items() if type(value) is int and value == 1}
            source = triton.compiler.ASTSource(kernel, types | dict.fromkeys(constants, "constexpr"),
            constants)
            built = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": num_warps})
            print(kernel.__name__, len(built.asm["cubin"]) > 0)

        ctc.launch = lattices.launch = compiled
        lattices._DeviceBatch._settle = lambda batch, run: run()
        for n_matrices, size, dtype in (1, 64, torch.float64), (4, 3, torch.float32):
            lattices.SHORTEST_CHUNK = size
            shapes = (1, size), (2, n_matrices, size, size), (2, 5, size), (1, size)
            batch = *(torch.zeros(shape, dtype=dtype) for shape in shapes), torch.tensor([5, 3])
            lattices.expectations(*batch, Wanted.MOVES, False)
            lattices.viterbi(*batch)
        labelled = batch[2], torch.ones(2, 70).long(), batch[4], batch[4], 0
        ctc.ctc(*labelled, True)
        ctc.forced_align(*labelled)
    """
    lines = run_python(code, TRITON_CACHE_DIR=str(tmp_path)).splitlines()
    names = ["forward", "backward", "forward", "trace_back"] * 2 + ["forward", "backward"] * 2
    assert lines == [f"{name} True" for name in names]


@pytest.mark.parametrize(
    "damage",
    [
        "sys.modules['triton'] = None",
        "from fwdbwd.torch.gpu import lattices; lattices.kernels.forward.run = None",
    ],
)
def test_a_kernel_that_cannot_be_built_falls_back_with_one_warning(damage):
    code = f"""
        import sys, warnings, torch, fwdbwd as fb
        {damage}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(2):
                print(fb.torch.marginals(torch.zeros(2), torch.zeros(2, 2), torch.zeros(1, 1, 2)).tolist())
        print(sum("GPU kernels cannot be built" in str(each.message) for each in caught))
    """
    printed = run_python(code, TRITON_INTERPRET="1", FWDBWD_CUDA="1")
    assert printed.splitlines() == ["[[[0.5, 0.5]]]", "[[[0.5, 0.5]]]", "1"]
