"""The two well-known routing layers that are timed, each with a reference in plain torch."""

from collections.abc import Callable
from typing import Any

import torch

from topklab.ops.route.layer import RENORMALIZE_EPSILON, Router

ROWS, FEW_ROWS = 16384, 64
GPT_OSS = Router(128, 4, torch.bfloat16)
DEEPSEEK_V3 = Router(256, 8, torch.float32, "sigmoid", groups=8, top_groups=4, renormalize=True)
_DEEPSEEK_SCALE = 2.5

Call = Callable[[torch.Tensor], Any]


def gpt_oss() -> tuple[dict[str, Any], Call]:
    """The options of `route`, and the same layer written with torch.topk."""

    def eager(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        values, indices = x.topk(GPT_OSS.k)
        return values.softmax(1), indices

    return {}, eager


def deepseek_v3() -> tuple[dict[str, Any], Call]:
    """As `gpt_oss`. The bias is drawn on the GPU, from torch's generator."""
    layer = DEEPSEEK_V3
    bias = torch.randn(layer.experts, device="cuda") / 10

    def eager(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        scores = x.sigmoid()
        merits = (scores + bias).unflatten(1, (layer.groups, -1))
        groups = merits.topk(2).values.sum(2).topk(layer.top_groups, sorted=False).indices
        dropped = merits.new_ones(merits.shape[:2], dtype=torch.bool).scatter_(1, groups, False)
        indices = merits.masked_fill(dropped[:, :, None], -torch.inf).flatten(1).topk(layer.k, sorted=False).indices
        weights = scores.gather(1, indices)
        return weights / (weights.sum(1, keepdim=True) + RENORMALIZE_EPSILON) * _DEEPSEEK_SCALE, indices

    options = {name: getattr(layer, name) for name in ("scores", "groups", "top_groups", "renormalize")}
    return options | {"bias": bias, "scale": _DEEPSEEK_SCALE}, eager
