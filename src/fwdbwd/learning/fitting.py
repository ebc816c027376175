"""Fitting by maximum likelihood: from a given model, from nothing, or over several state counts."""

from collections.abc import Hashable, Iterable
from functools import partial
from itertools import product
from typing import Any, Literal, TypeVar, Unpack, overload

from fwdbwd.data.reading import read
from fwdbwd.data.sequences import Data, Sequences
from fwdbwd.emissions.base import Emission
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.emissions.guide import Guide, guide_for
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.inference.core import Core
from fwdbwd.inference.labels import States, as_indices
from fwdbwd.learning import sampling
from fwdbwd.learning.arguments import (
    MAX_ITER,
    SAMPLE_ROWS,
    TOL,
    Families,
    FitOptions,
    Initial,
    OrderBy,
    SelectOptions,
    Sizes,
    TransitionKind,
    checked_limits,
    checked_seconds,
    clusters_in,
    corpus_for,
    padded_start,
    start_to_hold,
    wanted_by,
)
from fwdbwd.learning.checkpoint import Checkpoint, in_shape_of
from fwdbwd.learning.climbing.effort import now
from fwdbwd.learning.climbing.runs import start_run
from fwdbwd.learning.corpus import Corpus
from fwdbwd.learning.devices import placing
from fwdbwd.learning.formulas import with_zeros_ruled_out
from fwdbwd.learning.objective import Objective, PseudoMoves, bases_for, require_learnable
from fwdbwd.learning.progress import watching
from fwdbwd.learning.result import Fit, report
from fwdbwd.learning.sampling import Survey
from fwdbwd.learning.selection import Selection
from fwdbwd.learning.task import Task
from fwdbwd.model import HMM, Names
from fwdbwd.parameters.naming import Constraints, Fixed, Tied
from fwdbwd.parameters.part import Recipe
from fwdbwd.parameters.priors import Given, Priors
from fwdbwd.support import checks
from fwdbwd.support.atomic import FilePath
from fwdbwd.support.checks import Seed
from fwdbwd.transitions.base import Allowed
from fwdbwd.transitions.clusters import Clusters
from fwdbwd.transitions.dynamics import as_start
from fwdbwd.transitions.starts import Vector

_TEXTBOOK_UPDATES = 50  # of baum_welch, before it leaps

E = TypeVar("E")
Built = TypeVar("Built", bound=Emission)


def _objective_around(
    model: Core, constraints: Constraints, priors: Priors, pseudocount: float, survey: Survey
) -> tuple[Objective, float]:
    survey.require_observations()
    values = model.observations(survey.sample.values)
    try:
        model.emission.evidence(values)
    except StepError:  # the E-step meets the same value, and knows its place
        return Objective(constraints, Guide(model.emission, values), {}), survey.n_counted
    with survey.placing_errors():
        guide, bases = guide_for(model.emission, values), bases_for(model, survey.sample)
        moves = PseudoMoves.of(model, pseudocount, survey.sample)
    objective = Objective(constraints, guide, bases, priors, (), pseudocount / survey.n_counted, moves)
    return objective, survey.n_counted


def baum_welch(
    hmm: HMM[E],
    x: Data | Corpus,
    max_iter: int = MAX_ITER,
    tol: float | None = TOL,
    fixed: Fixed = (),
    pseudocount: float = 0,
    checkpoint: FilePath | Checkpoint | None = None,
    *,
    initial: Initial | None = None,
    allowed: Allowed = None,
    tied: Tied = None,
    known: States | None = None,
    priors: Given = None,
    device: str | None = None,
) -> Fit[E]:
    """Improve a given model by the Baum-Welch algorithm (EM).

    It climbs to the nearest peak of the likelihood; to search for the best one, use `fit`. Where EM has no
    closed form, the likelihood is maximised directly. Probabilities that are zero stay zero. The model is
    first brought into line with `fixed`, `initial`, `allowed` and `tied`.

    Args:
        hmm: The model to start from, which is not changed.
        x: One sequence of T steps, or a `Sequences`.
        max_iter: The most iterations to run; by default, 1,000.
        tol: The fit stops when an iteration gains less log-likelihood than this; by default, 1e-6.
            None runs all `max_iter`.
        fixed: A list of what to hold as it is: "initial", "transition", "final", "emission", a column, or a
            parameter such as "means". It may also be a dict of values as for `fit`, in which True holds a
            parameter as it is. By default, everything is learnt.
        pseudocount: A number added to the expected count of every probability that is learnt. No Poisson
            rate falls below this number over the number of steps.
        checkpoint: A file to keep the best model in as the fit goes, and to carry on from if it exists. By
            default, nothing is saved.
        initial: "free", "stationary", "given" or a (K,) vector to hold, as for `fit`. By default, the model
            keeps its kind of start.
        allowed: A (K, K) mask of the possible moves, or "left-to-right". By default, those of the model.
        tied: The parameters that share a value, as for `fit`. By default, none do.
        known: Each row's state where it is known, as for `fit`. By default, none is.
        priors: Priors by the names of parameters, as for `fit`. By default, there are none.
        device: "cuda" to go over the data on a card, as for `fit`. By default, the CPU does.

    Returns:
        A `Fit`, whose `model` is the improved model.

    Examples:
        >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
        >>> guess = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fb.Gaussian([1, 3], [1, 1]))
        >>> fit = fb.baum_welch(guess, x, fixed=["transition"])
        >>> fit.model.emission.means.round(1).tolist(), fit.converged
        ([0.0, 5.2], True)
    """
    if not isinstance(hmm, HMM):
        raise FwdbwdError(f"baum_welch takes an HMM first, and then the data; got {checks.show(hmm)}")
    limits = checked_limits(max_iter, tol)
    model = hmm.core
    if (mask := model.transition.moves_in(allowed, len(model.all_states))) is not None:
        model = model.replace(transition=model.transition.restricted(mask))
    start = start_to_hold(initial)
    if initial is not None and isinstance(model.start, Clusters):
        raise FwdbwdError('a mixture keeps its kind of start; to hold it, say fixed=["initial"]')
    if start is not None or (initial is not None and model.start.follows_transition):
        model = model.replace(start=as_start(hmm.initial if start is None else start, model.transition))
    holds_start = start is not None and isinstance(model.start, Vector)
    model, fixed = with_zeros_ruled_out(model, fixed)
    constraints = Constraints(model, fixed, tied, ["initial"] if holds_start else [])
    require_learnable(model, constraints)
    corpus, labels = corpus_for(x, known, model.read)
    if labels is not None:
        corpus = corpus.with_known(as_indices("known", labels, model.states, corpus.layout))
    request = sampling.Request(SAMPLE_ROWS // 8, model.emission.inputs)
    objective, n_counted = corpus.inspect(
        request,
        partial(_objective_around, model, constraints, Priors(constraints, priors, pseudocount), pseudocount),
    )
    kept = Checkpoint.of(checkpoint)
    if kept and (saved := kept.resumed(objective.description, model)):
        model = in_shape_of(saved, model)
    model = objective.constrained(model)
    with watching("fitting", corpus.n_rows, kept) as on_step:
        run = on_step.confirmed(start_run(placing(device, corpus, model)(corpus, model), objective, model))
        run.state.plain_updates[:] = _TEXTBOOK_UPDATES
        run = run.to_the_peak(*limits, on_step, last=True)
    return report(run, objective, n_counted, limits=limits)


@overload
def fit(
    x: Data | Corpus,
    n_states: Sizes,
    *,
    seed: Seed = 0,
    initial: Initial = "free",
    **options: Unpack[FitOptions],
) -> Fit[Gaussian]: ...
@overload
def fit(
    x: Data | Corpus,
    n_states: Sizes,
    emission: type[Built] | Recipe[Built] | Built,
    seed: Seed = 0,
    initial: Initial = "free",
    **options: Unpack[FitOptions],
) -> Fit[Built]: ...
@overload
def fit(
    x: Data | Corpus,
    n_states: Sizes,
    emission: Families,
    seed: Seed = 0,
    initial: Initial = "free",
    **options: Unpack[FitOptions],
) -> Fit: ...
def fit(
    x: Data | Corpus,
    n_states: Sizes,
    emission: Families = Gaussian,
    seed: Seed = 0,
    initial: Initial = "free",
    *,
    transition: TransitionKind = None,
    covariates: Iterable[Hashable] = (),
    columns: Hashable | Iterable[Hashable] | None = None,
    known: States | None = None,
    allowed: Allowed = None,
    fixed: Fixed = None,
    tied: Tied = None,
    order_by: OrderBy = None,
    states: Names = None,
    n_starts: int | None = None,
    max_iter: int = MAX_ITER,
    tol: float | None = TOL,
    max_seconds: float | None = None,
    pseudocount: float = 0,
    checkpoint: FilePath | Checkpoint | None = None,
    priors: Given = None,
    clusters: int | Recipe[Clusters] | None = None,
    device: str | None = None,
) -> Fit:
    """Learn a model from data, with no need for starting values.

    It tries many starts, and climbs from the best to a peak of the likelihood. Unless the arguments tell the
    states apart, they come in order of their means, or of what separates them if their means do not.

    Args:
        x: One sequence of T steps, or a `Sequences`.
        n_states: K, the number of states. With `clusters`, it is that of each, or a list with one for each.
        emission: A family such as `Gaussian`, or one with options such as `Poisson.using(rates="~ temp")`. It
            may also be a list with a family for each state, a dict with one for each column, or an instance
            of your own.
        seed: A whole number or a NumPy Generator, for the starting values.
        initial: "free" learns the start, and "stationary" ties it to the transitions. "given" means that the
            first observation tells the state and is not scored. It may also be a (K,) vector to hold, or a
            formula.
        transition: A formula such as "~ sex * temp", or a kind of transition such as
            `Rates.using(time="years")`. By default, one (K, K) matrix.
        covariates: The columns of x that the transitions depend on; ["a", "b"] is like the formula "~ a + b".
        columns: The observed column of a table, or a list of them. By default, the columns' types and values
            decide.
        known: (T,), each row's state in the table's own order, and None where it is not known; or the name of
            a column of those. A label is a name from `states`, or else an index; without `states`, other
            labels become the names. The likelihood is then that of the data and these states together.
        allowed: A (K, K) mask of the possible moves, or "left-to-right", in which a state stays or goes on to
            the next. By default, all moves are possible.
        fixed: Values to hold, by the name of the parameter, as in `{"means": 0}`. They are broadcast to its
            shape, and None or NaN leaves an entry free. By default, everything is learnt.
        tied: Parameters that share a value, by name, as in `{"variances": True}`. True gives one value to all
            states or moves. In a list of labels, those with equal labels share a value; the allowed moves are
            listed row by row, without the diagonal. By default, nothing is shared.
        order_by: The name of a parameter to sort the states by, or an earlier model or fit whose states these
            should match. By default, the order is as described above.
        states: K names for the states, in their order. By default, 0 to K - 1.
        n_starts: How many starts the search begins with; it may add more if they disagree. By default, 32,
            or fewer where a start is costly.
        max_iter: The most iterations of the final climb; by default, 1,000.
        tol: That climb stops when an iteration gains less log-likelihood than this; by default, 1e-6.
            None runs all `max_iter`.
        max_seconds: After about this long, the best model so far is returned, with a warning that the search
            was cut short. By default, there is no limit.
        priors: A dict from the names that `fixed` takes to frozen distributions of `scipy.stats`, or to
            Dirichlet concentrations for probabilities that sum to 1. The fit is then the posterior mode.
        clusters: For a mixture of chains, their number or `Clusters.using(...)`. `allowed` and `initial` are
            then for each cluster, and other arguments for all their states in turn. By default, one chain.
        device: "cuda" or as in "cuda:1" to go over all the data on a card, for a constant matrix and an
            exponential family. The search on a sample stays on the CPU. By default, all does.
        pseudocount: A number added to the expected count of every probability that is learnt. No Poisson
            rate falls below this number over the number of steps.
        checkpoint: A file to keep the best model in as the fit goes, and to carry on from if it exists. By
            default, nothing is saved.

    Returns:
        A `Fit`, whose `model` is the best `HMM` that was found.

    Examples:
        >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
        >>> fit = fb.fit(x, 2, states=["low", "high"])
        >>> fit.model.emission.means.round(1).tolist()
        [0.0, 5.2]
        >>> fit.model.viterbi(x).segments().length.tolist()
        [25, 25, 25, 25]
    """
    options = SelectOptions(
        seed=seed,
        initial=initial,
        transition=transition,
        covariates=covariates,
        columns=columns,
        known=known,
        allowed=allowed,
        fixed=fixed,
        tied=tied,
        order_by=order_by,
        states=states,
        n_starts=n_starts,
        max_iter=max_iter,
        tol=tol,
        max_seconds=max_seconds,
        pseudocount=pseudocount,
        checkpoint=checkpoint,
        priors=priors,
        clusters=clusters,
        device=device,
    )
    return Task(x, n_states, emission, options).fit()


def select(
    x: Data | Corpus,
    n_states: Iterable[int] = range(1, 6),
    emission: Families = Gaussian,
    criterion: Literal["bic", "aic"] = "bic",
    **options: Unpack[SelectOptions],
) -> Selection:
    """Fit a model for each number of states, and pick the best by BIC or AIC.

    Args:
        x: One sequence of T steps, or a `Sequences`.
        n_states: The numbers of states to try. By default, 1 to 5.
        emission: The family of the observations, as for `fit`.
        criterion: "bic" or "aic". The fit with the lowest value is the best.
        **options: Passed to `fit`, except `checkpoint`. Constraints that suit any number of states are
            `allowed="left-to-right"`, `initial=[1]`, and a single value or True in `fixed` and `tied`. With
            `known`, numbers of states that are too few for its labels are left out. `max_seconds` is shared
            among all the fits. `clusters` may be a list or a range too, and each is then tried.

    Returns:
        A `Selection`, which prints as a table and has the chosen fit as `best`.

    Examples:
        >>> x = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 25))
        >>> fb.select(x, [1, 2, 3]).best.model.n_states
        2
    """
    checks.one_of("criterion", criterion, "bic", "aic")
    deadline = now() + checked_seconds(options.get("max_seconds"))
    if options.get("checkpoint") is not None:
        raise FwdbwdError("select takes no checkpoint, as a file holds one fit; call fit for each count")
    sizes = (
        {checks.whole_number("n_states", n, 1) for n in n_states} if isinstance(n_states, Iterable) else set()
    )
    if not sizes:
        raise FwdbwdError(
            f"n_states is {checks.show(n_states)}; it must list the counts to try, as in [2, 3]"
        )
    given = options.get("clusters")
    mixtures = list(given) if isinstance(given, Iterable) else [given]
    counts = [
        own.options["n_clusters"] if (own := clusters_in({"clusters": each})) else 1 for each in mixtures
    ]
    if len(set(counts)) < max(len(counts), 1):
        raise FwdbwdError("clusters must list different numbers of clusters, as in [1, 2, 3]")
    options["clusters"] = mixtures[counts.index(max(counts))]
    corpus, labels = corpus_for(x, options.get("known"), lambda x: read(x, wanted_by(emission, options)))
    if labels is not None:
        options["known"] = Sequences.of(labels, corpus.layout.offsets)
        sizes = {size for size in sizes if size >= len(labels.symbols)} or {max(sizes)}
    fits: dict[Any, Fit] = {}
    initial = options.get("initial", "free")
    for size, (count, options["clusters"]) in product(sorted(sizes), zip(counts, mixtures, strict=True)):
        options["max_seconds"] = max(deadline - now(), 0) / (len(sizes) * len(counts) - len(fits))
        options["initial"] = padded_start(size, initial)
        fits[(size, count) if isinstance(given, Iterable) else size] = fit(corpus, size, emission, **options)
    return Selection(fits, criterion)
