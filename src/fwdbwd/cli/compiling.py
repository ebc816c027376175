"""The verb `compile`, which fills the cache of kernels ahead of their use."""

import os
import subprocess
import sys
from argparse import Namespace
from contextlib import suppress
from typing import Any

import numpy as np
from numba.core import codegen

from fwdbwd.cli import inputs, output
from fwdbwd.data.sequences import as_sequences
from fwdbwd.data.values import Values
from fwdbwd.engine.threads import thread_count
from fwdbwd.errors import FwdbwdError
from fwdbwd.io.readers.files import opened
from fwdbwd.kernels import ahead, cache
from fwdbwd.model import HMM, load
from fwdbwd.support.processors import BASELINES, can_run

_LENGTHS = 1, 20, 300, 5000, 300_000  # between them, they take each kind of pass
_MOST_CELLS = 1 << 22
_MOST_WORKERS = 8  # each takes a few hundred MB


def _use(hmm: HMM, x: Any) -> None:
    """A call that the model or the data refuses has nothing to compile."""
    calls: list[Any] = [
        hmm.log_likelihood,
        hmm.filter,
        hmm.smooth,
        hmm.viterbi,
        hmm.sample_paths,
        hmm.one_step_ahead,
    ]
    calls += [lambda x: hmm.smooth(x, "sum"), lambda x: hmm.forecast(x, 2)]
    for call in calls:
        with suppress(FwdbwdError):
            call(x)


def _example(hmm: HMM, arguments: Namespace, length: int) -> Values:
    """One sequence that the model takes. Long data has kernels of its own, so short data is drawn out."""
    if not arguments.data:
        if hmm.covariates or hmm.core.start.reads_evidence:
            raise FwdbwdError("this model cannot make data of its own, so give a DATA file after it")
        return as_sequences(hmm.simulate(length, seed=0).observations).values
    with opened(arguments.data) as file:
        dataset = inputs.dataset_for(hmm, arguments, file)
        with dataset.naming_rows():
            hmm.log_likelihood(dataset.x)
        longest = dataset.x.one(int(dataset.x.lengths.argmax())).values[:length]
    rows = np.arange(length)
    # A time may wait, but it may not start again.
    return longest[rows % len(longest) if hmm.core.wanted.time is None else rows * len(longest) // length]


def _for_a_model(arguments: Namespace) -> None:
    hmm = load(arguments.model)
    lengths = [min(length, _MOST_CELLS // hmm.n_states) for length in _LENGTHS]
    sample = _example(hmm, arguments, lengths[-1])
    for length in lengths:
        one = as_sequences(sample[:length])
        for each in one.values, one.taken(np.zeros(min(lengths[-1] // len(one.values), 100), np.intp)):
            _use(hmm, each)
    for lag in 0, 1:
        with suppress(FwdbwdError):
            stream = hmm.stream(lag)
            for rows in slice(1), slice(1, 2), slice(2, 300):
                stream.update(sample[rows])
            stream.finish()
    with suppress(FwdbwdError):
        hmm.streams(1).update(sample[:1])


def _settings_for(baseline: str) -> dict[str, str]:
    if not can_run(baseline, codegen.get_host_cpu_features()):
        raise FwdbwdError(
            f"this processor lacks some of {baseline}, so it cannot compile for it; try a lower one"
        )
    return {"NUMBA_CPU_NAME": baseline, "NUMBA_CPU_FEATURES": BASELINES[baseline]}


def run(arguments: Namespace) -> None:
    if arguments.cpu and [arguments.cpu] != cache.FOLDERS:  # Numba reads its target as it is imported
        command = [sys.executable, "-m", "fwdbwd", *arguments.words]
        status = subprocess.run(command, env=os.environ | _settings_for(arguments.cpu)).returncode
        if status < 0:
            raise FwdbwdError(f"the process that was compiling was ended by signal {-status}")
        if status:
            raise SystemExit(status)  # it has said why
        return
    if not (folder := cache.writable_folder()):
        places = " or ".join(str(root.parent) for root in cache.roots())
        raise FwdbwdError(
            f"the cache cannot be written in {places}; set NUMBA_CACHE_DIR to a folder that can"
        )
    if arguments.model:
        _for_a_model(arguments)
        is_whole = not cache.Cache.has_failed_to_save
    else:
        output.note("compiling every kernel, which takes about a minute on one core")
        if not ahead.Workers(min(thread_count(), _MOST_WORKERS), None).have_succeeded():
            raise FwdbwdError("a process that was compiling failed")
        is_whole = all(
            cache.stored(cache.Cache(each.py_func).name_of(types)) for each, types in ahead.listed()
        )
    if not is_whole:
        raise FwdbwdError(f"some kernels could not be written to {folder}; is the disk full?")
    output.note(f"the kernels are in {folder}")
