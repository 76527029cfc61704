"""The stable top k of each row of a CPU matrix whose rows have stride 1.

torch.topk finds the right values, but breaks ties as it likes. It runs on the raw values, and two things are repaired
afterwards, only where they occur:

- If more elements equal a row's k-th value, its *threshold*, than there are places left, the first of them must win.
- Winners of equal value must stand in the order of their indices.

A row that is long against k is first narrowed to the k groups of neighbours that can hold a winner.
"""

import math

import torch

from topklab.core.keys import bits_of

Top = tuple[torch.Tensor, torch.Tensor]  # values and indices, both [rows, k]

# Up to this many elements, one stable sort costs less than the operators that look for ties.
_MAX_ELEMENTS_TO_SORT = 512
# Narrowing takes about 40 operators, whose fixed cost a smaller batch for each thread would not repay.
_MIN_ELEMENTS_TO_NARROW = 1 << 17
# Narrowing pays when it leaves at most one part in this many of a row.
_MIN_NARROWING = 8
# By element size: torch's amax uses no vector instructions on a shorter group, and is then 3 to 8 times as slow.
_MIN_GROUP = {1: 128, 2: 64, 4: 32, 8: 32}
# torch.topk selects with a heap while n is at least this many times k, and otherwise by partitioning.
_HEAP_SELECT_RATIO = 64
# For a smaller k, one more winner is a large share of the work.
_MIN_K_FOR_ONE_MORE = 4
# Ordering one tied winner takes about 48 bytes. Once they are more than one part in this many of the batch, a stable
# sort of the whole batch needs less memory.
_MAX_TIED_SHARE = 3


def top_of_rows(rows: torch.Tensor, k: int, largest: bool, sorted: bool) -> Top:
    """The first k of a stable sort of each row, in new memory. Without `sorted`, they come in any order."""
    if rows.numel() <= _MAX_ELEMENTS_TO_SORT:
        return _by_sorting(rows, k, largest)
    busy_threads = min(torch.get_num_threads(), rows.shape[0])  # torch.topk gives each thread whole rows
    if rows.numel() >= _MIN_ELEMENTS_TO_NARROW * busy_threads and (top := _by_narrowing(rows, k, largest, sorted)):
        return top
    if k == 1:
        # max and min give ties to the lower index by themselves. But min prefers a NaN, which must rank last.
        values, indices = rows.max(1, True) if largest else rows.min(1, True)
        if not _has_nan(values):
            return values, indices
    return _by_repairing(rows, k, largest, sorted) or _by_sorting(rows, k, largest)


def group_size(n: int, k: int, itemsize: int) -> int | None:
    """How many neighbours form a group when such a row is narrowed, or None if narrowing does not pay."""
    # Near the square root, choosing among the groups and choosing within them cost about the same.
    size = max(1 << (n // k).bit_length() // 2, _MIN_GROUP[itemsize])
    return size if k * size * _MIN_NARROWING <= n else None


def _by_sorting(rows: torch.Tensor, k: int, largest: bool) -> Top:
    values, indices = rows.sort(dim=1, descending=largest, stable=True)
    if k == rows.shape[1]:
        return values, indices
    # A mere view would keep the whole sorted row alive.
    return values.narrow_copy(1, 0, k), indices.narrow_copy(1, 0, k)


def _by_narrowing(rows: torch.Tensor, k: int, largest: bool, sorted: bool) -> Top | None:
    """Select among the k best groups of neighbouring elements, or return None where that does not pay.

    Groups rank by their best element, and ties go to the earlier group. An element of any other group is then beaten by
    one element in each of the k, so it cannot win. Finding each group's best is a vectorised pass, which is about ten
    times as fast as torch.topk's, and avoids the 16 bytes that torch.topk takes for each element of a row.
    """
    n = rows.shape[1]
    size = group_size(n, k, rows.itemsize)
    if size is None:
        return None
    grouped = n - n % size
    groups = rows[:, :grouped].unflatten(1, (-1, size))
    best = groups.amax(2) if largest else groups.amin(2)
    if not largest and _has_nan(best):
        return None  # amin reports a group's NaN, which hides its least number

    # The groups keep the row's order, so that a tie among the candidates still goes to the lower index.
    chosen = top_of_rows(best, k, largest, False)[1].sort().values
    candidates = bits_of(groups).gather(1, chosen[:, :, None].expand(-1, -1, size)).flatten(1)
    starts = chosen * size
    if grouped < n:
        # The row's last elements fill no whole group, so they are always candidates.
        candidates = torch.cat([candidates, bits_of(rows[:, grouped:])], 1)
        starts = torch.nn.functional.pad(starts, (0, 1), value=grouped)
    values, places = top_of_rows(candidates.view(rows.dtype), k, largest, sorted)
    return values, starts.gather(1, places // size) + places % size


def _by_repairing(rows: torch.Tensor, k: int, largest: bool, sorted: bool) -> Top | None:
    """torch.topk with its ties repaired, or None if so many winners tie that it is better to sort."""
    n = rows.shape[1]
    may_tie_at_threshold = k < n
    if sorted and may_tie_at_threshold and _one_more_is_cheap(n, k):
        # With the best loser at hand, one comparison of neighbours shows every tie, and the row is not read again.
        ranked, places = rows.topk(k + 1, 1, largest)
        values, indices = ranked.narrow_copy(1, 0, k), places.narrow_copy(1, 0, k)
        beats_next = values > ranked[:, 1:] if largest else values < ranked[:, 1:]
        if beats_next.all():
            return values, indices
        may_tie_at_threshold = not beats_next[:, -1].all()
        del ranked, places, beats_next  # For a large k they would raise the peak of memory during the repair.
    else:
        values, indices = rows.topk(k, 1, largest, sorted)
    has_nan = _has_nan(values)
    repaired_slots = None
    if may_tie_at_threshold:
        threshold = values[:, -1:] if sorted else _worst(values, largest, has_nan)
        repaired_slots = _repair_threshold(rows, values, indices, threshold, has_nan)
    changed = repaired_slots is not None

    if sorted and k > 1:
        ties_with_previous = _equal(values[:, 1:], values[:, :-1], has_nan)
        if repaired_slots is not None:
            ties_with_previous &= ~repaired_slots[:, 1:]  # these are in order already
        if int(ties_with_previous.count_nonzero()):
            if not _order_ties(indices, ties_with_previous, rows.shape[1]):
                return None
            changed = True

    # Equal values can differ in their bits, as the zeros do, and torch.topk may rewrite a NaN's payload.
    if changed or has_nan:
        torch.gather(bits_of(rows), 1, indices, out=bits_of(values))
    return values, indices


def _one_more_is_cheap(n: int, k: int) -> bool:
    """Whether asking torch.topk for k + 1 costs less than reading the row again. Its other algorithm can take 4x."""
    changes_algorithm = k * _HEAP_SELECT_RATIO <= n < (k + 1) * _HEAP_SELECT_RATIO
    return k >= _MIN_K_FOR_ONE_MORE and not changes_algorithm


def _worst(values: torch.Tensor, largest: bool, has_nan: bool) -> torch.Tensor:
    """The value that ranks last in each row of unsorted winners."""
    if not largest:
        return values.amax(1, True)
    # amin would report a NaN, which ranks first here.
    return values.topk(1, 1, largest=False).values if has_nan else values.amin(1, True)


def _repair_threshold(
    rows: torch.Tensor, values: torch.Tensor, indices: torch.Tensor, threshold: torch.Tensor, has_nan: bool
) -> torch.Tensor | None:
    """If a row's k-th value occurs more than once, point the winners with that value at its first occurrences.

    Changes `indices`, and returns a mask of the slots that it wrote, or None if no row needed it.
    """
    n, k = rows.shape[1], values.shape[1]
    at_threshold = _ones_where_equal(rows, threshold, has_nan and _has_nan(threshold))
    repeats = at_threshold.sum(1) > 1  # a sum of floats may be rounded, but never down to 1
    tied_rows = int(repeats.count_nonzero())
    if tied_rows == 0:
        return None

    slots = _equal(values, threshold, has_nan)
    picks_rows = 2 * tied_rows <= rows.shape[0]  # For more, picking the rows out costs more than repairing them all.
    if picks_rows:
        picked = repeats.nonzero().view(-1)
        at_threshold = at_threshold.index_select(0, picked)
        wanted = slots.index_select(0, picked)
        slots &= repeats[:, None]
    else:
        wanted = slots

    counter = torch.int32 if n < 2**31 else torch.int64
    if k * n.bit_length() <= n:
        # There are few slots, so a binary search for each is cheaper than another pass over the row.
        seen = at_threshold.to(counter).cumsum_(1)
        positions = torch.searchsorted(seen, wanted.cumsum(1, dtype=counter))
        if not picks_rows:
            torch.where(slots, positions, indices, out=indices)
            return slots
        positions = positions[wanted]
    else:
        at_threshold = at_threshold.bool()
        seen = at_threshold.to(counter).cumsum_(1)
        is_early = seen.le_(wanted.sum(1, True, dtype=counter)).bool()
        del seen  # It is as large as the batch, and `nonzero` is about to need more.
        at_threshold &= is_early
        positions = at_threshold.nonzero()[:, 1]
    indices.masked_scatter_(slots, positions)
    return slots


def _order_ties(indices: torch.Tensor, ties_with_previous: torch.Tensor, n: int) -> bool:
    """Sort the indices within each run of equal winners, in place. Returns False, unchanged, if there are too many."""
    continues_run = torch.nn.functional.pad(ties_with_previous, (1, 0)).view(-1)
    in_run = continues_run | continues_run.roll(-1)
    tied = int(in_run.count_nonzero())
    if tied * _MAX_TIED_SHARE > indices.shape[0] * n or tied * n >= 2**63:
        return False

    # Each run is moved into a range of n numbers of its own, so that one sort orders all runs and mixes none.
    slots = in_run.nonzero().view(-1)
    keys = (~continues_run.take(slots)).cumsum(0).mul_(n)
    keys += indices.take(slots)
    indices.view(-1).index_copy_(0, slots, keys.sort().values.remainder_(n))
    return True


def _ones_where_equal(a: torch.Tensor, b: torch.Tensor, may_have_nan: bool) -> torch.Tensor:
    """1 where a ties with b, which broadcasts to it, and 0 elsewhere. All NaNs tie with each other.

    The result has a's dtype, because torch vectorises only such a comparison. One into bools is five times as slow.
    """
    ones = torch.eq(a, b, out=a.new_empty(a.shape))
    if may_have_nan:
        ones.masked_fill_(a.isnan() & b.isnan(), 1)
    return ones


def _equal(a: torch.Tensor, b: torch.Tensor, may_have_nan: bool) -> torch.Tensor:
    return _ones_where_equal(a, b, may_have_nan).bool()


def _has_nan(values: torch.Tensor) -> bool:
    return values.is_floating_point() and math.isnan(values.max())
