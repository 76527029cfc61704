"""A reduction's plan as plain data: the instruction, the blueprint that is compiled, and the launch settings."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

import torch

from topklab.core.integers import ceil_div
from topklab.core.problem import Problem

WARP = 32
ROUTINES = ("unit", "plane", "cube")
WIDENED = {torch.float16: torch.float32, torch.bfloat16: torch.float32} | dict.fromkeys(
    (torch.uint8, torch.int8, torch.int16), torch.int32
)


@dataclass(frozen=True)
class Instruction:
    """What is reduced and what is written. The Problem gives k, the direction and the dtype of indices."""

    extreme: bool = False  # max or min, for which NaN beats every number; else top-k
    values: bool = True
    indices: bool = True
    widens: bool = False  # values are written as WIDENED[dtype]


TOP_K = Instruction()


@dataclass(frozen=True)
class Blueprint:
    """What the kernel is compiled for."""

    vectors: Literal["parallel", "perpendicular"]  # a vector holds neighbours along the axis, or neighbouring outputs
    width: int  # elements per load; each has its own slots
    loads: int  # in flight per thread
    slots: int  # at least k
    unrolled: bool  # the slots are registers; else a rolled loop runs over k of them in local memory
    accumulator_bits: int  # of a slot: a key, and a position if indices are written
    address_bits: int
    checked: bool  # False drops the bounds checks

    @property
    def along(self) -> int:
        """Elements of one row in a vector."""
        return self.width if self.vectors == "parallel" else 1

    @property
    def outputs(self) -> int:
        """Rows in a vector."""
        return self.width // self.along

    @property
    def slot_bytes(self) -> int:
        """All the slots of one thread."""
        return self.width * self.slots * self.accumulator_bits // 8

    @property
    def entry_bytes(self) -> int:
        """One slot in shared or global memory."""
        return 16 if self.accumulator_bits == 96 else self.accumulator_bits // 8

    def depth(self, k: int) -> int:
        """The slots that the networks run over."""
        return self.slots if self.unrolled else k


@dataclass(frozen=True)
class Settings:
    """How the kernel is launched. Changing these compiles nothing. All but `splits` are powers of two."""

    threads: int  # per block
    team: int  # threads of a block that share an output
    columns: int = 1  # neighbouring lanes take this many neighbouring vectors of outputs
    splits: int = 1  # teams that share an output; a second launch merges their results

    @property
    def members(self) -> int:
        return self.team * self.splits

    @property
    def routine(self) -> str:
        return "unit" if self.team == 1 else "plane" if self.team * self.columns <= WARP else "cube"


@dataclass(frozen=True)
class ReducePlan:
    blueprint: Blueprint
    settings: Settings

    def forcing(self, **fields: Any) -> "ReducePlan":
        """A copy with these fields of the blueprint or the settings replaced."""
        launch = {field.name: fields.pop(field.name) for field in dataclasses.fields(Settings) if field.name in fields}
        return ReducePlan(dataclasses.replace(self.blueprint, **fields), dataclasses.replace(self.settings, **launch))

    @property
    def rows_per_block(self) -> int:
        return self.settings.threads // self.settings.team * self.blueprint.outputs

    def tiles(self, problem: Problem) -> int:
        """Blocks for each part of the rows."""
        return ceil_div(problem.rows, self.rows_per_block)

    def shared_bytes(self, k: int) -> int:
        """Room for the slots that every second warp hands to its neighbour."""
        if self.settings.routine != "cube":
            return 0
        lists = self.settings.threads // (2 * WARP) * self.settings.columns * self.blueprint.outputs
        return lists * self.blueprint.depth(k) * self.blueprint.entry_bytes
