"""The user's tensor, as rows."""

from pathlib import Path

import torch

from topklab.calls.arguments import as_int
from topklab.lab.assets import LOGITS
from topklab.lab.tensor_files import load_tensor


def load_rows(file: str, tensor: str, dim: int, k: int) -> tuple[str, torch.Tensor]:
    """A name for the file's tensor, and the tensor as [rows, n] with `dim` last. No file stands for real logits.

    Raises if it has no such dimension, or no top k along it.
    """
    data = load_tensor(file or LOGITS, tensor)
    name = str(Path(file)) if file else LOGITS.name
    if tensor:
        name = f"{tensor} in {name}"
    if not -data.ndim <= as_int("dim", dim) < data.ndim:
        raise ValueError(f"dim={dim} is out of range for {name}, whose shape is {list(data.shape)}")
    n = data.shape[dim]
    if not 1 <= as_int("k", k) <= n:
        raise ValueError(f"k must be from 1 to {n}, the length of a row of {name}, not {k}")
    return name, data.movedim(dim, -1).reshape(-1, n)
