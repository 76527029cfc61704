"""Whether the deterministic radix kernel equals aten's top-k bit for bit, as its design claims."""

from typing import Any

import torch

import topklab
from topklab.core.keys import bits_of
from topklab.lab.check.faults import expected_of
from topklab.lab.check.inputs import HARD_INPUTS, Case, Shape
from topklab.lab.check.report import spell, spell_runs
from topklab.lab.check.shrink import shrink
from topklab.runtime.devices import device_of

# (n, k) inside the published gate, which also asks for a row per SM. aten uses another sort for k above 128.
GATED = ((128, 64), (2048, 256), (8192, 1024))
_SHRINKS = 300


def compared(where: torch.device, seed: int) -> list[dict[str, Any]]:
    """For each kind of values and each size, how many rows differ."""
    kinds = {hard.values: hard for hard in reversed(HARD_INPUTS)}
    rows = []
    for hard in (hard for hard in HARD_INPUTS if kinds[hard.values] is hard):
        for n, k in GATED:
            case = hard.case(Shape(device_of(where).sms, n, k), torch.float32, seed)
            (radix, aten), stable = _both(case, where), _as_bits(expected_of(case))
            differing = {
                "values": (radix[0] != aten[0]).any(1),
                "indices": (radix[1] != aten[1]).any(1),
                "radix_unstable": (radix != stable).any(0).any(1),
                "aten_unstable": (aten != stable).any(0).any(1),
            }
            counts = {name: int(found.sum()) for name, found in differing.items()}
            rows.append({"input": hard.name, "rows": len(case.values), "n": n, "k": k, **counts})
    return rows


def disagreements(where: torch.device, seed: int, inputs: set[str]) -> list[dict[str, Any]]:
    """For each of these hard inputs, a row on which the two differ, shrunk at the gate's least k."""
    n, k = GATED[0]

    def differ(case: Case) -> tuple[torch.Tensor, torch.Tensor] | None:
        both = _both(case, where)
        return None if torch.equal(*both) else both

    rows = []
    for hard in (hard for hard in HARD_INPUTS if hard.name in inputs):
        case = hard.case(Shape(8, n, k), torch.float32, seed)
        both = differ(case)
        if both is not None:
            case, both = shrink(case, both, differ, lambda case: (case.values.shape[1], case.k) == (n, k), _SHRINKS)
            row, slot = (both[0] != both[1]).any(0).nonzero()[0].tolist()
            radix, aten = (_spelled(result[:, row, slot]) for result in both)
            x = spell_runs(case.values[row])
            rows.append({"input": hard.name, "x": x, "k": k, "slot": slot, "radix": radix, "aten": aten})
    return rows


def _both(case: Case, where: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    x = case.tensor(where)
    return _as_bits(topklab.topk(x, case.k, variant="radix_deterministic")), _as_bits(_aten(x, case.k))


def _aten(x: torch.Tensor, k: int) -> Any:
    """From torch 2.13 on, torch.topk may run torch's own radix kernel. Its gate leaves padded rows to aten."""
    return torch.topk(torch.nn.functional.pad(bits_of(x), (0, 4)).view(x.dtype)[:, :-4], k)


def _as_bits(result: Any) -> torch.Tensor:
    """[2, rows, k]: the values' bits, and the indices."""
    return torch.stack([bits_of(result[0]).long(), result[1]]).cpu()


def _spelled(entry: torch.Tensor) -> str:
    return f"{spell(entry[:1].int().view(torch.float32))[1:-1]} at {int(entry[1])}"
