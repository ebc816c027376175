"""The command's arguments. This imports nothing heavy, so that help is instant."""

import argparse
from typing import Any

from fwdbwd import __version__
from fwdbwd.support.processors import BASELINES

_MOST_STATES = 1000  # that select will compare
_MOST_SKIPPED = 10**8

# How the library's messages should spell its arguments here.
SPELLINGS = {
    "Sequences.from_frame(by=)": "--by NAME",
    "Sequences.from_frame(fill_gaps=True)": "--fill-gaps",
    "pass the columns that the model reads and no others": "say --keep-order",
    "pass the data as an array": "say --keep-order",
    "fit(x, n_states, known=states)": "--states K --known NAME",
    "known": "--known",
    "columns=": "--column",
    "a dict with a family for each": "--emission COLUMN=FAMILY for each",
    "several sequences go in a Sequences": "for several sequences, use --by or --blocks",
    "a Categorical emission": "--emission categorical",
    "regressors (covariates=)": "--regressor",
    "baum_welch": "--start",
    "allowed": "--allowed",
    "fixed": "--fixed",
    "tied": "--tied",
    "future": "--future",
    "by": "--by",
    "column": "--show",
    "n_states": "--states",
    "max_iter": "--max-iter",
    "max_seconds": "--max-seconds",
    "shared_variance": "--shared-variance",
    "covariates": "--covariate",
    "checkpoint": "--checkpoint",
    "components": "--components",
    "trials": "--trials",
    "covariance": "--covariance",
    "criterion": "--criterion",
    "lags": "--lags",
    "length": "--length",
    "level": "--level",
    "priors": "--prior",
    "pseudocount": "--pseudocount",
    "seed": "--seed",
    "steps": "--steps",
    "order_by": "--order-by",
    "initial": "--initial",
    "states": "--states",
    "censored": "--censored",
    "changes": "--change",
    "clusters": "--clusters",
    "window": "--window",
    "refit_every": "--refit-every",
}


class _Once(argparse.Action):
    """For an option that takes one value, of which argparse would keep the last in silence."""

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        if vars(namespace).setdefault("given", {}).setdefault(self.dest, values) != values:
            raise argparse.ArgumentError(self, "is given twice, with different values")
        setattr(namespace, self.dest, values)


def _delimiter(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise argparse.ArgumentTypeError("must be one character, or the word tab")
    return text


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def _lines(text: str) -> int:
    if _count(text) > _MOST_SKIPPED:
        raise argparse.ArgumentTypeError(f"{text} is more than the limit of {_MOST_SKIPPED:,} lines")
    return int(text)


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding that Python knows") from None
    return name


def _add_data(verb: argparse.ArgumentParser, optional: bool) -> None:
    verb.add_argument(
        "data",
        metavar="DATA",
        nargs="*" if optional else "+",
        help="a table, FASTA or FASTQ; - is standard input; several files are several sequences",
    )
    add = verb.add_argument_group("reading DATA").add_argument
    add(
        "--column",
        metavar="NAME",
        action="append",
        default=[],
        help="a column of observations, a range such as 3-12 or first:last, or all; may be repeated",
    )
    add(
        "--by",
        metavar="NAME",
        action="append",
        default=[],
        help="a column that names each row's sequence; may be repeated",
    )
    either = argparse.BooleanOptionalAction
    add(
        "--bin-size",
        metavar="N",
        type=_count,
        help="the bases in a step: in each row, or in each bin of an interval",
    )
    add(
        "--no-bins",
        dest="bins",
        action="store_false",
        help="take an interval as one step, whatever its width",
    )
    add("--comments", action=either, help="whether a line that starts with # is a comment")
    add("--blocks", action=either, help="whether an empty line ends a sequence")
    add("--fill-gaps", action="store_true", help="fill holes in the clock with missing steps")
    add("--carry", action="store_true", help="give those steps the covariates of the row before the hole")
    add("--sheet", metavar="NAME", help="which sheet of an .xlsx workbook")
    add("--encoding", metavar="NAME", type=_encoding, help="if it is not UTF-8, UTF-16 or Windows-1252")
    add("--missing", metavar="TEXT", action="append", default=[], help="one more spelling of a missing value")
    add("--delimiter", metavar="CHAR", type=_delimiter, help="what separates the fields")
    add("--decimal", metavar="MARK", choices=[".", ","], help="the decimal mark, . or ,")
    add("--sort", metavar="NAME", help="put the rows in order of this column of dates or numbers")
    add("--keep-order", action="store_true", help="take the rows as they are, even if dates go back")
    add("--skip", metavar="N", type=_lines, help="lines to pass over at the top")
    add("--header", action=either, help="whether the first line names the columns")


def _counts(text: str) -> list[int]:
    low, dash, high = text.partition("-")
    listed = list(map(_count, text.split(","))) if "," in text else []
    most = max(listed) if listed else _count(high if dash else low)
    if most > _MOST_STATES:
        raise argparse.ArgumentTypeError(f"{text!r} goes past the limit of {_MOST_STATES:,} states")
    if dash and _count(low) > most:
        raise argparse.ArgumentTypeError(f"{text!r} runs backwards")
    return listed or list(range(_count(low) if dash else 1, most + 1))


def _clusters(text: str) -> list[int]:
    return [_count(text)] if text.isdecimal() else _counts(text)


def _add_fitting(verb: argparse.ArgumentParser) -> None:
    add = verb.add_argument_group("the model").add_argument
    families = (
        "gaussian (the default), categorical (for FASTA and CoNLL), observed, poisson, ...; or "
        "COLUMN=FAMILY, repeated; "
        "or one for each state: gaussian,gamma,exactly:999"
    )
    add("--emission", metavar="FAMILY", action="append", default=[], help=families)
    add("--covariance", choices=["diagonal", "full", "spherical", "tied"], help="for Gaussians (diagonal)")
    add("--trials", metavar="N", help="for a binomial or a beta-binomial: a number, or a column")
    add("--components", metavar="M", type=_count, help="for a gaussian-mixture (2)")
    add(
        "--initial",
        metavar="START",
        help='free (the default), stationary, given, probabilities to hold (1,0,0), or "~ FORMULA"',
    )
    add("--allowed", metavar="MOVES", help='left-to-right, or a mask of the possible moves: "1,1;0,1"')
    add(
        "--fixed",
        metavar="NAME=VALUES",
        action="append",
        help="as in means=0 or means=0,_,_; may be repeated",
    )
    add(
        "--tied",
        metavar="NAME[=LABELS]",
        action="append",
        help="as in variances or means=a,b,a; may be repeated",
    )
    add(
        "--covariate", metavar="NAME", action="append", default=[], help="a column that transitions depend on"
    )
    add("--transition", metavar="FORMULA", help='what the moves depend on, as in "~ sex * temp"')
    add(
        "--formula",
        metavar="'NAME ~ TERMS'",
        action="append",
        default=[],
        help='for a parameter, as in "rates ~ temp" or "step.scales ~ hour"; may be repeated',
    )
    add(
        "--dwell", metavar="FAMILY", help="a law for the visits' lengths, or one for each state: poisson,none"
    )
    add("--time", metavar="NAME", help="the column of times, for rates of moving between irregular visits")
    add("--exact", metavar="NAME", help="which moves are timed exactly: absorbing, all, or a column's marks")
    add(
        "--change",
        metavar="TIME",
        action="append",
        help="with --time: when the rates change; may be repeated",
    )
    add(
        "--censored",
        metavar="VALUE=STATES",
        action="append",
        help="for observed: a value that stands for several states, as in 99=1,2; may be repeated",
    )
    add(
        "--regressor",
        metavar="NAME",
        action="append",
        dest="regressors",
        help="one that a regression depends on",
    )
    add("--lags", metavar="P", type=_count, help="earlier observations that a regression depends on")
    add("--form", choices=["intercept", "mean"], help="of a regression with lags; mean is Hamilton's")
    add("--shared-variance", action="store_const", const=True, help="one variance for a regression's states")
    add("--clusters", metavar="C", type=_clusters, help="a mixture of C chains; for select, as in 1-3")
    add("--membership", metavar="FORMULA", help='what the clusters depend on, as in "~ sex"')
    add("--together", metavar="NAME", help="a column whose sequences share a cluster")
    add("--shared-emission", action="store_const", const="emission", help="the same in every cluster")
    add("--known", metavar="NAME", help="a column with the state of each row where it is known")
    add("--order-by", metavar="NAME", help="the parameter that puts the states in order, as in variances")
    add(
        "--prior",
        dest="priors",
        metavar="NAME=LAW",
        action="append",
        help="a prior, as in 'means=normal(0,1)'",
    )
    add("--pseudocount", metavar="C", type=float, help="added to every count (0; with --labels, 0.1)")
    add("--max-iter", metavar="N", type=_count, help="the most iterations in the final climb (1000)")
    add("--max-seconds", metavar="S", type=float, help="cut the search short after about this long")
    add("--seed", metavar="N", type=_count, default=0, help="for the starting values (0)")


def _add_verb(
    verbs: Any, name: str, summary: str, *, model: bool = True, data: bool = True, table: bool = True
) -> Any:
    verb = verbs.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    verb.register("action", None, _Once)
    if model:
        verb.add_argument("model", metavar="MODEL", help="a model file (JSON)")
    if data:
        _add_data(verb, optional=name in ("plot", "simulate"))
    makes_model = name in ("fit", "select")
    purpose = "save the model here" if makes_model else "the file to write"
    verb.add_argument("-o", "--output", metavar="FILE", required=name == "plot", help=purpose)
    verb.set_defaults(scheduler=None)
    if name in ("score", "smooth", "decode", "fit", "select"):
        verb.add_argument("--scheduler", metavar="ADDRESS", help="do the work on this Dask cluster")
    if table and not makes_model:
        formats = ["csv", "tsv", "json", "parquet", "bed"]
        verb.add_argument("--format", choices=formats, help="by default the ending of FILE, or csv")
    return verb


def _add_analysis(verbs: Any) -> None:
    forecast = _add_verb(verbs, "forecast", "the states and observations after the data")
    forecast.add_argument("--steps", metavar="N", type=_count, help="how far to look ahead (10)")
    forecast.add_argument(
        "--future", metavar="FILE", help="the covariates at those steps, if the model has any"
    )
    check = _add_verb(verbs, "check", "one-step-ahead predictions and pseudo-residuals")
    check.add_argument("--seed", metavar="N", type=_count, default=0, help="for the residuals of counts (0)")
    for verb in forecast, check:
        verb.add_argument("--level", type=float, default=0.95, help="what the interval holds (0.95)")
    plot = _add_verb(verbs, "plot", "a picture, as PNG, SVG or PDF", table=False)
    kinds = [
        "states",
        "emissions",
        "residuals",
        "forecast",
        "transitions",
        "trellis",
        "prevalence",
        "durations",
        "shares",
        "sequences",
    ]
    plot.add_argument("--kind", choices=kinds, default="states", help="which picture (states)")
    plot.add_argument("--show", metavar="NAME", help="which of several data columns to draw (all)")
    plot.add_argument(
        "--steps", metavar="N", type=_count, default=10, help="how far a forecast looks ahead (10)"
    )
    _add_verb(verbs, "show", "a model's parameters", data=False, table=False)


def _add_backtest(verbs: Any) -> None:
    verb = _add_verb(verbs, "backtest", "predict each row from models fitted to earlier rows", model=False)
    add = verb.add_argument
    add("--states", metavar="K", required=True, help="the number of states, or their names: calm,wild")
    add("--window", metavar="N", type=_count, required=True, help="the rows that each fit sees")
    add("--refit-every", metavar="N", type=_count, default=20, help="the rows that each fit predicts (20)")
    add("--growing", action="store_true", help="keep all earlier rows, and not only the last N")
    add("--level", type=float, default=0.95, help="what the interval holds (0.95)")
    _add_fitting(verb)


def _add_compile(verbs: Any) -> None:
    summary = "compile the kernels now, so that later runs start at once"
    verb = verbs.add_parser("compile", help=summary, description=f"{summary.capitalize()}.")
    verb.add_argument(
        "model",
        metavar="MODEL",
        nargs="?",
        help="only those that apply this model; covariates or a given start need DATA",
    )
    verb.add_argument("--cpu", choices=list(BASELINES), help="for any processor of this level or above")
    _add_data(verb, optional=True)


def parser() -> argparse.ArgumentParser:
    command = argparse.ArgumentParser(prog="fwdbwd", description="Hidden Markov models, exact and fast.")
    command.add_argument("--version", action="version", version=f"fwdbwd {__version__}")
    verbs = command.add_subparsers(dest="verb", metavar="VERB", required=True)
    _add_verb(verbs, "score", "the log-likelihood of each sequence")
    _add_verb(verbs, "filter", "each state's probability at each step, given the data so far")
    _add_verb(verbs, "smooth", "each state's probability at each step, given all the data")
    _add_verb(verbs, "membership", "each sequence's probability of being in each cluster")
    decode = _add_verb(verbs, "decode", "the likeliest path of states (Viterbi)")
    decode.add_argument("--segments", action="store_true", help="print runs of one state instead of rows")
    explain = _add_verb(verbs, "explain", "the forward and backward tables, as in a textbook", table=False)
    explain.add_argument(
        "--rows", metavar="N", type=_count, default=200, help="rows per table; 0 for all (200)"
    )
    simulate = _add_verb(verbs, "simulate", "random states and observations; with DATA, a panel like it")
    simulate.add_argument("-n", "--length", metavar="T", type=_count, default=100, help="steps to draw (100)")
    simulate.add_argument(
        "--covariates", metavar="FILE", help="a row for each step, if the model has covariates"
    )
    simulate.add_argument("--seed", metavar="N", type=_count, help="makes the draw repeatable")
    fit = _add_verb(verbs, "fit", "learn a model from data", model=False)
    origin = fit.add_mutually_exclusive_group(required=True).add_argument
    origin(
        "--states",
        metavar="K",
        help="the number of states; their names by rising mean: low,high; or by cluster: 5+4",
    )
    origin("--start", metavar="MODEL", dest="model", help="improve this model instead")
    origin("--labels", metavar="NAME", help="learn from the states in this column; it may have gaps")
    fit.add_argument("--checkpoint", metavar="FILE", help="keep the best model here, and carry on from it")
    _add_fitting(fit)
    select = _add_verb(verbs, "select", "compare numbers of states by AIC and BIC", model=False)
    select.add_argument(
        "--states", metavar="K", type=_counts, default="5", help="as in 2-6, 2,4,8, or 5 for 1-5 (5)"
    )
    select.add_argument(
        "--criterion", choices=["bic", "aic"], default="bic", help="what picks the best (bic)"
    )
    _add_fitting(select)
    _add_backtest(verbs)
    _add_analysis(verbs)
    _add_compile(verbs)
    return command
