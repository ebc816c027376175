"""A linear-chain conditional random field, with the calls and the parameters of pytorch-crf."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.inference.potentials import Wanted
from fwdbwd.support import checks
from fwdbwd.torch import calls, derivatives
from fwdbwd.torch.arguments import integers, potentials, result_type
from fwdbwd.torch.tagging import Tagging, is_eager

_INSIDE, _LAST, _FIRST, _ALONE = "IM", "EL", "B", "SU"  # the prefixes of tags in BIO, BIOES and BILOU


class AllowedTags(NamedTuple):
    """The moves, first tags and last tags that a `CRF` allows, as a named tuple of boolean masks.

    `bio_moves` makes one from the names of the tags.

    Attributes:
        moves: (K, K), the possible moves from row to column.
        starts: (K,), the tags that a sequence may start with.
        ends: (K,), the tags that it may end with.

    Examples:
        >>> allowed = fb.torch.bio_moves(["O", "B-PER", "I-PER"])
        >>> allowed.starts.tolist(), allowed.ends.tolist()
        ([True, True, False], [True, True, True])
    """

    moves: Tensor
    starts: Tensor
    ends: Tensor


def _on_the_host(flags: list[Any]) -> Tensor:
    return torch.tensor(flags, device="cpu")


def bio_moves(tags: Sequence[str]) -> AllowedTags:
    """Work out which moves are valid between tags such as O, B-PER and I-PER.

    Only an entity that has begun can go on. If any tag starts with E- or L-, as in BIOES and BILOU, every
    entity must also be closed. Names in angle or square brackets, such as `<pad>`, count as O does.

    Args:
        tags: The names of the K tags, in the order of their numbers.

    Returns:
        An `AllowedTags` with `.moves` (K, K), `.starts` (K,) and `.ends` (K,), for the `allowed` of a `CRF`.

    Examples:
        >>> fb.torch.bio_moves(["O", "B-PER", "I-PER"]).moves.int().tolist()
        [[1, 1, 0], [1, 1, 1], [1, 1, 1]]
    """
    parts = []
    for tag in [tags] if isinstance(tags, str | dict) else tags:
        is_text = isinstance(tag, str) and tag != ""
        if is_text and (tag == "O" or tag[0] + tag[-1] in ("<>", "[]")):
            parts.append(("O", ""))
        elif is_text and tag[0] in _FIRST + _INSIDE + _LAST + _ALONE and tag[1:2] in ("", "-", "_"):
            parts.append((tag[0], tag[2:]))
        else:
            raise FwdbwdError(
                f"tags must be a list of names such as O, B-PER and I-PER; got {checks.show(tag)}"
            )
    if not any(prefix in _FIRST + _ALONE for prefix, _ in parts):
        raise FwdbwdError(
            "no tag starts with B-, so no entity could begin; tags of I and O alone need no limits"
        )
    must_close = any(prefix in _LAST for prefix, _ in parts)
    goes_on = _on_the_host([prefix in _INSIDE + _LAST for prefix, _ in parts])
    is_open = _on_the_host([prefix in _FIRST + _INSIDE for prefix, _ in parts])
    same_kind = _on_the_host([[kind == other for _, other in parts] for _, kind in parts])
    may_end = ~(is_open & must_close)
    return AllowedTags(
        torch.where(goes_on, is_open[:, None] & same_kind, may_end[:, None]), ~goes_on, may_end
    )


def _as_allowed(allowed: Any, n_tags: int) -> AllowedTags:
    anything = [True] * n_tags
    is_whole = isinstance(allowed, tuple) and len(allowed) == 3 and np.ndim(allowed[0]) == 2
    masks = [
        torch.as_tensor(each, device="cpu")
        for each in (allowed if is_whole else (allowed, anything, anything))
    ]
    for mask, shape in zip(masks, ((n_tags, n_tags), (n_tags,), (n_tags,)), strict=True):
        if mask.shape != shape:
            checks.wrong_shape("allowed", tuple(mask.shape), shape, "with an entry for each tag")
        if not ((mask == 0) | (mask == 1)).all():
            raise FwdbwdError("allowed must hold True and False")
    return AllowedTags(*(mask != 0 for mask in masks))


def _moved_to(allowed: AllowedTags, device: torch.device) -> AllowedTags:
    return AllowedTags(*(mask.to(device) for mask in allowed))


# A copy to the card makes the host wait. One from inference mode could not be saved for a gradient.
_moved_once = lru_cache(maxsize=16)(torch.inference_mode(False)(_moved_to))


def _in_front(is_kept: Tensor, values: Tensor) -> Tensor:
    """(B, T, K) values, with each sequence's unmasked steps moved to its front."""
    return _taken(values, _order(is_kept))


def _taken(values: Tensor, steps: Tensor) -> Tensor:
    """As take_along_dim, which would fix the sizes in a compiled graph."""
    return values.gather(1, steps[..., None].expand_as(values))


def _order(is_kept: Tensor) -> Tensor:
    return is_kept.argsort(dim=1, descending=True, stable=True)


def _log_likelihoods(
    possible: Tensor, is_kept: Tensor, starts: Tensor, moves: Tensor, ends: Tensor, emissions: Tensor
) -> Tensor:
    """In float64, as the two sums may be large and close."""
    dtype = torch.promote_types(result_type("emissions", emissions), moves.dtype)
    wide = torch.float32 if emissions.is_mps else torch.float64
    free = _in_front(is_kept, emissions).to(wide)
    free = free - free.detach().amax(dim=2, keepdim=True).nan_to_num(0, 0, 0)
    batch = potentials(starts.to(wide), moves.to(wide), free, is_kept.sum(dim=1), ends.to(wide))
    tagged = batch._replace(
        evidence=free.where(_in_front(is_kept, possible) | ~(free < torch.inf), -torch.inf)
    )
    values = derivatives.scores(tagged) - derivatives.scores(batch)
    return (values * torch.where(values.isinf(), torch.nan, 1)).to(dtype)  # so that the gradient shows it too


class CRF(nn.Module):
    """A linear-chain conditional random field, as a layer for tagging sequences.

    It takes the same calls as the `CRF` of pytorch-crf, and loads its state dicts. A mask may have holes: the
    steps that it leaves out are skipped, and their neighbours are joined.

    Args:
        num_tags: K, the number of tags.
        batch_first: Whether tensors are (B, T, ...). By default they are (T, B, ...).
        allowed: A (K, K) mask of the possible moves, or what `bio_moves` returns. It holds in training and
            in decoding, and is not part of the state dict. By default, every move is possible.

    Attributes:
        start_transitions: (K,), the learnt score of starting with each tag.
        transitions: (K, K), the learnt score of each move from row to column.
        end_transitions: (K,), the learnt score of ending with each tag.

    Examples:
        >>> import torch
        >>> crf = fb.torch.CRF(3, batch_first=True, allowed=fb.torch.bio_moves(["O", "B", "I"]))
        >>> emissions = torch.tensor([[[0.0, 1, 9], [0, 0, 9]]])
        >>> loss = -crf(emissions, torch.tensor([[1, -1]]))  # the second tag is not known
        >>> crf.decode(emissions)  # a sequence cannot start with I
        [[1, 2]]
    """

    def __init__(self, num_tags: int, batch_first: bool = False, *, allowed: Any = None) -> None:
        super().__init__()
        self.num_tags = checks.whole_number("num_tags", num_tags, 1)
        self.batch_first = batch_first
        self.start_transitions = nn.Parameter(torch.empty(num_tags))
        self.end_transitions = nn.Parameter(torch.empty(num_tags))
        self.transitions = nn.Parameter(torch.empty(num_tags, num_tags))
        # Not buffers, which casts and to_empty would spoil, and no state dict would restore.
        self.allowed = None if allowed is None else _as_allowed(allowed, num_tags)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly from -0.1 to 0.1."""
        for parameter in self.start_transitions, self.end_transitions, self.transitions:
            nn.init.uniform_(parameter, -0.1, 0.1)

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}"

    def _scores(self) -> tuple[Tensor, Tensor, Tensor]:
        """Of the starts, the moves and the ends."""
        scores = self.start_transitions, self.transitions, self.end_transitions
        if self.allowed is None:
            return scores
        allowed = self.allowed
        if allowed.moves.device != self.transitions.device:
            allowed = (_moved_to if torch.compiler.is_compiling() else _moved_once)(
                allowed, self.transitions.device
            )
        masks = allowed.starts, allowed.moves, allowed.ends
        starts, moves, ends = (own.where(mask, -torch.inf) for own, mask in zip(scores, masks, strict=True))
        return starts, moves, ends

    def _items_first(self, values: Tensor) -> Tensor:
        return values if self.batch_first else values.transpose(0, 1)

    def _kept(self, emissions: Tensor, mask: Tensor | None) -> Tensor:
        """Which steps count, (B, T)."""
        result_type("emissions", emissions)
        checks_sizes = not torch.jit.is_tracing()  # whose sizes are tensors
        if emissions.ndim != 3 or (checks_sizes and emissions.shape[2] != self.num_tags):
            wanted = f"({'B, T' if self.batch_first else 'T, B'}, {self.num_tags})"
            checks.wrong_shape("emissions", tuple(emissions.shape), wanted, "with a score for each tag")
        if mask is None:
            return self._items_first(torch.ones_like(emissions[..., 0], dtype=torch.bool))
        if checks_sizes and mask.shape != emissions.shape[:2]:
            checks.wrong_shape("mask", tuple(mask.shape), tuple(emissions.shape[:2]), "to match emissions")
        return self._items_first(mask.to(emissions.device, torch.bool, copy=True))  # backward needs it

    def _possible(self, tags: Tensor, emissions: Tensor) -> Tensor:
        """Which tags each step may have, (B, T, K)."""
        if tags.dtype == torch.bool and (torch.jit.is_tracing() or tags.shape == emissions.shape):
            return self._items_first(tags.to(emissions.device))
        if not torch.jit.is_tracing() and tags.shape != emissions.shape[:2]:
            reason = "to match emissions; or booleans with the shape of emissions"
            checks.wrong_shape("tags", tuple(tags.shape), tuple(emissions.shape[:2]), reason)
        numbers = self._items_first(integers("tags", tags, emissions.device))[..., None]
        return (numbers == torch.arange(self.num_tags, device=emissions.device)) | (numbers < 0)

    @contextmanager
    def _placing_errors(self, is_kept: Tensor) -> Iterator[None]:
        try:
            yield
        except StepError as error:
            half, item = divmod(error.sequence or 0, len(is_kept))
            problem = error.problem.replace("log_evidence", "emissions")
            if half % 2:
                problem = f"the tag is impossible: it is above {self.num_tags - 1}, or it is ruled out here"
            raise StepError(problem, int(_order(is_kept)[item, error.step]), item) from None

    def forward(
        self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum"
    ) -> Tensor:
        """Compute the log-likelihood of the tags, given the emissions.

        Its negative is the loss for training. With `batch_first`, B comes before T in every shape.

        Args:
            emissions: (T, B, K), the score of each tag at each step.
            tags: (T, B) numbers of tags, where a negative number is a tag that is not known. It may also be
                (T, B, K) booleans, true for the tags that each step may have.
            mask: (T, B), true for the steps that count. By default, all do.
            reduction: "sum" over the sequences, "mean" over the sequences, "token_mean" over the steps that
                count, or "none".

        Returns:
            A scalar, or (B,) if `reduction` is "none". A sequence with NaN or +inf scores NaN.

        Examples:
            >>> import torch
            >>> crf = fb.torch.CRF(3)
            >>> emissions, tags = torch.zeros(5, 2, 3), torch.ones(5, 2, dtype=torch.long)
            >>> (-crf(emissions, tags)).backward()
            >>> crf.transitions.grad.shape, crf(emissions, tags, reduction="none").shape
            (torch.Size([3, 3]), torch.Size([2]))
        """
        checks.one_of("reduction", reduction, "none", "sum", "mean", "token_mean")
        is_kept = self._kept(emissions, mask)
        possible = self._possible(tags, emissions)
        starts, moves, ends = self._scores()
        tensors = starts, moves, ends, self._items_first(emissions)
        general = partial(_log_likelihoods, possible, is_kept)
        with self._placing_errors(is_kept):
            if is_eager(emissions, moves):
                wanted = Wanted.MOVES if torch.is_grad_enabled() else Wanted.SCORES
                values = Tagging.apply(general, wanted, possible, is_kept, *tensors)
            else:
                values = general(*tensors)
        if reduction == "none":
            return values
        if reduction == "token_mean":
            return values.sum() / is_kept.sum().clamp(min=1)
        return values.sum() if reduction == "sum" else values.mean()

    def _solved(self, function: Callable[..., Any], emissions: Tensor, is_kept: Tensor) -> Any:
        starts, moves, ends = self._scores()
        steps = _in_front(is_kept, self._items_first(emissions))
        with self._placing_errors(is_kept):
            return function(starts, moves, steps, is_kept.sum(dim=1), log_final=ends)

    def decode(self, emissions: Tensor, mask: Tensor | None = None, n: int = 1, padded: bool = False) -> Any:
        """Find the best tags for each sequence.

        Args:
            emissions: (T, B, K) scores, or (B, T, K) with `batch_first`.
            mask: (T, B), or (B, T) with `batch_first`, true for the steps that count. By default, all do.
            n: How many taggings to find for each sequence, best first.
            padded: Whether to give a tensor, which a compiled or exported graph can return.

        Returns:
            A list for each of the B sequences, with a tag for each step that the mask keeps. For n above 1,
                each sequence has a list of up to n such lists. With `padded`, it is (B, T) or (B, n, T)
                whatever `batch_first` is, with each tag at its own step and -1 at the others.

        Examples:
            >>> import torch
            >>> crf = fb.torch.CRF(2, batch_first=True)
            >>> emissions = torch.tensor([[[5.0, 0], [0, 5], [5, 0]]])
            >>> crf.decode(emissions, mask=torch.tensor([[True, True, False]]))
            [[0, 1]]
        """
        is_kept = self._kept(emissions, mask)
        paths = self._solved(partial(calls.viterbi, n=n), emissions, is_kept).path
        if padded:
            places = _order(is_kept).argsort(dim=1)
            return paths.gather(-1, places if n == 1 else places[:, None].expand_as(paths))
        if n == 1:
            return [[tag for tag in path if tag >= 0] for path in paths.tolist()]
        found = [[[tag for tag in path if tag >= 0] for path in own] for own in paths.tolist()]
        return [[best, *filter(None, others)] for best, *others in found]

    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """Compute each tag's probability at each step, given the whole sequence.

        Args:
            emissions: (T, B, K) scores, or (B, T, K) with `batch_first`.
            mask: (T, B), or (B, T) with `batch_first`, true for the steps that count. By default, all do.

        Returns:
            Probabilities in the shape of `emissions`, with 0 at the steps that the mask leaves out.

        Examples:
            >>> import torch
            >>> crf = fb.torch.CRF(2, batch_first=True)
            >>> crf.marginals(torch.tensor([[[9.0, 0], [0, 9]]])).round(decimals=2).tolist()
            [[[1.0, 0.0], [0.0, 1.0]]]
        """
        is_kept = self._kept(emissions, mask)
        probs = self._solved(calls.marginals, emissions, is_kept)
        return self._items_first(_taken(probs, _order(is_kept).argsort(dim=1)))
