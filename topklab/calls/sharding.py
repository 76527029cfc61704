"""DTensor's rules for the operators: any batch dimension may stay sharded, and all else is gathered first."""

import functools
import sys
from typing import Any

from topklab.calls.library import TORCH_OPERATORS, TorchOperator
from topklab.core import torch_private

_with_rules: set[str] = set()


@torch_private.run_while_tracing
def register_rules() -> None:
    """Importing DTensor takes a second, so the rules wait until the program has imported it and makes a call."""
    if len(_with_rules) == len(TORCH_OPERATORS) or "torch.distributed.tensor" not in sys.modules:
        return
    from torch.distributed.tensor.experimental import register_sharding

    for name in TORCH_OPERATORS.keys() - _with_rules:
        registered = TORCH_OPERATORS[name]
        register_sharding(registered.overload)(functools.partial(_placements, registered))
        _with_rules.add(name)


def _placements(registered: TorchOperator, *arguments: Any) -> list[tuple[list[Any], list[Any]]]:
    """Each way in which the call can run on local shards, as the placements of its outputs and of its arguments."""
    from torch.distributed.tensor import Partial, Replicate, Shard

    def placement(dim: Any) -> Any:
        return Replicate() if dim is None else Partial() if dim == "sum" else Shard(dim)

    def strategy(input_dims: tuple[Any, ...], output_dims: tuple[Any, ...]) -> tuple[list[Any], list[Any]]:
        given = zip(operator.input_names, inputs, input_dims, strict=True)
        by_name = {name: placement(dim) for name, tensor, dim in given if hasattr(tensor, "shape")}
        return [placement(dim) for dim in output_dims], [by_name.get(name) for name in registered.argument_names]

    operator = registered.operator
    request, inputs = registered.unflatten(arguments)
    replicated = strategy((None,) * len(inputs), (None,) * len(operator.output_names))
    shardable = (each for each in operator.batch_dims(request, inputs) if each.is_shardable)
    return [replicated, *(strategy(each.inputs, each.outputs) for each in shardable)]
