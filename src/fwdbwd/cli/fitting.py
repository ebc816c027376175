"""The verbs that learn a model."""

import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import fwdbwd
from fwdbwd.cli import inputs, models, output, tables
from fwdbwd.cli.constraints import constraints
from fwdbwd.cli.models import given
from fwdbwd.data.design import covariates_in
from fwdbwd.data.sequences import Sequences
from fwdbwd.data.values import Coded, Columns, Values
from fwdbwd.emissions.categorical import Categorical
from fwdbwd.emissions.independent import Independent
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.labels import set_apart
from fwdbwd.io.readers.cells import is_written_integer
from fwdbwd.io.readers.dataset import Dataset
from fwdbwd.io.readers.files import Input, opened
from fwdbwd.io.writers import WRITERS
from fwdbwd.learning import fitting
from fwdbwd.learning.arguments import kinds_of, wanted_by
from fwdbwd.learning.checkpoint import Checkpoint
from fwdbwd.learning.result import Fit
from fwdbwd.learning.supervised import fit_supervised
from fwdbwd.model import HMM, load
from fwdbwd.parameters.part import Recipe
from fwdbwd.support import checks


def _numbered(column: Values) -> Values:
    """Symbols that are all written as whole numbers become numbers, as they would be in Python."""
    if isinstance(column, Coded) and all(is_written_integer(str(symbol)) for symbol in column.symbols):
        return Coded(column.codes, tuple(map(int, column.symbols)), column.ordered)
    return column


def _as_known(labels: Any, states: Any) -> Any:
    """A label that is written as a state's name is that name."""
    if labels is None:
        return None
    by_text = {str(state): state for state in states or ()}
    # pandas writes whole numbers with a point, in a column that has gaps.
    texts = [re.sub(r"^(\d+)\.0$", r"\1", text) if text not in by_text else text for text in labels.symbols]
    texts = texts if len(set(texts)) == len(texts) else labels.symbols
    numbered: Any = _numbered(Coded(labels.codes, tuple(texts)))
    symbols = tuple(by_text.get(text, number) for text, number in zip(texts, numbered.symbols, strict=True))
    return Coded(labels.codes[:], symbols, labels.ordered)


def _read(arguments: Namespace, file: Input) -> tuple[Dataset, Sequences, Recipe[Any], Any]:
    """The file, its observations, their family, and their labels if there are any."""
    recipes = models.recipes_of(arguments)
    request = inputs.reading_options(arguments)
    labels = getattr(arguments, "labels", None) or arguments.known
    if None not in recipes:
        if {*request.columns} - {*recipes}:
            raise FwdbwdError(
                "with --emission COLUMN=FAMILY, each column needs one, and --column is not needed"
            )
        request.columns = request.remembered = [str(name) for name in recipes]
    recipe = recipes.get(None) or Independent.using(parts=recipes)
    options = constraints(arguments) | models.moves(arguments)
    if isinstance(options["clusters"], list):  # the most have all that the others read
        options["clusters"] = max(options["clusters"], key=lambda each: each.options["n_clusters"])
    inputs_read = wanted_by(recipe, options).sources
    request.time = arguments.time
    request.factors = kinds_of(recipe, options).factors()
    lagged_data = tuple(name for name in request.columns if name not in inputs_read)
    request.covariates = list(covariates_in(inputs_read, lagged_data))
    request.symbols = {name: () for name, recipe in recipes.items() if models.takes_symbols(recipe)}
    request.family_is_open = not arguments.emission
    request.labels = labels
    dataset = Dataset(file, request)
    assert isinstance(dataset.x.values, Columns)
    columns = {name: _numbered(column) for name, column in dataset.x.values.columns.items() if name != labels}
    states = None if labels is None else dataset.x.values.columns[labels]
    if not arguments.emission and isinstance(next(iter(columns.values())), Coded):
        recipe = Categorical.using(**recipe.options)
    covariates = {name: columns.pop(name) for name in request.covariates}
    x = Sequences.from_lengths(Columns(columns, covariates), dataset.x.lengths)
    return dataset, x, recipe, states


def _deliver(fit: Fit, dataset: Dataset, path: str | None, output_is_free: bool) -> None:
    """Save the model, and print its summary where it is not in the way."""
    if path is not None:
        hmm = fit.model if dataset.source.names_columns else fit.model.replace(columns=None)
        output.write_text(path, hmm.to_json().rstrip())
    output.note(*dataset.notes())
    if output_is_free:
        output.write_text(None, fit.summary())
    else:
        print(fit.summary(), file=sys.stderr)


def _check_folder(path: str | None) -> None:
    """A long fit should not end in a mistyped folder."""
    if path is not None and not Path(path).parent.is_dir():
        raise FwdbwdError(f"cannot write {path}: there is no such folder")


def _learner(arguments: Namespace) -> Any:
    return fwdbwd.dask if arguments.scheduler else fitting


def _states(text: str) -> dict[str, Any]:
    if text.isdecimal():
        return {"n_states": int(text)}
    if re.fullmatch(r"\d+(\+\d+)+", text):
        return {"n_states": list(map(int, text.split("+")))}
    names = checks.names("--states", [name.strip() for name in text.split(",")], None)
    if len(names) < 2 or not all(names):
        raise FwdbwdError(f"--states is {checks.show(text)}; it must be a count, or names as in low,high")
    return {"n_states": len(names), "states": names}


def _fit(arguments: Namespace, file: Input, checkpoint: Checkpoint) -> tuple[Fit, Dataset]:
    options = given(arguments, "pseudocount", "max_iter", "max_seconds") | constraints(arguments)
    if arguments.max_seconds is not None and (arguments.model or arguments.labels):
        raise FwdbwdError("--max-seconds cuts a search short, and with --start or --labels there is none")
    if arguments.model is not None:
        if models.describes_a_model(arguments):
            raise FwdbwdError("with --start, the emission and the covariates are those of the model")
        hmm = load(arguments.model)
        dataset = inputs.dataset_for(hmm, arguments, file)
        x, labels = set_apart(dataset.x, arguments.known)
        options["known"] = labels and _as_known(labels.values, hmm.states)
        with dataset.naming_rows():
            return _learner(arguments).baum_welch(hmm, x, checkpoint=checkpoint, **options), dataset
    if arguments.labels is not None and (
        models.describes_moves(arguments)
        or given(arguments, "checkpoint", "scheduler", "known", "order_by")
        or constraints(arguments)
    ):
        raise FwdbwdError(
            "--labels takes none of --checkpoint, --scheduler, --covariate and the constraints; for those, "
            "say --states K --known NAME"
        )
    dataset, x, recipe, labels = _read(arguments, file)
    options |= {"emission": recipe, "seed": arguments.seed}
    with dataset.naming_rows():
        if arguments.labels is not None:
            return fit_supervised(x, _as_known(labels, ()), **options), dataset
        options |= models.moves(arguments) | _states(arguments.states)
        known = _as_known(labels, options.get("states"))
        return _learner(arguments).fit(x, known=known, checkpoint=checkpoint, **options), dataset


def _keep_unfinished(hmm: HMM, path: str, checkpoint: str | None) -> None:
    if path != "-" and not checkpoint:
        path = output.unused_name(path)
    if not Path(path).exists():
        output.write_text(path, hmm.to_json().rstrip())
    output.note(
        f"interrupted; the best model so far is in {checkpoint or ('the output' if path == '-' else path)}"
    )


def fit(arguments: Namespace) -> None:
    _check_folder(arguments.output)
    _check_folder(arguments.checkpoint)
    path, checkpoint = arguments.output or "-", Checkpoint(arguments.checkpoint)
    try:
        with opened(arguments.data) as file:
            result, dataset = _fit(arguments, file, checkpoint)
    except KeyboardInterrupt:
        if hmm := checkpoint.model:
            _keep_unfinished(hmm, path, arguments.checkpoint)
        else:
            output.note("interrupted before there was a model of this kind to keep")
        raise
    if checkpoint.carried_on:
        output.note(f"carried on from {arguments.checkpoint}")
    _deliver(result, dataset, path, output_is_free=path != "-")


def select(arguments: Namespace) -> None:
    _check_folder(arguments.output)
    options = given(arguments, "criterion", "seed", "pseudocount", "max_iter", "max_seconds") | constraints(
        arguments
    )
    options |= models.moves(arguments)
    with opened(arguments.data) as file:
        dataset, x, recipe, labels = _read(arguments, file)
        options["known"] = _as_known(labels, ())
        if max(arguments.states, default=0) > len(x.values):
            raise FwdbwdError(
                f"--states goes up to {max(arguments.states)}, but there are {len(x.values)} rows"
            )
        with dataset.naming_rows():
            fits = _learner(arguments).select(x, arguments.states, recipe, **options)
    with output.opened(None) as printed:
        WRITERS["csv"](printed, [tables.selection(fits)])
    _deliver(fits.best, dataset, arguments.output, output_is_free=False)


def backtest(arguments: Namespace) -> None:
    names = "seed", "pseudocount", "max_iter", "max_seconds", "window", "refit_every", "growing", "level"
    options = given(arguments, *names) | constraints(arguments) | _states(arguments.states)
    with opened(arguments.data) as file:
        dataset, x, recipe, options["known"] = _read(arguments, file)
        with dataset.naming_rows():
            result = fwdbwd.backtest(x, emission=recipe, **models.moves(arguments) | options)
        batches = (tables.backtest(result, batch.table, places) for batch, places in dataset.batches())
        output.write_tables(arguments, batches)
    output.note(*dataset.notes(), *result.warnings)
    output.note(f"the mean log score is {result.mean_log_score:.6f}, from {len(result.fits)} fit(s)")
