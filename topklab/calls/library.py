"""An operator as a member of `torch.ops.topklab`: what compilers, tracers, transforms and tensor subclasses see.

It is registered piece by piece, since torch.library.custom_op has no forward mode.
"""

import functools
from typing import Any, TypeVar

import torch

from topklab.calls import derivatives, eager
from topklab.calls.operator import Inputs, Operator, Outputs
from topklab.core import torch_private

_LIBRARY = torch.library.Library("topklab", "DEF")
_OperatorT = TypeVar("_OperatorT", bound=Operator[Any])


class TorchOperator:
    """Translates between a call and the flat arguments of the operator's schema."""

    def __init__(self, operator: Operator[Any]) -> None:
        self.operator = operator
        self.overload = getattr(torch.ops.topklab, operator.name).default
        self.defaults = torch_private.arguments_of(self.overload)
        self.argument_names = tuple(self.defaults)

    def __call__(self, request: Any, inputs: Inputs) -> Outputs:
        """An operator cannot return None, so an output that was not asked for comes back as an empty tensor."""
        return self.overload(*self.flatten(request, inputs))

    def flatten(self, request: Any, inputs: Inputs) -> tuple[Any, ...]:
        names = self.operator.input_names
        return tuple(inputs[names.index(n)] if n in names else getattr(request, n) for n in self.argument_names)

    def unflatten(self, arguments: tuple[Any, ...]) -> tuple[Any, Inputs]:
        """The dispatcher leaves out trailing arguments that equal their defaults."""
        named = self.defaults | dict(zip(self.argument_names, arguments, strict=False))
        inputs = tuple(named.pop(name, None) for name in self.operator.input_names)
        return self.operator.request_type(**named), inputs


TORCH_OPERATORS: dict[str, TorchOperator] = {}


def register(operator: _OperatorT) -> _OperatorT:
    """Define the torch operator, for CPU and CUDA tensors of any strides, and for meta and fake ones."""
    _LIBRARY.define(operator.name + operator.schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout))
    registered = TorchOperator(operator)
    TORCH_OPERATORS[operator.name] = registered
    qualified_name = f"topklab::{operator.name}"

    def kernel(function: Any) -> Any:
        return torch_private.untraced(lambda *arguments: function(registered, *arguments))

    _LIBRARY.impl(operator.name, kernel(_on_real_tensors), "CPU")
    _LIBRARY.impl(operator.name, kernel(_on_real_tensors), "CUDA")
    _LIBRARY.impl(operator.name, kernel(_with_derivatives), "Autograd", with_keyset=True)
    torch.library.register_fake(qualified_name, functools.partial(_on_fake_tensors, registered), lib=_LIBRARY)
    if not operator.transforms_use_twin:
        torch.library.register_vmap(qualified_name, functools.partial(_batched, registered), lib=_LIBRARY)
    return operator


def _on_real_tensors(registered: TorchOperator, *arguments: Any) -> Any:
    request, inputs = registered.unflatten(arguments)
    return _as_returned(eager.run(registered.operator, request, inputs), inputs[0])


def _on_fake_tensors(registered: TorchOperator, *arguments: Any) -> Any:
    request, inputs = registered.unflatten(arguments)
    outputs = registered.operator.outputs(request, inputs)
    results = tuple(None if each is None else inputs[0].new_empty(each.shape, dtype=each.dtype) for each in outputs)
    return _as_returned(results, inputs[0])


def _as_returned(results: Outputs, x: torch.Tensor) -> Any:
    tensors = tuple(x.new_empty(0, dtype=torch.int32) if result is None else result for result in results)
    return tensors if len(tensors) > 1 else tensors[0]


def _with_derivatives(registered: TorchOperator, keyset: torch.DispatchKeySet, *arguments: Any) -> Any:
    operator = registered.operator
    request, inputs = registered.unflatten(arguments)
    if derivatives.is_recorded(inputs[0]):
        request = operator.repeatable(request)
    outputs = torch_private.call_below_autograd(registered.overload, keyset, registered.flatten(request, inputs))
    if not operator.is_differentiable(request):
        return outputs
    with torch_private.allow_single_level_functions():
        return derivatives.join(operator, request, inputs, outputs)


def _batched(registered: TorchOperator, info: Any, in_dims: tuple[int | None, ...], *arguments: Any) -> Any:
    """One call serves the whole batch, which becomes the leading dimension."""

    def batch_first(argument: Any, batch_dim: int | None) -> Any:
        if not isinstance(argument, torch.Tensor):
            return argument
        if batch_dim is None:
            return argument.expand(info.batch_size, *argument.shape)
        return argument.movedim(batch_dim, 0)

    request, inputs = registered.unflatten(tuple(map(batch_first, arguments, in_dims)))
    results = registered.operator.batched(request, inputs)
    out_dims = tuple(None if result is None else 0 for result in results)
    return _as_returned(results, inputs[0]), out_dims if len(out_dims) > 1 else out_dims[0]
