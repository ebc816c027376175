import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from tests.support.places import ROOT
from tests.support.potentials import plain_answers, random_batch
from tests.support.processes import optional, run_python

torch = optional("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore::FutureWarning:torch")


def tensors(batch, dtype=torch.float64):
    return [
        *(torch.tensor(array, dtype=dtype, requires_grad=True) for array in batch[:3]),
        torch.tensor(batch[3]),
    ]


@pytest.mark.parametrize("seed", range(8))
def test_values_and_gradients_against_the_plain_recursion(seed, piece_rows):
    if seed > 3:
        piece_rows(50)
    batch = random_batch(seed, [3, 17][seed // 2 % 2], [150, 0, 1, 33])
    weights = np.array([0.5, 3, -2, 1] if seed % 3 else [-0.25] * 4)
    scores, best, gradients = plain_answers(*batch, weights)
    arguments = tensors(batch)
    found = fb.torch.log_likelihood(*arguments)
    assert_allclose(found.detach(), scores, rtol=1e-12)
    for gradient, expected in zip(
        torch.autograd.grad(found @ torch.tensor(weights), arguments[:3]), gradients, strict=True
    ):
        assert_allclose(gradient, expected, atol=1e-10)
    assert_allclose(
        fb.torch.marginals(*arguments).detach() * torch.tensor(weights)[:, None, None],
        gradients[2],
        atol=1e-10,
    )
    path, log_prob = fb.torch.viterbi(*arguments)
    assert_allclose(log_prob, best, rtol=1e-12)
    assert (path >= 0).sum(dim=1).tolist() == [150, 0, 1, 33]


def small(dtype=torch.float64):
    initial, transition, evidence, lengths = random_batch(0, 3, [4, 2], "weak")
    return tensors((initial, transition.clip(-3), np.nan_to_num(evidence), lengths), dtype)


def test_gradcheck_and_opcheck():
    assert torch.autograd.gradcheck(fb.torch.log_likelihood, small())
    plain = [tensor.detach() for tensor in small()]
    torch.library.opcheck(torch.ops.fwdbwd.log_likelihood, [*small(), True])
    torch.library.opcheck(torch.ops.fwdbwd.log_likelihood, [*plain, False])
    torch.library.opcheck(torch.ops.fwdbwd.marginals, plain)
    torch.library.opcheck(torch.ops.fwdbwd.viterbi, plain)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_tensors_come_back_in_their_own_type_or_float32(dtype):
    arguments = small(dtype)
    found = fb.torch.log_likelihood(*arguments)
    results = found, fb.torch.marginals(*arguments), fb.torch.viterbi(*arguments).log_prob
    assert {tensor.dtype for tensor in results} == {torch.float32 if dtype == torch.bfloat16 else dtype}
    assert {tensor.dtype for tensor in torch.autograd.grad(found.sum(), arguments[:3])} == {dtype}


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_under_torch_func():
    initial, transition, evidence, _ = small()

    def alone(rows):
        return fb.torch.log_likelihood(initial, transition, rows[None])[0]

    expected = fb.torch.marginals(initial, transition, evidence)
    torch.testing.assert_close(torch.func.vmap(torch.func.grad(alone))(evidence), expected)
    (gradient,) = torch.autograd.grad(torch.func.vmap(alone)(evidence).sum(), evidence)
    torch.testing.assert_close(gradient, expected)
    with pytest.raises(fb.FwdbwdError, match="no forward-mode"):
        torch.func.jacfwd(alone)(evidence[0])
    with pytest.raises(fb.FwdbwdError, match="no second derivatives"):
        torch.func.jacrev(torch.func.grad(alone))(evidence[0])


def test_under_compile():
    log_likelihood, marginals = fb.torch.log_likelihood, fb.torch.marginals

    def loss(*arguments):
        return -log_likelihood(*arguments).mean(), marginals(*arguments).detach()

    arguments = small()
    (found, probs), (expected, plain) = torch.compile(loss, fullgraph=True)(*arguments), loss(*arguments)
    torch.testing.assert_close([found, probs], [expected, plain])
    torch.testing.assert_close(*(torch.autograd.grad(value, arguments[:3]) for value in (found, expected)))


def test_torch_func_under_compile():
    initial, transition, evidence, _ = (tensor.detach() for tensor in small())
    log_likelihood = fb.torch.log_likelihood

    def total(rows):
        return log_likelihood(initial, transition, rows).sum()

    gradient = torch.compile(torch.func.grad(total), backend="aot_eager")(evidence)
    torch.testing.assert_close(gradient, fb.torch.marginals(initial, transition, evidence))
    with pytest.raises(Exception, match="no forward-mode"):
        torch.compile(lambda rows: torch.func.jvp(total, (rows,), (rows,)), backend="aot_eager")(evidence)


def test_an_impossible_sequence_has_no_gradient_and_spoils_no_other():
    arguments = small()
    with torch.no_grad():
        arguments[2][1, 1] = -np.inf
    found = fb.torch.log_likelihood(*arguments)
    (gradient,) = torch.autograd.grad(found.sum(), arguments[2])
    assert found[1] == -np.inf
    assert_allclose(gradient.sum(dim=(1, 2)), [4, 0])
    with pytest.raises(fb.StepError, match="sequence 1, step 1"):
        fb.torch.marginals(*arguments)


def test_refusals():
    initial, transition, evidence, _ = small()
    (gradient,) = torch.autograd.grad(
        fb.torch.log_likelihood(initial, transition, evidence).sum(), evidence, create_graph=True
    )
    for call, message in [
        (lambda: gradient.square().sum().backward(), "no second derivatives"),
        (
            lambda: fb.torch.marginals(initial, transition, evidence).square().sum().backward(),
            "no second derivatives",
        ),
        (lambda: fb.torch.log_likelihood(initial, transition, evidence, [9, 1]), r"lengths\[0\] is 9"),
        (lambda: fb.torch.log_likelihood(initial[:2], transition, evidence), "log_initial has shape"),
        (lambda: fb.torch.log_likelihood(initial, transition * np.nan, evidence), "is nan"),
        (lambda: fb.torch.log_likelihood(initial, transition, evidence * np.nan), "sequence 0, step 0"),
    ]:
        with pytest.raises(fb.FwdbwdError, match=message):
            call()


def test_the_crf_example(capsys):
    runpy.run_path(ROOT / "examples" / "crf.py")
    assert "they/PRON cook/VERB the/DET fish/NOUN" in capsys.readouterr().out


def test_the_cuda_kernel_under_the_simulator():
    optional("numba_cuda")
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "FWDBWD_CUDA": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-x", str(ROOT / "tests" / "torch" / "cuda_checks.py")]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_cuda_kernel_compiles_to_ptx():
    optional("numba_cuda")
    code = """
        from types import SimpleNamespace
        from numba import boolean, cuda, float32, float64, int64
        from fwdbwd.kernels import cuda as kernels
        def floats(*ndims):
            return [float64[(slice(None),) * (ndim - 1) + (slice(None, None, 1),)] for ndim in ndims]
        cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(9, 0))
        common = int64[::1], int64, int64, *floats(3)
        for kernel, arguments in [
            (kernels.forward, (*common, *floats(2, 3), boolean, *floats(4, 4, 2, 1))),
            (kernels.forward, (*common, *floats(2), float32[:, :, ::1], boolean, *floats(4, 4, 2, 1))),
            (kernels.backward, (*common, *floats(4), boolean, boolean, *floats(3, 3, 3, 1))),
        ]:
            ptx, _ = cuda.compile_ptx(kernel.py_func, arguments, cc=(9, 0))
            print(".entry" in ptx, ".shared" in ptx, "bar." in ptx or "barrier." in ptx)
    """
    assert run_python(code).split() == ["True"] * 9
