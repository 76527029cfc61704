"""TorchInductor's rules for tiling a reduction, as pure functions. They know nothing of top-k; plan.py applies them.

Every constant here is Inductor's, tuned by its authors on sums and normalisations.
That is the only reason for any of them, so they stand in the rules without names.
"""

import enum
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from topklab.core.device import Device
from topklab.core.integers import clamp, next_power_of_two, previous_power_of_two

MAX_SPLITS = 64
MAX_PERSISTENT_ELEMENTS = 4096
COMPILERS_CHOICE = 0  # as a number of warps


class Hint(enum.Enum):
    """Which way memory runs."""

    INNER = "inner"  # along the reduced axis
    OUTER = "outer"  # across the outputs
    OUTER_TINY = "outer-tiny"  # across the outputs, in a small problem
    NONE = "none"


class Dims(NamedTuple):
    """A number for each dimension of the outputs, x and y, and for the reduced axis r."""

    x: int
    y: int
    r: int


MAX_BLOCK = Dims(4096, 1024, 65536)
_EVEN = Dims(1, 1, 1)


@dataclass(frozen=True)
class Reduction:
    """All that the rules know of a kernel. Sizes are powers of two."""

    x: int
    r: int
    hint: Hint = Hint.NONE
    y: int = 1  # above 1, tiles have three dimensions
    scores: Dims = _EVEN  # what a three-dimensional tile gains by growing each way
    loads: int = 1
    stores: int = 1
    reductions: int = 1


@dataclass(frozen=True)
class Options:
    max_autotune: bool = False  # list everything, whatever the hint
    whole_row: bool = False  # looped: also list a block that spans the row
    batch_invariant: bool = False  # persistent: the same tile for a small batch as for a large one
    rows_per_program: int = 0  # persistent: if not 0, a program walks this many rows, a tile at a time
    dynamic_sizes: int = 0  # looped: how many sizes are symbolic
    fused_block: int = 0  # looped, ROCm: the R of a persistent block fused into the same kernel


class Config(NamedTuple):
    block: Dims
    warps: int
    stages: int = 1
    waves_per_eu: int = 0  # ROCm's occupancy request; 0 makes none


class _Request(NamedTuple):
    """What one rule asks for, before it is held to the sizes."""

    x: int
    r: int
    warps: int | None = None
    register_heavy: bool = False  # This halves the warps that a block may have.
    waves_per_eu: int = 0


def split_of(job: Reduction, device: Device) -> int:
    """How many programs share a row: enough to fill the GPU once."""
    return clamp(previous_power_of_two(device.sms) // (job.x * job.y), 1, min(job.r, MAX_SPLITS))


def grow_block(elements: int, sizes: Dims, scores: Dims, start: Dims) -> Dims:
    """Grow a block to `elements`: double the dimension with the best score and halve that score, until it is full."""
    scores = scores if any(scores) else _EVEN
    block = list(start)
    left = {dim: float(score) for dim, score in enumerate(scores)}
    while math.prod(block) < elements and left:
        dim = max(left, key=left.__getitem__)
        if block[dim] >= min(sizes[dim], MAX_BLOCK[dim]):
            del left[dim]
        else:
            block[dim] *= 2
            left[dim] /= 2
    return Dims(*map(min, block, sizes))


class CudaRules:
    """The rules for one reduction on one device. Other vendors override what differs."""

    max_warps = 32
    min_warps = 2
    persistent_rows: tuple[int, ...] = (1, 8, 32, 128)

    def __init__(self, job: Reduction, device: Device, options: Options) -> None:
        self.job, self.device, self.options = job, device, options

    def looped(self) -> list[Config]:
        job = self.job
        work = job.loads + job.reductions
        register_heavy = job.x >= 1024 and work >= 10
        columns = min(job.r, 1024 if register_heavy or self.device.capability >= (10, 0) else 2048)
        by_hint = {
            Hint.INNER: _Request(self.inner_rows(), columns, register_heavy=register_heavy),
            Hint.OUTER: self.outer()._replace(register_heavy=register_heavy),
            Hint.OUTER_TINY: _Request(self.tiny_rows(), columns, register_heavy=register_heavy),
        }
        asked = [_Request(max(4096 // job.r, 1), min(job.r, 32768))] if self.options.whole_row and work <= 8 else []
        if job.y == 1 and job.hint in by_hint and not self.options.max_autotune:
            return [self.config(request) for request in (*asked, by_hint[job.hint])]
        general = [_Request(64, 64), _Request(8, 512), _Request(64, 4, warps=8)]
        return self.whole_list([*asked, *by_hint.values(), *general])

    def whole_list(self, requests: list[_Request]) -> list[Config]:
        return [self.config(request) for request in requests]

    def inner_rows(self) -> int:
        return 2 if self.job.r <= 2048 else 1

    def tiny_rows(self) -> int:
        return max(2 * (256 // self.job.r), 1)

    def outer(self) -> _Request:
        x = self.job.x
        r = self.job.r
        loads = self.job.loads
        if x <= 1024:
            return _Request(clamp(x // 128, 2, 8), min(r, 64))
        if x // 4096 <= 8:
            return _Request(16, 32)
        if self.options.dynamic_sizes > 1:
            return _Request(64, clamp(r // 64, 8, 64))
        if self.options.dynamic_sizes == 1:
            return _Request(64, 1 if loads >= 3 else clamp(r // 128, 1, 8))
        if loads >= 4 and r > 128:
            return _Request(32, 64 if r >= 2048 else 32, warps=4)
        rows = clamp(x // 4096, 64, 256)
        return _Request(rows, 512 // rows)

    def persistent(self) -> list[Config]:
        if self.options.batch_invariant and self.job.x < 4096:
            return type(self)(replace(self.job, x=4096), self.device, self.options).persistent()
        configs = self.one_tile()
        if self.options.rows_per_program:
            return list(dict.fromkeys(walking for config in configs for walking in self.several_tiles(config)))
        return configs

    def one_tile(self) -> list[Config]:
        job = self.job
        rows = [x for x in self.persistent_rows if x == 1 or x * job.r <= MAX_PERSISTENT_ELEMENTS]
        if job.y > 1:
            sizes = Dims(job.x, job.y, 1)
            scores = job.scores._replace(r=0)
            return [self.tiled(grow_block(x, sizes, scores, Dims(1, 1, 1))._replace(r=job.r)) for x in rows]
        configs = [self.config(_Request(x, job.r, register_heavy=True)) for x in rows if x <= job.x]
        if self.options.max_autotune:
            return configs
        if job.hint is Hint.INNER and job.r >= 256:
            return configs[:1] if job.r > 1024 or job.x < 1024 or self.options.rows_per_program else [self.one_warp()]
        return {Hint.OUTER: configs[-1:], Hint.OUTER_TINY: [self.tiny_tile()]}.get(job.hint, configs)

    def tiny_tile(self) -> Config:
        rows = min(self.tiny_rows(), self.job.x)
        return self.config(_Request(rows, self.job.r, warps=rows * self.job.r // 128))

    def one_warp(self) -> Config:
        """Many short rows: a single warp needs no shared memory to reduce."""
        return Config(Dims(min(1024 // self.job.r, 8), 1, self.job.r), warps=1)

    def several_tiles(self, config: Config) -> list[Config]:
        walked = self.options.rows_per_program
        r = self.job.r
        rows = clamp(walked // 32, 4 if r <= 512 else 1, 16)
        stages = clamp(walked // rows // 4, 1, 2 if r > 8192 else 3)
        warps = max(config.warps // 2, 1) if r <= 1024 else config.warps
        also = 2 if r <= 1024 else min(2 * warps, self.max_warps)
        tried = (warps, also) if self.options.max_autotune else (warps,)
        return [Config(config.block._replace(x=rows), count, stages) for count in tried]

    def config(self, request: _Request) -> Config:
        job = self.job
        if job.y > 1:
            block = grow_block(request.x * request.r, Dims(job.x, job.y, job.r), job.scores, Dims(1, 1, 4))
            return self.tiled(block)._replace(waves_per_eu=request.waves_per_eu)
        block = Dims(min(request.x, job.x, MAX_BLOCK.x), 1, min(request.r, job.r, MAX_BLOCK.r))
        warps = request.warps or (request.r if job.hint is Hint.INNER else block.x * block.r) // 128
        max_warps = self.max_warps // (1 if request.r > 8192 else 2) // (2 if request.register_heavy else 1)
        warps = next_power_of_two(clamp(warps, self.min_warps, max_warps))
        return Config(block, warps, waves_per_eu=request.waves_per_eu)

    def tiled(self, block: Dims) -> Config:
        return Config(block, clamp(math.prod(block) // 256, self.min_warps, self.max_warps // 4))


class RocmRules(CudaRules):
    """A wave has 64 lanes, so half as many make a block."""

    max_warps = 16
    min_warps = 1
    persistent_rows = (1, 4, 8, 16, 32, 64, 128, 256)

    def outer(self) -> _Request:
        return _Request(64, 8)

    def inner_rows(self) -> int:
        return 1 if self.job.x <= 64 else super().inner_rows()

    def whole_list(self, requests: list[_Request]) -> list[Config]:
        wide = [_Request(1024, 8, warps=4, waves_per_eu=2), _Request(512, 8, warps=4, waves_per_eu=1)]
        configs = super().whole_list(requests + wide)
        return [c for c in configs if c.block.x * self.options.fused_block <= MAX_PERSISTENT_ELEMENTS]

    def one_tile(self) -> list[Config]:
        configs = super().one_tile()
        if self.options.max_autotune and self.job.y == 1 and self.tiny_tile() not in configs:
            configs.append(self.tiny_tile())
        return configs


class XpuRules(CudaRules):
    def one_warp(self) -> Config:
        rows = 1 if self.job.loads + self.job.stores >= 5 else 8
        return Config(Dims(rows, 1, self.job.r), COMPILERS_CHOICE)


_VENDORS = {"cuda": CudaRules, "rocm": RocmRules, "xpu": XpuRules}


def rules_for(job: Reduction, device: Device, options: Options) -> CudaRules:
    if device.vendor not in _VENDORS:
        raise ValueError(f"no rules for vendor {device.vendor!r}; the vendors are {', '.join(_VENDORS)}")
    return _VENDORS[device.vendor](job, device, options)
