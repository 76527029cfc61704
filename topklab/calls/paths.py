"""Which way a call takes to its kernels.

Plain tensors go straight to `eager.run`, or to the shortcut that it left, because the dispatcher would double the
host's time. Everything else goes through the torch operator, which also ends in `eager.run` once torch has unwrapped
its arguments.
"""

from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from topklab.calls import arguments, arrays, derivatives, eager, out_tensors, sharding
from topklab.calls.cache import CALLS
from topklab.calls.library import TORCH_OPERATORS
from topklab.calls.operator import Inputs, Operator, Outputs
from topklab.core.errors import UnsupportedError
from topklab.core.torch_private import (
    has_storage,
    is_transformed,
    operators_are_intercepted,
    storage_address,
    untraced,
)

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def call(operator: Operator[Any], request: Any, inputs: Inputs, out: Outputs | None = None) -> Outputs:
    """Run an operator on any kind of input. An output that the request does not ask for holds nothing of use."""
    x = inputs[0]
    if is_dynamo_compiling() or type(x) not in _PLAIN_TYPES:
        return _call_indirectly(operator, request, inputs, out)
    if out is None:
        for shortcut in CALLS.get((operator, request, x.numel()), ()):
            results = shortcut(inputs)
            if results:
                return results
    if not _are_plain(inputs if out is None else inputs + out):
        return _call_indirectly(operator, request, inputs, out)
    is_recorded = x.requires_grad and torch.is_grad_enabled() and operator.is_differentiable(request)
    if out is not None:
        out_tensors.check_no_gradient(out, is_recorded)
    elif is_recorded:
        request = operator.repeatable(request)
        return derivatives.join(operator, request, inputs, eager.run(operator, request, inputs))
    return eager.run(operator, request, inputs, out, leaves_shortcut=out is None)


def _are_plain(tensors: Inputs) -> bool:
    """Whether each tensor is dense and holds its values in its own memory, and nothing watches the operators."""
    for tensor in tensors:
        if tensor is None or type(tensor) is int:
            continue
        if type(tensor) not in _PLAIN_TYPES or not has_storage(tensor) or tensor.is_nested or tensor.is_neg():
            return False
        if not storage_address(tensor) and (tensor.is_meta or tensor.numel()):
            return False
    return not operators_are_intercepted()


def _call_indirectly(operator: Operator[Any], request: Any, inputs: Inputs, out: Outputs | None) -> Outputs:
    x = inputs[0]
    has_plan = getattr(request, "plan", None) is not None
    if is_dynamo_compiling() and (has_plan or not isinstance(x, torch.Tensor)):
        return _call_outside_the_graph(operator, request, inputs, out)
    if not isinstance(x, torch.Tensor) and arrays.library_of(x):
        return arrays.call_on_arrays(call, operator, request, inputs, out)

    uses_twin = operator.transforms_use_twin and is_transformed()
    # Checks of sizes would stop Dynamo, and make torch.jit.trace warn. Both meet the same checks inside the operator.
    is_traced = isinstance(x, torch.Tensor) and (is_dynamo_compiling() or torch.jit.is_tracing())
    if uses_twin or not is_traced:
        operator.outputs(request, inputs)
    arguments.check_device(x, meta=True)
    if has_plan:
        raise UnsupportedError(
            "plan= needs a plain eager call, with no transform, dispatch mode or tensor subclass; "
            "a plan that topklab.autotune has stored serves every kind of call"
        )
    if uses_twin:
        results = operator.twin(request, inputs)
    else:
        sharding.register_rules()
        results = TORCH_OPERATORS[operator.name](request, inputs)
    results = results if isinstance(results, tuple) else (results,)
    if out is None:
        return results
    out_tensors.check(operator, out, results, x)
    out_tensors.check_no_gradient(out, derivatives.is_recorded(x) and operator.is_differentiable(request))
    return out_tensors.store(out, results)


_call_outside_the_graph = untraced(call)
