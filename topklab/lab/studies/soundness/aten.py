"""Whether PyTorch's CuTe DSL kernels equal aten's top-k bit for bit, as it claims, and whether our versions do."""

import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch

import topklab
from topklab.core.keys import bits_of, ordered_keys
from topklab.lab.bench.peers.originals import ORIGINALS
from topklab.lab.check.inputs import HARD_INPUTS, Case, HardInput, Shape
from topklab.lab.check.judge import Judge
from topklab.lab.check.report import spell, spell_runs
from topklab.lab.check.shrink import shrink
from topklab.runtime.devices import device_of

# All of these (n, k) are inside PyTorch's gate. They span its values of k, since aten sorts its winners with another
# kernel as k grows, and those kernels order zeros and NaNs differently.
RADIX_SIZES = ((128, 64), (2048, 256), (32768, 1024))
REGISTER_SIZES = ((256, 16), (256, 32), (2048, 16))
SIZES = {
    "torch_radix_deterministic": RADIX_SIZES,
    "radix_deterministic": RADIX_SIZES,
    "torch_register": REGISTER_SIZES,
    "register": REGISTER_SIZES,
}

# A row counts under the last of these that its contenders hold: the winners, and whatever ties with the k-th.
CONTENTS = ("no ties", "ties", "zeros of both signs", "a positive NaN", "a negative NaN")

_SHRINKS = 300  # The most inputs to try in shrinking one row.
_PADDING = 4  # elements after each row that is given to aten


def compared(where: torch.device, seed: int, kernels: Collection[str] = SIZES.keys()) -> list[dict[str, Any]]:
    """How many rows differ from aten's, for each kernel, kind of values, size, and what the contenders hold."""
    found = []
    for hard in _kinds_of_values():
        for n, k in (*RADIX_SIZES, *REGISTER_SIZES):
            x = _case(hard, where, n, k, seed).tensor(where)
            aten, stable, contents = _as_bits(_aten(x, k)), _as_bits(Judge(x, k).expected), contents_of(x, k)
            for kernel in (kernel for kernel in kernels if (n, k) in SIZES[kernel]):
                got = _as_bits(_function(kernel)(x, k))
                differing = {
                    "values": (got[0] != aten[0]).any(1),
                    "indices": (got[1] != aten[1]).any(1),
                    "differ": _rows_that_differ(got, aten),
                    "unstable": _rows_that_differ(got, stable),
                    "aten_unstable": _rows_that_differ(aten, stable),
                }
                for content in contents.unique().tolist():
                    rows = contents == content
                    names = {"kernel": kernel, "input": hard.name, "holds": CONTENTS[content], "n": n, "k": k}
                    counts = {name: int(differs[rows].sum()) for name, differs in differing.items()}
                    found.append(names | {"rows": int(rows.sum())} | counts)
    return found


def disagreements(where: torch.device, seed: int, counts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A shrunk row for each kernel and content that differed from aten in `counts`, which `compared` returned."""
    shortest: dict[tuple[str, str], dict[str, Any]] = {}
    for count in sorted(counts, key=lambda count: (count["n"], count["k"])):
        if count["differ"]:
            shortest.setdefault((count["kernel"], count["holds"]), count)
    order = sorted(shortest, key=lambda key: ([*SIZES].index(key[0]), CONTENTS.index(key[1])))
    return [row for key in order for row in _shrunk(shortest[key], where, seed)]


def contents_of(x: torch.Tensor, k: int) -> torch.Tensor:
    """For each row, the number in CONTENTS of what its contenders hold. The result is on the CPU."""
    keys = ordered_keys(x)
    best = keys.topk(k).values
    contenders = keys >= best[:, -1:]

    def has(elements: torch.Tensor) -> torch.Tensor:
        return (elements & contenders).any(1)

    negative = bits_of(x) < 0
    tests = (
        (best[:, 1:] == best[:, :-1]).any(1) | (contenders.sum(1) > k),
        has((x == 0) & negative) & has((x == 0) & ~negative),
        has(x.isnan() & ~negative),
        has(x.isnan() & negative),
    )
    return torch.stack([test * number for number, test in enumerate(tests, 1)]).amax(0).cpu()


def _shrunk(count: dict[str, Any], where: torch.device, seed: int) -> Iterator[dict[str, Any]]:
    """Shrinking keeps the row's content. Otherwise every row would end as all zeros, where only ties differ."""
    kernel, n, k = count["kernel"], count["n"], count["k"]

    def first_difference(case: Case) -> tuple[int, torch.Tensor, torch.Tensor] | None:
        x = case.tensor(where)
        got, aten = _as_bits(_function(kernel)(x, k)), _as_bits(_aten(x, k))
        rows = (_rows_that_differ(got, aten) & (contents_of(x, k) == CONTENTS.index(count["holds"]))).nonzero()
        return (row := int(rows[0]), got[:, row], aten[:, row]) if len(rows) else None

    hard = next(hard for hard in HARD_INPUTS if hard.name == count["input"])
    case = _case(hard, where, n, k, seed)
    difference = first_difference(case)
    if difference is None:  # aten does not promise the same ties in every run
        return
    case, (row, got, aten) = shrink(
        case, difference, first_difference, lambda case: (case.values.shape[1], case.k) == (n, k), _SHRINKS
    )
    slot = int((got != aten).any(0).nonzero()[0])
    names = {name: count[name] for name in ("kernel", "holds", "input", "k")}
    results = {"got": _spelled(got[:, slot]), "aten": _spelled(aten[:, slot])}
    yield names | {"x": spell_runs(case.values[row]), "slot": slot} | results


def _kinds_of_values() -> list[HardInput]:
    """Some hard inputs differ from an earlier one only in shape or layout, which are fixed here."""
    first_of_kind: dict[object, HardInput] = {}
    for hard in HARD_INPUTS:
        first_of_kind.setdefault(hard.values, hard)
    return list(first_of_kind.values())


def _case(hard: HardInput, where: torch.device, n: int, k: int, seed: int) -> Case:
    """It has a row for each SM, which is the least that PyTorch's gate admits."""
    return hard.case(Shape(device_of(where).sms, n, k), torch.float32, seed)


def _function(kernel: str) -> Callable[[torch.Tensor, int], Any]:
    return ORIGINALS[kernel] if kernel in ORIGINALS else functools.partial(topklab.topk, variant=kernel)


def _aten(x: torch.Tensor, k: int) -> Any:
    """From torch 2.13 on, torch.topk may run the kernels that are on trial. Its gate leaves padded rows to aten."""
    padded = torch.nn.functional.pad(bits_of(x), (0, _PADDING)).view(x.dtype)
    return torch.topk(padded[:, :-_PADDING], k)


def _as_bits(result: Any) -> torch.Tensor:
    """A [2, rows, k] tensor on the CPU, with the values' bits and then the indices."""
    return torch.stack([bits_of(result[0]).long(), result[1]]).cpu()


def _rows_that_differ(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return (one != other).any(0).any(1)


def _spelled(entry: torch.Tensor) -> str:
    """A value and its index. A NaN also shows its bits, since two NaNs that differ would read the same."""
    value = entry[:1].int().view(torch.float32)
    bits = f" ({int(entry[0]) & 0xFFFFFFFF:#x})" if value.isnan() else ""
    return f"{spell(value)[1:-1]}{bits} at {int(entry[1])}"
