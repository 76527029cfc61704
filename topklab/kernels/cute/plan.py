"""Plans, and the finite list of kernels that they can name."""

from dataclasses import dataclass

from topklab.core.device import Device
from topklab.core.integers import ceil_div, next_power_of_two, previous_power_of_two
from topklab.core.problem import VECTOR_BYTES, Problem
from topklab.kernels.cute.device import sizes
from topklab.kernels.cute.device.sizes import WARP
from topklab.kernels.variant import Refusal
from topklab.runtime.cute import CuteSource

SLOTS = (1, 2, 4, 8, 16, 32, 64)
_ELEMENT_BYTES = 4  # The kernels take only float32.
_VECTOR = VECTOR_BYTES // _ELEMENT_BYTES
_SEVERAL_LOADS = 4  # in flight per thread, where one is not enough
TILES = ((_VECTOR, 1), (_VECTOR, _SEVERAL_LOADS), (1, _SEVERAL_LOADS))  # (vector, loads)
_REGISTER_WARPS = 4  # per block; 1 to 4 take the same time on an H100
_WORD_BYTES = 4
_ENTRY_BYTES = 8
REGISTER_MAX_N = WARP * SLOTS[-1]
RADIX_MAX_N = 1 << 30  # positions are 32-bit, and a sweep steps past the row's end
_MAX_ROWS = (1 << 31) - 1  # of a grid
_RESERVED_SHARED_BYTES = 1024  # the DSL aligns dynamic shared memory to this

# (longest row, threads), tuned on an H100 with normal fp32 rows of 128 to 131072 and k from 64 to 1024. Small blocks
# waste less at barriers, but so many of them are resident that long rows fall out of L2 between passes.
_RADIX_THREADS = ((512, 32), (4096, 128), (8192, 256), (32768, 512))
_MAX_SINGLE_LOADS = 8  # per thread and pass; beyond it, four loads in flight are worth their registers


@dataclass(frozen=True)
class RegisterPlan:
    slots: int  # elements per lane
    warps: int  # rows per block

    @property
    def width(self) -> int:
        return WARP * self.slots


@dataclass(frozen=True)
class RadixPlan:
    threads: int
    vector: int  # elements per load
    loads: int  # in flight per thread


def plan_register(problem: Problem, device: Device) -> RegisterPlan | Refusal:
    if problem.n > REGISTER_MAX_N:
        return Refusal(f"a warp's registers hold a row of at most {REGISTER_MAX_N} elements, not {problem.n}")
    plan = RegisterPlan(next_power_of_two(ceil_div(problem.n, WARP)), warps=_REGISTER_WARPS)
    return validate_register(problem, plan, device) or plan


def plan_radix(problem: Problem, device: Device) -> RadixPlan | Refusal:
    threads = _radix_threads(problem, device)
    if _takes_vectors(problem):
        is_short = problem.n <= _VECTOR * threads * _MAX_SINGLE_LOADS
        plan = RadixPlan(threads, vector=_VECTOR, loads=1 if is_short else _SEVERAL_LOADS)
    else:
        plan = RadixPlan(threads, vector=1, loads=_SEVERAL_LOADS)
    return validate_radix(problem, plan, device) or plan


def _radix_threads(problem: Problem, device: Device) -> int:
    """The row's length decides, unless the rows would then fill less than half of the GPU.

    In that case a row gets more threads, but no more than one for each vector or for each winner.
    """
    by_length = next((threads for n, threads in _RADIX_THREADS if problem.n <= n), sizes.RADIX_MOST_THREADS)
    to_half_fill_gpu = previous_power_of_two(device.sms * device.threads_per_sm // (2 * problem.rows))
    useful = next_power_of_two(max(problem.n // _VECTOR, problem.k))
    return max(by_length, min(to_half_fill_gpu, useful, sizes.RADIX_MOST_THREADS))


def validate_register(problem: Problem, plan: object, device: Device) -> Refusal | None:
    if not (isinstance(plan, RegisterPlan) and _all_ints(plan)):
        return Refusal(f"it runs a RegisterPlan of whole numbers, not {plan!r}")
    if plan.slots not in SLOTS or plan.width < problem.n:
        return Refusal(f"slots must be one of {SLOTS} and at least n / {WARP}, not {plan.slots}")
    if plan.warps not in range(1, sizes.REGISTER_MOST_THREADS // WARP + 1):
        return Refusal(f"warps must be from 1 to {sizes.REGISTER_MOST_THREADS // WARP}, not {plan.warps}")
    return _too_many_rows(problem)


def validate_radix(problem: Problem, plan: object, device: Device) -> Refusal | None:
    if not (isinstance(plan, RadixPlan) and _all_ints(plan)):
        return Refusal(f"it runs a RadixPlan of whole numbers, not {plan!r}")
    if problem.n > RADIX_MAX_N:
        return Refusal(f"a block counts a row of at most 2^30 elements, not {problem.n}")
    needed = radix_shared_bytes(problem.k)
    room = device.shared_per_block - _RESERVED_SHARED_BYTES
    if needed > room:
        return Refusal(f"k={problem.k} takes {needed} bytes of shared memory, and a block on {device.name} has {room}")
    if plan.threads not in range(WARP, sizes.RADIX_MOST_THREADS + 1, WARP):
        return Refusal(f"threads must be a multiple of {WARP} up to {sizes.RADIX_MOST_THREADS}, not {plan.threads}")
    if (plan.vector, plan.loads) not in TILES:
        return Refusal(f"(vector, loads) must be one of {TILES}, not {(plan.vector, plan.loads)}")
    if plan.vector > 1 and not _takes_vectors(problem):
        return Refusal("vector loads need contiguous, 16-byte aligned rows, n a multiple of 4, and no lengths")
    return _too_many_rows(problem)


def _all_ints(plan: RegisterPlan | RadixPlan) -> bool:
    return all(isinstance(value, int) for value in vars(plan).values())


def _takes_vectors(problem: Problem) -> bool:
    return problem.axis_vector == _VECTOR and not problem.ragged


def _too_many_rows(problem: Problem) -> Refusal | None:
    return Refusal(f"it takes fewer than 2^31 rows, not {problem.rows}") if problem.rows > _MAX_ROWS else None


def radix_width(k: int) -> int:
    """The entries that a block holds: a power of two, and whole warps."""
    return max(next_power_of_two(k), WARP)


def radix_shared_bytes(k: int) -> int:
    words = sizes.HISTOGRAM_WORDS + sizes.TOTALS_WORDS + sizes.STATE_WORDS
    return _WORD_BYTES * words + _ENTRY_BYTES * radix_width(k)


def register_source(slots: int, traced: bool) -> CuteSource:
    return CuteSource.of(f"{__package__}.device.register", slots=slots, traced=traced)


def radix_source(vector: int, loads: int, stable: bool, traced: bool) -> CuteSource:
    return CuteSource.of(f"{__package__}.device.radix", vector=vector, loads=loads, stable=stable, traced=traced)


def all_sources() -> list[CuteSource]:
    """Every kernel that any plan can name, on any GPU."""
    both = (False, True)
    return [
        *(register_source(slots, traced) for traced in both for slots in SLOTS),
        *(radix_source(*tile, stable, traced) for traced in both for stable in both for tile in TILES),
    ]
