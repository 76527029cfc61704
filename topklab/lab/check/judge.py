"""What is wrong with a top-k result, by kind. Everything here is on the CPU, and compared bit for bit."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

import torch

from topklab.core.keys import bits_of, ordered_keys
from topklab.core.selection import stable_top
from topklab.kernels.variant import Promises
from topklab.lab.check.inputs import Case

# The gravest first.
Kind = Literal[
    "error",
    "malformed",
    "input_changed",
    "wrong_values",
    "bad_indices",
    "nan_order",
    "nan_bits",
    "run_to_run",
    "tie_order",
    "zero_order",
]


class Result(NamedTuple):
    values: torch.Tensor
    indices: torch.Tensor | None


class Fault(NamedTuple):
    kind: Kind
    detail: str
    row: int = 0
    got: Result | None = None
    promised: bool = True  # False where the function's promises allow it


def expected_of(case: Case) -> tuple[torch.Tensor, torch.Tensor]:
    indices = stable_top(ordered_keys(case.values, case.largest), case.k)
    return _gather(case.values, indices), indices


def faults_of(case: Case, results: list[Result], promises: Promises, sorted: bool) -> Iterator[Fault]:
    """`results` are those of several calls with the same case."""
    first, *later = (result if sorted else _ordered(result, case.largest) for result in results)
    judge = _Judge(case, promises, sorted, first.indices is not None)
    yield from judge.faults(first)
    for result in later:
        changed = _differ(bits_of(result.values), bits_of(first.values))
        if result.indices is not None and first.indices is not None:
            changed |= _differ(result.indices, first.indices)
        if changed.any():
            detail = "two calls with the same input gave different results"
            yield Fault("run_to_run", detail, _first(changed), result, promises.stable_ties)
            yield from judge.faults(result)


class _Judge:
    def __init__(self, case: Case, promises: Promises, sorted: bool, indexed: bool) -> None:
        self.x, self.largest, self.promises, self.sorted = case.values, case.largest, promises, sorted
        self.stable_values, self.stable_indices = expected_of(case)
        if not sorted and not indexed:
            self.stable_values = _ordered(Result(self.stable_values, None), case.largest).values

    def faults(self, got: Result) -> Iterator[Fault]:
        for kind, rows, detail, promised in self._tests(got):
            if rows.any():
                yield Fault(kind, detail, _first(rows), got, promised)

    def _tests(self, got: Result) -> Iterator[tuple[Kind, torch.Tensor, str, bool]]:
        """Each kind, with the rows that show it. A row is blamed for a fault, and not for what follows from it."""
        x, promises, (values, indices) = self.x, self.promises, got
        wrong = _differ(ordered_keys(values), ordered_keys(self.stable_values))
        any_order = x.isnan().any(1) & (not promises.nan_highest)
        misplaced_nan = wrong & (any_order | self._right_but_for_nan(values, wrong))
        yield "wrong_values", wrong & ~misplaced_nan, "these are not the top k values in order", True
        yield "nan_order", misplaced_nan, "a NaN does not rank above +inf", promises.nan_highest

        if indices is None:
            invalid = torch.zeros_like(wrong)
            differs = bits_of(values) != bits_of(self.stable_values)
            foreign = self._foreign(values, differs.any(1))
        else:
            outside = ((indices < 0) | (indices >= x.shape[1])).any(1)
            repeated = (indices.sort().values.diff() == 0).any(1)
            found = _gather(x, indices.clamp(0, x.shape[1] - 1))
            elsewhere = _differ(ordered_keys(found), ordered_keys(values)) & (~wrong | misplaced_nan)
            yield "bad_indices", outside, "an index is out of range", True
            yield "bad_indices", repeated, "an index repeats", True
            yield "bad_indices", elsewhere, "an index points at another value", True
            invalid = outside | repeated | elsewhere
            differs, foreign = indices != self.stable_indices, bits_of(values) != bits_of(found)
        foreign &= (~invalid & (~wrong | misplaced_nan))[:, None]
        yield "wrong_values", (foreign & ~values.isnan()).any(1), "a value is not the input's own bits", True
        detail = "a NaN came back with another sign or payload"
        yield "nan_bits", (foreign & values.isnan()).any(1), detail, promises.whole_contract

        unstable = differs.any(1) & ~(wrong | invalid | foreign.any(1) | any_order)
        by_sign = unstable & self._zeros_go_by_sign(got, differs)
        yield "zero_order", by_sign, "-0.0 ranks below +0.0", promises.stable_ties and promises.zeros_tie
        yield "tie_order", unstable & ~by_sign, "a tie does not go to the lower index", promises.stable_ties

    def _right_but_for_nan(self, values: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        right = torch.zeros_like(rows)
        for row in (rows & self.x.isnan().any(1)).nonzero().flatten().tolist():
            mine, numbers = (t[row][~t[row].isnan()] for t in (values, self.x))
            best = numbers.sort(descending=self.largest).values[: len(mine)]
            right[row] = torch.equal(mine, best) and values[row].isnan().sum() <= self.x[row].isnan().sum()
        return right

    def _foreign(self, values: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """Without indices: the values whose bits the row does not hold that often."""
        foreign = torch.zeros(values.shape, dtype=torch.bool)
        for row in rows.nonzero().flatten().tolist():
            mine, own = bits_of(values[row]), bits_of(self.x[row])
            surplus = Counter(mine.tolist()) - Counter(own[torch.isin(own, mine)].tolist())
            foreign[row] = torch.isin(mine, mine.new_tensor(list(surplus)))
        return foreign

    def _zeros_go_by_sign(self, got: Result, differs: torch.Tensor) -> torch.Tensor:
        """The rows that equal a stable sort in which -0.0 is below +0.0."""
        if not self.x.is_floating_point() or not differs.any():
            return torch.zeros(len(self.x), dtype=torch.bool)
        keys = ordered_keys(self.x)
        keys = keys - (self.x.signbit() & ~self.x.isnan()).to(keys.dtype)
        indices = stable_top(keys if self.largest else ~keys, got.values.shape[1])
        mine, theirs = got.indices, indices
        if mine is None:
            mine, theirs = bits_of(got.values), bits_of(_gather(self.x, indices))
        return ~(_differ(mine, theirs) if self.sorted else _differ(mine.sort().values, theirs.sort().values))


def _ordered(result: Result, largest: bool) -> Result:
    """An unsorted result as it would be if sorted, with its ties by index, or else by their bits."""
    values, indices = result
    order = (bits_of(values) if indices is None else indices).argsort()
    order = order.gather(1, ordered_keys(_gather(values, order), largest).argsort(descending=True, stable=True))
    return Result(_gather(values, order), None if indices is None else indices.gather(1, order))


def _gather(x: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    return bits_of(x).gather(1, indices).view(x.dtype)


def _differ(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a != b).any(1)


def _first(rows: torch.Tensor) -> int:
    return int(rows.nonzero()[0])
