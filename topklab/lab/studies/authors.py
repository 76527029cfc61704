"""Whose code a contestant is. A result on our version of a design says nothing about its authors' code."""

ENGINE = "topklab's engine"
OUR_VERSION = "our version of a design"
ITS_AUTHORS = "its authors' code"

_OURS_AFTER = {
    "PyTorch's design": ("register", "radix", "radix_deterministic"),
    "the CUB proposal": ("atomic",),
    "Triton's design": ("streaming", "route"),
    "cubek's Rust": ("unit", "plane", "cube"),
    "Inductor's rules": ("looped", "persistent", "cooperative"),
}
_PROJECTS = {
    "PyTorch": ("torch", "torch.topk", "torch_register", "torch_radix", "torch_radix_deterministic"),
    "CUB": ("cub_device", "cub_keys", "cub_batched"),
    "Triton": ("triton_kernels",),
    "FlashInfer": ("flashinfer",),
    "DeepSelect": ("deepselect",),
    "RAFT": ("raft",),
    "NVIDIA": ("gvr2",),
    "SGLang": ("topk_v2",),
    "quack": ("quack",),
}
_CODE = {
    "topklab": "ours",
    "sieve": "ours",
    "tl_topk": "Triton's, in a kernel of ours",
    **{name: f"ours, after {design}" for design, names in _OURS_AFTER.items() for name in names},
    **{name: f"{project}'s" for project, names in _PROJECTS.items() for name in names},
}


def whose_code(contestant: str) -> str:
    """A few words for a table's column, such as `PyTorch's` or `ours, after PyTorch's design`."""
    return _CODE.get(contestant, "not known")


def kind_of_code(role: str) -> str:
    """One of three names for a chart's legend, from a contestant's role."""
    return {"engine": ENGINE, "variant": OUR_VERSION}.get(role, ITS_AUTHORS)
