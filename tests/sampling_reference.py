"""What `sample` must do, from a full sort in float64, and the places where the tests run it."""

import math
from contextlib import ExitStack
from unittest import mock

import torch

import topklab
from tests.emulator import emulated
from topklab.calls import eager

KEYWORD_DTYPES = {"top_k": torch.int64, "seed": torch.int64, "offset": torch.int64}
DEFAULTS = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0, "offset": 0}


class Place:
    """Runs the public functions on CPU tensors, by the twin, or by the real kernels in the emulator or on the GPU."""

    def __init__(self, name):
        self.name = name
        self.device = "cuda" if name == "gpu" else "cpu"

    def call(self, function, logits, *arguments, **keywords):
        keywords = {name: each.to(self.device) if torch.is_tensor(each) else each for name, each in keywords.items()}
        with ExitStack() as stack:
            if self.name == "emulator":
                stack.enter_context(emulated())
                stack.enter_context(mock.patch.object(eager, "uses_twin", lambda *_: False))
            return function(self.moved(logits), *arguments, **keywords)

    def sample(self, logits, **keywords):
        return self.call(topklab.sample, logits, **keywords).cpu()

    def sample_by_tensors(self, logits, **keywords):
        """With every keyword as a tensor, one kernel serves all cases, which spares the emulator many compiles."""
        keywords = DEFAULTS | {"seed": torch.arange(len(logits))} | keywords
        return self.sample(logits, **{name: per_row(name, each, len(logits)) for name, each in keywords.items()})

    def logprobs(self, logits, k, **keywords):
        return tuple(each.cpu() for each in self.call(topklab.logprobs, logits, k, **keywords))

    def moved(self, x):
        """Unlike x.to(...), this keeps a view's strides and offset."""
        if self.device == "cpu" or x.is_cuda:
            return x
        whole = x.new_empty(0).set_(x.untyped_storage()).to(self.device)
        return whole.as_strided(x.shape, x.stride(), x.storage_offset())


def per_row(name, value, rows):
    return torch.as_tensor(value, dtype=KEYWORD_DTYPES.get(name, torch.float32)).expand(rows).contiguous()


def probabilities(row, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    """Each token's chance."""
    values, order = row.double().sort(descending=True, stable=True)
    weights = ((values - values[0]) / temperature).exp()
    if top_k > 0:
        weights[top_k:] = 0
    before = weights.cumsum(0) - weights
    is_kept = ((before < top_p * weights.sum()) | (top_p >= 1)) & (weights >= min_p)
    is_kept[0] = True
    return torch.zeros_like(weights).scatter(0, order, weights * is_kept / (weights * is_kept).sum())


def chi_square_score(tokens, chances):
    """The statistic in standard deviations from its mean. Neighbours are pooled until each pool expects 20 draws."""
    observed = tokens.bincount(minlength=len(chances)).double()
    assert not observed[chances == 0].any(), "a token was drawn that the filters drop"
    expected, order = (chances * len(tokens)).sort()
    _, pool = ((expected.cumsum(0) - expected) // 20).unique(return_inverse=True)
    pooled = torch.zeros(2, int(pool.max()) + 1, dtype=torch.float64)
    observed, expected = pooled.index_add(1, pool, torch.stack([observed[order], expected]))
    freedom = len(expected) - 1
    return float((((observed - expected) ** 2 / expected).sum() - freedom) / math.sqrt(2 * freedom))


def logits_like(kind, shape, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    uniform, normal = torch.rand(shape, generator=generator), torch.randn(shape, generator=generator)
    kinds = {
        "peaked": lambda: 20 - 1.5 * (shape[-1] * uniform).log1p(),
        "flat": lambda: 2 * normal,
        "ties": normal.round,
        "equal": lambda: torch.zeros(shape).copysign(normal),
        "ascending": lambda: (2 * normal).sort().values,
        "masked": lambda: normal.masked_fill(uniform > max(0.02, uniform.amin(-1).max()), -math.inf),
    }
    return kinds[kind]().to(dtype)


KINDS = ("peaked", "flat", "ties", "equal", "ascending", "masked")
