"""The two well-known routing layers that are timed, each with a reference in plain torch, and the batch sizes."""

from typing import NamedTuple

import torch

from topklab.lab.bench.workloads import Result, Workload
from topklab.ops.route.layer import RENORMALIZE_EPSILON, Router

BATCHES = (1, 64, 1024, 16384)  # tokens, from decoding one request to a long prefill
FEW_ROWS, MANY_ROWS = 64, 16384  # the batches on which the options of `route` are timed too


class Layer(NamedTuple):
    name: str  # also that of its entry point in the peers' libraries
    title: str
    router: Router
    has_bias: bool = False
    scale: float = 1.0

    def workload(self, rows: int, task: str) -> Workload:
        """A run's table has the task in the place of the regime."""
        return Workload(task, rows, self.router.experts, self.router.k, self.router.dtype)

    def merits(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        """What the experts are ranked by."""
        return x if bias is None else x.sigmoid() + bias

    def weights(self, x: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
        """The weights of these experts, in fp32."""
        logits = x.gather(1, indices).float()
        return self._renormalized(logits.sigmoid()) if self.has_bias else logits.softmax(1)

    def eager(self, x: torch.Tensor, bias: torch.Tensor | None) -> Result:
        """The layer as a model writes it with torch.topk."""
        if bias is None:
            values, indices = x.topk(self.router.k)
            return values.softmax(1), indices
        scores = x.sigmoid()
        indices = self.in_best_groups(scores + bias).topk(self.router.k, sorted=False).indices
        return self._renormalized(scores.gather(1, indices)), indices

    def in_best_groups(self, merits: torch.Tensor) -> torch.Tensor:
        """The merits, with -inf for the experts of every other group."""
        grouped = merits.unflatten(1, (self.router.groups, -1))
        winners = grouped.topk(2).values.sum(2).topk(self.router.top_groups, sorted=False).indices
        lost = grouped.new_ones(grouped.shape[:2], dtype=torch.bool).scatter_(1, winners, False)
        return grouped.masked_fill(lost[:, :, None], -torch.inf).flatten(1)

    def _renormalized(self, scores: torch.Tensor) -> torch.Tensor:
        return scores / (scores.sum(1, keepdim=True) + RENORMALIZE_EPSILON) * self.scale


GPT_OSS = Layer("gpt_oss", "gpt-oss", Router(128, 4, torch.bfloat16))
DEEPSEEK_V3 = Layer(
    "deepseek_v3",
    "DeepSeek-V3",
    Router(256, 8, torch.float32, "sigmoid", groups=8, top_groups=4, renormalize=True),
    has_bias=True,
    scale=2.5,
)
LAYERS = (GPT_OSS, DEEPSEEK_V3)
