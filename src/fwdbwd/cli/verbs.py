"""What each verb does."""

from argparse import Namespace
from collections.abc import Callable, Iterable
from itertools import chain

import pyarrow as pa
from numba.core import event

from fwdbwd.cli import fitting, inputs, output, tables
from fwdbwd.model import HMM, load
from fwdbwd.readers.dataset import Dataset
from fwdbwd.readers.table import TableSource
from fwdbwd.text import printable


def _write_rows(arguments: Namespace, dataset: Dataset, rows: Iterable[pa.Table]) -> None:
    verbatim = len(dataset.headings) if isinstance(dataset.source, TableSource) else 0
    output.write_tables(arguments.output, rows, verbatim)


def _score(arguments: Namespace, hmm: HMM, dataset: Dataset) -> None:
    output.write_tables(arguments.output, [tables.scores(dataset, hmm.log_likelihood(dataset.x))])


def _probabilities(arguments: Namespace, hmm: HMM, dataset: Dataset) -> None:
    probs = (hmm.filter if arguments.verb == "filter" else hmm.smooth)(dataset.x).probs
    rows = (tables.probabilities(hmm, table, part) for table, (part,) in dataset.with_results(probs))
    _write_rows(arguments, dataset, rows)


def _decode(arguments: Namespace, hmm: HMM, dataset: Dataset) -> None:
    path = hmm.viterbi(dataset.x).path
    if arguments.segments:
        output.write_tables(arguments.output, [tables.segments(hmm, dataset, path)])
    else:
        _write_rows(arguments, dataset, tables.states(hmm, dataset, path))


def _explain(arguments: Namespace, hmm: HMM, dataset: Dataset) -> None:
    texts = [trellis.to_text(arguments.rows or None) for trellis in hmm.trellis(dataset.x)]
    if dataset.source.by is not None:
        titles = (f"{printable(dataset.source.by)} {printable(name)}" for name in dataset.source.names)
        texts = list(chain.from_iterable(zip(titles, texts, strict=True)))
    output.write_text(arguments.output, "\n\n".join(texts))


def _simulate(arguments: Namespace) -> None:
    hmm = load(arguments.model)
    output.write_tables(
        arguments.output, [tables.simulation(hmm, hmm.simulate(arguments.length, arguments.seed))]
    )


_ON_DATA: dict[str, Callable[[Namespace, HMM, Dataset], None]] = {
    "score": _score,
    "filter": _probabilities,
    "smooth": _probabilities,
    "decode": _decode,
    "explain": _explain,
}


def _on_data(arguments: Namespace) -> None:
    hmm = load(arguments.model)
    dataset = inputs.dataset_for(hmm, arguments)
    with dataset.naming_rows():
        _ON_DATA[arguments.verb](arguments, hmm, dataset)
    output.note_columns(dataset.source)


class _CompilingNote(event.Listener):  # type: ignore[misc]
    """Says once why the first run takes longer."""

    said = False

    def on_start(self, _: object) -> None:
        if not self.said:
            self.said = True
            output.note("compiling for this processor; it takes a few seconds, and is cached for next time")

    def on_end(self, _: object) -> None:
        pass


def run(arguments: Namespace) -> None:
    inputs.refuse_overwriting(arguments)
    verb = {"simulate": _simulate, "fit": fitting.fit, "select": fitting.select}.get(arguments.verb, _on_data)
    with event.install_listener("numba:compile", _CompilingNote()):
        verb(arguments)
