"""A routing layer, the inputs of one call and its results, as plain data."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from topklab.core.integers import ceil_div
from topklab.core.keys import dtype_name

SCORES = ("topk_softmax", "softmax", "sigmoid", "raw")
RENORMALIZE_EPSILON = 1e-20  # DeepSeek-V3's: scores that all underflow give weights of 0, not 0 / 0


@dataclass(frozen=True)
class Router:
    """What a model fixes for a routing layer. The row count is no part of it, so every batch runs the same code."""

    experts: int
    k: int
    dtype: torch.dtype
    scores: str = "topk_softmax"
    groups: int = 1
    top_groups: int = 1
    renormalize: bool = False
    weight_dtype: torch.dtype | None = None  # None stands for `dtype`.

    @property
    def summary(self) -> str:
        return f"routing to {self.k} of {self.experts} experts by {dtype_name(self.dtype)} logits"

    @property
    def group_size(self) -> int:
        return self.experts // self.groups

    @property
    def words(self) -> int:
        """Of one bitmatrix row."""
        return ceil_div(self.experts, 32)


class Batch(NamedTuple):
    """The inputs of one call. Only the logits may be strided."""

    logits: torch.Tensor  # [rows, experts]
    bias: torch.Tensor | None = None
    given: torch.Tensor | None = None  # [rows, k] experts, in place of choosing
    n_rows: torch.Tensor | int | None = None
    scale: float = 1.0

    def row_counts(self) -> tuple[int, torch.Tensor | None]:
        """The limit that the host knows, and the one that only the device does."""
        return (self.n_rows, None) if isinstance(self.n_rows, int) else (self.logits.shape[0], self.n_rows)


class Routing(NamedTuple):
    """What `route` returns: a named tuple that says where each row goes.

    Attributes:
        weights: [..., k], in the logits' dtype unless `weight_dtype` names another.
        indices: [..., k] int64, ascending unless the caller gave them.
        bitmatrix: [..., ceil(experts / 32)] int32. Expert e is bit e % 32 of word e // 32.
        counts: With `counts=True`, the rows that go to each expert, as [experts] int32. Otherwise None.
    """

    weights: torch.Tensor
    indices: torch.Tensor
    bitmatrix: torch.Tensor
    counts: torch.Tensor | None
