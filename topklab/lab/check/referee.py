"""Whether a timed result is right. A time counts only if it is."""

import torch

from topklab.core.keys import bits_of, ordered_keys
from topklab.core.selection import stable_top
from topklab.lab.bench.workloads import Result, Workload


class Referee:
    """The stable top k of one input, found from integer keys with torch's operators on the input's device."""

    def __init__(self, x: torch.Tensor, workload: Workload) -> None:
        self._workload = workload
        self._rows = x.movedim(workload.dim, -1)
        keys = ordered_keys(self._rows.contiguous(), workload.largest)
        self._indices = stable_top(keys, workload.k)
        self._keys = keys.gather(-1, self._indices)

    def fault(self, result: Result, sorted: bool, whole_contract: bool) -> str | None:
        """What is wrong with a result, if anything. Short of the whole contract, any of the tied elements will do."""
        values, indices = result
        if indices is not None:
            indices = indices.movedim(self._workload.dim, -1).long()
        if values is None:  # indices out of range are named below, and must not reach gather
            values = self._rows.gather(-1, indices.clamp(0, self._workload.n - 1))
        else:
            values = values.movedim(self._workload.dim, -1)
        if values.shape != self._keys.shape or values.dtype != self._rows.dtype:
            return f"values of shape {tuple(values.shape)} and {values.dtype}"
        keys = self._keys_of(values)
        if not torch.equal(keys if sorted else keys.sort(descending=True).values, self._keys):
            return "not the top k values in order" if sorted else "not the top k values"
        if indices is None:
            return None
        ascending = indices.sort().values
        if indices.shape != keys.shape or ascending.min() < 0 or ascending.max() >= self._workload.n:
            return "indices out of range"
        if not ascending.diff().all():
            return "an index repeats"
        found = self._rows.gather(-1, indices)
        comparable = bits_of if whole_contract else self._keys_of
        if not torch.equal(comparable(values), comparable(found)):
            return "values are not those at the indices"
        got, stable = (indices, self._indices) if sorted else (ascending, self._indices.sort().values)
        if whole_contract and not torch.equal(got, stable):
            return "ties do not go to the lower index"
        return None

    def is_about(self, x: torch.Tensor) -> bool:
        """Whether x holds the very bits that it judges by."""
        return torch.equal(bits_of(x.movedim(self._workload.dim, -1)), bits_of(self._rows))

    def _keys_of(self, values: torch.Tensor) -> torch.Tensor:
        return ordered_keys(values, self._workload.largest)
