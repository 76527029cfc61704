"""Trace records: what a kernel did, step by step. Each algorithm defines its own kinds of Step."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import torch

from topklab.core.problem import Problem


@dataclass(frozen=True)
class Step:
    """One step in one row. Fields are numbers, strings and tuples of them, so steps compare with `==`.

    A field that depends on how a GPU schedules its threads is declared with `compare=False`.
    """

    row: int


@dataclass(frozen=True)
class Snapshot(Step):
    """The candidates that a kernel holds at some moment. Any variant may record these, which draw as slots over time.

    Attributes:
        row: The number of the row.
        label: A name for the moment.
        indices: The index in each slot, or -1 in an empty one.
    """

    label: str
    indices: tuple[int, ...]


StepT = TypeVar("StepT", bound=Step)


@dataclass(frozen=True)
class Trace:
    variant: str
    source: Literal["gpu", "model", "emulator", "interpreter"]
    problem: Problem
    plan: Any
    steps: tuple[Step, ...] = field(repr=False)
    values: torch.Tensor = field(repr=False)
    indices: torch.Tensor = field(repr=False)

    def of(self, kind: type[StepT]) -> list[StepT]:
        """The steps of one kind, in order."""
        return [step for step in self.steps if isinstance(step, kind)]

    def winners(self, row: int) -> list[int]:
        """The indices that one row gave, without those of empty slots."""
        outer, inner = divmod(row, self.problem.inner)
        strides = self.problem.out_strides
        found = self.indices.flatten()[outer * strides.outer + inner * strides.inner :: strides.axis][: self.problem.k]
        return [index for index in found.tolist() if index >= 0]
