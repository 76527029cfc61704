"""The compare-exchange steps of the bitonic network that kernels/cute/network.py lists.

Every step leaves the better entry at the lower position. `stable` compares whole entries; otherwise keys alone are
compared, and tied entries stay where they are.
"""

from cutlass import Boolean, Int32, Int64, cute, select_

from topklab.kernels.cute.device.rows import key_in
from topklab.kernels.cute.device.sizes import WARP


def _beats(a: Int64, b: Int64, stable: bool) -> Boolean:
    return a > b if stable else key_in(a) > key_in(b)


def in_order(a: Int64, b: Int64, stable: bool = True) -> tuple[Int64, Int64]:
    swap = _beats(b, a, stable)
    return select_(swap, b, a), select_(swap, a, b)


def across_lanes(entry: Int64, mask: Int32 | int, lower: Boolean, stable: bool = True) -> Int64:
    """This lane's side of an exchange with lane ^ mask. `lower` says that it has the lower position of the two."""
    other = cute.arch.shuffle_sync_bfly(entry, mask)
    swap = _beats(other, entry, stable) == lower
    # Both lanes must decide alike on a tie. Whole entries tie only when both are empty, and then either choice will do.
    return select_(swap if stable else swap & (key_in(other) != key_in(entry)), other, entry)


def mirrored(entry: Int64) -> Int64:
    """The entry of the lane as far from the warp's other end."""
    return cute.arch.shuffle_sync_bfly(entry, WARP - 1)
