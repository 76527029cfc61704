"""topklab.sample and topklab.logprobs."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from topklab.calls import arguments, arrays
from topklab.calls.entry_point import Arguments, entry_point
from topklab.calls.explain import as_variant_and_plan
from topklab.calls.operator import Outputs
from topklab.ops.sample.logprobs_operator import LOGPROBS
from topklab.ops.sample.operator import SAMPLE
from topklab.ops.sample.request import LogprobsRequest, SampleRequest, as_float, as_word

_SEED_LIMIT = 2**62  # of the seeds that torch's generator supplies


class Logprobs(NamedTuple):
    """What `logprobs` returns: [..., k] log-probabilities in float32, the greatest first, and their int64 token ids."""

    values: Tensor
    indices: Tensor


def _tokens(request: SampleRequest, outputs: Outputs) -> Tensor:
    return outputs[0]


def _logprobs(request: LogprobsRequest, outputs: Outputs) -> Logprobs:
    return Logprobs(*outputs)


@entry_point(SAMPLE, _tokens)
def sample(
    logits: Any,
    *,
    temperature: float | Tensor = 1.0,
    top_k: int | Tensor = 0,
    top_p: float | Tensor = 1.0,
    min_p: float | Tensor = 0.0,
    seed: int | Tensor | None = None,
    offset: int | Tensor = 0,
    plan: Any = None,
) -> Arguments:
    """Draw a token from each row of [..., vocabulary] logits. Returns int64 ids, in the shape [...].

    Each keyword but `plan` is a number, or a tensor on the logits' device with one entry for each row, which the host
    never reads. They apply in the order given here. A row with a NaN, with +inf, or with nothing but -inf gives its
    argmax.

    Args:
        logits: A float16, bfloat16 or float32 tensor, or a NumPy or CuPy array. It is not changed.
        temperature: Divides the logits. At 0 or below, the token is the argmax.
        top_k: Keep exactly the first k of a stable sort. 0 or less keeps all.
        top_p: Keep the shortest prefix of that order whose share of what is left reaches p. The first token always
            stays, and 1 or more keeps all.
        min_p: Drop what is less probable than this times the first token.
        seed: With a seed, a token depends only on its own row's logits and keywords. A number stands for a seed that
            differs from row to row. Without one, torch's generator supplies the seeds.
        offset: Selects other random numbers under the same seed. Pass the position in the sequence.
        plan: What `topklab.sample.explain` returned, or its plan, edited or not. For eager calls only.
    """
    temperatures = top_ks = top_ps = min_ps = seeds = offsets = None
    if type(temperature) is not float:
        temperatures, temperature = _tensor_and_number("temperature", temperature, as_float, 1.0)
    if type(top_k) is not int:
        top_ks, top_k = _tensor_and_number("top_k", top_k, arguments.as_int, 0)
    if type(top_p) is not float:
        top_ps, top_p = _tensor_and_number("top_p", top_p, as_float, 1.0)
    if type(min_p) is not float:
        min_ps, min_p = _tensor_and_number("min_p", min_p, as_float, 0.0)
    if seed is None:
        seeds, seed = _random_seeds(logits), 0
    elif type(seed) is not int or not 0 <= seed < _SEED_LIMIT:
        seeds, seed = _tensor_and_number("seed", seed, as_word, 0)
    if type(offset) is not int or not 0 <= offset < _SEED_LIMIT:
        offsets, offset = _tensor_and_number("offset", offset, as_word, 0)
    if plan is not None:
        _, plan = as_variant_and_plan(None, plan)
    inputs = (logits, temperatures, top_ks, top_ps, min_ps, seeds, offsets, seed, offset)
    return SampleRequest(temperature, top_k, top_p, min_p, plan), inputs, None  # type: ignore[arg-type]


@entry_point(LOGPROBS, _logprobs)
def logprobs(logits: Any, k: int, *, temperature: float | Tensor = 1.0, plan: Any = None) -> Arguments:
    """The k likeliest tokens of each row of [..., vocabulary] logits, as (values, indices).

    The indices are those of `topklab.topk`. The values are their log-softmax over the whole row, in float32, and are
    differentiable in the logits. As in torch, they are NaN in a row with a NaN, with +inf, or with nothing but -inf.

    Args:
        logits: A float16, bfloat16 or float32 tensor, or a NumPy or CuPy array. The results are of the same kind.
        k: How many tokens to return from each row, from 0 to the vocabulary.
        temperature: A number, or a tensor with one entry for each row. It divides the logits, and gets no gradient.
            One of 0 or below counts as 1, so the temperatures of a batch with greedy rows can be passed as they are.
        plan: What `topklab.logprobs.explain` returned, or its plan, edited or not. For eager calls only.
    """
    temperatures = None
    if type(k) is not int:
        k = arguments.as_int("k", k)
    if type(temperature) is not float:
        temperatures, temperature = _tensor_and_number("temperature", temperature, as_float, 1.0)
    if plan is not None:
        _, plan = as_variant_and_plan(None, plan)
    return LogprobsRequest(k, temperature, plan), (logits, temperatures), None  # type: ignore[arg-type]


def _tensor_and_number(name: str, value: Any, as_number: Any, unused: float) -> tuple[Any, Any]:
    if isinstance(value, Tensor) or (not isinstance(value, int | float) and arrays.library_of(value)):
        return value, unused
    return None, as_number(name, value)


def _random_seeds(logits: Any) -> Tensor | None:
    """A seed for each row, drawn on the device so that the replays of a CUDA graph differ. None for bad logits."""
    if not isinstance(logits, Tensor):
        if not arrays.library_of(logits):
            return None
        with arrays.on_stream_of(logits):
            return _random_seeds(arrays.as_tensor(logits))
    if logits.layout != torch.strided or logits.is_nested or logits.ndim == 0 or logits.shape[-1] == 0:
        return None
    return torch.randint_like(logits[..., 0], _SEED_LIMIT, dtype=torch.int64, memory_format=torch.contiguous_format)
