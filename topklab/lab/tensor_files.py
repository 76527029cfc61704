"""Reading a user's tensor from a file, without running any code that the file may hold."""

import os
import pickle
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from topklab.calls import arrays
from topklab.core.errors import MissingExtraError, require
from topklab.core.keys import DTYPES, dtype_name

_MAX_LISTED = 12


def load_tensor(path: str | os.PathLike[str], name: str = "") -> torch.Tensor:
    """The tensor in a .npy, .npz, .pt or .safetensors file, on the CPU.

    `name` picks one of several. Nested dicts and lists spell theirs with dots, such as `outputs.0.logits`.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{path.absolute()} is not a file")
    if (read := _READERS.get(path.suffix.lower())) is None:
        raise ValueError(f"cannot tell the format of {path}: its name must end in one of {', '.join(_READERS)}")
    with path.open("rb") as file:
        if file.read(40).startswith(b"version https://git-lfs"):
            raise ValueError(f"{path} is a Git LFS pointer, not the data: run `git lfs pull`")
    try:
        found = dict(_named(read(path), ""))
    except (MissingExtraError, MemoryError):
        raise
    except Exception as error:  # each library has its own kinds
        raise ValueError(f"cannot read {path}: {_cause(error, path)}") from error
    if not found:
        raise ValueError(f"{path} holds no tensor")
    if name not in found and (name or len(found) > 1):
        listed = [f"{each or '(no name)'} {list(found[each].shape)}" for each in list(found)[:_MAX_LISTED]]
        asked = f"has no tensor {name!r}" if name else f"holds {len(found)} tensors, so name one"
        raise ValueError(f"{path} {asked}. It has: {', '.join(listed)}{', ...' if len(found) > len(listed) else ''}")
    return _rankable(found[name or next(iter(found))], path)


def _numpy(path: Path) -> Any:
    return require("numpy", "measure").load(path, allow_pickle=False)


def _torch(path: Path) -> Any:
    return torch.load(path, map_location="cpu", weights_only=True)


def _safetensors(path: Path) -> Any:
    return require("safetensors.torch", "measure").load_file(path)


_READERS: dict[str, Callable[[Path], Any]] = {
    **dict.fromkeys((".npy", ".npz"), _numpy),
    **dict.fromkeys((".pt", ".pth", ".bin", ".ckpt"), _torch),
    ".safetensors": _safetensors,
}


def _named(content: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(content, torch.Tensor) or arrays.library_of(content):
        yield name, content
    elif isinstance(content, Mapping | list | tuple):
        for key, part in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from _named(part, f"{name}.{key}" if name else str(key))


def _cause(error: Exception, path: Path) -> str:
    if isinstance(error, pickle.UnpicklingError) and (kind := re.search(r"GLOBAL ([\w.]+)", str(error))):
        return (
            f"it holds a pickled {kind[1]}, and unpickling could run code. "
            "Save tensors alone: torch.save(torch.as_tensor(x), path), or a model's state_dict()"
        )
    if "Object arrays" in str(error):
        return "it holds pickled Python objects, and unpickling could run code. Save one array of numbers"
    return f"it is empty, cut short, or not in the {path.suffix} format"


def _rankable(x: Any, path: Path) -> torch.Tensor:
    kind = dtype_name(x.dtype) if isinstance(x, torch.Tensor) else x.dtype.name
    kinds = [dtype_name(dtype) for dtype in DTYPES]
    if kind not in kinds or getattr(x, "is_meta", False):
        held = "a meta tensor, without values" if kind in kinds else f"{kind} values"
        raise ValueError(f"{path} holds {held}; save it as one of {', '.join(kinds)}")
    x = x.detach().to_dense() if isinstance(x, torch.Tensor) else arrays.as_tensor(x)
    if x.numel() == 0:
        raise ValueError(f"the tensor in {path} is empty: its shape is {list(x.shape)}")
    return torch.atleast_1d(x)
