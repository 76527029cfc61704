"""The kernels of the datacenter study: what each is called, and whose code it is."""

from typing import NamedTuple

from topklab.lab.published import cascade


class Step(NamedTuple):
    """One form of the values-only cascade."""

    label: str
    sentinel: cascade.Sentinel
    improvements: tuple[str, ...]

    @property
    def implementation(self) -> str:
        """What a recording says of it."""
        return f"cascade.cu with the {self.sentinel} sentinel and {', '.join(self.improvements) or 'no improvement'}"


AS_PUBLISHED = "cascade_as_published"
CORRECTED = "cascade"
SHARED_ATOMICS = "cascade_shared_atomics"
VECTOR_LOADS = "cascade_vector_loads"
READ_LAST_SLOT = "cascade_read_last_slot"
CUB = "cub_keys"

# The ladder. Each step makes one change to the step before it.
STEPS = {
    AS_PUBLISHED: Step("as published", "published", ()),
    CORRECTED: Step("sentinel corrected", "lowest", ()),
    SHARED_ATOMICS: Step("+ shared-memory atomics", "lowest", cascade.IMPROVEMENTS[:1]),
    VECTOR_LOADS: Step("+ vector loads", "lowest", cascade.IMPROVEMENTS[:2]),
    READ_LAST_SLOT: Step("+ look at the last slot", "lowest", cascade.IMPROVEMENTS[:3]),
}

# The recordings of release 0.1.0 give the names of the first two steps to kernels that had shared-memory atomics.
# This maps their column `implementation` to the names of what really ran.
UNCORRECTED_SHARED_ATOMICS = "cascade_shared_atomics_uncorrected"
RELEASED_NAMES = {"the lowest sentinel": SHARED_ATOMICS, "the published sentinel": UNCORRECTED_SHARED_ATOMICS}

# In the order of the tables.
LABELS = {
    **{name: step.label for name, step in STEPS.items()},
    UNCORRECTED_SHARED_ATOMICS: "shared-memory atomics, sentinel not corrected",
    "atomic": "variant atomic, with indices",
    "topklab": "topklab.topk, with indices",
    CUB: "CUB MaxKeys",
    "floor": "one read of the input",
}


def whose_code(contestant: str) -> str:
    """The proposal's own code never runs in this study. We wrote even its first two steps, from a description."""
    if contestant in (AS_PUBLISHED, CORRECTED):
        return "our copy"
    return "NVIDIA's" if contestant == CUB else "ours"
