"""The cache of compiled kernels, the verb that fills it, and what a first call imports."""

import errno
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest

import fwdbwd as fb
from fwdbwd.cli.main import main
from fwdbwd.kernels import ahead, cache, jit
from fwdbwd.support.processors import can_run
from tests.support.places import EXAMPLE_DATA, ROOT
from tests.support.processes import run_python

COUNTING = """
from numba.core import event
with event.install_recorder("numba:compile") as record:
    import fwdbwd as fb, numpy as np, pandas as pd
    {}
print(sorted({{each.data["dispatcher"].__name__ for _, each in record.buffer}}))
"""
MODEL = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 3], [1, 1]))


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """A function that gives one kernel as a new process would find it, with its cache in tmp_path."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache.Cache, "has_failed_to_save", False)

    def make():
        def doubled(x):
            return 2 * x

        return jit.kernel(doubled)

    return make


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda own: own[:500], lambda own: own[:500] + b"??" + own[502:]]
)
def test_a_damaged_cache_heals(new_kernel, tmp_path, damage):
    new_kernel()(1)
    (file,) = tmp_path.rglob("*doubled*")
    file.write_bytes(damage(file.read_bytes()))
    assert (again := new_kernel())(2) == 4
    assert not again.stats.cache_hits
    assert (healed := new_kernel())(3) == 6
    assert healed.stats.cache_hits


def test_a_disk_that_fills_while_the_cache_is_saved(new_kernel, tmp_path, monkeypatch, capsys):
    def fsync(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    MODEL.save(model := tmp_path / "model.json")
    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr("fwdbwd.cli.compiling._use", lambda *_: None)
    assert new_kernel()(1.25) == 2.5
    assert not list(tmp_path.rglob("*doubled*"))
    assert main(["compile", str(model)]) == 1
    assert "is the disk full?" in capsys.readouterr().err


def test_compiling_refuses_an_example_that_the_model_does(tmp_path, capsys):
    MODEL.replace(emission=fb.Poisson([1, 5])).save(model := tmp_path / "model.json")
    (data := tmp_path / "counts.csv").write_text("n\n1\n-3\n2\n")
    assert main(["compile", str(model), str(data)]) == 1
    assert "line 3" in capsys.readouterr().err


def test_a_cache_that_cannot_be_written_is_read(new_kernel, monkeypatch):
    new_kernel()(1)
    monkeypatch.setattr(cache, "writable_folder", lambda: None)
    assert (again := new_kernel())(2) == 4
    assert again.stats.cache_hits


def test_a_notebook_is_told_once(new_kernel, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", object())
    cache._tell_a_notebook.cache_clear()
    assert (new_kernel()(1), new_kernel()(1.5)) == (2, 3)
    assert capsys.readouterr().err.count("compiling") == 1


def test_an_install_with_nowhere_to_cache(tmp_path):
    shutil.copytree(
        Path(fb.__file__).parent, tmp_path / "fwdbwd", ignore=shutil.ignore_patterns("__pycache__")
    )
    (tmp_path / "fwdbwd" / "kernels" / "__pycache__").touch()  # a file in the way stops even root
    code = "import fwdbwd as fb; print(fb.__file__, fb.Chain([1], [[1]]).log_likelihood([[-2], [-3]]))"
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], os.devnull) | {"NUMBA_CACHE_DIR": ""}
    location, score = run_python(code, PYTHONPATH=str(tmp_path), **nowhere).rsplit(" ", 1)
    assert location.startswith(str(tmp_path))
    assert float(score) == pytest.approx(-5)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the levels are those of x86")
def test_another_processors_code_is_never_run(tmp_path):
    code = """
        from numba.core import codegen, config
        config.CPU_NAME = config.CPU_FEATURES = None
        from fwdbwd.support.processors import BASELINES
        codegen.get_host_cpu_features = lambda: BASELINES["{}"] + ",-avx512f"
        from fwdbwd.kernels import cache, simd
        print(simd.LANES, *cache.FOLDERS)
    """
    for level in "x86-64-v4", "x86-64-v3":
        (tmp_path / cache.roots()[0].name / level).mkdir(parents=True)
    newer, older = (
        run_python(code.format(f"x86-64-v{n}"), NUMBA_CACHE_DIR=str(tmp_path)).split() for n in (3, 2)
    )
    assert (newer[:2], len(newer)) == (["8", "x86-64-v3"], 3)
    assert (older[0], len(older), older[1] in newer) == ("4", 2, False)
    assert not can_run("x86-64-v3", "+neon,+fp-armv8")


def test_decoding_an_array_imports_no_library_of_frames(tmp_path):
    MODEL.save(tmp_path / "model.json")
    code = f"""
        import sys, numpy as np, fwdbwd as fb
        hmm = fb.load({str(tmp_path / "model.json")!r})
        for x in np.arange(5.0), np.arange(5000.0) % 4:
            hmm.viterbi(x).labels, hmm.smooth(x)
        print({{"pandas", "pyarrow", "formulaic"}} & sys.modules.keys())
    """
    assert run_python(code) == "set()"


def test_the_list_of_signatures_has_every_kernel():
    marked = {
        f"{path.stem}.{lines[number + 1].split()[1].partition('(')[0]}"
        for path in (ROOT / "src").rglob("*.py")
        for lines in [path.read_text("utf-8").splitlines()]
        for number, line in enumerate(lines)
        if line in ("@kernel", "@brief")
    }
    listed = {f"{each.__module__.rpartition('.')[2]}.{each.__name__}" for each, _ in ahead.listed()}
    assert listed == marked, "run make signatures"


def compile_in(folder, *words):
    command = [sys.executable, "-m", "fwdbwd", "compile", *words]
    subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": str(folder)}, check=True)


@pytest.mark.slow
def test_an_image_starts_without_compiling(tmp_path):
    """The cache is built for a baseline, and goes through tar to a place where nothing can be added."""
    MODEL.save(model := tmp_path / "model.json")
    compile_in(tmp_path / "built" / "cache", str(model), "--cpu", "generic")
    shutil.copytree(
        Path(fb.__file__).parent, tmp_path / "built" / "fwdbwd", ignore=shutil.ignore_patterns("__pycache__")
    )
    (tmp_path / "image").mkdir()
    subprocess.run(
        "tar -cC built . | tar -xmC image && chmod -R a-w image", shell=True, cwd=tmp_path, check=True
    )
    calls = f"""hmm = fb.load({str(model)!r})
    for n in 7, 900, 50_000, 700_000:
        x = np.random.default_rng(n).normal(size=n)
        for own in x, pd.Series(x), fb.Sequences([x, x[:5]]):
            hmm.viterbi(own), hmm.smooth(own), hmm.filter(own), hmm.log_likelihood(own), hmm.forecast(own, 3)
    hmm.stream().update(0.5)"""
    settings = {"NUMBA_CACHE_DIR": str(tmp_path / "image" / "cache"), "PYTHONPATH": str(tmp_path / "image")}
    assert run_python(COUNTING.format(calls), **settings) == "[]"


@pytest.mark.slow
def test_a_short_example_compiles_for_long_data(tmp_path):
    rng, length = np.random.default_rng(0), 100_000
    visits = pd.DataFrame({"years": rng.random(length).cumsum(), "y": rng.normal(1, 2, length)})
    MODEL.replace(transition=fb.Rates([[0, 1], [2, 0]]), columns=["y"]).save(model := tmp_path / "model.json")
    visits[:50].to_csv(example := tmp_path / "example.csv", index=False)
    visits.to_csv(data := tmp_path / "data.csv", index=False)
    compile_in(tmp_path / "cache", str(model), str(example))
    calls = f"""hmm, x = fb.load({str(model)!r}), pd.read_csv({str(data)!r})
    hmm.viterbi(x), hmm.smooth(x), hmm.filter(x), hmm.log_likelihood(x)"""
    assert run_python(COUNTING.format(calls), NUMBA_CACHE_DIR=str(tmp_path / "cache")) == "[]"


@pytest.mark.slow
def test_after_compiling_everything_a_fit_compiles_nothing():
    compile_in(os.environ.get("NUMBA_CACHE_DIR", ""))
    days = f"pd.read_csv({str(EXAMPLE_DATA / 'seattle.csv')!r})"
    fit = f"fb.fit({days}, 2, fb.StudentT, columns='wind', transition='~ precipitation').summary()"
    assert run_python(COUNTING.format(fit)) == "[]"


@pytest.mark.slow
def test_a_first_fit_shares_its_compiling_with_another_process(tmp_path):
    fit = f"fb.fit(pd.read_csv({str(EXAMPLE_DATA / 'fedfunds.csv')!r}), 3)"
    compiled = run_python(COUNTING.format(fit), NUMBA_CACHE_DIR=str(tmp_path), FWDBWD_NUM_THREADS="2")
    assert "'k_means'" in compiled
    assert ("'forward'" in compiled) == (fb.engine.threads.thread_count() < 2)
