"""What can be known of the Triton kernels without a card."""

import os
import re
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


@pytest.mark.parametrize(("architecture", "shared_kb"), [(80, 163), (89, 99), (90, 227)])
def test_every_kernel_compiles_within_shared_memory(architecture, shared_kb, tmp_path):
    """At the widest that each way is used for. The kernels do not run, so the results are left aside."""
    code = f"""
        import torch, triton
        from triton.backends.compiler import GPUTarget
        from triton.runtime.jit import mangle_type
        from fwdbwd.inference.potentials import Wanted
        from fwdbwd.torch.gpu import ctc, scaled, sums, tagging, viterbi

        def compiled(kernel, n_programs, *arguments, num_warps, num_stages=3, **constants):
            named = dict(zip(kernel.arg_names, arguments))
            types = dict(zip(named, map(mangle_type, arguments)))
            for name, value in named.items():  # a launch compiles an argument of 1 as a constant
                if type(value) is int and value == 1 and name not in kernel.do_not_specialize:
                    constants[name] = 1
            signature = types | dict.fromkeys(constants, "constexpr")
            source = triton.compiler.ASTSource(kernel, signature, constants)
            options = dict(enable_fp_fusion=True, num_warps=num_warps, num_stages=num_stages)
            built = triton.compile(source, GPUTarget("cuda", {architecture}, 32), options)
            print(kernel.fn.__module__.split(".")[-1] + "." + kernel.__name__, built.metadata.shared)

        ctc.launch = scaled.launch = sums.launch = tagging.launch = viterbi.launch = compiled
        viterbi._DeviceBatch._settle = lambda batch, run: run()
        for n_steps, n_matrices, size in (1 << 15, 1, 64), (5, 1, 128), (5, 1, 512), (5, 4, 3), (1, 1, 1):
            shapes = (1, size), (1, n_matrices, size, size), (2, n_steps, size), (1, size)
            batch = *map(torch.zeros, shapes), torch.tensor([n_steps, 1])
            sums.expectations(*batch, Wanted.MOVES, False)
            viterbi.viterbi(*batch)
        emissions = torch.zeros(1, 5, 9, dtype=torch.bfloat16)
        ends, flags = torch.zeros(9), emissions == 0
        found = tagging.tagging(flags, flags[..., 0], ends, torch.zeros(9, 9), ends, emissions, Wanted.MOVES)
        found[1](torch.ones(1))
        for n_labels in 0, ctc.MOST_LABELS:
            labelled = torch.zeros(2, 5, 3), torch.ones(2, n_labels).long(), batch[4], batch[4], 0
            ctc.ctc(*labelled, True, True)
            ctc.forced_align(*labelled)
    """
    lines = [line.split() for line in run_python(code, TRITON_CACHE_DIR=str(tmp_path)).splitlines()]
    sources = (ROOT / "src" / "fwdbwd" / "torch" / "gpu").glob("*.py")
    kernels = [
        (path.stem, re.findall(r"@triton.jit.*\ndef ([a-z]\w*)", path.read_text())) for path in sources
    ]
    assert {name for name, _ in lines} == {
        f"{file}.{name}" for file, own in kernels for name in own if file != "rows"
    }
    assert not [line for line in lines if int(line[1]) > 1024 * shared_kb]


@pytest.mark.parametrize(
    "damage",
    [
        "sys.modules['triton'] = None",
        "from fwdbwd.torch.gpu import sum_kernels; sum_kernels.whole.run = None",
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
