"""The published cascade's source with one line changed, for `cascade.run(source=...)`."""

from pathlib import Path

from topklab.lab.published import cascade

_HELPERS = Path(__file__).with_suffix(".cuh").read_text("utf-8")

# The twins of planted.py's faults.
_PLANTED = {
    "non-atomic max": (
        "fetch_max<SCOPE>(slots + slot, key)",
        "SCOPE == cuda::thread_scope_block ? racy_max(slots + slot, key) : fetch_max<SCOPE>(slots + slot, key)",
    ),
    "missing barrier": ("__syncthreads();\n\n  for (unsigned first", "for (unsigned first"),
    "merge shifted too far": ("slots + first, k - first)", "slots + first + 1, k - first - 1)"),
}


def planted() -> dict[str, str]:
    return {name: _edited(*edit) for name, edit in _PLANTED.items()}


def narrowed(bits: int) -> str:
    """For 32-bit keys. It always ends: see NarrowCounter."""
    start = "blockIdx.x * THREADS + threadIdx.x"
    return _edited(f"unsigned i = {start}", f"NarrowCounter<{bits}> i{{{start}, slots}}")


def _edited(old: str, new: str) -> str:
    return _HELPERS + cascade.edited(old, new)
