"""The contract as a check. The reference is torch's stable sort on the CPU, which shares no code with the product."""

import math

import torch

import topklab
from tests.declared_limits import declares
from topklab.core.keys import bits_of
from topklab.kernels.variant import Promises

WHOLE_CONTRACT = Promises()


def expected_indices(rows, k, largest, lengths=None):
    if lengths is None:
        return rows.sort(dim=-1, descending=largest, stable=True).indices[:, :k]
    result = torch.full((len(rows), k), -1)
    for row, length in enumerate(lengths.flatten().long().clamp(0, rows.shape[-1]).tolist()):
        result[row, : min(k, length)] = expected_indices(rows[row : row + 1, :length], k, largest)[0]
    return result


def as_rows(t, dim):
    return bits_of(t.detach()).cpu().movedim(dim, -1).reshape(-1, t.shape[dim]).view(t.dtype)


def assert_topk(result, x, k, dim=-1, largest=True, sorted=True, lengths=None, promises=WHOLE_CONTRACT):
    """Bit for bit, as far as `promises` go."""
    shape = [k if d == dim % x.ndim else size for d, size in enumerate(x.shape)]
    assert [list(t.shape) for t in result] == [shape, shape]
    assert result[0].dtype == x.dtype and result[0].device == result[1].device == x.device
    if 0 in shape:
        return
    rows, values, indices = as_rows(x, dim), as_rows(result[0], dim), as_rows(result[1], dim).long()
    expected = expected_indices(rows, k, largest, None if lengths is None else lengths.cpu())

    missing = expected < 0
    assert torch.equal(indices == -1, missing), "index -1 must fill exactly the last slots of short rows"
    assert ((indices >= 0) & (indices < rows.shape[-1]) | missing).all(), "an index is out of range"
    ascending = indices.sort().values
    assert ((ascending.diff() > 0) | (ascending[:, 1:] < 0)).all(), "an index repeats"
    limits = (-math.inf, math.inf) if x.is_floating_point() else (torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
    filler = bits_of(torch.tensor([limits[not largest]], dtype=x.dtype))
    own_bits = torch.where(missing, filler, bits_of(rows).gather(1, indices.clamp(min=0)))
    assert torch.equal(bits_of(values), own_bits), "a value is not the input's own bits"

    ordered = ~rows.isnan().any(-1) | promises.nan_highest
    mixed_zeros = ((rows == 0) & rows.signbit()).any(-1) & ((rows == 0) & ~rows.signbit()).any(-1)
    stable = ordered & promises.stable_ties & (~mixed_zeros | promises.zeros_tie)
    got, want = (indices, expected) if sorted else (ascending, expected.sort().values)
    wrong = (got != want).any(-1) & stable
    assert not wrong.any(), f"row {wrong.nonzero()[0].item()}: got {got[wrong][0]}, a stable sort has {want[wrong][0]}"

    got, want = values, torch.where(missing, filler, bits_of(rows).gather(1, expected.clamp(min=0))).view(x.dtype)
    if not sorted:
        got, want = got.sort().values, want.sort().values
    assert ((got == want) | got.isnan() & want.isnan())[ordered].all(), "the winners' values are wrong"


def check(variant, x, k, dim=-1, largest=True, sorted=True, lengths=None, index_dtype=torch.int64, plan=None):
    """Run a variant into junk-filled outputs and hold it to its promises. False if it is outside its limits."""
    shape = [k if d == dim % x.ndim else size for d, size in enumerate(x.shape)]
    out = tuple(torch.empty(shape, dtype=dtype, device=x.device) for dtype in (x.dtype, index_dtype))
    for tensor in out:
        bits_of(tensor).fill_(-86)
    try:
        options = {"variant": variant, "plan": plan, "lengths": lengths, "index_dtype": index_dtype}
        result = topklab.topk(x, k, dim, largest, sorted, out=out, **options)
    except topklab.UnsupportedError:
        if variant is None or plan is not None or declares(variant, x.dtype, x.shape[dim], k):
            raise
        return False
    promises = topklab.variants()[variant].promises if variant else WHOLE_CONTRACT
    try:
        assert_topk(result, x, k, dim, largest, sorted, lengths, promises)
    except AssertionError as error:
        error.add_note(f"{variant}: {x.dtype} {tuple(x.shape)} strides {x.stride()} {k=} {dim=} {largest=} {sorted=}")
        raise
    return True
