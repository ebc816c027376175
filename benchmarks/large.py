"""Memory on data that is large, and network traffic on a cluster. Needs Linux, and 8 GB of temporary disk."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import fwdbwd as fb
from benchmarks.cases import draw, normal_model, sticky
from benchmarks.scaling import measured
from benchmarks.timing import print_header, print_row
from fwdbwd.learning.objective import Objective

_ROWS = 10**6
_PEAK_OF_COMMAND = """
import sys
from benchmarks.scaling import megabytes
from fwdbwd.cli.main import main
assert main(sys.argv[1:]) == 0
print(f"{megabytes('VmHWM'):.0f}")
"""


def smooth_a_file(length: int) -> str:
    model = normal_model(sticky(2))
    block = pa.table({"x": draw(model, _ROWS)})
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{name}" for name in ("model.json", "x.parquet", "probs.parquet")]
        model.save(paths[0])
        with parquet.ParquetWriter(paths[1], block.schema) as writer:
            for _ in range(length // _ROWS):
                writer.write_table(block)
        start = time.perf_counter()
        command = [sys.executable, "-c", _PEAK_OF_COMMAND, "smooth", *paths[:2], "-o"]
        peak = subprocess.run([*command, paths[2]], capture_output=True, text=True, check=True).stdout.strip()
        return f"{time.perf_counter() - start:.0f} s, {peak} MB in all"


def loopback_bytes() -> int:
    return int(Path("/proc/net/dev").read_text().partition("lo:")[2].split()[0])


def per_iteration(model: fb.HMM, x: Any) -> np.ndarray:
    """The median bytes and seconds from one M-step to the next."""
    readings, update = [], Objective.update

    def metered(*arguments: Any) -> Any:
        readings.append((loopback_bytes(), time.perf_counter()))
        return update(*arguments)

    with patch.object(Objective, "update", metered):
        fb.dask.baum_welch(model, x, 10, None)
    return np.median(np.diff(readings, axis=0), axis=0)


def traffic() -> None:
    """What crosses the sockets of a cluster on this machine."""
    import dask.array as da
    from distributed import Client, LocalCluster

    print_header("Dask, 2 workers: per EM iteration", "kB moved", "kB per partition", "seconds")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster):
        for n_states, length, parts in (4, 10**6, 10), (4, 10**7, 10), (4, 10**7, 100), (32, 10**7, 10):
            x = da.random.default_rng(0).normal(n_states / 2, n_states / 3, length, chunks=length // parts)
            moved, seconds = per_iteration(normal_model(sticky(n_states)), x)
            shape = f"K = {n_states}, T = {length:,}, {parts} partitions"
            print_row(shape, f"{moved / 1e3:.0f}", f"{moved / 1e3 / parts:.0f}", f"{seconds:.2f}")


def main() -> None:
    if not Path("/proc/net/dev").exists():
        return
    print_header("job", "a tenth of the size", "full size")
    print_row("EM, K = 32, T = 10,000,000", *(measured("one EM iteration", 32, n) for n in (10**6, 10**7)))
    print_row("`fwdbwd smooth`, 100,000,000 rows of Parquet", *(smooth_a_file(n) for n in (10**7, 10**8)))
    traffic()
