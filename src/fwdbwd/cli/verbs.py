"""What each verb does."""

import warnings
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from numba.core import event

import fwdbwd
from fwdbwd.cli import cluster, compiling, fitting, inputs, live, output, segments, tables
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference import panels
from fwdbwd.inference.prediction import headed
from fwdbwd.io.readers.dataset import Dataset
from fwdbwd.io.readers.files import Input, opened
from fwdbwd.io.readers.order import as_rows
from fwdbwd.kernels.cache import NOTICE
from fwdbwd.model import HMM, load
from fwdbwd.support.disk import DiskArray
from fwdbwd.support.text import printable


def _score(arguments: Namespace, hmm: HMM, dataset: Dataset) -> None:
    scores = (
        fwdbwd.dask.log_likelihood(hmm, dataset.x) if arguments.scheduler else hmm.log_likelihood(dataset.x)
    )
    output.write_tables(arguments, [tables.scores(dataset, scores)])


def _membership(arguments: Namespace, hmm: HMM, dataset: Dataset) -> None:
    columns = panels.cluster_columns(hmm.core, hmm.core.read(dataset.x))
    output.write_tables(arguments, [tables.by_sequence(dataset, range(len(dataset.x)), columns)])


def _probabilities(arguments: Namespace, hmm: HMM, dataset: Dataset) -> None:
    probs = DiskArray((len(dataset.x.values), hmm.n_states), np.float64)
    if arguments.scheduler:
        cluster.store(fwdbwd.dask.smooth(hmm, dataset.x).probs, probs)
    else:
        (hmm.filter if arguments.verb == "filter" else hmm.smooth)(dataset.x, out=probs)
    rows = (
        tables.probabilities(hmm, table, probs[places])
        for table, places in tables.slices(dataset, hmm.n_states)
    )
    output.write_tables(arguments, rows)


def _decode(arguments: Namespace, hmm: HMM, dataset: Dataset) -> None:
    path = DiskArray((len(dataset.x.values),), np.min_scalar_type(hmm.n_states))
    if arguments.scheduler:
        cluster.store(fwdbwd.dask.viterbi(hmm, dataset.x).path, path)
    else:
        hmm.viterbi(dataset.x, out=path)
    if arguments.segments:
        as_bed = output.table_format(arguments) == "bed"
        output.write_tables(arguments, [segments.segments(hmm, dataset, path, arguments.bin_size, as_bed)])
    else:
        output.write_tables(
            arguments, (tables.states(hmm, b.table, path[places]) for b, places in dataset.batches())
        )


def _forecast(arguments: Namespace, hmm: HMM, dataset: Dataset) -> None:
    future = inputs.covariates_in(arguments.future, hmm, dataset)
    if arguments.steps is not None:
        steps = arguments.steps
    elif future:
        steps = len(future) // len(dataset.x)
    else:
        steps = 10
    forecast = hmm.forecast(dataset.x, steps, arguments.level, future=future)
    output.write_tables(arguments, [tables.forecast(hmm, dataset, forecast, future)])


def _check(arguments: Namespace, hmm: HMM, dataset: Dataset) -> None:
    ahead, residuals = (
        hmm.one_step_ahead(dataset.x, arguments.level),
        partial(hmm.pseudo_residuals, seed=arguments.seed),
    )
    columns = ahead.observation_columns()
    if any(laws := ahead.laws):
        if not hmm.core.feeds_back:
            columns |= headed("residual", residuals(dataset.x), hmm.data_columns, laws)
        columns |= headed("forecast_residual", residuals(dataset.x, "forecast"), hmm.data_columns, laws)
    rows = (
        tables.probabilities(
            hmm, batch.table, ahead.probs[places], {name: c[places] for name, c in columns.items()}
        )
        for batch, places in dataset.batches()
    )
    output.write_tables(arguments, rows)


def _simulate(arguments: Namespace, hmm: HMM, dataset: Dataset) -> None:
    if hmm.final is not None or arguments.covariates:
        raise FwdbwdError("simulating like DATA takes no --covariates, and no model with stop probabilities")
    drawn = tables.simulation(hmm, hmm.simulate(dataset.x, arguments.seed), None)
    rows = (
        tables.beside(
            batch.table, dict(zip(drawn.column_names, drawn.take(as_rows(places)).columns, strict=True))
        )
        for batch, places in dataset.batches()
    )
    output.write_tables(arguments, rows)


def _explain(arguments: Namespace, hmm: HMM, dataset: Dataset) -> None:
    texts = [trellis.to_text(arguments.rows or None) for trellis in hmm.trellis(dataset.x)]
    if by := dataset.source.by:
        titles = (
            printable(" ".join(map(str, chain(*zip(by, name, strict=True))))) for name in dataset.source.names
        )
        texts = list(chain.from_iterable(zip(titles, texts, strict=True)))
    output.write_text(arguments.output, "\n\n".join(texts))


def _plot(arguments: Namespace, hmm: HMM, dataset: Dataset | None) -> None:
    from fwdbwd import plot

    import matplotlib  # isort: skip (the import above explains what to do without it)

    matplotlib.use("agg")
    options = {} if arguments.show is None else {"column": arguments.show}
    if arguments.kind == "transitions":
        drawn = plot.transitions(hmm)
    elif dataset is None:
        raise FwdbwdError(f"the {arguments.kind} plot needs DATA")
    elif arguments.kind == "trellis":
        drawn = plot.trellis(hmm, dataset.x)
    else:
        if arguments.kind == "forecast":
            options["steps"] = arguments.steps
        if arguments.kind in ("states", "forecast") and (times := dataset.times_of_steps()) is not None:
            options["times"] = times
        drawn = getattr(plot, arguments.kind)(hmm, dataset.x, **options)
    figure, kind = np.ravel(drawn)[0].figure, Path(arguments.output).suffix[1:].lower() or "png"
    if kind not in ("png", "svg", "pdf", "jpg", "jpeg"):
        raise FwdbwdError(f"-o {arguments.output} must end in .png, .svg, .pdf or .jpg")
    with output.opened(arguments.output) as file:
        figure.savefig(file, format=kind, dpi=130)


_ON_DATA: dict[str, Callable[[Namespace, HMM, Dataset], None]] = {
    "score": _score,
    "membership": _membership,
    "filter": _probabilities,
    "smooth": _probabilities,
    "decode": _decode,
    "forecast": _forecast,
    "check": _check,
    "simulate": _simulate,
    "explain": _explain,
    "plot": _plot,
}


def _with_model(arguments: Namespace) -> None:
    hmm = load(arguments.model)
    if arguments.verb == "show":
        output.write_text(arguments.output, str(hmm))
    elif arguments.verb == "simulate" and not arguments.data:
        known = inputs.covariates_in(arguments.covariates, hmm)
        drawn = hmm.simulate(len(known) if known else arguments.length, arguments.seed, covariates=known)
        output.write_tables(arguments, [tables.simulation(hmm, drawn, known)])
    elif not arguments.data:
        _plot(arguments, hmm, None)
    else:
        with opened(arguments.data) as file:
            _on_data(arguments, hmm, file)


def _on_data(arguments: Namespace, hmm: HMM, file: Input) -> None:
    if arguments.verb == "filter" and not (arguments.sort or arguments.fill_gaps) and file.is_live:
        live.filter_pipe(arguments, hmm, file)
        return
    dataset = inputs.dataset_for(hmm, arguments, file)
    plan = dataset.source.plan
    if arguments.bin_size and not (getattr(arguments, "segments", False) or (plan and plan.intervals)):
        raise FwdbwdError("--bin-size is for intervals, or for decode --segments")
    with dataset.naming_rows():
        _ON_DATA[arguments.verb](arguments, hmm, dataset)
    output.note(*dataset.notes())


class _CompilingNote(event.Listener):  # type: ignore[misc]
    """Says once why the first run takes longer."""

    said = False

    def on_start(self, _: object) -> None:
        if not self.said:
            self.said = True
            output.note(NOTICE)

    def on_end(self, _: object) -> None:
        pass


def run(arguments: Namespace) -> None:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: output.note(str(message))
        (compiling.run if arguments.verb == "compile" else _with_files)(arguments)


def _with_files(arguments: Namespace) -> None:
    inputs.refuse_overwriting(arguments)
    if (
        "format" in arguments
        and output.table_format(arguments) == "bed"
        and not getattr(arguments, "segments", False)
    ):
        raise FwdbwdError("BED is for decode --segments")
    if getattr(arguments, "bin_size", None) == 0:
        raise FwdbwdError("--bin-size is 0; it must be 1 or more")
    verb = {"fit": fitting.fit, "select": fitting.select, "backtest": fitting.backtest}.get(
        arguments.verb, _with_model
    )
    with event.install_listener("numba:compile", _CompilingNote()), cluster.connected(arguments.scheduler):
        verb(arguments)
