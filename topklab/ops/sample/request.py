"""The arguments of `sample` and `logprobs`: their records, their checks, and the form in which kernels read them.

A keyword may be a number or a tensor. A number is a field of the request, and a tensor is an input.
"""

import ctypes
import math
import numbers
from typing import Any, NamedTuple

import torch

from topklab.calls import arguments
from topklab.calls.operator import Inputs
from topklab.core.problem import describe
from topklab.core.torch_private import check_size
from topklab.ops.sample.sizes import MAX_ROWS, MAX_VOCABULARY

LOGIT_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
KEYWORDS = ("temperature", "top_k", "top_p", "min_p", "seed", "offset")  # in the order of `sample`'s inputs
_FLOAT_KEYWORDS = ("temperature", "top_p", "min_p")


class SampleRequest(NamedTuple):
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    plan: Any = None


class LogprobsRequest(NamedTuple):
    k: int
    temperature: float = 1.0
    plan: Any = None


def as_float(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, or a tensor with one for each row, not {type(value).__name__}")
    return float(value)


def as_word(name: str, value: Any) -> int:
    """A seed or an offset. As for torch.manual_seed, a negative one is the same as that plus 2^64."""
    value = arguments.as_int(name, value)
    if not -(2**63) <= value < 2**64:
        raise ValueError(f"{name} must fit in 64 bits, and {value} does not")
    return value - 2**64 if value >= 2**63 else value


def as_float32(number: float) -> float:
    """The number as a kernel gets it, so that it acts just as in a tensor."""
    return ctypes.c_float(number).value


def check_logits(logits: Any) -> None:
    if isinstance(logits, torch.Tensor) and logits.dtype not in LOGIT_DTYPES:
        raise NotImplementedError(f"logits must be float16, bfloat16 or float32, not {logits.dtype}")
    arguments.check_input(logits)
    if logits.ndim == 0:
        raise ValueError("logits must have the shape [..., vocabulary], and these have no dimension")
    n = logits.shape[-1]
    rows = math.prod(logits.shape[:-1])
    check_size(n > 0, lambda: "the vocabulary, which is the last dimension of logits, is empty", ValueError)
    check_size(n <= MAX_VOCABULARY, lambda: f"a vocabulary of {n} is above the limit of 2^30", ValueError)
    check_size(rows <= MAX_ROWS, lambda: f"{rows} rows of logits are above the limit of 2^27", ValueError)


def check_numbers(temperature: float, top_p: float = 1.0, min_p: float = 0.0) -> None:
    if math.isnan(temperature):
        raise ValueError("temperature must be a number, not NaN")
    if not top_p >= 0:
        raise ValueError(f"top_p must be 0 or more, not {top_p}")
    if not 0 <= min_p <= 1:
        raise ValueError(f"min_p must be from 0 to 1, not {min_p}")


def check_keyword(name: str, tensor: Any, logits: torch.Tensor) -> None:
    arguments.check_per_row(name, tensor, logits, "logits", floating=name in _FLOAT_KEYWORDS)


def readable(inputs: Inputs) -> Inputs:
    """Kernels read rows of neighbouring logits, and keywords in float32, int32 or int64 with one stride."""
    logits, *others = inputs
    problem = describe(logits, 1)
    if problem is None or problem.strides.axis != 1:
        logits = logits.contiguous()
    return logits, *(arguments.readable_per_row(each) if isinstance(each, torch.Tensor) else each for each in others)
