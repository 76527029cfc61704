"""topklab.check: attack any top-k function."""

import functools
import itertools
import random
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from topklab.calls.arguments import as_int
from topklab.core.keys import DTYPES, bits_of, dtype_name
from topklab.kernels.variant import Promises
from topklab.lab.check.faults import Fault, Kind, faults_of
from topklab.lab.check.inputs import HARD_INPUTS, MOST_ELEMENTS, SHAPES, Case, HardInput, Shape
from topklab.lab.check.judge import Result
from topklab.lab.check.report import SEARCH, Failure, Report, Trial
from topklab.lab.check.shrink import shrink

TopK = Callable[[torch.Tensor, int], Any]
Accepts = Callable[[torch.Tensor, int], bool]

KINDS: tuple[Kind, ...] = typing.get_args(Kind)
_CALLS_PER_INPUT = 3


def check(
    fn: TopK,
    *,
    device: torch.device | str | None = None,
    dtypes: Iterable[torch.dtype] | torch.dtype | None = None,
    accepts: Accepts | None = None,
    promises: Promises | Mapping[str, bool] | None = None,
    shapes: Iterable[tuple[int, int, int]] | None = None,
    largest: bool = True,
    sorted: bool = True,
    seed: int = 0,
    trials: int = 100,
    shrinks: int = 300,
) -> Report:
    """Compare `fn(x, k)` with a stable sort, on hard inputs and in a seeded search. Returns a `Report`.

    Args:
        fn: takes a [rows, n] tensor and returns [rows, k] values, or (values, indices). It may refuse an input by
            raising NotImplementedError, as named variants do; any other exception is a fault.
        device: where x is. By default the GPU, if there is one.
        dtypes: any of the dtypes of `topk`. By default float32.
        accepts: whether `fn` takes (x, k), asked with x on the CPU. A hard input moves to the nearest shape
            that it accepts.
        promises: what `fn` gives up, such as `{"stable_ties": False}`, and likewise `nan_highest` and `zeros_tie`. A
            variant's `.promises` will do too. By default it gives up nothing.
        shapes: the only (rows, n, k) to try, for a kernel that is built for a few sizes.
        largest, sorted: what `fn` is meant to do.
        seed: the seed of the inputs.
        trials: how many inputs the search tries, for each dtype.
        shrinks: the most inputs to try in shrinking each kind of fault. Lower it if every new shape compiles.
    """
    if not callable(fn) or not (accepts is None or callable(accepts)):
        raise TypeError("fn, and accepts if given, must be functions of (x, k)")
    seed, trials, shrinks = _count("seed", seed), _count("trials", trials), _count("shrinks", shrinks)
    subject = Subject(fn, _device(device), accepts or _anything, _promises(promises), _shapes(shapes), largest, sorted)
    done: list[Trial] = []
    found: dict[Kind, Failure] = {}
    inputs = itertools.chain.from_iterable(_inputs(subject, dtype, seed, trials) for dtype in _dtypes(dtypes))
    for name, dtype, case in inputs:
        trial, faults = subject.trial(name, dtype, case)
        done.append(trial)
        for fault in faults:
            if case and fault.promised and _is_smaller(case, found.get(fault.kind)):
                found[fault.kind] = Failure(fault, case, f"{name}: {case}", subject.device)
        if subject.crashed:
            break
    failures = tuple(_shrunk(subject, found[kind], shrinks) for kind in KINDS if kind in found)
    return Report(getattr(fn, "__name__", "fn"), subject.device, seed, tuple(done), failures, subject.crashed)


@dataclass
class Subject:
    """A function under test, with what it claims."""

    fn: TopK
    device: torch.device
    accepts: Accepts
    promises: Promises = field(default_factory=Promises)
    shapes: tuple[Shape, ...] = ()  # the only shapes that it takes, if it is built for a few
    largest: bool = True
    sorted: bool = True
    crashed: bool = False  # whether a call has left the GPU unusable

    def takes(self, case: Case) -> bool:
        listed = not self.shapes or (*case.values.shape, case.k) in self.shapes
        return listed and not self.crashed and bool(self.accepts(case.tensor(), case.k))

    def takes_shape(self, shape: Shape, dtype: torch.dtype) -> bool:
        size = shape.rows * shape.n
        return bool(self.accepts(_zeros(max(size, MOST_ELEMENTS), dtype)[:size].view(shape[:2]), shape.k))

    def fit(self, hard: HardInput, dtype: torch.dtype, seed: int) -> Case | None:
        """The hard input in the accepted shape that is nearest to its own. None if its values or layout are refused."""
        shape = hard.shape
        if self.shapes or not self.takes_shape(shape, dtype):
            nearest = _nearest_first(shape, self.shapes)
            shape = next((shape for shape in nearest if self.takes_shape(shape, dtype)), nearest[0])
        case = hard.case(shape, dtype, seed, self.largest)
        return case if self.takes(case) else None

    def trial(self, name: str, dtype: torch.dtype, case: Case | None) -> tuple[Trial, list[Fault]]:
        faults = None if case is None else self.attack(case)
        if faults is None:
            return Trial(name, dtype_name(dtype), ""), []
        seen = {(fault.kind, fault.promised) for fault in faults}
        broken, unpromised = (tuple(kind for kind in KINDS if (kind, kept) in seen) for kept in (True, False))
        return Trial(name, dtype_name(dtype), str(case), broken, unpromised), faults

    def attack(self, case: Case) -> list[Fault] | None:
        """Call the function several times on a case, and return its faults. None means that it refused the case."""
        results = []
        for _ in range(_CALLS_PER_INPUT):
            x = case.tensor(self.device)
            try:
                returned = self.fn(x, case.k)
                self._synchronize()
            except NotImplementedError:
                return None
            except Exception as error:
                self._notice_crash()
                first_line = str(error).partition("\n")[0]
                return [Fault("error", f"it raised {type(error).__name__}: {first_line}")]
            if x.shape != case.values.shape or not torch.equal(bits_of(x.detach()).cpu(), bits_of(case.values)):
                return [Fault("input_changed", "it wrote to x")]
            result = _as_result(returned, case)
            if isinstance(result, str):
                return [Fault("malformed", result)]
            results.append(result)
        return list(faults_of(case, results, self.promises, self.sorted))

    def _synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def _notice_crash(self) -> None:
        """After an illegal address, every later CUDA call fails too."""
        try:
            self._synchronize()
        except RuntimeError:
            self.crashed = True


@functools.lru_cache(maxsize=len(HARD_INPUTS))
def _nearest_first(wanted: Shape, shapes: tuple[Shape, ...]) -> list[Shape]:
    return sorted(shapes or SHAPES, key=wanted.distance)


def _inputs(subject: Subject, dtype: torch.dtype, seed: int, trials: int) -> Iterator[tuple[str, Any, Case | None]]:
    kinds = [hard for hard in HARD_INPUTS if dtype.is_floating_point or not hard.floats_only]
    for hard in kinds:
        yield hard.name, dtype, subject.fit(hard, dtype, seed)
    generator, pool = random.Random(f"{seed} {dtype}"), subject.shapes or SHAPES
    accepted = (shape for shape in generator.sample(pool, len(pool)) if subject.takes_shape(shape, dtype))
    dense = [hard for hard in kinds if hard.layout == "dense"]
    for shape in itertools.islice(itertools.cycle(accepted), trials):
        case = generator.choice(dense).case(shape, dtype, generator.getrandbits(63), subject.largest)
        yield SEARCH, dtype, case if subject.takes(case) else None


def _is_smaller(case: Case, best: Failure | None) -> bool:
    return best is None or case.values.shape[1] < best.case.values.shape[1]


def _shrunk(subject: Subject, failure: Failure, calls: int) -> Failure:
    def fails(case: Case) -> Fault | None:
        return next((fault for fault in subject.attack(case) or () if _same(fault, failure.fault)), None)

    case, fault = shrink(failure.case, failure.fault, fails, subject.takes, calls)
    return replace(failure, case=case, fault=fault)


def _same(fault: Fault, original: Fault) -> bool:
    """An exception must stay of its type, or shrinking would slip to whatever a tiny input raises."""
    same_type = fault.kind != "error" or fault.detail.partition(":")[0] == original.detail.partition(":")[0]
    return fault.promised and fault.kind == original.kind and same_type


def _as_result(returned: Any, case: Case) -> Result | str:
    """A copy on the CPU, or what is wrong with its form."""
    parts = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(parts) == 2 and parts[1] is None:
        parts.pop()
    if len(parts) not in (1, 2) or not all(isinstance(part, torch.Tensor) for part in parts):
        return f"it returned {', '.join(type(part).__name__ for part in parts)}, not values or (values, indices)"
    values, *indices = (part.detach().to("cpu", copy=True).contiguous() for part in parts)
    shape = (len(case.values), case.k)
    if any(part.shape != shape for part in parts):
        return f"it returned shape {' and '.join(str(tuple(part.shape)) for part in parts)}, not {shape}"
    if values.dtype != case.values.dtype:
        return f"its values are {dtype_name(values.dtype)}, not {dtype_name(case.values.dtype)}"
    if indices and (indices[0].is_floating_point() or indices[0].dtype == torch.bool):
        return f"its indices are {dtype_name(indices[0].dtype)}, not integers"
    return Result(values, indices[0].long() if indices else None)


@functools.lru_cache(maxsize=1)
def _zeros(size: int, dtype: torch.dtype) -> torch.Tensor:
    return torch.zeros(size, dtype=dtype)


def _anything(x: torch.Tensor, k: int) -> bool:
    return True


def _count(name: str, value: int) -> int:
    value = as_int(name, value)
    if not 0 <= value < 2**63:
        raise ValueError(f"{name} must be from 0 to 2^63 - 1, not {value}")
    return value


def _device(device: torch.device | str | None) -> torch.device:
    where = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device is None else device)
    if where.type != "cpu" and not (where.type == "cuda" and torch.cuda.is_available()):
        raise ValueError(f"device {where} is not here: check runs on the CPU, or on a CUDA GPU that torch sees")
    return where


def _dtypes(dtypes: Iterable[torch.dtype] | torch.dtype | None) -> tuple[torch.dtype, ...]:
    dtypes = torch.float32 if dtypes is None else dtypes
    chosen = (dtypes,) if isinstance(dtypes, torch.dtype | str) else tuple(dict.fromkeys(dtypes))
    if not chosen or any(dtype not in DTYPES for dtype in chosen):
        raise ValueError(f"dtypes must be some of {', '.join(map(str, DTYPES))}, not {dtypes!r}")
    return chosen


def _promises(promises: Promises | Mapping[str, bool] | None) -> Promises:
    if isinstance(promises, Promises):
        return promises
    known = vars(Promises())
    if not (promises is None or (isinstance(promises, Mapping) and set(promises) <= set(known))):
        raise ValueError(f"promises must be a Promises, or a dict with some keys of {known}, not {promises!r}")
    return Promises(**promises or {})


def _shapes(shapes: Iterable[tuple[int, int, int]] | None) -> tuple[Shape, ...]:
    if shapes is None:
        return ()
    given = list(shapes)
    triples = [Shape(*one) for one in given if isinstance(one, tuple | list) and list(map(type, one)) == [int] * 3]
    if not given or len(triples) < len(given) or not all(rows >= 1 <= k <= n for rows, n, k in triples):
        raise ValueError(f"shapes must be a list of (rows, n, k) with rows >= 1 and 1 <= k <= n, not {given!r}")
    return tuple(triples)
