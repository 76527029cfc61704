"""What the anatomy traces: which variants, on which row."""

import torch

from topklab.lab.bench import distributions
from topklab.lab.bench.workloads import Workload
from topklab.lab.notebook import device

# (n, k) at which each picture shows all of its steps and can still be read.
SIZES = {
    "sieve": (50257, 50),
    "register": (32, 8),
    "radix": (65536, 16),
    "radix_deterministic": (65536, 16),
    "atomic": (4096, 8),
    "streaming": (256, 8),
    "unit": (64, 4),
    "plane": (256, 4),
    "cube": (4096, 4),
    "looped": (20000, 8),
    "persistent": (256, 8),
    "cooperative": (20000, 8),
}
USUAL_SIZE = (1024, 8)
# One variant for each kind of picture.
DEFAULT_VARIANTS = ("sieve", "radix", "register", "atomic", "streaming", "looped", "cooperative", "cube")


def make_row(n: int, distribution: str, seed: int) -> torch.Tensor:
    """One row of values. It is drawn on the CPU, so that a GPU and a model trace the same. Real logits are cut to n."""
    length = distributions.real_logits().shape[1] if distribution == "logits" else n
    x = torch.empty(1, length)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        distributions.fill(x, Workload("own", 1, length, 1), distribution)
    return x[0, :n].to(device())
